"""Have glibc keep the memory that a pass frees, for the next pass."""

import ctypes
import platform
from functools import cache

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
KEPT_BYTES = 512 * 2**20
#: The most that glibc allows.
LARGEST_REUSED_BYTES = 32 * 2**20


@cache
def keep_freed_memory() -> None:
    """Tell glibc to keep freed memory, or the system must clear fresh pages for every layer's
    output.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, LARGEST_REUSED_BYTES)
        mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)
