"""The training loop that all methods and tasks share, with its options, losses and checkpoints."""

import lazy_loader

# This was once the module of the loop itself. Importing that loads torch, so it waits until asked.
__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__, submod_attrs={"loop": ["Schedule", "T", "batches", "prepare", "schedule", "train"]}
)
