"""Decides whether a match goes to `routing.llm`, and adds the outcome to the response."""

from __future__ import annotations

import asyncio
import datetime
import math
from collections.abc import Sequence

from agent_reach._servers.model.policy import Llm
from agent_reach._servers.model.ranking import Option, is_confident
from agent_reach.control_plane.registry.informer import Informer
from agent_reach.control_plane.routing.llm.answer import read_verdict
from agent_reach.control_plane.routing.llm.candidates import ToolCandidate, parameters_of
from agent_reach.control_plane.routing.llm.client import shared_client
from agent_reach.control_plane.routing.llm.completion import LlmError
from agent_reach.control_plane.routing.llm.prompt import MAX_QUERY_CHARACTERS, Prompt
from agent_reach.control_plane.routing.search.entry import Entry
from agent_reach.v1.routing_pb2 import MatchRequest, MatchResponse

MAX_CANDIDATES = 5
# Points behind the best. Whatever a description tells the model, it cannot choose one further back.
MAX_BEHIND_CONFIDENT, MAX_BEHIND_FITTING = 3.0, 6.0


async def escalate(
    request: MatchRequest,
    response: MatchResponse,
    entries: Sequence[Entry],
    informer: Informer,
    time_left: float,
) -> None:
    """`entries` are those of `response.matches`. The settings of the best say which model, if any."""
    targets = [(entry.namespace, entry.agent, entry.capability) for entry in entries]
    if not targets or not (settings := informer.policy.for_target(*targets[0]).routing.llm):
        return
    options = [
        Option(*target, match.similarity, match.parts, informer.policy.for_target(*target).routing)
        for target, match in zip(targets, response.matches, strict=True)
    ]
    if not request.capability and _ruled_out_by_feedback(options[0], response.threshold):
        return
    settled = bool(request.capability) or response.matches[0].labelled
    confident = settled or is_confident(options, response.threshold)
    if confident and not request.fill:
        return

    parameters = parameters_of(informer, set(targets))
    if targets[0] not in parameters:  # it left while the search ran
        return
    fitting = [settled or option.similarity >= option.needs(response.threshold) for option in options]
    candidates = [
        ToolCandidate(position, *target[1:], entry.description, parameters[target], fitting[position])
        for position, (entry, target) in enumerate(zip(entries, targets, strict=True))
        if target in parameters
    ]
    if confident and not candidates[0].parameters.needs_arguments:
        return
    if request.agent and all(candidate.parameters.takes_words for candidate in candidates):
        return

    max_behind = MAX_BEHIND_CONFIDENT if confident else MAX_BEHIND_FITTING if fitting[0] else math.inf
    eligible = [
        candidate
        for candidate in candidates
        if (option := options[candidate.position]).settings.llm == settings
        and option.behind(options[0]) <= max_behind
        and (not settled or option.capability == options[0].capability)
    ]
    fill = request.fill and _can_fill(request.query, eligible[0], response)
    if (confident and not fill) or not (offered := _shortlist(eligible, response)):
        return
    today = datetime.datetime.now().astimezone().date()
    await _ask(settings, Prompt(request.query, offered, today, fill=fill), response, time_left)


async def _ask(settings: Llm, prompt: Prompt, response: MatchResponse, time_left: float) -> None:
    try:
        client = shared_client(settings)
        completion = await client.complete(prompt.messages(), tools=prompt.tools(), time_left=time_left)
        response.input_tokens, response.output_tokens = completion.usage
        response.verdict.CopyFrom(await asyncio.to_thread(read_verdict, prompt, completion))
    except LlmError as error:
        if any(error.usage):
            response.input_tokens, response.output_tokens = error.usage
        response.notes.append(f"Decided without the model, as {error}.")
        response.complete = False


def _ruled_out_by_feedback(best: Option, threshold: float) -> bool:
    return best.parts.get("feedback", 0) < 0 and best.similarity < best.needs(threshold)


def _can_fill(query: str, best: ToolCandidate, response: MatchResponse) -> bool:
    """The model must see all of the words and all of the parameters, or it could miss a limit on the call."""
    if len(query) > MAX_QUERY_CHARACTERS:
        reason = f"the query is over {MAX_QUERY_CHARACTERS:,} characters"
    elif best.parameters.needs_arguments and not best.tool_parameters:
        reason = f"the input schema of {best.agent}/{best.capability} is too large, or lists no parameters"
    else:
        return True
    if best.parameters.needs_arguments:
        response.notes.append(f"The model was not asked for arguments, as {reason}. Give a payload.")
    return False


def _shortlist(eligible: Sequence[ToolCandidate], response: MatchResponse) -> list[ToolCandidate]:
    """Of candidates that read alike, only the first is offered. Empty if the best cannot be offered."""
    offered: list[ToolCandidate] = []
    for candidate in eligible:
        if len(offered) == MAX_CANDIDATES:
            break
        if candidate.instructs_the_model:
            name = f"{candidate.agent}/{candidate.capability}"
            response.notes.append(f"The model was not shown {name}, whose description tries to instruct it.")
            if not offered:
                break
        elif not any(map(candidate.reads_like, offered)):
            offered.append(candidate)
    return offered
