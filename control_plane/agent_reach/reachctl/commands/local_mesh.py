"""Commands that run a mesh on this machine."""

from pathlib import Path
from typing import Annotated

import typer

from agent_reach.reachctl import exit_codes


def demo(
    keep: Annotated[
        bool, typer.Option("--keep", envvar="REACH_KEEP", help="Stay up afterwards, to try other commands.")
    ] = False,
) -> None:
    """Watch sample agents find and call each other."""
    from agent_reach.reachctl.demo.runner import run_demo

    if not run_demo(keep=keep):
        raise typer.Exit(exit_codes.FAILED)


def up(
    port: Annotated[
        int,
        typer.Option(envvar="REACH_PORT", min=0, max=65535, help="The sidecar's port; 0 takes a free one."),
    ] = 8899,
    data: Annotated[
        Path | None,
        typer.Option(envvar="REACH_DATA", metavar="DIR", help="Default: under ~/.local/share/agent-reach."),
    ] = None,
    etcd: Annotated[
        str | None, typer.Option(envvar="REACH_ETCD", metavar="URL,…", help="Store in etcd, not SQLite.")
    ] = None,
    policy: Annotated[
        Path | None, typer.Option(envvar="REACH_POLICY", metavar="FILE", help="A policy to start with.")
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(
            envvar="REACH_CONFIG", metavar="FILE", help="Credentials for endpoints, and MCP commands."
        ),
    ] = None,
    allow_endpoint: Annotated[
        list[str] | None,
        typer.Option(
            envvar="REACH_ALLOW_ENDPOINT",
            metavar="HOST",
            help="Another host, *.pattern or network that agents may be on.",
        ),
    ] = None,
) -> None:
    """Run a control plane and a sidecar on loopback, until Ctrl-C."""
    from agent_reach.reachctl.launch.up import run_up

    hosts = [host for listed in allow_endpoint or [] for host in listed.split(",") if host]
    run_up(port, data, etcd, policy, config, hosts)
