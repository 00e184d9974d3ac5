"""The entry point: the table of commands, and errors without tracebacks."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Callable
from typing import Annotated, cast

import typer

from agent_reach.errors import InvalidRequest, ReachError
from agent_reach.reachctl import exit_codes
from agent_reach.reachctl.commands import (
    calls,
    dashboard,
    doctor,
    feedback,
    injection,
    listings,
    local_mesh,
    policy,
    quality,
    records,
    registration,
    root,
    tokens,
    traffic,
)
from agent_reach.reachctl.options import Options, with_options
from agent_reach.reachctl.output import print_error


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"reachctl {version('agent-reach-mesh')}")
        raise typer.Exit


def _root(
    options: Options,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Run, inspect and call an Agent-Reach mesh. New here? Try `reachctl demo`."""


def _add(group: typer.Typer, *commands: Callable[..., None], panel: str | None = None) -> typer.Typer:
    for command in commands:
        group.command(rich_help_panel=panel)(with_options(command))
    return group


def _add_group(name: str, description: str, *commands: Callable[..., None]) -> typer.Typer:
    group = _add(typer.Typer(help=description, no_args_is_help=True), *commands)
    app.add_typer(group, name=name, rich_help_panel="Change")
    return group


app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.callback()(with_options(_root))
app.command(rich_help_panel="Run a mesh")(local_mesh.demo)
app.command(rich_help_panel="Run a mesh")(local_mesh.up)
app.command(rich_help_panel="Run a mesh")(injection.inject)
_add(app, listings.agents, listings.describe, listings.routes, panel="Look")
_sidecars = typer.Typer(callback=with_options(listings.sidecars), invoke_without_command=True)
_sidecars.command("revoke")(with_options(tokens.revoke_sidecar))
app.add_typer(_sidecars, name="sidecars", rich_help_panel="Look")
_add(app, dashboard.dashboard, doctor.doctor, panel="Look")
_add(app, traffic.trace, traffic.tail, traffic.top, panel="Look")
_add(app, calls.route, calls.call, calls.task, panel="Call")
_add(app, feedback.feedback, quality.lint, panel="Improve routing")
app.command("eval", rich_help_panel="Improve routing")(with_options(quality.evaluate))
_add(app, registration.register, registration.deregister, panel="Change")
_add(app, records.audit, records.backup, records.restore, panel="Operate")
_add_group(
    "policy",
    "Read and change the policy.",
    policy.get,
    policy.diff,
    policy.apply,
    policy.history,
    policy.rollback,
)
_tokens = _add_group("token", "Make, list and revoke tokens.", tokens.create, tokens.revoke)
_tokens.command("list")(with_options(tokens.list_tokens))
_add_group(
    "root", "Replace the mesh's root.", root.status, root.add, root.switch, root.drop, root.certificates
)


def main() -> None:
    # Most of what a command makes lives until it ends, so looking for garbage would only delay it.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    cast(io.TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8", errors="backslashreplace")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its own log would only repeat our errors
    try:
        try:
            "".join(sys.argv[1:]).encode()
        except UnicodeEncodeError:
            raise InvalidRequest("An argument is not valid UTF-8. Check the terminal's encoding.") from None
        app(prog_name="reachctl")
    except ReachError as error:
        print_error(error)
        sys.exit(exit_codes.for_error(error))
