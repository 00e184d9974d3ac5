"""Reads a file that was named on the command line."""

import sys
from pathlib import Path

from agent_reach.errors import InvalidRequest
from agent_reach.model.limits import MAX_BODY


def read_input(path: Path) -> bytes:
    """Reads standard input for `-`. Stops one byte past `MAX_BODY`, so that the caller can refuse it."""
    try:
        with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
            return file.read(MAX_BODY + 1)
    except OSError as error:
        raise InvalidRequest(f"Cannot read {path}: {error.strerror}. Check the path.") from None
