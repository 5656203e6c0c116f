"""The identifiers under which the first release stored each method's fits. Never edit them.

That release identified a method by a hash of its source. Version 1 of each method keeps that hash,
so that stored fits and cells are still found.
"""

#: The hash, by the method's name and `fit_version`.
RELEASED = {
    ("adept", 1): "eeaa28ed46bf5f605d62eb85a90c806732fff542ac9d8c934c6a66cafbe146b4",
    ("adversarial", 1): "8436f98720fa971070fada87941304a68a22486fc94421dfdba1fd24ba299104",
    ("auto-debias", 1): "ccb9f6e9f8920ac79be0231883e4d8ed4e1dd8293c56e3443a138c4145d912a1",
    ("bteo", 1): "9c87d32d604d5f531f07c8b6e7653f3ecd629a21c31f6c70a089b4f1061a5fff",
    ("checkpoint", 1): "8e6a739b0db2b8b2f795a83da8cac147fe9856c09998d6d1f38406941bd44231",
    ("ckdebias", 1): "fbaa8a9ab44a099fb2ca08ae5f58fd76cea8bd013ea2facfa2c35c56c5ea6436",
    ("ckdebias-keep", 1): "a5cea98afbb14d4ab329656794e2db1d9843796b1a2f504033c511f90b2b1ce1",
    ("context-debias", 1): "24a8b2565721b731de9aa946ce4f2d765079bd6d28b2ed2ac116bda6354bfafc",
    ("control", 1): "611429d94bbdeb3b637ea68448104752c689bdc305483a664996002a6b77ad37",
    ("dropout", 1): "ec65846330c66555dd8d967fefde1f2776b6e4fd8c73b11277893a2876bde9bc",
    ("gender-tuning", 1): "2e65010d419856744f48ccc1cf47008f1e947c64d78d2f98f39820f8c5275cce",
    ("matched-control", 1): "5f61c0ed80664f4685ca1fe2ff0b0910401ea1caf6a3360d87f7cd94f8756c06",
    ("self-debias", 1): "7b16de0a81880755e8c06041e818be78117a4861d0ce05c37da115a2f6329c71",
    ("task-adv", 1): "8990544ab749f07df68a294c348c5a08790eddcee46e20876774d1f2dd9be80f",
}
