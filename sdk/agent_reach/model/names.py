"""Names, namespaces and scopes."""

from __future__ import annotations

import difflib
import heapq
import re
from collections.abc import Iterable

MAX_NAME = 200

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\u2028\u2029]")


def check_name(field: str, name: str, *, slash: bool = False) -> None:
    """Names may be in any script. Raises ValueError, which decoding turns into a located error."""
    if not name or name != name.strip() or _UNPRINTABLE.search(name) or len(name) > MAX_NAME:
        raise ValueError(
            f"`{field}` must be 1 to {MAX_NAME} printable characters with no space at either end, "
            f"got {name!r:.60}"
        )
    if "/" in name and not slash:
        raise ValueError(f"`{field}` cannot contain '/', got {name!r}")


def check_namespace(field: str, namespace: str) -> None:
    check_name(field, namespace, slash=True)
    if any(part != part.strip() or part in ("", ".", "..") for part in namespace.split("/")):
        raise ValueError(f"`{field}` must be names joined by '/', such as finance/eu, got {namespace!r}")


def within(namespace: str, ancestor: str) -> bool:
    """Whether `namespace` is `ancestor` or below it. The empty ancestor is the whole mesh."""
    return not ancestor or namespace == ancestor or namespace.startswith(ancestor + "/")


def near_names(name: str, known: Iterable[str]) -> list[str]:
    """Up to three known names that `name` may be a misspelling of."""
    wanted = name[:MAX_NAME].casefold()
    by_folded = {other.casefold(): other for other in known}
    # difflib is slow, so it only sees the names that share the most letter pairs.
    pairs = {wanted[i : i + 2] for i in range(len(wanted) - 1)}
    likely = heapq.nlargest(50, by_folded, key=lambda other: sum(map(other.__contains__, pairs)))
    return [by_folded[other] for other in difflib.get_close_matches(wanted, likely, cutoff=0.5)]


def suggestion(near: list[str]) -> str:
    return f" Did you mean {' or '.join(f'`{name}`' for name in near)}?" if near else ""
