"""The state of one call that was given to a broker: its consumer, and the parts of its reply."""

from __future__ import annotations

from collections import deque

from agent_reach.model.limits import MAX_BODY
from agent_reach.queues import wire
from agent_reach.queues.wire import Message

WINDOW_BYTES = 256 * 1024
SILENCE_SECONDS = 5 * wire.CLAIM_SECONDS
_PART_OVERHEAD = 16  # so that empty parts cannot pile up without limit
_MAX_BUFFERED = 2 * MAX_BODY


class QueuedCall:
    def __init__(self, deadline: float) -> None:
        self.deadline = deadline
        self.holder = ""  # the one claim that may run it
        self.inbox = ""  # where the holder receives verdicts
        self.too_late = False  # it was first claimed after its deadline, and refused
        self.problem = ""  # why no more of the reply will come
        self.ended = False
        self._contested = False
        self._last_claim_at = 0.0
        self._parts: deque[Message] = deque()
        self._next_part = self._buffered = self._taken = self._window = 0

    @property
    def reached_consumer(self) -> bool:
        return bool(self.holder or self._next_part)

    @property
    def window_is_low(self) -> bool:
        return bool(self.holder) and not self.ended and self._window - self._taken < WINDOW_BYTES // 2

    def claim(self, claim: str, inbox: str, now: float) -> bool:
        """Whether this claim may run the call, or go on running it."""
        if not self.reached_consumer:
            self.too_late |= now >= self.deadline
            if self.too_late:
                return False
            self.holder = claim
        self._last_claim_at = now
        if claim != self.holder:
            self._contested = True
            return False
        self.inbox = inbox
        return True

    def open_window(self) -> int:
        """How many bytes of a stream the holder may have sent in all."""
        self._window = self._taken + WINDOW_BYTES
        return self._window

    def check_holder(self, now: float, connected_since: float) -> None:
        """A redelivery alone proves nothing: the first consumer may only have lost its connection."""
        silence = now - max(self._last_claim_at, connected_since)
        if self._contested and silence > SILENCE_SECONDS:
            self.fail("the consumer that ran it is gone, and it was not run again")

    def receive(self, part: Message) -> None:
        number = wire.number_in(part.headers, wire.PART)
        if self.ended or self.problem or 0 <= number < self._next_part:
            return
        if number != self._next_part:
            self.fail("a part of its reply is missing")
        elif len(part.body) > MAX_BODY:
            self.fail(f"its reply is over the limit of {MAX_BODY >> 20} MiB")
        elif self._buffered > _MAX_BUFFERED:
            self.fail(f"its stream ran far past `{wire.WINDOW}`")
        else:
            self._parts.append(part)
            self._next_part += 1
            self._buffered += len(part.body) + _PART_OVERHEAD
            self.ended = wire.MORE not in part.headers

    def take(self) -> Message | None:
        if not self._parts:
            return None
        part = self._parts.popleft()
        self._buffered -= len(part.body) + _PART_OVERHEAD
        self._taken += len(part.body)
        return part

    def fail(self, problem: str) -> None:
        if not self.ended:
            self.problem = self.problem or problem
