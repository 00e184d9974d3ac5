"""What differs between two policies, key by key."""

from collections.abc import Iterator
from typing import Any

from agent_reach._servers.model.policy import POLICY
from agent_reach.model.codec import to_builtins


def policy_changes(before: str, after: str) -> list[dict[str, Any]]:
    """Takes two JSON documents. A key that one leaves out has its default."""
    old, new = (to_builtins(POLICY.from_json(document.encode())) for document in (before, after))
    return list(_walk([], old, new))


def _walk(path: list[str], old: Any, new: Any) -> Iterator[dict[str, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _walk([*path, key], old.get(key), new.get(key))
    elif old != new:
        yield {"key": ".".join(path), "from": old, "to": new}
