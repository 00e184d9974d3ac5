"""The agent under test, and the orders that are sent to it."""

import json
from typing import Any

AGENT, CAPABILITY = "order_agent", "place_order"
UNCHECKED = "file_order"  # a capability with no schema


def _record(**properties: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


_LINE = _record(
    sku={"type": "string", "pattern": "^SKU-[0-9]+$"},
    quantity={"type": "integer", "minimum": 1},
    price={"type": "number", "minimum": 0},
)
_ORDER = _record(
    order_id={"type": "string", "maxLength": 40},
    currency={"enum": ["CNY", "EUR", "USD"]},
    customer=_record(id={"type": "integer"}, name={"type": "string", "minLength": 1}),
    lines={"type": "array", "items": _LINE, "minItems": 1},
    note={"type": "string"},
)


def agent_document(endpoint: str, name: str = AGENT) -> dict[str, Any]:
    capability = {"name": CAPABILITY, "description": f"Place an order with {name}", "input_schema": _ORDER}
    return {"name": name, "endpoint": endpoint, "capabilities": [capability]}


def order(size: int, lines: int) -> bytes:
    """A JSON order of exactly `size` bytes. Its note fills what the lines leave."""
    document = {
        "order_id": "ORD-20481",
        "currency": "EUR",
        "customer": {"id": 90210, "name": "Example Trading"},
        "lines": [{"sku": f"SKU-{n:05}", "quantity": n % 9 + 1, "price": 12.5} for n in range(lines)],
        "note": "",
    }
    room = size - len(json.dumps(document))
    return json.dumps(document | {"note": ("Leave it at the door. " * room)[:room]}).encode()


SMALL = order(1024, lines=8)
LARGE_TEXT = order(1 << 20, lines=8)
LARGE_RECORDS = order(1 << 20, lines=19_500)
