"""How long a call and each of its attempts may take, and which setting says so."""

from __future__ import annotations

from agent_reach.errors import DeadlineExceeded, Outcome
from agent_reach.sidecar.context.inbound_call import InboundCall
from agent_reach.sidecar.link.messages import Call
from agent_reach.sidecar.routing.target import Target

_SETTINGS = {
    "timeout": "the call's own `timeout`, which replaces `process`",
    "process": "`timeout.process`, or the capability's own timeout",
    "chain_total": "`timeout.chain_total`",
}


class Deadline:
    __slots__ = ("_chain_at", "_limit", "_process", "at")

    def __init__(
        self, target: Target, parent: InboundCall | None, until: float | None, now: float, is_task: bool
    ) -> None:
        """`until` is the call's own deadline. A task has as long as its chain, even beyond its parent."""
        self.at = self._chain_at = now + target.policy.timeout.chain_total
        self._limit = "chain_total"
        self._process = target.process_timeout
        if parent:
            self._chain_at = min(self._chain_at, parent.arrived + parent.call.chain_left)
            self.at = self._chain_at
            if parent.deadline < self.at and not is_task:
                self.at, self._limit = parent.deadline, parent.call.limit
        # The default must not cut short delegated work that the root call gave longer.
        if (parent or is_task) and not target.has_own_timeout:
            self._process = 0
        if until:
            self._process = 0
            if until < self.at:
                self.at, self._limit = until, "timeout"

    def stamp(self, call: Call, now: float) -> None:
        """Writes an attempt's time into `call`, as time left, since clocks differ between hosts."""
        call.stream_left, call.chain_left = self.at - now, self._chain_at - now
        if 0 < self._process < call.stream_left:
            call.time_left, call.limit = self._process, "process"
        else:
            call.time_left, call.limit = call.stream_left, self._limit


def timed_out(what: object, limit: str, seconds: float, outcome: Outcome) -> DeadlineExceeded:
    if outcome == "not_started":
        detail = f"No time was left to start `{what}`, under {_SETTINGS[limit]}. Allow it longer."
    else:
        detail = (
            f"`{what}` did not finish within {seconds:.3g}s, set by {_SETTINGS[limit]}. "
            "The work may still complete: check before sending it again, or allow it longer."
        )
    return DeadlineExceeded(detail, outcome=outcome, limit=limit)
