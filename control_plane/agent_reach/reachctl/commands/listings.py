"""Commands that show what is in the mesh."""

from collections import defaultdict
from typing import Annotated, Any

import typer

from agent_reach.errors import ReachError
from agent_reach.model.agent import ListedAgent
from agent_reach.reachctl.clients.discovery import MeshClient
from agent_reach.reachctl.options import Namespace, Options, resolve_options
from agent_reach.reachctl.output import plain, print_note, print_table, show
from agent_reach.reachctl.views.agent import print_description

_COLOURS = {"healthy": "green", "suspect": "yellow", "unhealthy": "red"}
_MAX_CAPABILITIES_SHOWN = 3

Capability = Annotated[str, typer.Option(help="Only this capability.")]
Tag = Annotated[str, typer.Option(help="Only capabilities with this tag.")]


def _agent_names(context: typer.Context, incomplete: str) -> list[str]:

    try:
        names = {agent.name for agent in MeshClient(resolve_options(context)).agents()}
    except ReachError:
        return []
    return sorted(name for name in names if name.startswith(incomplete))


def agent_argument(description: str) -> Any:
    """An argument that the shell completes with the names in the mesh."""
    return typer.Argument(help=description, autocompletion=_agent_names, show_default=False)


def agents(
    options: Options,
    name: Annotated[str, typer.Option(help="Only agents with this name.")] = "",
    namespace: Namespace = "",
    capability: Capability = "",
    tag: Tag = "",
) -> None:
    """List the agents, one row an instance."""
    found = MeshClient(options).agents(name=name, namespace=namespace, capability=capability, tag=tag)

    def print_text() -> None:
        rows = [
            (a.name, a.namespace, a.agent_id, plain(a.status, _COLOURS[a.status]), _capability_summary(a))
            for a in found
        ]
        print_table(["NAME", "NAMESPACE", "INSTANCE", "STATUS", "CAPABILITIES"], rows)
        if not found:
            print_note("No agents found. Add one with `reachctl register -f FILE`, or with the SDK.")

    show(options, {"agents": [agent.to_send() for agent in found]}, print_text)


def describe(
    options: Options,
    agent: Annotated[str, agent_argument("An agent's name, or an instance's id.")],
    namespace: Namespace = "",
) -> None:
    """Show an agent's instances and capabilities."""
    mesh = MeshClient(options)
    found = mesh.instances_of(agent, namespace)
    name, space = found[0].name, found[0].namespace
    listed = mesh.control.written_examples(space, name) if mesh.has_control else []
    written = [one for one in listed if one.namespace == space]
    document = {"agents": found, "model_written_examples": written} if written else {"agents": found}
    show(options, document, lambda: print_description(found, written))


def routes(options: Options, namespace: Namespace = "", capability: Capability = "", tag: Tag = "") -> None:
    """List what can be called, one row a capability."""
    offers = defaultdict(list)
    for agent in MeshClient(options).agents(namespace=namespace, capability=capability, tag=tag):
        for offered in agent.capabilities:
            if capability in ("", offered.name) and (not tag or tag in offered.tags):
                offers[agent.namespace, agent.name, offered.name].append((agent.status, offered))
    found = [
        {
            "namespace": space,
            "agent": name,
            "capability": offered_name,
            "description": instances[0][1].description,
            "effects": instances[0][1].effects,
            "tags": instances[0][1].tags,
            "healthy": sum(status == "healthy" for status, _ in instances),
            "instances": len(instances),
        }
        for (space, name, offered_name), instances in sorted(offers.items())
    ]
    rows = [
        (r["namespace"], r["agent"], r["capability"], f"{r['healthy']}/{r['instances']}", r["description"])
        for r in found
    ]
    headings = ["NAMESPACE", "AGENT", "CAPABILITY", "UP", "DESCRIPTION"]
    show(options, {"routes": found}, lambda: print_table(headings, rows))


def sidecars(options: Options) -> None:
    """List the sidecars that have joined."""
    found = sorted(MeshClient(options).control.sidecars(), key=lambda sidecar: (sidecar.scope, sidecar.id))
    documents = [{field: getattr(s, field) for field in s.DESCRIPTOR.fields_by_name} for s in found]
    rows = [
        (
            s.id,
            s.scope or "(all)",
            "revoked" if s.revoked else "live" if s.live else "silent",
            s.instances,
            s.address,
            s.hostname,
        )
        for s in found
    ]
    headings = ["ID", "SCOPE", "STATUS", "AGENTS", "ADDRESS", "HOST"]
    show(options, {"sidecars": documents}, lambda: print_table(headings, rows, wrap=False))


def _capability_summary(agent: ListedAgent) -> str:
    named = ", ".join(capability.name for capability in agent.capabilities[:_MAX_CAPABILITIES_SHOWN])
    others = len(agent.capabilities) - _MAX_CAPABILITIES_SHOWN
    return f"{named} and {others} more" if others > 0 else named or "-"
