"""The Reports service: the streams on which this replica asks its own sidecars."""

from __future__ import annotations

import asyncio
import itertools

from agent_reach._servers.model.identity import SidecarIdentity
from agent_reach.control_plane.identity.callers import Context, calling_sidecar, typed_errors
from agent_reach.model.names import within
from agent_reach.v1.insight_pb2 import Answer, Cursor, Question
from agent_reach.v1.insight_pb2_grpc import ReportsServicer

ANSWER_SECONDS = 1.5


def may_know_of(sidecar_scope: str, scope: str) -> bool:
    """Whether a sidecar can have records that belong to `scope`."""
    return within(sidecar_scope, scope) or within(scope, sidecar_scope)


class _Line:
    def __init__(self) -> None:
        self.questions: asyncio.Queue[Question] = asyncio.Queue()
        self.awaited: dict[int, asyncio.Future[Answer]] = {}
        self.overdue = False  # it is asked nothing more until it speaks, so it delays only one answer


class Sidecars(ReportsServicer):
    def __init__(self) -> None:
        self._lines: dict[SidecarIdentity, _Line] = {}
        self._ids = itertools.count(1)

    @typed_errors
    async def Attend(self, request_iterator: object, context: Context) -> None:  # type: ignore[override]
        sidecar = calling_sidecar(context)
        line = self._lines[sidecar] = _Line()
        sending = asyncio.create_task(_send(line, context))
        try:
            while isinstance(answer := await context.read(), Answer):
                line.overdue = False
                if awaited := line.awaited.pop(answer.id, None):
                    awaited.set_result(answer)
        finally:
            if self._lines.get(sidecar) is line:
                del self._lines[sidecar]
            if not sending.cancel() and not sending.cancelled():
                sending.exception()  # a write fails when the stream breaks

    async def ask(self, question: Question) -> dict[str, Answer]:
        """The answers that come in time, by the SPIFFE id of the sidecar."""
        id_, loop = next(self._ids), asyncio.get_running_loop()
        asked = {s: line for s, line in self._lines.items() if may_know_of(s.scope, question.scope)}
        answers: dict[SidecarIdentity, asyncio.Future[Answer]] = {}
        for sidecar, line in asked.items():
            if not line.overdue:
                answers[sidecar] = line.awaited[id_] = loop.create_future()
                line.questions.put_nowait(_put_to(sidecar, question, id_))
        try:
            if answers:
                await asyncio.wait(answers.values(), timeout=ANSWER_SECONDS)
            for sidecar, answer in answers.items():
                asked[sidecar].overdue |= not answer.done()
        finally:
            for line in asked.values():
                line.awaited.pop(id_, None)
        return {sidecar.spiffe_id: answer.result() for sidecar, answer in answers.items() if answer.done()}


async def _send(line: _Line, context: Context) -> None:
    while True:
        await context.write(await line.questions.get())


def _put_to(sidecar: SidecarIdentity, question: Question, id_: int) -> Question:
    """A sidecar is told only its own place."""
    if question.HasField("window"):
        return Question(id=id_, window=question.window)
    place = question.after.places.get(sidecar.id, question.after.began)
    after = Cursor(began=place) if question.HasField("after") else None
    return Question(id=id_, scope=question.scope, filter=question.filter, after=after)
