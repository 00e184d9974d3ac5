"""Answers a customer, in English or Chinese, with what the order agent knows."""

import re
from typing import Any

from agent_reach import AgentNode
from agent_reach.client import ReachClient

ENGLISH = {
    "ask": "Which order is it? Its number looks like A-1001.",
    "unknown": "We have no order {order_id}. Please check the number.",
    "packing": "Order {order_id} (${total:.2f}) is being packed.",
    "shipped": "Order {order_id} (${total:.2f}) has shipped.",
    "cancelled": "Order {order_id} (${total:.2f}) was cancelled.",
}
CHINESE = {
    "ask": "请提供订单号，例如 A-1001。",
    "unknown": "没有找到订单 {order_id}，请核对订单号。",
    "packing": "订单 {order_id}（{total:.2f} 美元）正在打包。",
    "shipped": "订单 {order_id}（{total:.2f} 美元）已发货。",
    "cancelled": "订单 {order_id}（{total:.2f} 美元）已取消。",
}


def main() -> None:
    node = AgentNode(name="customer_service")
    mesh = ReachClient()

    @node.capability(
        name="answer_customer",
        description="Answer a customer who asks where their order or parcel is",
        examples=["has my package shipped yet?", "我买的东西发货了吗"],
        effects="read_only",
    )
    def answer_customer(query: str) -> dict[str, Any]:
        replies = CHINESE if re.search("[一-鿿]", query) else ENGLISH
        number = re.search(r"[A-Z]-\d+", query.upper())
        if not number:
            return {"answer": replies["ask"]}
        # No address and no context: the sidecar finds the agent, and the SDK keeps the chain together.
        order = mesh.call(agent="order_agent", capability="get_order", payload={"order_id": number[0]})
        return {
            "answer": replies[order.result["status"]].format(**order.result),
            "asked": order.agent,
            "trace_id": order.trace_id,
        }

    node.start()
