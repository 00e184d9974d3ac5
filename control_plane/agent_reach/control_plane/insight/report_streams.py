"""The streams on which this replica asks its own sidecars for their traffic."""

from __future__ import annotations

import asyncio
import itertools

from agent_reach._servers.model.identity import SidecarIdentity
from agent_reach.control_plane.identity.callers import Context
from agent_reach.control_plane.registry.visibility import overlap
from agent_reach.v1.insight_pb2 import Answer, Cursor, Question

ANSWER_SECONDS = 1.5


class _ReportStream:
    def __init__(self) -> None:
        self.questions: asyncio.Queue[Question] = asyncio.Queue()
        self.pending: dict[int, asyncio.Future[Answer]] = {}
        self.overdue = False  # it gets no questions until it replies, so it delays only one answer


class ReportStreams:
    def __init__(self) -> None:
        self._streams: dict[SidecarIdentity, _ReportStream] = {}
        self._ids = itertools.count(1)

    async def serve(self, sidecar: SidecarIdentity, context: Context) -> None:
        stream = self._streams[sidecar] = _ReportStream()
        sending = asyncio.create_task(_send(stream, context))
        try:
            while isinstance(answer := await context.read(), Answer):
                stream.overdue = False
                if pending := stream.pending.pop(answer.id, None):
                    pending.set_result(answer)
        finally:
            if self._streams.get(sidecar) is stream:
                del self._streams[sidecar]
            if not sending.cancel() and not sending.cancelled():
                sending.exception()  # a write fails when the stream breaks

    async def ask(self, question: Question) -> dict[str, Answer]:
        """The answers that come in time, by the SPIFFE id of the sidecar."""
        id_, loop = next(self._ids), asyncio.get_running_loop()
        asked = {s: stream for s, stream in self._streams.items() if overlap(s.scope, question.scope)}
        answers: dict[SidecarIdentity, asyncio.Future[Answer]] = {}
        for sidecar, stream in asked.items():
            if not stream.overdue:
                answers[sidecar] = stream.pending[id_] = loop.create_future()
                stream.questions.put_nowait(_question_for(sidecar, question, id_))
        try:
            if answers:
                await asyncio.wait(answers.values(), timeout=ANSWER_SECONDS)
            for sidecar, answer in answers.items():
                asked[sidecar].overdue |= not answer.done()
        finally:
            for stream in asked.values():
                stream.pending.pop(id_, None)
        return {sidecar.spiffe_id: answer.result() for sidecar, answer in answers.items() if answer.done()}


async def _send(stream: _ReportStream, context: Context) -> None:
    while True:
        await context.write(await stream.questions.get())


def _question_for(sidecar: SidecarIdentity, question: Question, id_: int) -> Question:
    """The question as one sidecar gets it, with only its own position from the cursor."""
    if question.HasField("window"):
        return Question(id=id_, window=question.window)
    place = question.after.places.get(sidecar.id, question.after.began)
    after = Cursor(began=place) if question.HasField("after") else None
    return Question(id=id_, scope=question.scope, filter=question.filter, after=after)
