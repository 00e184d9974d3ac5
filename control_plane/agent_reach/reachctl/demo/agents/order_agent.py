"""Looks orders up in a small table of made-up ones."""

from typing import Any

from agent_reach import AgentNode

# The status, and each line's item, count and price in cents.
ORDERS = {
    "A-1001": ("shipped", [("keyboard", 1, 4900), ("cable", 2, 650)]),
    "A-1002": ("packing", [("monitor", 2, 18900)]),
}


def main() -> None:
    node = AgentNode(name="order_agent")

    @node.capability(
        name="get_order", description="Fetch a record from the orders database by its id", effects="read_only"
    )
    def get_order(order_id: str) -> dict[str, Any]:
        if order_id not in ORDERS:
            return {"order_id": order_id, "status": "unknown", "total": 0}
        status, lines = ORDERS[order_id]
        cents = sum(count * price for _, count, price in lines)
        return {"order_id": order_id, "status": status, "total": cents / 100}

    node.start()
