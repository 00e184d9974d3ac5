"""Calls that outlive their caller's connection, and this sidecar's restart.

A task is a call that is written to disk before it is sent, under an idempotency key. After a restart it
is sent again with that key, which fetches its result from the target and does not run it twice.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import msgspec

from agent_reach.errors import InProgress, NotFound, OutcomeUnknown, Overloaded, ReachError, Unavailable
from agent_reach.model.call import ReachReply, Task
from agent_reach.model.codec import to_json
from agent_reach.model.names import within
from agent_reach.sidecar.base.ids import new_id
from agent_reach.sidecar.base.ttl_store import TtlStore
from agent_reach.sidecar.context.caller import Caller
from agent_reach.sidecar.frontends.http.envelope import as_reply
from agent_reach.sidecar.idempotency.claims import Claims
from agent_reach.sidecar.link.messages import Call, Reply
from agent_reach.sidecar.outbound.collect import collected
from agent_reach.sidecar.outbound.delivery import Delivery
from agent_reach.sidecar.outbound.pipeline import Outbound
from agent_reach.sidecar.routing.target import Target

log = logging.getLogger(__name__)

MAX_RUNNING = 10_000
_RUNNING, _ENDED = "running/", "ended/"
_RESUME_PAUSE = 0.5
_MIN_RESUME_SECONDS = 15  # the control plane and the target may be restarting too


class _Stored(msgspec.Struct):
    owner: str  # the caller's namespace
    task: bytes  # as GET gives it


class _Sent(msgspec.Struct):
    owner: str
    call: Call
    namespace: str
    agent: str
    deadline: float  # Unix seconds
    parent_span: str = ""
    filled: bytes = b""


class Tasks:
    def __init__(self, file: Path, outbound: Outbound, claims: Claims) -> None:
        self._outbound, self._claims = outbound, claims
        self._shelf = TtlStore(file)
        self._running: dict[str, tuple[str, asyncio.Task[bytes]]] = {}
        self._cancelled: set[str] = set()

    @property
    def running(self) -> int:
        return len(self._running)

    async def start(self, origin: Caller, send: Callable[[], Awaitable[tuple[Delivery, Reply]]]) -> bytes:
        """Answers once the call is routed, charged and on disk. Until then its errors are raised here."""
        # With the store down it goes without a key, since that would stop it from starting.
        gets_key = not origin.idempotency_key and await self._claims.are_available(
            origin.namespace, origin.name
        )
        if len(self._running) >= MAX_RUNNING:
            raise Overloaded(
                f"This sidecar is running its limit of {MAX_RUNNING:,} tasks. Wait for some to end."
            )
        task_id, accepted = new_id(), asyncio.get_running_loop().create_future()
        own_key = f"task-{task_id}"
        if gets_key:
            origin.idempotency_key = own_key
            self._claims.made_up.add(own_key)

        async def keep(call: Call, target: Target, seconds_left: float, filled: bytes) -> None:
            deadline = time.time() + seconds_left
            sent = _Sent(
                origin.namespace, call, target.namespace, target.agent, deadline, origin.parent_span, filled
            )
            if not await self._shelf.put(_RUNNING + task_id, sent):
                raise Unavailable("The task cannot be written to disk. See the sidecar's log.")
            if not accepted.done():
                accepted.set_result(None)

        async def work() -> ReachReply:
            try:
                return await _finish(send())
            except ReachError as error:
                if accepted.done():
                    raise
                accepted.set_exception(error)
                raise asyncio.CancelledError from None

        origin.detach = keep
        runner = self._launch(task_id, origin.namespace, origin.trace_id, work())
        try:
            await asyncio.wait([accepted, runner], return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._claims.made_up.discard(own_key)
        if accepted.done():
            accepted.result()
        origin.succeeded = True
        return to_json(Task(id=task_id, status="running"))

    async def get(self, task_id: str, caller: str, wait: float = 0) -> bytes:
        owner, runner = self._running.get(task_id, (None, None))
        if runner and owner is not None and within(owner, caller):
            await asyncio.wait([runner], timeout=wait)
            if not runner.done():
                return to_json(Task(id=task_id, status="running"))
            if not runner.cancelled():
                return runner.result()
        stored = await self._shelf.get(_ENDED + task_id, _Stored)
        if stored is None or not within(stored.owner, caller):
            raise NotFound("There is no such task. Ask the sidecar that took it, within 24 hours of its end.")
        return stored.task

    async def cancel(self, task_id: str, caller: str) -> bytes:
        """Cancels a task that runs, and forgets one that has ended."""
        task = await self.get(task_id, caller)
        if task_id in self._running:
            self._cancelled.add(task_id)
            self._running[task_id][1].cancel()
            return await self.get(task_id, caller, wait=10)
        await self._shelf.delete(_ENDED + task_id)
        return task

    async def resume(self) -> None:
        for name, sent in await self._shelf.under(_RUNNING, _Sent):
            self._launch(name.removeprefix(_RUNNING), sent.owner, sent.call.trace_id, self._ask_after(sent))

    async def expire(self) -> None:
        await self._shelf.expire()

    def _launch(
        self, task_id: str, owner: str, trace_id: str, work: Awaitable[ReachReply]
    ) -> asyncio.Task[bytes]:
        runner = asyncio.create_task(self._run(task_id, owner, trace_id, work))
        self._running[task_id] = owner, runner
        runner.add_done_callback(lambda _: self._running.pop(task_id))
        return runner

    async def _run(self, task_id: str, owner: str, trace_id: str, work: Awaitable[ReachReply]) -> bytes:
        """Gives the ended task, once that is stored."""
        try:
            task = Task(id=task_id, status="succeeded", reply=await work)
        except ReachError as error:
            error.trace_id = trace_id
            task = Task(id=task_id, status="failed", error=error.to_problem())
        except asyncio.CancelledError:
            if task_id not in self._cancelled:
                raise  # the sidecar is stopping, and will take it up again
            self._cancelled.remove(task_id)
            cut = OutcomeUnknown(
                "The task was cancelled. Unsafe work that had begun runs on.", trace_id=trace_id
            )
            task = Task(id=task_id, status="cancelled", error=cut.to_problem())
        ended = _Stored(owner, to_json(task))
        await asyncio.shield(self._shelf.put(_ENDED + task_id, ended, replacing=_RUNNING + task_id))
        return ended.task

    async def _ask_after(self, sent: _Sent) -> ReachReply:
        """Whatever goes wrong now, the first attempt may have run."""
        reason = "it had no key, as the store was down"
        give_up_at = time.monotonic() + _MIN_RESUME_SECONDS
        while sent.call.idempotency_key:
            seconds_left = sent.deadline - time.time()
            try:
                reply = await _finish(
                    self._outbound.resume(
                        sent.call, sent.namespace, sent.agent, seconds_left, sent.parent_span
                    )
                )
                reply.payload = msgspec.Raw(sent.filled) if sent.filled else None
                return reply
            except ReachError as error:
                if error.outcome != "not_started" and not isinstance(error, InProgress):
                    raise
                reason = error.detail
            if seconds_left < 0 and time.monotonic() > give_up_at:
                break
            await asyncio.sleep(_RESUME_PAUSE)
        raise OutcomeUnknown(
            f"The sidecar restarted during the task, and cannot learn how it ended: {reason}"
        )


async def _finish(sending: Awaitable[tuple[Delivery, Reply]]) -> ReachReply:
    delivery, reply = await sending
    return as_reply(delivery, await collected(reply) if reply.stream else reply)
