"""Python loads this into each server of a cluster. On SIGUSR1 the server writes down what it holds."""

import ctypes
import gc
import json
import os
import signal
import sys
from pathlib import Path


class _MallocInfo(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _names = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
    _fields_ = [(name, ctypes.c_size_t) for name in _names.split()]


def _heap_bytes():
    """Bytes in use by large objects and C libraries. Only glibc tells, so elsewhere this is zero."""
    if not (mallinfo := getattr(ctypes.CDLL(None), "mallinfo2", None)):
        return 0
    mallinfo.restype = _MallocInfo
    info = mallinfo()
    return info.uordblks + info.hblkhd


def _report(*_):
    sys._clear_type_cache()  # it keeps up to 4,096 attribute names alive
    gc.collect()
    file = Path(os.environ["MEMORY_REPORTS"], str(os.getpid()))
    file.with_suffix(".new").write_text(json.dumps([sys.getallocatedblocks(), _heap_bytes()]))
    file.with_suffix(".new").replace(file)


def _plant_leaks():
    """Makes a sidecar keep one small object, and 64 bytes outside Python, for each call made through it."""
    import httptools

    objects, libc = [], ctypes.CDLL(None)

    class LeakingParser(httptools.HttpRequestParser):
        def feed_data(self, data):
            if bytes(data).startswith(b"POST /v1/send "):
                objects.append(object())
                libc.malloc(64)
            super().feed_data(data)

    httptools.HttpRequestParser = LeakingParser


signal.signal(signal.SIGUSR1, _report)
if os.environ.get("PLANT_LEAKS"):
    _plant_leaks()
