"""Runs a module's `main`, and stops it when the process that started it is gone, however that ended.

    python -m agent_reach.reachctl.launch.parent_watchdog MODULE PROGRAM_NAME [ARGUMENT...]

The parent holds the other end of standard input and never writes to it.
"""

import importlib
import os
import signal
import sys
import threading
import time

GRACE_SECONDS = 15


def _stop_with_parent() -> None:
    os.read(0, 1)
    os.killpg(os.getpid(), signal.SIGTERM)
    time.sleep(GRACE_SECONDS)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    module, sys.argv = sys.argv[1], sys.argv[2:]
    importlib.import_module(module).main()
