"""Asks several agents at once, and keeps the answer of the most confident."""

from __future__ import annotations

import asyncio
import time
from typing import Annotated, NamedTuple

import msgspec

from agent_reach.errors import ConfirmationRequired, InvalidPayload, NoRoute, Outcome, ReachError
from agent_reach.sidecar.context.chain import new_call
from agent_reach.sidecar.link.messages import Reply
from agent_reach.sidecar.outbound.arguments import fill_arguments
from agent_reach.sidecar.outbound.call import OutboundCall
from agent_reach.sidecar.outbound.records import recorded
from agent_reach.sidecar.outbound.result import Result
from agent_reach.sidecar.outbound.selection import refusal
from agent_reach.sidecar.outbound.sender import Sender
from agent_reach.sidecar.routing.choice import Choice
from agent_reach.sidecar.telemetry.recorder import Recorder

_MIN_CONFIDENCE = 0.5  # assumed of an agent that fits, and required of one that does not
_HIGH_CONFIDENCE = 0.95  # wins at once
_MIN_WAIT_SECONDS = 1.0


class _Confidence(msgspec.Struct):
    confidence: Annotated[float, msgspec.Meta(ge=0, le=1)]


class _Answer(NamedTuple):
    result: Result
    confidence: float | None  # None for an answer that cannot win


async def broadcast(call: OutboundCall, choices: list[Choice], sender: Sender, recorder: Recorder) -> Result:
    """The branches share one chain and one account, as they would under an agent."""
    branches = await _branches(call, choices)
    if not branches:
        assert choices[0].decision
        raise refusal(choices[0].decision, sender.resolver.table)
    first, budget = branches[0][0].target, call.request.token_budget
    trunk = new_call(call.caller, call.options, call.request, first, None, b"", b"")
    inherited, account, running = trunk.accounts, None, len(branches)
    if not inherited or budget is not None:
        expires = time.monotonic() + first.policy.timeout.chain_total
        account = sender.accounts.open(trunk, first.policy, budget, expires, call.routing_tokens, calls=0)

    async def send(choice: Choice, branch: OutboundCall) -> Result:
        nonlocal running
        try:
            return await sender.send(branch, await sender.prepare(branch, choice.target, trunk))
        finally:
            running -= 1
            if not running:  # the last branch to finish records the chain's totals
                branch.account = account

    async def ask(choice: Choice, branch: OutboundCall) -> _Answer | ReachError:
        try:
            result = await recorded(recorder, branch, send(choice, branch))
        except ReachError as error:
            return error
        return _Answer(result, _confidence(result.reply, fits=choice.fits))

    call.branched = True
    try:
        ends = await _race([asyncio.create_task(ask(*branch)) for branch in branches])
        return _best([choice for choice, _ in branches], ends)
    finally:
        sender.accounts.settle(trunk.accounts[: len(trunk.accounts) - len(inherited)], 0, ended=True)


async def _branches(call: OutboundCall, choices: list[Choice]) -> list[tuple[Choice, OutboundCall]]:
    """Those that may be asked. None replaces a best fit that needs confirmation or lacks arguments."""
    branches: list[tuple[Choice, OutboundCall]] = []
    for choice in choices:
        branch = msgspec.structs.replace(call, routed=None if branches else call.routed)
        try:
            await fill_arguments(branch, choice)
            branches.append((choice, branch))
        except (InvalidPayload, ConfirmationRequired):
            if choice is choices[0] and choice.fits:
                raise
    return branches


async def _race(tasks: list[asyncio.Task[_Answer | ReachError]]) -> list[_Answer | ReachError | None]:
    """Once one answer will do, the others get as long again. Then they are cancelled, and give None."""
    loop = asyncio.get_running_loop()
    started = loop.time()
    try:
        async with asyncio.timeout(None) as timeout:
            for next_done in asyncio.as_completed(tasks):
                answer = await next_done
                if isinstance(answer, _Answer) and answer.confidence is not None:
                    if answer.confidence >= _HIGH_CONFIDENCE:
                        break
                    if timeout.when() is None and answer.confidence >= _MIN_CONFIDENCE:
                        timeout.reschedule(loop.time() + max(loop.time() - started, _MIN_WAIT_SECONDS))
    except TimeoutError:
        pass
    finally:
        for task in tasks:
            task.cancel()
    return [task.result() if task.done() else None for task in tasks]


def _best(choices: list[Choice], ends: list[_Answer | ReachError | None]) -> Result:
    answers = [end for end in ends if isinstance(end, _Answer)]
    if usable := [answer for answer in answers if answer.confidence is not None]:
        winner = max(usable, key=lambda answer: answer.confidence or 0)  # the better fit wins a tie
        spent = [answer.result.reply for answer in answers]
        reply = msgspec.structs.replace(
            winner.result.reply,
            input_tokens=sum(reply.input_tokens for reply in spent),
            output_tokens=sum(reply.output_tokens for reply in spent),
        )
        return winner.result.with_reply(reply)
    errors = [end for end in ends if isinstance(end, ReachError)]
    outcome: Outcome = "finished" if answers else max((e.outcome for e in errors), key="not_started".__ne__)
    best = ends[0]
    if choices[0].fits and isinstance(best, _Answer):
        return best.result  # its own error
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
        claimed = msgspec.json.decode(reply.body, type=_Confidence).confidence
    except (ValueError, RecursionError):
        return _MIN_CONFIDENCE if fits else None
    return claimed if fits or claimed >= _MIN_CONFIDENCE else None
