"""Commands that add and remove agents."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent_reach.errors import InvalidRequest, ReachError
from agent_reach.reachctl import exit_codes
from agent_reach.reachctl.commands.listings import agent_argument
from agent_reach.reachctl.options import Namespace, Options

if TYPE_CHECKING:
    from agent_reach.model.agent import Agent


def register(
    options: Options,
    files: Annotated[
        list[Path],
        typer.Option("--file", "-f", help="Agent documents, as YAML or JSON; - for standard input."),
    ],
) -> None:
    """Add or update agents that are already listening."""
    from agent_reach.reachctl.output import print_error, print_table, show
    from agent_reach.reachctl.target import Target

    documents = read_agents(files)
    sidecar = Target(options).sidecar
    stored, status = [], 0
    for document in documents:  # one agent that is down does not keep the others out
        try:
            stored.append(sidecar.register(document))
        except ReachError as error:
            print_error(error, about=f"{document.name} was not registered")
            status = status or exit_codes.for_error(error)
    rows = [[f"Registered {agent.name} in {agent.namespace}, as {agent.agent_id}."] for agent in stored]
    show(options, {"agents": stored}, lambda: print_table([], rows, wrap=False))
    raise typer.Exit(status)


def deregister(
    options: Options,
    agent: Annotated[str, agent_argument("An instance's id, or an agent's name for all its replicas.")],
    namespace: Namespace = "",
) -> None:
    """Remove an instance, or all of an agent's. Calls that are running finish."""
    from agent_reach.reachctl.output import print_table, show
    from agent_reach.reachctl.target import Target

    target = Target(options)
    instances, local = target.instances_of(agent, namespace), target.local_sidecars()
    removed = []
    try:
        for instance in instances:
            if instance.sidecar in local:
                local[instance.sidecar].deregister(instance)
            else:
                target.control.evict(instance.key)
            how = "drained" if instance.sidecar in local else "evicted"
            removed.append(
                {
                    "name": instance.name,
                    "namespace": instance.namespace,
                    "agent_id": instance.agent_id,
                    "how": how,
                }
            )
    finally:  # after a failure too, say which are gone
        rows = [["Removed {name} ({agent_id}) from {namespace}: {how}.".format(**gone)] for gone in removed]
        show(options, {"removed": removed}, lambda: print_table([], rows, wrap=False))


def read_agents(files: list[Path]) -> "list[Agent]":
    from agent_reach.model.agent import AGENT
    from agent_reach.model.yaml_file import read_documents

    documents = []
    for file in files:
        if not (found := read_documents(file, AGENT)):
            raise InvalidRequest(f"{file} holds no agent. One needs at least a `name` and an `endpoint`.")
        documents += found
    return documents
