"""Names, namespaces and scopes."""

from __future__ import annotations

import difflib
import heapq
import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import quote, unquote

DEFAULT_NAMESPACE = "default"
MAX_NAME = 200

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\u2028\u2029]")
_SPIFFE_PREFIX = "spiffe://agent-reach/sidecar/"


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


def tenant_of(namespace: str) -> str:
    """The top-level namespace. Shares are counted by it, since a tenant can make any number below it."""
    return namespace.partition("/")[0]


def near_names(name: str, known: Iterable[str]) -> list[str]:
    """Up to three known names that `name` may be a slip for."""
    wanted = name[:MAX_NAME].casefold()
    by_folded = {other.casefold(): other for other in known}
    # difflib is slow, so it only sees the names that share the most letter pairs.
    pairs = {wanted[i : i + 2] for i in range(len(wanted) - 1)}
    likely = heapq.nlargest(50, by_folded, key=lambda other: sum(map(other.__contains__, pairs)))
    return [by_folded[other] for other in difflib.get_close_matches(wanted, likely, cutoff=0.5)]


def suggestion(near: list[str]) -> str:
    return f" Did you mean {' or '.join(f'`{name}`' for name in near)}?" if near else ""


class SidecarIdentity(NamedTuple):
    """What a sidecar's certificate says."""

    id: str
    scope: str  # a namespace; empty for the whole mesh
    agent: str = ""  # when set, the only agent name that it may host

    @property
    def home(self) -> str:
        """The namespace of what names none."""
        return self.scope or DEFAULT_NAMESPACE

    @property
    def spiffe_id(self) -> str:
        parts = [self.id]
        for label, value in (("scope", self.scope), ("agent", self.agent)):
            if value:
                parts += [label, _to_segment(value)]
        return _SPIFFE_PREFIX + "/".join(parts)

    @classmethod
    def from_spiffe_id(cls, uri: str) -> SidecarIdentity:
        if not uri.startswith(_SPIFFE_PREFIX):
            raise ValueError(f"{uri!r} does not name a sidecar")
        sidecar_id, *rest = uri.removeprefix(_SPIFFE_PREFIX).split("/")
        labels = {
            label: unquote(value.replace(".", "%"))
            for label, value in zip(rest[::2], rest[1::2], strict=True)
        }
        return cls(sidecar_id, labels.get("scope", ""), labels.get("agent", ""))

    def may_host(self, namespace: str, agent: str) -> bool:
        return within(namespace, self.scope) and self.agent in ("", agent)


def sidecar_dns_name(sidecar_id: str) -> str:
    return f"{sidecar_id}.sidecar.reach"


def _to_segment(value: str) -> str:
    # A SPIFFE path allows only letters, digits, '.', '-' and '_', so '.' stands in for '%'.
    return quote(value, safe="").replace(".", "%2E").replace("~", "%7E").replace("%", ".")
