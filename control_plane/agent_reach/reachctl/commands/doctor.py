"""The command that finds the broken leg."""

import typer

from agent_reach.reachctl import exit_codes
from agent_reach.reachctl.options import Options


def doctor(options: Options) -> None:
    """Say which leg is broken, and what to try. Exits 1 if any is."""
    from agent_reach.reachctl.clients.checkup import examine
    from agent_reach.reachctl.clients.discovery import Target
    from agent_reach.reachctl.output import show
    from agent_reach.sidecar.doctor.command import print_checkup

    checkup = examine(Target(options))
    show(options, checkup, lambda: print_checkup(checkup))
    if checkup.broken:
        raise typer.Exit(exit_codes.FAILED)
