"""Asks the person at the terminal about a call that the mesh has held."""

import shlex
import sys

import typer
from msgspec.structs import replace

from agent_reach.errors import ConfirmationRequired
from agent_reach.model.call import ReachRequest
from agent_reach.reachctl.output import as_json, print_note


def confirmed(request: ReachRequest, held: ConfirmationRequired, *, without_asking: bool) -> ReachRequest:
    """The request that runs the proposal. Raises if nobody agrees to it."""
    names = {name: held.proposal[name] for name in ("agent", "capability", "namespace")}
    # A payload that was typed goes again as it was typed, digit for digit.
    payload = held.proposal["payload"] if request.payload is None else request.payload
    shown = as_json(payload, indent=0)
    print_note(
        "The words were read as {agent}/{capability}, which may change something, with:".format(**names)
    )
    print_note(f"  {shown}")
    if without_asking or (_is_at_a_terminal() and typer.confirm("Run it?", err=True)):
        return replace(request, **names, payload=payload, query=None, broadcast=None)
    command = ["reachctl", "call", "-n", names["namespace"], "-d", shown]
    command += ["--", names["agent"], names["capability"]]
    held.detail = f"Nothing has run. To run it: {shlex.join(command)}"
    raise held


def _is_at_a_terminal() -> bool:
    return not sys.stdin.closed and sys.stdin.isatty()
