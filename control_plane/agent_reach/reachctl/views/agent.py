"""Prints an agent's instances and capabilities."""

from collections.abc import Sequence

from agent_reach.model.agent import ListedAgent
from agent_reach.model.codec import to_json
from agent_reach.reachctl.clients.written_examples import WrittenExamples
from agent_reach.reachctl.output import plain, print_table


def print_description(instances: Sequence[ListedAgent], written: Sequence[WrittenExamples]) -> None:
    description = next((agent.description for agent in instances if agent.description), "")
    _print_facts(f"Agent {instances[0].name}", namespace=instances[0].namespace, description=description)
    for agent in instances:
        print()
        _print_facts(
            f"Instance {agent.agent_id}",
            status=agent.status,
            endpoint=agent.endpoint,
            sidecar=agent.sidecar,
            version=agent.version,
            weight=agent.weight,
            quality_score=agent.quality_score,
            health_check=agent.health_check,
            metadata=agent.metadata,
        )
    # Replicas at different versions may offer different things.
    offered = {
        capability.name: (agent, capability) for agent in instances for capability in agent.capabilities
    }
    by_text = {(one.capability, one.description): one for one in written}
    for agent, capability in offered.values():
        found = by_text.get((capability.name, capability.description))
        print()
        _print_facts(
            f"Capability {capability.name}",
            description=capability.description,
            examples=capability.examples or (found and _model_written(found)),
            tags=", ".join(capability.tags),
            effects=capability.effects,
            priority=capability.priority or None,
            timeout=capability.timeout and str(capability.timeout),
            input=agent.schema(capability.input_schema),
            output=agent.schema(capability.output_schema),
        )


def _model_written(written: WrittenExamples) -> str:
    return f"model-written, by {written.model}: {to_json(written.examples).decode()}"


def _print_facts(title: str, **facts: object) -> None:
    print_table([], [[plain(title, "bold")]])
    rows = [
        (name.replace("_", " "), value if isinstance(value, str) else to_json(value).decode())
        for name, value in facts.items()
        if value not in (None, "", [], {})
    ]
    print_table([], rows, indent=2)
