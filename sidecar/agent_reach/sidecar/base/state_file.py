"""The JSON files in a sidecar's data folder. Each carries a format version."""

from __future__ import annotations

from pathlib import Path
from typing import TypeVar

import msgspec

from agent_reach._servers.daemon.data_folder import write_private
from agent_reach.errors import ReachError, Unavailable
from agent_reach.model.codec import Reader, to_json

FORMAT = 1


class State(msgspec.Struct, kw_only=True):
    format: int = FORMAT


S = TypeVar("S", bound=State)


def save_state(path: Path, state: State) -> None:
    """Blocks until it is on disk."""
    try:
        write_private(path, to_json(state))
    except OSError as error:
        raise Unavailable(
            f"Cannot write {path}: {error.strerror}. Free some space, or fix its mode."
        ) from None


def load_state(path: Path, kind: type[S]) -> S | None:
    try:
        text = path.read_bytes()
        if msgspec.json.decode(text, type=State).format <= FORMAT:
            return Reader(kind, "file", wrapping=4).from_json(text)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, ReachError) as error:
        raise Unavailable(f"Cannot read {path}: {error} Restore it, or delete it to do without.") from None
    raise Unavailable(f"{path} was written by a newer release. Run that release, or use another --data.")
