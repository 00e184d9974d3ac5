"""Looks up and cancels orders in a small table of made-up ones."""

from typing import Annotated, Any

from msgspec import Meta

from agent_reach import AgentNode

# The pattern lets the mesh find an id in a sentence, with no language model.
OrderId = Annotated[str, Meta(pattern=r"^[A-Z]-\d+$")]

# The status, and each line's item, count and price in cents.
ORDERS = {
    "A-1001": ("shipped", [("keyboard", 1, 4900), ("cable", 2, 650)]),
    "A-1002": ("packing", [("monitor", 2, 18900)]),
}


def main() -> None:
    node = AgentNode(name="order_agent")

    @node.capability(
        description="Look up an order's status and total",
        examples=["how much did that order cost?", "查一下订单的金额"],
        effects="read_only",
    )
    def get_order(order_id: OrderId) -> dict[str, Any]:
        if order_id not in ORDERS:
            return {"order_id": order_id, "status": "unknown", "total": 0}
        status, lines = ORDERS[order_id]
        cents = sum(count * price for _, count, price in lines)
        return {"order_id": order_id, "status": status, "total": cents / 100}

    @node.capability(description="Cancel an order", examples=["I don't want it any more", "取消这个订单"])
    def cancel_order(order_id: OrderId) -> dict[str, Any]:
        status, lines = ORDERS.get(order_id, ("unknown", []))
        if status == "packing":
            ORDERS[order_id] = "cancelled", lines
        return get_order(order_id)

    node.start()
