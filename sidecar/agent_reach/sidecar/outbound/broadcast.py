"""Asks several agents at once, and keeps the answer of the one that is surest of it."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Annotated, NamedTuple

import msgspec

from agent_reach.errors import NoRoute, Outcome, ReachError
from agent_reach.sidecar.link.messages import Reply
from agent_reach.sidecar.outbound.collect import collected
from agent_reach.sidecar.outbound.delivery import Delivery
from agent_reach.sidecar.routing.choice import Choice

_ENOUGH = 0.5  # what an agent that fits is taken to say, and what one that does not fit must say
_SURE = 0.95
_MIN_PATIENCE = 1.0


class _Claimed(msgspec.Struct):
    confidence: Annotated[float, msgspec.Meta(ge=0, le=1)]


class _Answer(NamedTuple):
    delivery: Delivery
    reply: Reply
    confidence: float | None  # None for an answer that cannot win


async def broadcast(
    choices: list[Choice], deliver: Callable[[Choice], Awaitable[tuple[Delivery, Reply]]]
) -> tuple[Delivery, Reply]:
    """Once one answer will do, the others get as long again, and then are cancelled."""

    async def ask(choice: Choice) -> _Answer | ReachError:
        try:
            delivery, reply = await deliver(choice)
            reply = await collected(reply) if reply.stream else reply
        except ReachError as error:
            return error
        return _Answer(delivery, reply, _confidence(reply, fits=choice.fits))

    loop = asyncio.get_running_loop()
    started, tasks = loop.time(), [asyncio.create_task(ask(choice)) for choice in choices]
    try:
        async with asyncio.timeout(None) as patience:
            for next_done in asyncio.as_completed(tasks):
                answer = await next_done
                if isinstance(answer, _Answer) and answer.confidence is not None:
                    if answer.confidence >= _SURE:
                        break
                    if patience.when() is None and answer.confidence >= _ENOUGH:
                        patience.reschedule(loop.time() + max(loop.time() - started, _MIN_PATIENCE))
    except TimeoutError:
        pass
    finally:
        for task in tasks:
            task.cancel()
    return _arbitrate(choices, [task.result() if task.done() else None for task in tasks])


def _arbitrate(choices: list[Choice], ends: list[_Answer | ReachError | None]) -> tuple[Delivery, Reply]:
    answers = [end for end in ends if isinstance(end, _Answer)]
    if usable := [answer for answer in answers if answer.confidence is not None]:
        winner = max(usable, key=lambda answer: answer.confidence or 0)  # the better fit wins a tie
        spent = [answer.reply for answer in answers]
        return winner.delivery, msgspec.structs.replace(
            winner.reply,
            input_tokens=sum(reply.input_tokens for reply in spent),
            output_tokens=sum(reply.output_tokens for reply in spent),
        )
    errors = [end for end in ends if isinstance(end, ReachError)]
    outcome: Outcome = "finished" if answers else max((e.outcome for e in errors), key="not_started".__ne__)
    best = ends[0]
    if choices[0].fits and isinstance(best, _Answer):
        return best.delivery, best.reply  # its own error
    if choices[0].fits and isinstance(best, ReachError):
        best.outcome = outcome if best.outcome == "not_started" else best.outcome
        raise best
    raise NoRoute(
        "Nothing fits this query, and none of the closest agents, which were asked, was confident of its "
        "answer. Reword it, or call by name.",
        outcome=outcome,
        candidates=[
            {"agent": c.target.agent, "capability": c.target.capability, "score": c.score} for c in choices
        ],
    )


def _confidence(reply: Reply, *, fits: bool) -> float | None:
    if not reply.ok:
        return None
    try:
        claimed = msgspec.json.decode(reply.body, type=_Claimed).confidence
    except (ValueError, RecursionError):
        return _ENOUGH if fits else None
    return claimed if fits or claimed >= _ENOUGH else None
