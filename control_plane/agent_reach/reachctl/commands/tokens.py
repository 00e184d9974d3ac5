"""Commands for join tokens."""

from typing import Annotated

import typer

from agent_reach.reachctl.options import Options


def create(
    options: Options,
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", help="Where the sidecar may register and call.")
    ],
    agent: Annotated[str, typer.Option(help="The only agent name that it may register.")] = "",
) -> None:
    """Print a token with which a sidecar joins one namespace."""
    from agent_reach.reachctl.output import show
    from agent_reach.reachctl.target import Target

    if not namespace:
        raise typer.BadParameter("give a name, such as finance/eu.", param_hint="--namespace")
    token = Target(options).control.create_token(namespace, agent)
    show(options, {"token": token}, lambda: print(token))
