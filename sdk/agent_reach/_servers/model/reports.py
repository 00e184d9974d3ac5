"""The traffic reports that a sidecar sends the control plane, and the filters that both apply."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from agent_reach._servers.model.insight import CallFilter
from agent_reach._servers.model.record import CallRecord
from agent_reach.model.names import within


class Flow(Struct, array_like=True, gc=False):
    """Totals for one minute of calls from one caller to one agent, as one side saw them."""

    minute: int  # Unix seconds
    side: Literal["outbound", "inbound"]
    caller_namespace: str
    caller: str
    namespace: str
    agent: str
    endings: list[tuple[str, str, int]]  # a capability, a code, and how many calls
    failures: int
    latencies: list[int]
    input_tokens: int
    output_tokens: int
    retries: int


class Load(Struct):
    """A sidecar's state now. Each entry starts with a namespace and an agent."""

    busy: list[tuple[str, str, int, int]]  # calls running, and queued
    open_breakers: list[tuple[str, str, str]]  # the instance


def owner_of(half: CallRecord | Flow) -> str:
    """The namespace that this half of a call belongs to."""
    return half.caller_namespace if half.side == "outbound" else half.namespace


def stands_for_call(half: CallRecord | Flow, scope: str) -> bool:
    """A call counts once: by its caller's half, or by the other where `scope` may not see that."""
    return half.side == "outbound" or not within(half.caller_namespace, scope)


def ended_at(record: CallRecord) -> float:
    return record.started + record.seconds


def select(records: list[CallRecord], scope: str, wanted: CallFilter) -> list[CallRecord]:
    """Callers from outside `scope` are hidden first, so that a filter cannot be used to guess them."""
    seen = (
        record if within(record.caller_namespace, scope) else _without_caller(record)
        for record in records
        if within(owner_of(record), scope) and (wanted.both_halves or stands_for_call(record, scope))
    )
    return [record for record in seen if _fits(record, wanted)]


def _without_caller(record: CallRecord) -> CallRecord:
    return replace(record, caller_namespace="", caller="", routed=None)


def _fits(record: CallRecord, wanted: CallFilter) -> bool:
    ids = record.trace_id, record.task_id, record.lifecycle_id
    return (
        (not wanted.trace_id or wanted.trace_id in ids)
        and within(record.namespace or record.caller_namespace, wanted.namespace)
        and wanted.agent in ("", record.agent)
        and wanted.caller in ("", record.caller)
        and wanted.capability in ("", record.capability)
        and wanted.code in ("", record.code)
        and not (wanted.failed and record.code == "ok")
        and record.seconds >= wanted.slower_than
        and ended_at(record) > wanted.ended_after
        and (not wanted.text or wanted.text.casefold() in _searchable(record, ids))
    )


def _searchable(record: CallRecord, ids: tuple[str, ...]) -> str:
    caller = f"{record.caller_namespace}/{record.caller}"
    target = f"{record.namespace}/{record.agent}/{record.capability}"
    return "\n".join((caller, target, record.instance, record.code, *ids)).casefold()
