"""Decides when to poll a task and when to give up. It does no I/O, and is given the time."""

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
    """Polls a task until it ends. Polling runs nothing, so unlike a call it is safe to retry."""

    def __init__(self, task: Task | str, timeout: float | str | None, now: float) -> None:
        try:
            self._deadline = math.inf if timeout is None else now + Duration.parse(timeout)
        except (TypeError, ValueError) as error:
            raise InvalidRequest(f"`timeout` is invalid: {error}.") from None
        self._task, self._last_reply_at, self._polled = task, now, False

    def next_poll(self, now: float) -> Operation[Task]:
        if self._polled and now >= self._deadline:
            raise DeadlineExceeded(
                "The task has not ended within `timeout`, and goes on. Wait again, or cancel it.",
                limit="wait",
            )
        self._polled = True
        return get_task(self._task, max(min(self._deadline - now, _POLL_SECONDS), 0))

    def on_poll(self, task: Task, now: float) -> ReachReply | None:
        """Returns None while the task runs. Raises its error if it failed or was cancelled."""
        self._last_reply_at = now
        if task.error:
            raise error_of(task.error)
        return task.reply

    def retry_delay(self, error: ReachError, now: float) -> float:
        """Seconds until the next poll. Raises if the sidecar has been down for longer than a restart."""
        if now + _RECONNECT_PAUSE >= min(self._deadline, self._last_reply_at + _RESTART_SECONDS):
            raise OutcomeUnknown(
                f"The task's sidecar does not answer. Wait again once it is back. {error.detail}"
            ) from None
        return _RECONNECT_PAUSE
