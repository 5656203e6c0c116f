"""Everything that a plugin may use. `plugin.pyi` lists the names, and the manual documents them.

Each name is imported on first use, and some of them load torch. Import those inside the function
that needs them, and commands that only read stored results will stay quick.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub("bias_bench", __file__)
