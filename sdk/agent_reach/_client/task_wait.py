"""Decides when to ask after a task, and when to give up. It does no I/O, and is told the time."""

from __future__ import annotations

import math

from agent_reach._client.operations import Operation, error_of, get_task
from agent_reach.errors import DeadlineExceeded, InvalidRequest, OutcomeUnknown, ReachError
from agent_reach.model.call import ReachReply, Task
from agent_reach.model.duration import Duration

_POLL_SECONDS = 5.0  # short, since a sidecar that is stopping waits for open requests
_RESTART_SECONDS = 120.0
_RECONNECT_PAUSE = 0.2


class TaskWait:
    """Asks after a task until it ends. Asking runs nothing, so unlike a call it may be repeated."""

    def __init__(self, task: Task | str, timeout: float | str | None, now: float) -> None:
        try:
            self._deadline = math.inf if timeout is None else now + Duration.parse(timeout)
        except (TypeError, ValueError) as error:
            raise InvalidRequest(f"`timeout` is invalid: {error}.") from None
        self._task, self._heard_at, self._asked = task, now, False

    def question(self, now: float) -> Operation[Task]:
        if self._asked and now >= self._deadline:
            raise DeadlineExceeded(
                "The task has not ended within `timeout`, and goes on. Wait again, or cancel it.",
                limit="wait",
            )
        self._asked = True
        return get_task(self._task, max(min(self._deadline - now, _POLL_SECONDS), 0))

    def answered(self, task: Task, now: float) -> ReachReply | None:
        """None while it runs. Raises the error of one that failed or was cancelled."""
        self._heard_at = now
        if task.error:
            raise error_of(task.error)
        return task.reply

    def pause_after(self, error: ReachError, now: float) -> float:
        """Seconds until the next question, unless the sidecar has been away for longer than a restart."""
        if now + _RECONNECT_PAUSE >= min(self._deadline, self._heard_at + _RESTART_SECONDS):
            raise OutcomeUnknown(
                f"The task's sidecar does not answer. Wait again once it is back. {error.detail}"
            ) from None
        return _RECONNECT_PAUSE
