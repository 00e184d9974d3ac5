"""Shows capabilities as MCP tools, each caller only those that it may call."""

from __future__ import annotations

import functools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

from agent_reach.model.agent import Schema
from agent_reach.model.names import within
from agent_reach.sidecar.base.ids import digest
from agent_reach.sidecar.routing.lookup import Lookup
from agent_reach.sidecar.routing.table import RouteTable
from agent_reach.sidecar.routing.target import Target

_MAX_NAME = 64  # MCP allows 128 characters and dots, but the common model APIs do not
_PLAIN = re.compile(r"[A-Za-z0-9-]+(_[A-Za-z0-9-]+)*")
_MAX_CACHED = 64


class ToolCatalog:
    def __init__(self, table: RouteTable, lookup: Lookup) -> None:
        self._table, self._lookup = table, lookup
        self.targets = functools.lru_cache(_MAX_CACHED)(self._targets)
        table.on_change.append(self.targets.cache_clear)

    def _targets(self, caller: str, namespace: str, agent: str) -> dict[str, Target]:
        """One agent's capabilities, or else a namespace's, by tool name and in its order."""
        if agent:
            found = self._lookup.find(caller, namespace or None, agent, None)
            named = [(tool_name([target.capability]), target) for target in found]
        else:
            named = list(self._below(caller, namespace))
        return dict(sorted(named, key=lambda pair: pair[0]))

    def _below(self, caller: str, namespace: str) -> Iterator[tuple[str, Target]]:
        table = self._table
        for namespaces in table.by_name.values():
            for replicas in (r for r in namespaces.values() if within(r.namespace, namespace)):
                steps = replicas.namespace.removeprefix(namespace).split("/")[1:]
                for name in replicas.capabilities() or [""]:
                    if table.policy.allows(caller, replicas.namespace, name):
                        yield tool_name([*steps, replicas.name, name]), table.target(replicas, name)


def tool_name(parts: Sequence[str]) -> str:
    """It depends on `parts` alone, so no other agent's coming or going changes it.

    Plain parts are joined by two underscores. Any other name ends in three and a digest, so none clash.
    """
    joined = "__".join(parts)
    if len(joined) <= _MAX_NAME and all(map(_PLAIN.fullmatch, parts)):
        return joined
    words = re.findall(
        r"[A-Za-z0-9]+", unicodedata.normalize("NFKD", joined).encode("ascii", "ignore").decode()
    )
    return f"{'_'.join(words)[-45:] or 'tool'}___{digest(*parts)[:16]}"


def described(target: Target) -> dict[str, Any]:
    """What a caller needs to know to call it."""
    about: dict[str, Any] = {"namespace": target.namespace, "agent": target.agent}
    if not target.declared:
        return about | {"description": f"Sends a payload to {target.agent}.", "effects": "unsafe"}
    declared, agent = target.declared[0], target.instances[0].agent
    about |= {
        "capability": target.capability,
        "description": declared.description,
        "effects": "read_only" if target.read_only else "idempotent" if target.repeatable else "unsafe",
        "examples": declared.examples,
        "input_schema": agent.schema(declared.input_schema),
        "output_schema": agent.schema(declared.output_schema),
    }
    return {name: value for name, value in about.items() if value}


def as_tool(name: str, target: Target) -> dict[str, Any]:
    """It has no `outputSchema`: clients would hold a stream's list, or a redacted result, against it."""
    about = described(target)
    schema = about.get("input_schema", {})
    if takes_no_object(target):
        # The id keeps the schema's own references pointing at itself.
        inner = {"$id": "urn:agent-reach:payload"} | schema
        schema = {"properties": {"payload": inner}, "required": ["payload"]}
    return {
        "name": name,
        "title": str(target),
        "description": about["description"],
        "inputSchema": _as_object(schema),
        "annotations": {"readOnlyHint": target.read_only, "idempotentHint": target.repeatable},
    }


def takes_no_object(target: Target) -> bool:
    """A tool's arguments are always an object, so such a payload goes in the argument `payload`."""
    kinds = described(target).get("input_schema", {}).get("type", "object")
    return "object" not in kinds


def _as_object(schema: Schema) -> Schema:
    """Some clients refuse the whole list over one property whose schema is `true` or `false`."""
    properties: Schema = {
        name: {} if inner is True else {"not": {}} if inner is False else inner
        for name, inner in schema.get("properties", {}).items()
    }
    return schema | {"type": "object", "properties": properties}
