"""The command that finds which component is broken."""

import typer

from agent_reach.reachctl import exit_codes
from agent_reach.reachctl.clients.discovery import MeshClient
from agent_reach.reachctl.options import Options
from agent_reach.reachctl.output import show


def doctor(options: Options) -> None:
    """Say which leg is broken, and what to try. Exits 1 if any is."""
    from agent_reach.reachctl.clients.checkup import run_checks
    from agent_reach.sidecar.doctor.command import print_checkup

    checkup = run_checks(MeshClient(options))
    show(options, checkup, lambda: print_checkup(checkup))
    if checkup.broken:
        raise typer.Exit(exit_codes.FAILED)
