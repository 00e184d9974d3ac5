"""Says which spans a call record stands for.

An attempt's 32-digit id names them, so both sidecars agree on them with nothing more on the link. Its first
half is the serving span, which the agent gets in `traceparent`, and its second half is the attempt's span.
The middle of the first attempt's id is the call's span.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from opentelemetry.trace import SpanKind

from agent_reach._servers.model.record import CallRecord, Routed
from agent_reach.model.call import Candidate

Attributes = dict[str, Any]  # a value that is None or empty is left out


class Span(NamedTuple):
    name: str
    kind: SpanKind
    id: str
    parent: str
    offset: float  # seconds after the record's start
    seconds: float
    attributes: Attributes
    code: str = "ok"
    events: Sequence[tuple[str, Attributes]] = ()


def spans_of(record: CallRecord) -> Iterator[Span]:
    return _calling(record) if record.side == "outbound" else _serving(record)


def _calling(record: CallRecord) -> Iterator[Span]:
    own_id = (record.attempt_id or record.task_id)[8:24] or _random_id()
    attributes = _call_attributes(record) | {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.provider.name": "agent_reach",
        "reach.parent_task.id": record.parent_task_id,
        "reach.route.score": record.score,
        **_usage(record, "gen_ai.usage"),
    }
    if record.chain_calls:
        attributes |= {"reach.chain.calls": record.chain_calls, "reach.chain.tokens": record.chain_tokens}
    name = f"invoke_agent {record.agent}".rstrip()
    yield Span(name, SpanKind.CLIENT, own_id, record.parent_span, 0, record.seconds, attributes, record.code)
    if record.routed:
        yield _routing(record.routed, own_id)
    for number, attempt in enumerate(record.attempts(), 1):
        yield Span(
            "attempt",
            SpanKind.CLIENT,
            (attempt.id or record.task_id)[16:],
            own_id,
            attempt.offset,
            attempt.seconds,
            {"reach.attempt": number, "reach.instance": attempt.instance},
            attempt.code,
        )


def _serving(record: CallRecord) -> Iterator[Span]:
    attempt = record.attempt_id or record.task_id
    own_id, parent, name = attempt[:16], attempt[16:], f"serve {record.agent}"
    # Under another name here, so that a sum of `gen_ai.usage` over a trace counts each token once.
    attributes = _call_attributes(record) | _usage(record, "reach.usage")
    yield Span(name, SpanKind.SERVER, own_id, parent, 0, record.seconds, attributes, record.code)
    if record.queue_seconds:
        yield Span("queue", SpanKind.INTERNAL, _random_id(), own_id, 0, record.queue_seconds, {})


def _routing(routed: Routed, parent: str) -> Span:
    decision = routed.decision
    attributes = {
        "reach.route.threshold": decision.threshold,
        "reach.route.confident": decision.confident,
        "reach.route.refusal": decision.refusal,
        "reach.route.notes": " ".join(decision.notes),
    }
    events = [("candidate", _candidate(one, one == decision.selected)) for one in decision.candidates]
    return Span(
        "route", SpanKind.INTERNAL, _random_id(), parent, 0, routed.seconds, attributes, events=events
    )


def _candidate(candidate: Candidate, selected: bool) -> Attributes:
    return {
        "gen_ai.agent.name": candidate.agent,
        "reach.namespace": candidate.namespace,
        "reach.capability": candidate.capability,
        "reach.route.score": candidate.score,
        "reach.route.similarity": candidate.similarity,
        "reach.route.selected": selected,
        "reach.route.rejected_reason": candidate.rejected_reason,
        **{f"reach.route.part.{name}": value for name, value in candidate.parts.items()},
    }


def _call_attributes(record: CallRecord) -> Attributes:
    return {
        "gen_ai.agent.name": record.agent,
        "gen_ai.agent.id": record.instance,
        "reach.namespace": record.namespace,
        "reach.capability": record.capability,
        "reach.caller": record.caller,
        "reach.caller.namespace": record.caller_namespace,
        "reach.task.id": record.task_id,
        "reach.context.id": record.lifecycle_id,
        "reach.status": record.status,
        "reach.outcome": record.outcome,
        "reach.replayed": record.replayed or None,
    }


def _usage(record: CallRecord, prefix: str) -> Attributes:
    if record.replayed or not (record.input_tokens or record.output_tokens):
        return {}
    return {f"{prefix}.input_tokens": record.input_tokens, f"{prefix}.output_tokens": record.output_tokens}


def _random_id() -> str:
    return os.urandom(8).hex()
