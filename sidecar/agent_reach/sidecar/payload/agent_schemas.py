"""Checks the schemas and mappings that an agent declares, before it is registered."""

import jsonschema_rs

from agent_reach.errors import InvalidRequest
from agent_reach.model.agent import Agent
from agent_reach.sidecar.payload.schemas import shorten, validator_for


def check_schemas(agent: Agent) -> None:
    declared = {f"schemas.{name}": schema for name, schema in agent.schemas.items()}
    for index, capability in enumerate(agent.capabilities):
        if capability.mapping:
            from agent_reach.sidecar.payload.mapping.declared import check_mapping

            check_mapping(capability.mapping, f"capabilities[{index}].mapping")
        for field in ("input_schema", "output_schema"):
            if isinstance(schema := getattr(capability, field), dict):
                declared[f"capabilities[{index}].{field}"] = schema
    for place, schema in declared.items():
        try:
            validator_for(schema)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            inside = "".join(f".{part}" for part in getattr(error, "instance_path", ()))
            problem = shorten(getattr(error, "message", str(error)))
            raise InvalidRequest(
                f"`{place}{inside}` is not valid JSON Schema: {problem}.", field=place
            ) from None
