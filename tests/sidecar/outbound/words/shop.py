"""Capabilities that are alike in subject, and differ in what they do."""


def offer(name, description, effects="unsafe", required=(), **properties):
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return {"name": name, "description": description, "effects": effects, "input_schema": schema}


TEXT = {"type": "string"}
ORDER_ID = {"type": "string", "pattern": r"^[A-Z]-\d{4}$"}

GET_ORDER = offer("get_order", "Say where an order is", "read_only", ["order_id"], order_id=ORDER_ID)
CANCEL_ORDER = offer("cancel_order", "Cancel an order", "unsafe", ["order_id"], order_id=ORDER_ID)
REFUND_ORDER = offer("refund_order", "Refund an order", "unsafe", ["order_id"], order_id=ORDER_ID)
PURGE_CACHE = offer("purge_cache", "Purge the cache", "idempotent", service=TEXT)
LIST_TICKETS = offer("list_tickets", "List the open support tickets", "read_only", customer=TEXT)
SHOP = [GET_ORDER, CANCEL_ORDER, PURGE_CACHE, LIST_TICKETS]


def ran(agent):
    return [(seen.headers["reach-capability"], seen.body.decode()) for seen in agent.requests]
