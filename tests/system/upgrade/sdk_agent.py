"""An agent for a release's Python to run. Usage: sdk_agent.py SIDECAR_URL NAME"""

import itertools
import sys

from agent_reach import AgentNode, ReachClient, Refusal, current_call

url, name = sys.argv[1:]
node, client = AgentNode(name, gateway_url=url), ReachClient(gateway_url=url)
receipts = itertools.count(1)


@node.capability(effects="read_only")
def invoice_total(invoice: str) -> dict:
    """Look up an invoice's total."""
    if invoice != "INV-7":
        raise Refusal("No such invoice", status=404)
    current_call().report_usage(3, 4)
    return {"total": 120}


@node.capability()
def pay() -> dict:
    """Transfer money to a supplier."""
    return {"receipt": next(receipts)}


@node.capability(effects="read_only")
def count(to: int):
    """Count upwards from one."""
    yield from ({"n": n} for n in range(1, to + 1))


@node.capability(effects="read_only")
def relay(through: list[str]) -> dict:
    """Pass a message along a chain of agents."""
    if through:
        return client.call(through[0], "relay", {"through": through[1:]}).result
    context = client.context()
    return {"hops": len(context.path), "user": context.user, "caller": current_call().caller}


node.start()
