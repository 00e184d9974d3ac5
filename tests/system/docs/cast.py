"""Serves the agents that the pages take for granted. Its arguments name those to start."""

import asyncio
import sys
import threading

from agent_reach import AgentNode
from tests.harness import grpc_peer
from tests.harness.http_agent import HttpAgent

JOBS = {
    "invoice_agent": {
        "invoice_total": "Look up an invoice's total",
        "refund_invoice": "Refund a paid invoice, and give the customer their money back",
    },
    "order_agent": {"track_order": "Say where a parcel is"},
    "report_agent": {"write_report": "Write the yearly report"},
    "reports": {"summarise": "Summarise a long report"},
    "weather_agent": {"forecast": "Say whether it will rain tomorrow"},
}
READ_ONLY = {"invoice_total"}  # The pages call it in words, with no confirmation.


def offer(name):
    node = AgentNode(name)
    for capability, description in JOBS[name].items():
        effects = "read_only" if capability in READ_ONLY else "unsafe"
        node.capability(capability, description, effects=effects)(lambda payload: {"got": payload})
    node.start()


def writer():
    node = AgentNode("writer")

    @node.capability(description="Draft an essay")
    def draft(topic: str):
        yield f"All about {topic}"

    node.start()


def grpc_billing():
    async def serve():
        service = grpc_peer.service("shop.Billing", reflects=False, RefundInvoice=grpc_peer.echo)
        async with grpc_peer.running(service, 50051):
            listening.set()
            await asyncio.Future()

    listening = threading.Event()
    threading.Thread(target=asyncio.run, args=(serve(),), daemon=True).start()
    listening.wait()


def http_service(port):
    HttpAgent(port=port).health = ({"answered_at": port}, 200)


if __name__ == "__main__":
    for wanted in sys.argv[1:]:
        if wanted.isdigit():
            http_service(int(wanted))
        elif wanted in JOBS:
            offer(wanted)
        else:
            {"writer": writer, "grpc_billing": grpc_billing}[wanted]()
    print("They can be called.", flush=True)
    threading.Event().wait()
