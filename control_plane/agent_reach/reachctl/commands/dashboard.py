"""The command that opens the console."""

from typing import Annotated

import typer

from agent_reach.errors import NotFound
from agent_reach.reachctl.clients.discovery import MeshClient
from agent_reach.reachctl.options import Options
from agent_reach.reachctl.output import print_note, show


def dashboard(
    options: Options,
    only_print: Annotated[bool, typer.Option("--print", help="Print the link, and open no browser.")] = False,
) -> None:
    """Open the console in a browser, signed in with this token's scope and role."""
    import webbrowser

    url, ticket = MeshClient(options).control.console_ticket()
    if not url:
        raise NotFound("This control plane serves no console. Start it with --http HOST:PORT.")
    link = f"{url}/#/sign-in?ticket={ticket}"  # a browser sends no fragment, so no server can log it
    if not (only_print or options.output) and webbrowser.open(link):
        print_note(f"Opened {url} in your browser.")
    else:
        show(options, {"url": link}, lambda: print(link))
        print_note("Open this link within two minutes. It signs one browser in.")
