"""Make what is random repeatable for a while."""

import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

#: cuDNN's attention is left out, since it has no deterministic backward pass.
ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators, and give the caller's states back afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    gpus = torch.cuda.device_count()
    with torch.random.fork_rng(devices=range(gpus)), _fixed_order() if gpus else nullcontext():
        random.seed(seed)
        np.random.seed(seed)
        torch.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


@contextmanager
def _fixed_order() -> Iterator[None]:
    """Prefer the CUDA kernels that always sum in the same order.

    An operation that has none still runs, since a plugin may need it.
    """
    deterministic: Any = torch.utils.deterministic
    before, filled = torch.get_deterministic_debug_mode(), deterministic.fill_uninitialized_memory
    torch.set_deterministic_debug_mode(before or "warn")
    deterministic.fill_uninitialized_memory = False
    try:
        with sdpa_kernel(ATTENTION), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*deterministic", UserWarning)
            yield
    finally:
        torch.set_deterministic_debug_mode(before)
        deterministic.fill_uninitialized_memory = filled
