"""Has the C library keep freed memory while a server is busy, and return it at set times.

Left to itself, glibc returns the top of its heap after each large body, so that the next one takes a page
fault for every 4 KiB, and never returns the gaps below. Other C libraries have neither function.
"""

import ctypes
import gc

_LIBC = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_LIBC, "gnu_get_libc_version")
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from malloc.h


def keep_freed_memory() -> None:
    if _IS_GLIBC:
        _LIBC.mallopt(_MMAP_THRESHOLD, 32 << 20)
        _LIBC.mallopt(_TRIM_THRESHOLD, 64 << 20)


def return_freed_memory() -> None:
    gc.collect()  # broken connections leave cycles: too few to set off a collection, but large
    if _IS_GLIBC:
        _LIBC.malloc_trim(0)
