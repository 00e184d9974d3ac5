"""What differs between two policies, key by key."""

from collections.abc import Iterator
from typing import Any

import msgspec


def policy_changes(before: str, after: str) -> list[dict[str, Any]]:
    """Takes two JSON documents."""
    return list(_walk([], msgspec.json.decode(before), msgspec.json.decode(after)))


def _walk(path: list[str], old: Any, new: Any) -> Iterator[dict[str, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _walk([*path, key], old.get(key), new.get(key))
    elif old != new:
        yield {"key": ".".join(path), "from": old, "to": new}
