"""Commands that show calls: one chain, each call as it ends, and totals."""

import contextlib
import re
import sys
import time
from typing import Annotated

import typer
from rich.console import Console

from agent_reach._servers.model.chain_tree import chain_tree
from agent_reach._servers.model.insight import MAX_CALLS, MAX_WINDOW, CallFilter, Traffic
from agent_reach.errors import InvalidRequest, NotFound, error_classes
from agent_reach.model.duration import Duration
from agent_reach.model.names import within
from agent_reach.reachctl.clients.discovery import MeshClient
from agent_reach.reachctl.options import Format, Namespace, Options
from agent_reach.reachctl.output import print_note, show
from agent_reach.reachctl.views.call_format import print_call
from agent_reach.reachctl.views.chain import print_chain
from agent_reach.reachctl.views.traffic import print_traffic

_TRACE_ID = re.compile(r"(?:[0-9a-f]{2}-)?([0-9a-f]{32})(?:-[0-9a-f]{16}-[0-9a-f]{2})?", re.IGNORECASE)
_TOP_EVERY = 2


def trace(
    options: Options,
    id_: Annotated[
        str, typer.Argument(metavar="ID", help="A trace id, a traceparent, or a task or context id.")
    ],
) -> None:
    """Show a chain of calls as a tree, with the slow hop marked."""
    if not (id_ := id_.strip()):
        raise InvalidRequest("Give the `trace_id` of a reply or an error. `reachctl tail` lists recent ones.")
    if match := _TRACE_ID.fullmatch(id_):
        id_ = match[1].lower()
    calls, reply = MeshClient(options).control.calls(
        CallFilter(trace_id=id_, both_halves=True, limit=MAX_CALLS)
    )
    notes = list(reply.notes)
    if len(calls) == MAX_CALLS:
        notes.append(f"Only the last {MAX_CALLS:,} records are shown.")
    for note in notes:
        print_note(note)
    if not calls:
        raise NotFound(
            f"No call with the id {id_!r:.80} was found. It may still be running, be too old for its "
            "sidecar to have kept, or be outside this token's scope. `reachctl tail` lists recent calls."
        )
    hops = chain_tree(calls)
    show(options, {"hops": hops, "notes": notes}, lambda: print_chain(hops))


def tail(
    options: Options,
    namespace: Namespace = "",
    agent: Annotated[str, typer.Option(help="Only calls to this agent.")] = "",
    caller: Annotated[str, typer.Option(help="Only calls from this agent.")] = "",
    capability: Annotated[str, typer.Option(help="Only calls to this capability.")] = "",
    code: Annotated[str, typer.Option(help="Only calls that ended so: ok, or an error's code.")] = "",
    failed: Annotated[bool, typer.Option("--failed", help="Only calls that did not end ok.")] = False,
    slower_than: Annotated[str, typer.Option(metavar="DURATION", help="Only calls that took longer.")] = "",
    search: Annotated[str, typer.Option(help="Only calls with this in a name, an id or a code.")] = "",
    last: Annotated[int, typer.Option(min=0, max=MAX_CALLS, help="How many earlier calls to show.")] = 10,
    follow: Annotated[bool, typer.Option(help="Go on until interrupted.")] = True,
) -> None:
    """Show each call as it ends."""

    from agent_reach.reachctl.clients.call_feed import CallFeed

    codes = ["ok", "cancelled", *sorted(error.code for error in error_classes())]
    if code and code not in codes:
        raise InvalidRequest(f"--code takes one of {', '.join(codes)}; got {code!r:.80}.")
    wanted = CallFilter(
        namespace=namespace,
        agent=agent,
        caller=caller,
        capability=capability,
        code=code,
        failed=failed,
        slower_than=_seconds(slower_than, "--slower-than") if slower_than else 0,
        text=search,
        limit=last,
    )
    feed, console = CallFeed(options, wanted), Console()
    with contextlib.suppress(KeyboardInterrupt):
        for record in feed.follow() if follow else feed.read():
            print_call(console, record, options.output)


def top(
    options: Options,
    namespace: Namespace = "",
    window: Annotated[str, typer.Option(metavar="DURATION", help="How far back to count, up to 1h.")] = "5m",
    once: Annotated[bool, typer.Option("--once", help="Print one table, as in a pipe.")] = False,
) -> None:
    """Show each agent's calls, failures, latency and tokens, live."""

    if not 1 <= (seconds := _seconds(window, "--window")) <= MAX_WINDOW:
        raise InvalidRequest(f"--window takes from 1s to 1h, got {window!r}.")
    control = MeshClient(options).control

    def read() -> Traffic:
        traffic = control.traffic(int(seconds))
        traffic.agents = [agent for agent in traffic.agents if within(agent.namespace, namespace)]
        traffic.edges = [edge for edge in traffic.edges if within(edge.namespace, namespace)]
        return traffic

    traffic = read()
    if once or options.output not in (None, Format.table) or not sys.stdout.isatty():
        show(options, traffic, lambda: print_traffic(traffic))
        for note in traffic.notes:
            print_note(note)
        return
    console = Console()
    with contextlib.suppress(KeyboardInterrupt), console.screen():
        while True:
            console.clear()
            print_traffic(traffic, screen_lines=console.height)
            time.sleep(_TOP_EVERY)
            traffic = read()


def _seconds(text: str, flag: str) -> float:
    try:
        return float(Duration.parse(text))
    except ValueError as error:
        raise InvalidRequest(f"{flag}: {error}.") from None
