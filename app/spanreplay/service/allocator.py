"""Tuning malloc so that freed memory returns to the system."""

from __future__ import annotations

import ctypes
import os
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # from malloc.h


def give_back_freed_memory() -> None:
    """Make glibc share one heap and trim it. By default each thread's heap stays near its own peak.

    Request bodies are kept out of that heap, where they would leave holes.
    This holds for the whole process. An operator's own settings are left alone.
    """
    if platform.libc_ver()[0] != "glibc" or any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ):
        return
    libc = ctypes.CDLL(None)
    for parameter, value in ((_ARENA_MAX, 1), (_MMAP_THRESHOLD, 2**18), (_TRIM_THRESHOLD, 32 * 2**20)):
        libc.mallopt(parameter, value)
