"""The code that turns a user's request into the fits and cells that it needs, each with its key.

Nothing here loads a model or imports torch.
"""

import lazy_loader

# This was once the module that `jobs` is now, and it still offers that module's names.
_JOBS = "Inputs Job Measurement Recipe TEXTS_AT_ONCE make_jobs read_inputs restricted signed_metric"
__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__, submod_attrs={"jobs": _JOBS.split(), "keys": ["DTYPE", "data_hash"]}
)
