"""A server's data folder: private to its user, held by one process, and written atomically."""

from __future__ import annotations

import fcntl
import os
import tempfile
from pathlib import Path

import msgspec

from agent_reach.errors import Unavailable

ADDRESSES_FILE = "addresses.json"


def write_private(path: Path, content: bytes) -> None:
    """Replaces `path` with mode 0600, so that a reader or a crash sees all of it or none."""
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", suffix=".tmp", delete=False) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)


def open_folder(path: Path, *, exclusive: bool) -> None:
    """Creates the folder. If `exclusive`, no other process may hold it while this one lives."""
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = os.open(path / "lock", os.O_CREAT | os.O_RDWR, 0o600)
        fcntl.flock(lock, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    except BlockingIOError:
        raise Unavailable(f"Another process is using {path}. Stop it, or choose another --data.") from None
    except OSError as error:
        raise Unavailable(f"Cannot use {path}: {error.strerror}. Choose another --data.") from None


def write_addresses(folder: Path, **addresses: str) -> None:
    """Records the server's listening addresses for the process that started it."""
    write_private(folder / ADDRESSES_FILE, msgspec.json.encode({"pid": str(os.getpid()), **addresses}))


def read_addresses(folder: Path) -> dict[str, str]:
    """What the last server in `folder` wrote, with its `pid`; empty if none has listened yet."""
    try:
        return msgspec.json.decode((folder / ADDRESSES_FILE).read_bytes(), type=dict[str, str])
    except FileNotFoundError:
        return {}
