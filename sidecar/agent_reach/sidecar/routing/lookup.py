"""Finds targets by name. It is exact, and needs neither a model nor the control plane."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from agent_reach.errors import AmbiguousRoute, NotFound
from agent_reach.model.names import near_names, suggestion, within
from agent_reach.sidecar.routing.suggestions import Suggestions
from agent_reach.sidecar.routing.table import Replicas, RouteTable
from agent_reach.sidecar.routing.target import Target

_MAX_CACHED = 10_000
_MAX_NAMED = 20


class Lookup:
    """What a caller may not see is never found, and never suggested."""

    def __init__(self, table: RouteTable, home: str) -> None:
        self._table, self._home = table, home
        self._found: dict[tuple[str, str | None, str | None, str | None], list[Target]] = {}
        self._spellings: dict[str, dict[str, str]] = {}
        self._agent_names = functools.cache(lambda: Suggestions(table.by_name))
        self._capability_names = functools.cache(lambda: Suggestions(table.by_capability))
        table.on_change += [self._found.clear, self._spellings.clear]
        table.on_change += [self._agent_names.cache_clear, self._capability_names.cache_clear]

    def own_spelling(self, caller: str, name: str) -> str:
        """Restores a name's case from the caller's own namespace, so that no other tenant's name wins."""
        own, by_name = caller or self._home, self._table.by_name
        if own in by_name.get(name, ()):
            return name
        if own not in self._spellings:
            self._spellings[own] = {one.casefold(): one for one, found in by_name.items() if own in found}
        return self._spellings[own].get(name.casefold(), name)

    def find(
        self, caller: str, namespace: str | None, agent: str | None, capability: str | None
    ) -> list[Target]:
        """The targets with these names, all in one namespace. `caller` is the caller's namespace."""
        key = caller, namespace, agent, capability
        found = self._found.get(key)
        if found is None:
            if len(self._found) >= _MAX_CACHED:
                self._found.clear()
            if agent:
                found = self._of_agent(caller, namespace, agent, capability)
            else:
                found = self._with_capability(caller, namespace, capability or "")
            self._found[key] = found
        return found

    def _of_agent(
        self, caller: str, namespace: str | None, agent: str, capability: str | None
    ) -> list[Target]:
        table = self._table
        named = self._visible(caller, namespace, table.by_name.get(agent, {}).values())
        # A name beats an id only in its own namespace, or a tenant could take calls meant for another's id.
        taken = {replicas.namespace for replicas in named}
        by_id = self._visible(caller, namespace, self._single_instances(agent))
        named += [alone for alone in by_id if alone.namespace not in taken]
        if not named:
            known = self._agent_names().around(
                agent, lambda name: self._visible(caller, namespace, table.by_name[name].values())
            )
            raise _not_found(f"No agent named `{agent[:200]}`", agent, known, namespace, "`reachctl agents`")
        (replicas,) = self._nearest(caller, namespace, named, agent)
        if (
            capability
            and replicas.offers(capability)
            and table.policy.allows(caller, replicas.namespace, capability)
        ):
            return [table.target(replicas, capability)]
        offered = [
            name for name in replicas.capabilities() if table.policy.allows(caller, replicas.namespace, name)
        ]
        if capability:
            missing = f"`{agent}` has no capability named `{capability[:200]}`"
            raise _not_found(missing, capability, offered, None, f"`reachctl describe {agent}`")
        return [table.target(replicas, name) for name in offered or [""]]

    def _with_capability(self, caller: str, namespace: str | None, capability: str) -> list[Target]:
        by_capability = self._table.by_capability
        offering = self._visible(caller, namespace, by_capability.get(capability, ()), capability)
        if not offering:
            known = self._capability_names().around(
                capability, lambda name: self._visible(caller, namespace, by_capability[name], name)
            )
            missing = f"No capability named `{capability[:200]}`"
            raise _not_found(missing, capability, known, namespace, "`reachctl routes`")
        return [
            self._table.target(r, capability) for r in self._nearest(caller, namespace, offering, capability)
        ]

    def _single_instances(self, agent_id: str) -> Iterable[Replicas]:
        for instance in self._table.by_id.get(agent_id, {}).values():
            alone = Replicas(instance.agent.namespace, instance.agent.name)
            alone.instances[instance.key] = instance
            yield alone

    def _visible(
        self, caller: str, namespace: str | None, found: Iterable[Replicas], capability: str | None = None
    ) -> list[Replicas]:
        allows = self._table.policy.allows
        return [
            replicas
            for replicas in found
            if within(replicas.namespace, namespace or "")
            and (
                allows(caller, replicas.namespace, capability or "")
                or (
                    capability is None
                    and any(allows(caller, replicas.namespace, c) for c in replicas.capabilities())
                )
            )
        ]

    def _nearest(
        self, caller: str, namespace: str | None, found: list[Replicas], name: str
    ) -> list[Replicas]:
        own = namespace or caller or self._home
        found = [replicas for replicas in found if replicas.namespace == own] or found
        namespaces = sorted({replicas.namespace for replicas in found})
        if len(namespaces) > 1:
            raise AmbiguousRoute(
                f"`{name}` exists in several namespaces: {', '.join(namespaces[:_MAX_NAMED])}. "
                "Give `namespace`.",
                candidates=[{"agent": r.name, "namespace": r.namespace} for r in found[:_MAX_NAMED]],
            )
        return found


def _not_found(
    missing: str, name: str, known: Iterable[str], namespace: str | None, command: str
) -> NotFound:
    near = near_names(name, known)
    where = f" in `{namespace[:200]}`" if namespace else ""
    return NotFound(f"{missing}{where}.{suggestion(near)} {command} lists what there is.", near=near)
