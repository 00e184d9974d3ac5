"""A sidecar's identity, and the tenant that a namespace belongs to."""

from __future__ import annotations

from typing import NamedTuple
from urllib.parse import quote, unquote

from agent_reach.model.names import within

DEFAULT_NAMESPACE = "default"

_SPIFFE_PREFIX = "spiffe://agent-reach/sidecar/"


def tenant_of(namespace: str) -> str:
    """The top-level namespace. Quotas are counted by it, since a tenant can make any number below it."""
    return namespace.partition("/")[0]


class SidecarIdentity(NamedTuple):
    """The identity in a sidecar's certificate."""

    id: str
    scope: str  # a namespace; empty for the whole mesh
    agent: str = ""  # when set, the only agent name that it may host

    @property
    def home(self) -> str:
        """The namespace used when a request or document gives none."""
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
