"""Makes a proxied request's query string into payload fields."""

from urllib.parse import parse_qsl

import msgspec

from agent_reach.errors import InvalidRequest
from agent_reach.model.text import to_text
from agent_reach.sidecar.routing.instance import Instance
from agent_reach.sidecar.routing.target import Target


def with_query(body: bytes, query: str, target: Target) -> bytes:
    """The payload, with each parameter as a field. It is text until the input schema asks for more."""
    try:
        fields = msgspec.json.decode(to_text(body) or "{}", type=dict[str, msgspec.Raw])
        pairs = parse_qsl(query.encode("latin-1").decode(), keep_blank_values=True, errors="strict")
    except (ValueError, RecursionError):
        raise InvalidRequest(
            "A query must be UTF-8, and go with a JSON object or no body. Put its fields in the body."
        ) from None
    for name, value in pairs:
        if name in fields:
            raise InvalidRequest(f"`{name[:100]}` is given twice. Give it once, in the body.")
        if not all(_declares(instance, target.capability, name) for instance in target.instances):
            raise InvalidRequest(
                f"`{target}` declares no field `{name[:100]}`, so the query parameter might be ignored. "
                "Leave it out, or put it in the body."
            )
        fields[name] = msgspec.Raw(msgspec.json.encode(value))
    return msgspec.json.encode(fields)


def _declares(instance: Instance, capability: str, name: str) -> bool:
    if not (declared := instance.capabilities.get(capability)):
        return False
    if declared.http and any(f"{{{name}{mark}}}" in declared.http.path for mark in ("", "?")):
        return True
    schema = instance.agent.schema(declared.input_schema)
    properties = schema.get("properties") if isinstance(schema, dict) else None
    return isinstance(properties, dict) and name in properties
