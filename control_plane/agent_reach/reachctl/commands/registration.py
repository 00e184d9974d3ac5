"""Commands that add and remove agents."""

from pathlib import Path
from typing import Annotated, Any

import typer

from agent_reach.errors import InvalidRequest, ReachError
from agent_reach.model.agent import AGENT, Agent
from agent_reach.reachctl import exit_codes
from agent_reach.reachctl.clients.discovery import MeshClient
from agent_reach.reachctl.commands.listings import agent_argument
from agent_reach.reachctl.options import Namespace, Options
from agent_reach.reachctl.output import as_yaml, print_error, print_note, print_table, show


def _openapi_option(metavar: str, description: str) -> Any:
    return typer.Option(metavar=metavar, help=description, rich_help_panel="From OpenAPI 3.0 or 3.1")


def register(
    options: Options,
    files: Annotated[
        list[Path] | None,
        typer.Option("--file", "-f", help="Agent documents, as YAML or JSON; - for standard input."),
    ] = None,
    openapi: Annotated[
        Path | None, _openapi_option("FILE", "Make an agent of the service that this describes.")
    ] = None,
    name: Annotated[str, _openapi_option("TEXT", "The agent's name. Default: from the title.")] = "",
    endpoint: Annotated[
        str, _openapi_option("ADDRESS", "What paths are added to. Default: the first server.")
    ] = "",
    credential: Annotated[str, _openapi_option("TEXT", "One that the sidecar's --config declares.")] = "",
    namespace: Annotated[str, _openapi_option("TEXT", "Default: the sidecar's.")] = "",
    only: Annotated[
        list[str] | None, _openapi_option("PATTERN", "Only the operations with such a name, as in get_*.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the documents, and register nothing.")
    ] = False,
) -> None:
    """Add or update agents that are already listening."""
    if bool(files) == bool(openapi):
        raise InvalidRequest(
            "Give either -f with an agent document, or --openapi with a service's description."
        )
    if openapi:
        from agent_reach.reachctl.openapi.importer import Service

        made = Service(openapi, print_note).agent_document(name=name, endpoint=endpoint, only=only or [])
        given = {
            key: value for key, value in {"namespace": namespace, "credential": credential}.items() if value
        }
        written: list[Any] = [{"name": made["name"]} | given | made]
        documents = [AGENT.from_builtins(written[0])]
    elif name or endpoint or credential or namespace or only:
        raise InvalidRequest("That flag goes with --openapi. With -f, put it in the document.")
    else:
        written = documents = read_agents(files or [])
    if dry_run:
        printed = written[0] if len(written) == 1 else written
        show(options, printed, lambda: print(as_yaml(printed), end=""))
        return
    sidecar = MeshClient(options).sidecar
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
    mesh = MeshClient(options)
    instances, local = mesh.instances_of(agent, namespace), mesh.local_sidecars()
    removed = []
    try:
        for instance in instances:
            if instance.sidecar in local:
                local[instance.sidecar].deregister(instance)
            else:
                mesh.control.evict(instance.key)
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


def read_agents(files: list[Path]) -> list[Agent]:
    from agent_reach._servers.model.yaml_file import read_documents

    documents = []
    for file in files:
        if not (found := read_documents(file, AGENT)):
            raise InvalidRequest(f"{file} holds no agent. One needs at least a `name` and an `endpoint`.")
        documents += found
    return documents
