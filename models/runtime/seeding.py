"""Make what is random repeatable for a while."""

import random
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

#: cuDNN's attention is left out, since it has no deterministic backward pass.
ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
#: PyTorch's levels of determinism.
PREFERRED, REQUIRED = 1, 2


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
    filled = deterministic.fill_uninitialized_memory
    deterministic.fill_uninitialized_memory = False
    try:
        with _determinism(PREFERRED), sdpa_kernel(ATTENTION), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*deterministic", UserWarning)
            yield
    finally:
        deterministic.fill_uninitialized_memory = filled


def fixed_backward() -> AbstractContextManager[None]:
    """Within `seeded`, have attention's backward pass sum in a fixed order too.

    It does so only if determinism is required, which an older PyTorch would refuse for cuBLAS.
    """
    is_possible = torch.are_deterministic_algorithms_enabled() and torch.__version__ >= "2.11"
    return _determinism(REQUIRED) if is_possible else nullcontext()


@contextmanager
def _determinism(least: int) -> Iterator[None]:
    before = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode(max(before, least))
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(before)
