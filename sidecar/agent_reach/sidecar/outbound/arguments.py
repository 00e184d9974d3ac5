"""Makes a payload from a call's words, and decides whether it may run without confirmation.

Similarity tells the subject of a request, not what is asked: "where is my order" is close to
`cancel_order`. So words are never dropped, and nothing is changed on the mesh's reading of them alone.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from agent_reach.errors import ConfirmationRequired, InvalidPayload, ReachError
from agent_reach.http.message import JSON
from agent_reach.model.call import ReachRequest
from agent_reach.model.codec import to_json
from agent_reach.model.limits import check_json_depth
from agent_reach.sidecar.base.worker_pool import parse_with
from agent_reach.sidecar.context.caller import CallOptions
from agent_reach.sidecar.outbound.call import OutboundCall
from agent_reach.sidecar.payload.extraction import certain_values
from agent_reach.sidecar.payload.redact import redact_body
from agent_reach.sidecar.routing.choice import Choice
from agent_reach.sidecar.routing.target import Target

_NO_PAYLOAD = (None, Raw(b"null"))
_EMPTY = Raw(b"{}")
_MAX_OTHER_CANDIDATES = 4


class Prepared(NamedTuple):
    body: bytes
    filled: bytes = b""  # the body as the caller is shown it, if the mesh made it of the words


class _Words(msgspec.Struct):
    query: str


def has_only_words(request: ReachRequest) -> bool:
    return bool(request.query) and request.payload in _NO_PAYLOAD


def may_need_arguments(request: ReachRequest) -> bool:
    """Calling models send `{}` for a payload that they do not know."""
    is_named = request.capability or request.target_capability
    return has_only_words(request) or bool(request.query and not is_named and request.payload == _EMPTY)


async def fill_arguments(call: OutboundCall, choice: Choice) -> None:
    """Commits the call to `choice`, with the payload that this needs."""
    call.choice, call.target = choice, choice.target
    call.body, call.filled = await payload_for(call.options, call.request, choice, call.body)


async def payload_for(options: CallOptions, request: ReachRequest, choice: Choice, body: bytes) -> Prepared:
    """`body` is the caller's payload, or else its words. Raises if the call may not run as it is."""
    target = choice.target
    if options.native:  # the whole message is passed on, with its words
        return Prepared(body)
    if options.has_attachments and not (
        target.parameters.takes_words or "parts" in target.parameters.properties
    ):
        raise await _missing_arguments(choice, {}, "it takes no files, and one data part at most")
    if has_only_words(request) or (
        target.read_only and choice.sketch is not None and may_need_arguments(request)
    ):
        body = body if has_only_words(request) else to_json({"query": request.query})
        if target.parameters.takes_words:
            return Prepared(body)
        body = await _filled(request.query or "", choice, body)
        await _check(choice, body)
        prepared = Prepared(body, await _redacted(target, body))
    elif choice.sketch is None or request.capability or request.target_capability:
        return Prepared(body)
    else:
        await _check(choice, body)
        prepared = Prepared(body)
        if choice.labelled or (target.parameters.takes_words and _words_in(body) == request.query):
            return prepared
    if target.read_only or target.policy.routing.confirm == "never":
        return prepared
    raise await _confirmation_required(choice, body)


async def _filled(words: str, choice: Choice, body: bytes) -> bytes:
    target, verdict = choice.target, choice.verdict
    parameters = target.parameters
    if not parameters.needs_arguments:
        return body if parameters.is_free_form else b"{}"
    if verdict and not verdict.HasField("chosen"):
        raise await _missing_arguments(choice, {}, "`routing.llm` did not find them in the words")

    from_model = _arguments_in(verdict.arguments, target) if verdict else None
    doubted = list(verdict.missing) if verdict else []
    if from_model is not None and not doubted and from_model.keys() >= set(parameters.required):
        return to_json(from_model)
    certain = certain_values(words, parameters)
    if parameters.complete and certain.keys() >= {*parameters.properties, *parameters.required}:
        return to_json(certain)
    if from_model is None:
        raise await _missing_arguments(choice, certain, "the mesh cannot be sure of them from the words")
    given = {name: value for name, value in from_model.items() if name not in doubted}
    raise await _missing_arguments(choice, given, "the words do not give them", doubted)


def _arguments_in(text: bytes, target: Target) -> dict[str, Raw] | None:
    """None for what cannot be used. The agent would ignore an invented field, and lose its value."""
    try:
        check_json_depth(text)
        arguments = msgspec.json.decode(text, type=dict[str, Raw])
    except (ValueError, ReachError):
        return None
    parameters = target.parameters
    if parameters.complete and arguments.keys() - {*parameters.properties, *parameters.required}:
        return None
    return arguments


def _words_in(body: bytes) -> str | None:
    try:
        return msgspec.json.decode(body, type=_Words).query
    except ValueError:
        return None


async def _check(choice: Choice, body: bytes) -> None:
    """A caller that did not choose the target cannot know its schema, so the error has it."""
    try:
        await choice.target.accepting(body, JSON)
    except InvalidPayload as error:
        field = error.extra["field"]
        error.extra |= _how_to_call(choice) | {"missing": [field] if field else []}
        raise


async def _redacted(target: Target, body: bytes) -> bytes:
    paths = target.payload_redactions
    return (await parse_with(redact_body, body, JSON, paths))[0] if paths else body


async def _confirmation_required(choice: Choice, body: bytes) -> ConfirmationRequired:
    target = choice.target
    payload = await _redacted(target, body)
    try:
        if payload is not body:
            await target.accepting(payload, JSON)
    except InvalidPayload:
        payload = body  # the schema requires a redacted field, and the proposal must run as it stands
    return ConfirmationRequired(
        f"Nothing has run. The words were read as `{target}`, which may change something. "
        "If that is what was meant, send `proposal`, which calls it by name.",
        proposal=_names(target) | {"payload": Raw(payload)},
        **_alternatives(choice),
    )


async def _missing_arguments(
    choice: Choice, given: dict[str, Any], why: str, doubted: Sequence[str] = ()
) -> InvalidPayload:
    target = choice.target
    absent = [name for name in target.parameters.required if name not in given]
    missing = list(dict.fromkeys([*absent, *doubted]))
    so_far: dict[str, Any] = {"payload": Raw(await _redacted(target, to_json(given)))} if given else {}
    names = ", ".join(f"`{name}`" for name in (missing or list(target.parameters.properties))[:10])
    return InvalidPayload(
        f"`{target}` needs arguments{f' ({names})' if names else ''}, and {why}. "
        "Call it by name, with a `payload` that matches `input_schema`.",
        field=next(iter(missing), ""),
        missing=missing,
        **so_far,
        **_how_to_call(choice),
    )


def _names(target: Target) -> dict[str, Any]:
    return {"agent": target.agent, "capability": target.capability, "namespace": target.namespace}


def _how_to_call(choice: Choice) -> dict[str, Any]:
    return _names(choice.target) | {"input_schema": choice.target.parameters.schema} | _alternatives(choice)


def _alternatives(choice: Choice) -> dict[str, Any]:
    """The other candidates, since the choice may be what is wrong, with the decision's notes and usage."""
    if not (decision := choice.decision):
        return {}
    chosen = choice.target.namespace, choice.target.agent, choice.target.capability
    others = [
        {"agent": one.agent, "capability": one.capability, "namespace": one.namespace, "score": one.score}
        for one in decision.candidates
        if (one.namespace, one.agent, one.capability) != chosen
    ]
    return {"candidates": others[:_MAX_OTHER_CANDIDATES], "notes": decision.notes, "usage": decision.usage}
