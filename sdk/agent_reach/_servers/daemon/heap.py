"""Keeps freed memory while a server is busy, and returns it at intervals.

Left to itself, glibc returns the top of its heap after each large body, so that the next one takes a page
fault for every 4 KiB, and never returns the gaps below. Other C libraries are left as they are.
"""

import asyncio
import ctypes
import gc
import time

_LIBC = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_LIBC, "gnu_get_libc_version")
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # from malloc.h

_MIN_PAUSE = 10
_SHARE_OF_TIME = 0.002


def manage_memory() -> None:
    """Call this on a running loop, before the process starts any thread."""
    if _IS_GLIBC:
        _LIBC.mallopt(_MMAP_THRESHOLD, 32 << 20)
        _LIBC.mallopt(_TRIM_THRESHOLD, 64 << 20)
        _LIBC.mallopt(_ARENA_MAX, 1)  # the top of a thread's own arena is never trimmed
    asyncio.get_running_loop().call_later(_MIN_PAUSE, _return_freed_memory)


def _return_freed_memory() -> None:
    began = time.thread_time()
    gc.collect()  # broken connections leave cycles: too few to set off a full collection, but large
    if _IS_GLIBC:
        _LIBC.malloc_trim(0)
    pause = max(_MIN_PAUSE, (time.thread_time() - began) / _SHARE_OF_TIME)
    asyncio.get_running_loop().call_later(pause, _return_freed_memory)
