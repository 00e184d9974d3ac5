"""A program that ends a process group once its own standard input closes.

The sidecar holds that pipe, so a server that it started ends with it, even when the sidecar is killed.
"""

import contextlib
import os
import signal
import sys
import time

_GRACE_SECONDS = 1


def _reap(group: int) -> None:
    sys.stdin.buffer.read()
    with contextlib.suppress(ProcessLookupError, PermissionError):
        for number in (signal.SIGTERM, signal.SIGKILL):
            deadline = time.monotonic() + _GRACE_SECONDS
            while time.monotonic() < deadline:
                os.killpg(group, 0)
                time.sleep(0.02)
            os.killpg(group, number)


if __name__ == "__main__":
    _reap(int(sys.argv[1]))
