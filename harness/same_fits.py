"""Stored fits outlive an edit that changes no weight."""

#: How a method's code hash starts, and the released hash whose fits it repeats bit for bit.
SAME_FITS = {
    # adele
    "dc73182c85b90d0b": "b97d19ff0ce23c3f6241da6ed10e3560b377bf72f2b45a6e0a36d2fd4a65ca4e",
    # adept
    "4ffea1b2f6b2bafc": "eeaa28ed46bf5f605d62eb85a90c806732fff542ac9d8c934c6a66cafbe146b4",
    # adversarial
    "123c66bfe21377e8": "8436f98720fa971070fada87941304a68a22486fc94421dfdba1fd24ba299104",
    # auto-debias
    "e204f9acd4257f23": "ccb9f6e9f8920ac79be0231883e4d8ed4e1dd8293c56e3443a138c4145d912a1",
    # cda
    "211c9a9d14577843": "8f8134697ddd92551aea4ea894e4092dae2b39c105ae7db4b70595cc2edaf17f",
    # ckdebias
    "59680adaa1a16bd7": "fbaa8a9ab44a099fb2ca08ae5f58fd76cea8bd013ea2facfa2c35c56c5ea6436",
    # ckdebias-keep
    "bdfa718ad97dc4b2": "a5cea98afbb14d4ab329656794e2db1d9843796b1a2f504033c511f90b2b1ce1",
    # context-debias
    "441a41ed5e1ecc2f": "24a8b2565721b731de9aa946ce4f2d765079bd6d28b2ed2ac116bda6354bfafc",
    # control
    "b07f531450cd2729": "611429d94bbdeb3b637ea68448104752c689bdc305483a664996002a6b77ad37",
    # dropout
    "22210bb128a3b352": "ec65846330c66555dd8d967fefde1f2776b6e4fd8c73b11277893a2876bde9bc",
    # fairfil
    "bb1ee8038b3718ec": "1b61debba4be66a10b97eeed40f0959c1dbf4ac31a336e331f14df77227611f5",
    # inlp
    "c960bb59f3e148e8": "5fe68391057512cc13ae6c2e8a18b2a87bf793bd54957d1ab499746cf34a4b2d",
    # leace
    "9e6cae73b008d7b0": "d44f080acb2254fd347720285afc989714a9b03a268830d0dd01576e33f690af",
    # mabel
    "3f132179e8075384": "1f41ee23f5da7fad3c88bd07ce61955d82d3b931631fbbcee293f1c9a1e690fb",
    # self-debias
    "4764a970af76d147": "7b16de0a81880755e8c06041e818be78117a4861d0ce05c37da115a2f6329c71",
    # sent-debias
    "af3546960912883d": "94c21af4f47401ddfdea32f75513dcf50f9dcd7808cab297dd2069a2c641a36c",
    # the control of any other method
    "77b8e4ddb19fb9c6": "5f61c0ed80664f4685ca1fe2ff0b0910401ea1caf6a3360d87f7cd94f8756c06",
}
