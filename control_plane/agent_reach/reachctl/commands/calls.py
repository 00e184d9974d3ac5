"""Commands that route and call."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer
from msgspec import structs

from agent_reach._servers.model.input_file import read_input
from agent_reach.errors import AmbiguousRoute, ConfirmationRequired, InvalidRequest, NoRoute
from agent_reach.model.call import ReachReply, ReachRequest
from agent_reach.model.codec import Reader
from agent_reach.model.limits import MAX_BODY, body_too_large
from agent_reach.reachctl.clients.discovery import MeshClient
from agent_reach.reachctl.commands.listings import agent_argument
from agent_reach.reachctl.options import Namespace, Options
from agent_reach.reachctl.output import (
    WAITING_FOR_MODEL,
    as_json,
    explain_if_slow,
    print_note,
    print_table,
    show,
)
from agent_reach.reachctl.views.confirmation import confirmed
from agent_reach.reachctl.views.decision import print_decision

Tags = Annotated[
    list[str] | None, typer.Option("--tag", metavar="NAME", help="Lift the capabilities that have this tag.")
]
Timeout = Annotated[str | None, typer.Option(metavar="DURATION", help="Such as 500ms, 30s or 2m.")]


def route(
    options: Options,
    text: Annotated[str, typer.Argument(help="What is wanted, in plain words.")],
    agent: Annotated[str, typer.Option(help="Only this agent's capabilities.")] = "",
    namespace: Namespace = "",
    tags: Tags = None,
    timeout: Timeout = None,
    fill: Annotated[
        bool, typer.Option("--fill", help="Also show the payload that the words would give.")
    ] = False,
    top: Annotated[int, typer.Option(min=1, help="How many candidates the table shows.")] = 5,
) -> None:
    """Show who would get a request, and why the others lost. Calls nobody."""
    if not text.strip():
        raise InvalidRequest('The text is empty. Say what is wanted: reachctl route "refund an invoice".')
    request = _request(query=text, agent=agent, namespace=namespace, tags=tags, timeout=timeout, fill=fill)
    mesh = MeshClient(options)
    with explain_if_slow(WAITING_FOR_MODEL):
        decision = (mesh.sidecar if fill else mesh.router).route(request)
    show(options, decision, lambda: print_decision(decision, limit=top))
    if decision.refusal == "ambiguous_route":
        raise AmbiguousRoute(
            "Two capabilities fit about equally. Reword the request, name one, "
            'or settle it with `reachctl feedback "TEXT" CAPABILITY`.'
        )
    if decision.selected is None:
        raise NoRoute("Nothing fits. Reword the request, or see what is on offer with `reachctl routes`.")


def call(
    options: Options,
    agent: Annotated[str, agent_argument("An agent's name, or an instance's id.")] = "",
    capability: Annotated[str, typer.Argument(help="One of its capabilities.", show_default=False)] = "",
    query: Annotated[str, typer.Option("--query", "-q", help="What is wanted, in plain words.")] = "",
    payload: Annotated[
        str | None,
        typer.Option("--payload", "-d", metavar="JSON", help="The body; or @FILE, or @- for standard input."),
    ] = None,
    namespace: Namespace = "",
    tags: Tags = None,
    timeout: Timeout = None,
    priority: Annotated[str, typer.Option(help="0 to 10, or low, normal or high.")] = "",
    idempotency_key: Annotated[
        str | None, typer.Option(help="A repeat with this key does not run again.")
    ] = None,
    broadcast: Annotated[
        bool | None, typer.Option(help="Ask the best few for --query, and keep the most confident reply.")
    ] = None,
    conversation: Annotated[str, typer.Option(help="Go on with the one that an earlier reply named.")] = "",
    detach: Annotated[bool, typer.Option("--detach", help="Start it as a task, and print its id.")] = False,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Run what --query is read as, without asking.")
    ] = False,
) -> None:
    """Call an agent by name, or with --query the one that fits."""

    if not (agent or capability or query or conversation):
        raise InvalidRequest('Say whom to call: reachctl call AGENT CAPABILITY, or --query "what you want".')
    request = _request(
        agent=agent,
        capability=capability,
        query=query,
        namespace=namespace,
        tags=tags,
        timeout=timeout,
        priority=int(priority) if priority.isdecimal() else priority,
        broadcast=broadcast,
        conversation=conversation,
    )
    if payload is not None:
        request = structs.replace(request, payload=_exact_json(payload))
    sidecar = MeshClient(options).sidecar

    def send(request: ReachRequest) -> None:
        if detach:
            started = sidecar.start_task(request, idempotency_key=idempotency_key)
            show(options, started, lambda: print(started.id, flush=True))
            print_note(f"Started. For its result: reachctl task {started.id} --wait")
        else:
            _show_reply(options, sidecar.send(request, idempotency_key=idempotency_key))

    try:
        send(request)
    except ConfirmationRequired as held:
        send(confirmed(request, held, without_asking=yes))


def task(
    options: Options,
    task_id: Annotated[str, typer.Argument(metavar="ID", help="What `call --detach` printed.")],
    wait: Annotated[
        bool, typer.Option("--wait", help="Wait for its end, and answer as `call` does.")
    ] = False,
    timeout: Timeout = None,
    cancel: Annotated[
        bool, typer.Option("--cancel", help="Cancel it, or forget it if it has ended.")
    ] = False,
) -> None:
    """Show, wait for or cancel a call that was started with --detach."""
    if (wait and cancel) or (timeout and not wait):
        raise InvalidRequest("Give either --wait, with or without --timeout, or --cancel.")
    sidecar = MeshClient(options).sidecar
    if wait:
        _show_reply(options, sidecar.wait_for_task(task_id, timeout=timeout))
        return
    state = sidecar.cancel_task(task_id) if cancel else sidecar.get_task(task_id)

    def print_text() -> None:
        print_table([], [[state.status, *([state.error["detail"]] if state.error else [])]])
        if state.reply:
            print(as_json(state.reply.result))

    show(options, state, print_text)


def _show_reply(options: Options, reply: ReachReply) -> None:

    def print_text() -> None:
        print(as_json(reply.result), flush=True)
        score = "" if reply.score is None else f", score {reply.score:.2f}"
        replayed = ", replayed" if reply.replayed else ""
        print_note(f"From {reply.agent}/{reply.capability}{score}{replayed}, trace {reply.trace_id}")
        if reply.payload is not None:
            print_note(f"Arguments taken from the words: {as_json(reply.payload, indent=0)}")
        if reply.conversation:
            purpose = "It asks for more. To answer" if reply.input_required else "To go on"
            print_note(f"{purpose}, call again with --conversation {reply.conversation}")

    show(options, reply, print_text)


def _request(**fields: Any) -> ReachRequest:

    given = {name: value for name, value in fields.items() if value not in (None, "")}
    return Reader(ReachRequest, "request").from_builtins(given)


def _exact_json(argument: str) -> Any:
    """The payload, checked but not parsed, so that every digit arrives as it was typed."""

    text = read_input(Path(argument[1:])) if argument.startswith("@") else argument.encode()
    if len(text) > MAX_BODY:
        raise body_too_large()
    try:
        return Reader(msgspec.Raw, "payload").from_json(text)
    except InvalidRequest as error:
        raise InvalidRequest(f"""{error.detail} Quote it for the shell: -d '{{"key": "value"}}'.""") from None
