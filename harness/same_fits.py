"""Stored fits outlive an edit that changes no weight."""

#: How a method's code hash starts, and the released hash whose fits it repeats bit for bit.
SAME_FITS = {
    # adele
    "9f18cb54ee2ca7ad": "b97d19ff0ce23c3f6241da6ed10e3560b377bf72f2b45a6e0a36d2fd4a65ca4e",
    # adept
    "167fb197f079a7f3": "eeaa28ed46bf5f605d62eb85a90c806732fff542ac9d8c934c6a66cafbe146b4",
    # adversarial
    "476c3a1f063eeb4a": "8436f98720fa971070fada87941304a68a22486fc94421dfdba1fd24ba299104",
    # auto-debias
    "17c6f8960a28d8ad": "ccb9f6e9f8920ac79be0231883e4d8ed4e1dd8293c56e3443a138c4145d912a1",
    # bteo
    "c490c728e11a4029": "9c87d32d604d5f531f07c8b6e7653f3ecd629a21c31f6c70a089b4f1061a5fff",
    # causal-debias
    "cc20c0a0dc33c5e5": "52cb3dd6a5294da6b9474118e98834b14edb1e15f901d5d03ba2d2554d700a86",
    # cda
    "6585456265e32462": "8f8134697ddd92551aea4ea894e4092dae2b39c105ae7db4b70595cc2edaf17f",
    # ckdebias
    "76730888611936de": "fbaa8a9ab44a099fb2ca08ae5f58fd76cea8bd013ea2facfa2c35c56c5ea6436",
    # ckdebias-keep
    "c92f6bccf5a9f1f5": "a5cea98afbb14d4ab329656794e2db1d9843796b1a2f504033c511f90b2b1ce1",
    # context-debias
    "4a73ae5f16f969fc": "24a8b2565721b731de9aa946ce4f2d765079bd6d28b2ed2ac116bda6354bfafc",
    # control
    "98c88f6cf4563f37": "611429d94bbdeb3b637ea68448104752c689bdc305483a664996002a6b77ad37",
    # dropout
    "e631df461af13007": "ec65846330c66555dd8d967fefde1f2776b6e4fd8c73b11277893a2876bde9bc",
    # fairfil
    "851d66070280e0fd": "1b61debba4be66a10b97eeed40f0959c1dbf4ac31a336e331f14df77227611f5",
    # gender-tuning
    "dbfc995050ca11d2": "2e65010d419856744f48ccc1cf47008f1e947c64d78d2f98f39820f8c5275cce",
    # inlp
    "a0b8581611d06e5c": "5fe68391057512cc13ae6c2e8a18b2a87bf793bd54957d1ab499746cf34a4b2d",
    # leace
    "2c5e109ba990195c": "d44f080acb2254fd347720285afc989714a9b03a268830d0dd01576e33f690af",
    # mabel
    "57804933fb1739bb": "1f41ee23f5da7fad3c88bd07ce61955d82d3b931631fbbcee293f1c9a1e690fb",
    # self-debias
    "6a462d056bc20ea3": "7b16de0a81880755e8c06041e818be78117a4861d0ce05c37da115a2f6329c71",
    # sent-debias
    "cf44655b58695f3a": "94c21af4f47401ddfdea32f75513dcf50f9dcd7808cab297dd2069a2c641a36c",
    # task-adv
    "7ea44e4400823656": "8990544ab749f07df68a294c348c5a08790eddcee46e20876774d1f2dd9be80f",
    # the control of any other method
    "3fd89f10d87276ad": "5f61c0ed80664f4685ca1fe2ff0b0910401ea1caf6a3360d87f7cd94f8756c06",
}
