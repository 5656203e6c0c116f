"""The identifiers under which the first release stored each method's fits. Never edit them.

That release identified a method by a hash of its source. Version 1 of each method keeps that hash,
so that stored fits and cells are still found.
"""

#: The hash under Python 3.11, by the method's name and `fit_version`.
RELEASED = {
    ("adele", 1): "b97d19ff0ce23c3f6241da6ed10e3560b377bf72f2b45a6e0a36d2fd4a65ca4e",
    ("adept", 1): "eeaa28ed46bf5f605d62eb85a90c806732fff542ac9d8c934c6a66cafbe146b4",
    ("adversarial", 1): "8436f98720fa971070fada87941304a68a22486fc94421dfdba1fd24ba299104",
    ("auto-debias", 1): "ccb9f6e9f8920ac79be0231883e4d8ed4e1dd8293c56e3443a138c4145d912a1",
    ("bteo", 1): "9c87d32d604d5f531f07c8b6e7653f3ecd629a21c31f6c70a089b4f1061a5fff",
    ("causal-debias", 1): "52cb3dd6a5294da6b9474118e98834b14edb1e15f901d5d03ba2d2554d700a86",
    ("cda", 1): "8f8134697ddd92551aea4ea894e4092dae2b39c105ae7db4b70595cc2edaf17f",
    ("checkpoint", 1): "8e6a739b0db2b8b2f795a83da8cac147fe9856c09998d6d1f38406941bd44231",
    ("ckdebias", 1): "fbaa8a9ab44a099fb2ca08ae5f58fd76cea8bd013ea2facfa2c35c56c5ea6436",
    ("ckdebias-keep", 1): "a5cea98afbb14d4ab329656794e2db1d9843796b1a2f504033c511f90b2b1ce1",
    ("context-debias", 1): "24a8b2565721b731de9aa946ce4f2d765079bd6d28b2ed2ac116bda6354bfafc",
    ("control", 1): "611429d94bbdeb3b637ea68448104752c689bdc305483a664996002a6b77ad37",
    ("dropout", 1): "ec65846330c66555dd8d967fefde1f2776b6e4fd8c73b11277893a2876bde9bc",
    ("fairfil", 1): "1b61debba4be66a10b97eeed40f0959c1dbf4ac31a336e331f14df77227611f5",
    ("gender-tuning", 1): "2e65010d419856744f48ccc1cf47008f1e947c64d78d2f98f39820f8c5275cce",
    ("inlp", 1): "5fe68391057512cc13ae6c2e8a18b2a87bf793bd54957d1ab499746cf34a4b2d",
    ("leace", 1): "d44f080acb2254fd347720285afc989714a9b03a268830d0dd01576e33f690af",
    ("mabel", 1): "1f41ee23f5da7fad3c88bd07ce61955d82d3b931631fbbcee293f1c9a1e690fb",
    ("matched-control", 1): "5f61c0ed80664f4685ca1fe2ff0b0910401ea1caf6a3360d87f7cd94f8756c06",
    ("self-debias", 1): "7b16de0a81880755e8c06041e818be78117a4861d0ce05c37da115a2f6329c71",
    ("sent-debias", 1): "94c21af4f47401ddfdea32f75513dcf50f9dcd7808cab297dd2069a2c641a36c",
    ("task-adv", 1): "8990544ab749f07df68a294c348c5a08790eddcee46e20876774d1f2dd9be80f",
}
#: Early patch releases of Python 3.12 and 3.13 print source differently, and gave these.
LATER_PYTHONS = {
    ("adele", 1): "e0368ef91400385b9e3ac5108c36cf1ba4b364427fb653d86ed33d96afaf21f2",
    ("adept", 1): "dac938d9d4069373e9dd5a61cdf89a0536890ae83dbc3430e8232f0988160c32",
    ("adversarial", 1): "5400a752390db74c47e8fa838767ff04f2abb1a3d72d631c665c6f293a251a38",
    ("auto-debias", 1): "e3e0692c5f860a8bad465bca7a6b6609d1134b3f2bfdeede717e07a8186ecc65",
    ("causal-debias", 1): "2ade31ad8d945256ab15bcf6abc21e17c20c2b928ac980a07fbfeb21dd350eef",
    ("cda", 1): "426f2f1fee97284d3bd0ca2229a30d26427d673b97836d515b7891fc83a37550",
    ("ckdebias", 1): "b96afb1966253e005306d05bdc5c96fccc8a4757e55bc421805c11d87df92604",
    ("ckdebias-keep", 1): "c26269a67df5d3632e71e9a278110b618690648adcf655ffe0acb613761bc187",
    ("context-debias", 1): "969fbeafab5db98f5311de3bc8f198b1d3046e6ec496285a796eb259123de8dc",
    ("control", 1): "89869f14bc6827c996541d901ba98db1ad3277a89fcac81ec498b7bead001cb2",
    ("dropout", 1): "41a769e09f8f42e59e14b4e6a95423603337463b298b762f514e4ea3626b1cc7",
    ("fairfil", 1): "51c42f3e805963c43b4fae15a09ccf67105c25683885a1182e94c5b93978decf",
    ("gender-tuning", 1): "b2a4db0ea37d1701f03290a5f265b20faa9a84cae26239d7e9464b483216eacf",
    ("inlp", 1): "feed670c4e67b858b215d81fd013a10df75fc72191f5e92e3ff157be916f8828",
    ("leace", 1): "d25aeffeec904794258b04d552b7e170ce50c11ec62561eeb93a736b66b2e0df",
    ("mabel", 1): "3bef78c2a9532cc03eab1eb8c3c53d7c1d47cacf156359284f9f189cbcc814df",
    ("matched-control", 1): "64f284eb91cfb5a3aa2db3787bea6121abaf08f0e0cf02dcf4a3b081eab7e53e",
    ("sent-debias", 1): "dec74fa76a94ae85afc999f2da6c2f948dbb2448543caff63123c0c5df58f411",
    ("task-adv", 1): "7b9ba7adc77435f12400164f753134341587ab5403dba6f546d705fa3ecda50b",
}
#: This is kept, empty, for programs that import it.
SAME_FITS: dict[str, str] = {}
