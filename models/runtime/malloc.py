"""Decide when freed memory is kept for the next pass, and when it is given back."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
KEPT_BYTES = 512 * 2**20
#: The most that glibc allows.
LARGEST_REUSED_BYTES = 32 * 2**20
SMALL_BYTES = 256 * 2**10
#: A full collection takes longer than loading a smaller model, whose memory nothing is waiting for.
COLLECTED_PARAMETERS = 10**7


def collect_dropped_model(parameters: int) -> None:
    """Free a model of that many `parameters` at once, though its hooks refer back to it."""
    if parameters >= COLLECTED_PARAMETERS:
        gc.collect()


@cache
def keep_freed_memory() -> None:
    """Tell glibc to keep freed memory, or the system must clear fresh pages for every layer."""
    _set_thresholds(LARGEST_REUSED_BYTES, KEPT_BYTES)


@contextmanager
def returning_freed_memory(is_short: bool) -> Iterator[None]:
    """Give freed tensors back to the system at once, within a block, if memory `is_short`.

    Otherwise the gaps between a large model's activations take nearly as much again.
    """
    if is_short:
        _set_thresholds(SMALL_BYTES, SMALL_BYTES)
    try:
        yield
    finally:
        if is_short:
            _set_thresholds(LARGEST_REUSED_BYTES, KEPT_BYTES)


def _set_thresholds(largest_reused: int, kept: int) -> None:
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, largest_reused)
        mallopt(M_TRIM_THRESHOLD, kept)
