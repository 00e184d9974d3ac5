"""Draws a chain of calls as a tree."""

from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from agent_reach._servers.model.chain_tree import Hop
from agent_reach._servers.model.record import Routed
from agent_reach.reachctl.output import counted, plain
from agent_reach.reachctl.views.call_format import (
    format_caller,
    format_duration,
    format_status,
    format_target,
    format_time,
    format_tokens,
)

_CANDIDATES = 5
_NOTICEABLE_WAIT = 0.001


def print_chain(roots: list[Hop]) -> None:
    hops, began = list(_walk(roots)), roots[0].record.started
    seconds = max(hop.record.started + hop.record.seconds for hop in hops) - began
    tokens = sum(r.input_tokens + r.output_tokens for r in (hop.record for hop in hops) if not r.replayed)
    calls = counted(len(hops), "call", "calls")
    summary = f"{calls}, {format_duration(seconds)}, {counted(tokens, 'token', 'tokens')}"
    lines = [plain(f"Trace {roots[0].record.trace_id} at {format_time(began)}: {summary}", "bold")]
    for root in roots:
        # Its parent has not returned, is no longer kept, or is outside the token's scope.
        above = ", in a call that is not shown" if root.record.parent_task_id else ""
        lines += [
            plain(format_caller(root.record) + above),
            *_branches([root], "", began, mark=len(hops) > 1),
        ]
    console = Console()
    for line in lines:
        console.print(line, soft_wrap=True)


def _walk(hops: list[Hop]) -> Iterator[Hop]:
    for hop in hops:
        yield hop
        yield from _walk(hop.children)


def _branches(hops: list[Hop], margin: str, began: float, *, mark: bool) -> Iterator[Text]:
    for hop in hops:
        record, is_last = hop.record, hop is hops[-1]
        parts = [
            plain(format_target(record), "bold"),
            format_status(record),
            plain(format_duration(record.seconds)),
        ]
        if mark and hop.slowest:
            parts.append(plain(f"◀ slowest: {format_duration(hop.self_seconds)} of its own", "bold yellow"))
        yield Text(margin + ("└─ " if is_last else "├─ ")) + Text("  ").join(parts)
        below = margin + ("   " if is_last else "│  ")
        for detail in _details(hop, began):
            yield Text(below + ("│ " if hop.children else "  ")) + detail
        yield from _branches(hop.children, below, began, mark=mark)


def _details(hop: Hop, began: float) -> Iterator[Text]:
    record, queued = hop.record, hop.inbound.queue_seconds if hop.inbound else 0
    facts = [
        f"began at +{format_duration(record.started - began)}",
        record.instance and f"instance {record.instance}",
        f"queued {format_duration(queued)}" if queued >= _NOTICEABLE_WAIT else "",
        format_tokens(record),
    ]
    yield plain("; ".join(filter(None, facts)), "dim")
    if record.routed:
        yield from _routing(record.routed)
    if record.failed_attempts:
        for number, attempt in enumerate(record.attempts(), 1):
            when = f"at +{format_duration(record.started + attempt.offset - began)}"
            ending = f"{attempt.code} after {format_duration(attempt.seconds)}"
            yield plain(f"attempt {number} {when}: {ending}, {attempt.instance}")


def _routing(routed: Routed) -> Iterator[Text]:
    decision = routed.decision
    bar = "" if decision.threshold is None else f"; a similarity of {decision.threshold:.2f} fits"
    yield plain(f"routed by words in {format_duration(routed.seconds)}{bar}")
    for one in decision.candidates[:_CANDIDATES]:
        verdict = (
            f"{one.score:.2f} {one.namespace}/{one.agent} {one.capability}: {one.rejected_reason or 'chosen'}"
        )
        yield Text("  ") + plain(verdict, "" if one.rejected_reason else "green")
    for note in decision.notes:
        yield Text("  ") + plain(note)
