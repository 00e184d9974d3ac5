"""Usage: generate_stubs.py FOLDER. Writes the Python stubs of proto/ there."""

import os
import subprocess
import sys
from pathlib import Path

PROTO = Path(__file__).resolve().parents[1] / "proto"


def main(folder: str) -> int:
    sources = sorted(str(file) for file in PROTO.rglob("*.proto"))
    outputs = [f"--{kind}_out={folder}" for kind in ("python", "grpc_python")]
    outputs += [f"--{kind}_out=quiet:{folder}" for kind in ("mypy", "mypy_grpc")]
    # protoc looks for the two mypy plugins on PATH.
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    command = [sys.executable, "-m", "grpc_tools.protoc", f"-I{PROTO}", *outputs, *sources]
    return subprocess.call(command, env=os.environ | {"PATH": path})


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
