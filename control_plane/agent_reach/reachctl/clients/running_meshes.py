"""The meshes that this account has up, so that a bare `reachctl` can find the latest.

Each has a file of its own, which its process keeps locked. The lock goes with the process, so the file
of one that was killed is known to be stale, even if its process id is in use again.
"""

import contextlib
import fcntl
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec


class RunningMesh(msgspec.Struct, frozen=True):
    control: str
    token_file: str
    urls: list[str]  # of its sidecars
    grpc: list[str] = []  # their gRPC addresses
    console: str = ""


def xdg_folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path(os.path.expanduser("~"), default), "agent-reach")


def _folder() -> Path:
    return xdg_folder("XDG_STATE_HOME", ".local/state") / "running"


@contextlib.contextmanager
def announce(mesh: RunningMesh) -> Iterator[None]:
    """Lists `mesh` for as long as the block runs. Raises OSError if the state folder cannot be written."""
    _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    path = _folder() / f"{time.time_ns()}-{os.getpid()}.json"
    with tempfile.NamedTemporaryFile(dir=_folder(), suffix=".tmp", delete=False, buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(msgspec.json.encode(mesh))
        os.replace(file.name, path)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def running_meshes() -> list[RunningMesh]:
    """The latest first."""
    found = []
    for path in sorted(_folder().glob("*.json"), reverse=True):
        with contextlib.suppress(OSError), path.open("rb") as file:  # it may be stopping just now
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                found.append(msgspec.json.decode(file.read(), type=RunningMesh))
            else:
                path.unlink()
    return found
