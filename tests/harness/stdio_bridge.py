"""A command that joins its standard input and output to a socket, so that a test can be a stdio server."""

import json
import os
import select
import socket
import sys
import tempfile
from pathlib import Path


def socket_of_this_run():
    return Path(tempfile.gettempdir()) / f"reach-bridge-{os.getpid()}.sock"


def config_in(folder):
    """A sidecar's --config, which has this as `mcp+stdio://bridge`."""
    run = [sys.executable, "-I", "-S", __file__, str(socket_of_this_run())]
    (file := folder / "bridge.yaml").write_text(json.dumps({"commands": {"bridge": {"run": run}}}))
    return file


if __name__ == "__main__":
    with socket.socket(socket.AF_UNIX) as test:
        test.connect(sys.argv[1])
        other_end = {0: test.fileno(), test.fileno(): 1}
        while piece := os.read(ready := select.select(other_end, [], [])[0][0], 65536):
            os.write(other_end[ready], piece)
