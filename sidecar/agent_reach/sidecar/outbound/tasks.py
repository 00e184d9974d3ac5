"""Calls that outlive their caller's connection, and this sidecar's restart.

A task is a call that is written to disk before it is sent, under an idempotency key. After a restart it
is sent again with that key, which fetches its result from the target and does not run it twice.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from agent_reach.errors import InProgress, NotFound, OutcomeUnknown, Overloaded, ReachError, Unavailable
from agent_reach.http.message import JSON
from agent_reach.model.call import ReachReply, ReachRequest, Task
from agent_reach.model.codec import to_json
from agent_reach.model.names import within
from agent_reach.sidecar.base.ids import new_id
from agent_reach.sidecar.base.ttl_store import TtlStore
from agent_reach.sidecar.context.caller import Caller, CallOptions
from agent_reach.sidecar.idempotency.claims import Claims
from agent_reach.sidecar.link.messages import Call
from agent_reach.sidecar.outbound.call import OutboundCall, begin_call
from agent_reach.sidecar.outbound.pipeline import Outbound
from agent_reach.sidecar.outbound.records import recorded
from agent_reach.sidecar.outbound.result import Result

MAX_RUNNING = 10_000
_RUNNING, _ENDED = "running/", "ended/"
_RESUME_PAUSE_SECONDS = 0.5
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
        self._store = TtlStore(file)
        self.running: dict[str, tuple[str, asyncio.Task[bytes]]] = {}  # by id, with the owner
        self._cancelled: set[str] = set()

    async def start(self, caller: Caller, options: CallOptions, request: ReachRequest, body: bytes) -> bytes:
        """Answers once the call is routed, charged and on disk. Until then its errors are raised here."""
        # While the store is down a task gets no key, since a key would stop it from starting.
        gets_key = not caller.idempotency_key and await self._claims.are_available(
            caller.namespace, caller.name
        )
        if len(self.running) >= MAX_RUNNING:
            raise Overloaded(
                f"This sidecar is running its limit of {MAX_RUNNING:,} tasks. Wait for some to end."
            )
        task_id, accepted = new_id(), asyncio.get_running_loop().create_future()
        options = replace(options, is_task=True, generated_key=f"task-{task_id}" if gets_key else "")
        call = begin_call(caller, options, request, JSON, body)

        async def work() -> ReachReply:
            try:
                result = await recorded(self._outbound.recorder, call, self._send(call, task_id, accepted))
                return result.as_reply()
            except ReachError as error:
                if accepted.done():
                    raise
                accepted.set_exception(call.advised(error))
                raise asyncio.CancelledError from None

        runner = self._launch(task_id, caller.namespace, caller.trace_id, work())
        await asyncio.wait([accepted, runner], return_when=asyncio.FIRST_COMPLETED)
        if accepted.done():
            accepted.result()
        return to_json(Task(id=task_id, status="running"))

    async def get(self, task_id: str, caller: str, wait: float = 0) -> bytes:
        owner, runner = self.running.get(task_id, (None, None))
        if runner and owner is not None and within(owner, caller):
            await asyncio.wait([runner], timeout=wait)
            if not runner.done():
                return to_json(Task(id=task_id, status="running"))
            if not runner.cancelled():
                return runner.result()
        stored = await self._store.get(_ENDED + task_id, _Stored)
        if stored is None or not within(stored.owner, caller):
            raise NotFound("There is no such task. Ask the sidecar that took it, within 24 hours of its end.")
        return stored.task

    async def cancel(self, task_id: str, caller: str) -> bytes:
        """Cancels a task that runs, and forgets one that has ended."""
        task = await self.get(task_id, caller)
        if task_id in self.running:
            self._cancelled.add(task_id)
            self.running[task_id][1].cancel()
            return await self.get(task_id, caller, wait=10)
        await self._store.delete(_ENDED + task_id)
        return task

    async def resume(self) -> None:
        for name, sent in await self._store.under(_RUNNING, _Sent):
            self._launch(name.removeprefix(_RUNNING), sent.owner, sent.call.trace_id, self._recover(sent))

    async def expire(self) -> None:
        await self._store.expire()

    async def _send(self, call: OutboundCall, task_id: str, accepted: asyncio.Future[None]) -> Result:
        """The pipeline's steps, with the call stored between preparing and sending it."""
        steps, caller = self._outbound, call.caller
        target = await steps.selector.select(call, steps.resolver.named(caller.namespace, call.request))
        assert not isinstance(target, list), "a task is never broadcast"
        delivery = await steps.sender.prepare(call, target)
        deadline = time.time() + delivery.deadline.at - time.monotonic()
        sent = _Sent(
            caller.namespace,
            delivery.call,
            target.namespace,
            target.agent,
            deadline,
            caller.parent_span,
            call.filled,
        )
        try:
            if not await self._store.put(_RUNNING + task_id, sent):
                raise Unavailable("The task cannot be written to disk. See the sidecar's log.")
        except BaseException:
            delivery.settle()
            raise
        accepted.set_result(None)
        call.may_differ_on_repeat = False  # the caller has its answer, so it has nothing to retry
        return await steps.sender.send(call, delivery)

    async def _resend(self, sent: _Sent, seconds_left: float) -> Result:
        steps, message = self._outbound, sent.call
        caller = Caller(sent.owner, message.caller, message.trace_id, sent.parent_span, message.trace_flags)
        names = ReachRequest(agent=sent.agent, capability=message.capability, namespace=sent.namespace)
        target = steps.resolver.named(sent.owner, names)[0]
        call = begin_call(caller, CallOptions(target=target), names, b"", b"")
        return await recorded(steps.recorder, call, steps.sender.resend(call, message, target, seconds_left))

    def _launch(
        self, task_id: str, owner: str, trace_id: str, work: Awaitable[ReachReply]
    ) -> asyncio.Task[bytes]:
        runner = asyncio.create_task(self._run(task_id, owner, trace_id, work))
        self.running[task_id] = owner, runner
        runner.add_done_callback(lambda _: self.running.pop(task_id))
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
                raise  # the sidecar is stopping, and will resume the task when it starts
            self._cancelled.remove(task_id)
            cancelled = OutcomeUnknown(
                "The task was cancelled. Unsafe work that had begun runs on.", trace_id=trace_id
            )
            task = Task(id=task_id, status="cancelled", error=cancelled.to_problem())
        ended = _Stored(owner, to_json(task))
        await asyncio.shield(self._store.put(_ENDED + task_id, ended, replacing=_RUNNING + task_id))
        return ended.task

    async def _recover(self, sent: _Sent) -> ReachReply:
        """Whatever goes wrong now, the first attempt may have run."""
        reason = "it had no key, as the store was down"
        give_up_at = time.monotonic() + _MIN_RESUME_SECONDS
        while sent.call.idempotency_key:
            seconds_left = sent.deadline - time.time()
            try:
                reply = (await self._resend(sent, seconds_left)).as_reply()
                reply.payload = msgspec.Raw(sent.filled) if sent.filled else None
                return reply
            except ReachError as error:
                if error.outcome != "not_started" and not isinstance(error, InProgress):
                    raise
                reason = error.detail
            if seconds_left < 0 and time.monotonic() > give_up_at:
                break
            await asyncio.sleep(_RESUME_PAUSE_SECONDS)
        raise OutcomeUnknown(
            f"The sidecar restarted during the task, and cannot learn how it ended: {reason}"
        )
