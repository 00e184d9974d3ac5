"""The gRPC adapter and the gRPC front door, each beside a direct call to the same peer.

CPU is that of the two sidecars.
"""

import asyncio
import functools
import json
import sys
from argparse import Namespace
from contextlib import ExitStack, closing
from pathlib import Path

import grpc
from google.protobuf.message_factory import GetMessageClass

from agent_reach.v1.agent_pb2 import InvokeRequest, InvokeResponse
from agent_reach.v1.agent_pb2_grpc import AgentServicer, AgentStub, add_AgentServicer_to_server
from agent_reach.v1.gateway_pb2 import SendRequest
from agent_reach.v1.gateway_pb2_grpc import GatewayStub
from benchmarks.processes import let_settle, listening
from benchmarks.protocols.rest_agent import rest_agent
from benchmarks.protocols.turns import STREAM, Client, Way, compare, events_of
from tests.harness.etcd import free_ports
from tests.harness.grpc_peer import descriptor_set, echo, pool_of, running, service
from tests.harness.mesh import Mesh

_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]


def run(folder: Path, options: Namespace) -> None:
    (port,) = free_ports(1)
    with ExitStack() as stack:
        stack.enter_context(listening([sys.executable, "-m", __name__, str(port)], port))
        rest_port, mesh = stack.enter_context(rest_agent()), stack.enter_context(Mesh(folder))
        near, far = mesh.add_sidecar("--grpc-port", "0"), mesh.add_sidecar()
        for name, endpoint, method in [
            ("rest", f"http://127.0.0.1:{rest_port}", None),
            ("rest-stream", f"http://127.0.0.1:{rest_port}/stream", None),
            ("own", f"grpc://127.0.0.1:{port}", None),
            ("own-stream", f"grpc://127.0.0.1:{port}", "agent_reach.v1.Agent/InvokeStream"),
            ("reflected", f"grpc://127.0.0.1:{port}", "shop.Billing/RefundInvoice"),
        ]:
            capability = {"name": "echo", "description": "Repeat the text", "grpc_method": method}
            far.register(name=name, endpoint=endpoint, capabilities=[capability])
            near.wait_for_agent(name)
        let_settle(mesh.controls[0].process.pid)

        peer, door = (
            stack.enter_context(grpc.insecure_channel(address, _OPTIONS))
            for address in (f"127.0.0.1:{port}", near.addresses["grpc"])
        )
        local = stack.enter_context(closing(Client(near.http.base_url.port)))
        agent, gateway, pids = AgentStub(peer), GatewayStub(door), (near.process.pid, far.process.pid)
        refund = peer.unary_unary("/shop.Billing/RefundInvoice")
        ways = {
            "Agent service, direct": Way(lambda order: agent.Invoke(InvokeRequest(payload=order)).result),
            "Agent service, /v1/call": Way(lambda order: local.ask("/v1/call/own/echo", order), pids),
            "reflected service, direct": Way(lambda order: refund(_invoice(order)[1])),
            "reflected service, /v1/call": Way(
                lambda order: local.ask("/v1/call/reflected/echo", _invoice(order)[0]), pids
            ),
            "REST agent, Gateway/Send": Way(
                lambda order: gateway.Send(SendRequest(agent="rest", payload=order)).result.encode(), pids
            ),
            "stream, Agent service, direct": Way(
                lambda order: b"".join(
                    each.result for each in agent.InvokeStream(InvokeRequest(payload=order))
                )
            ),
            "stream, Agent service, /v1/call": Way(
                lambda order: local.ask("/v1/call/own-stream/echo", order, STREAM), pids
            ),
            "stream, REST agent, Gateway/SendStream": Way(
                lambda order: "".join(
                    each.result
                    for each in gateway.SendStream(SendRequest(agent="rest-stream", payload=order))
                ).encode(),
                pids,
            ),
        }
        compare("gRPC", ways, options)


@functools.cache
def _invoice(payload: bytes) -> tuple[bytes, bytes]:
    """The order as the reflected service takes it: in JSON, and in protobuf."""
    order = json.loads(payload)
    lines = [{"unit_count": line["quantity"], "price": line["price"]} for line in order["lines"]]
    fields = {"person": order["customer"]["name"], "note": order["note"], "lines": lines}
    kind = GetMessageClass(pool_of(descriptor_set()).FindMessageTypeByName("shop.Invoice"))
    return json.dumps(fields, ensure_ascii=False).encode(), kind(**fields).SerializeToString()


class _Parrot(AgentServicer):
    async def Invoke(self, request, _context):
        return InvokeResponse(result=request.payload)

    async def InvokeStream(self, request, context):
        for event in events_of(request.payload):
            await context.write(InvokeResponse(result=event))


async def _serve(port: int) -> None:
    def attach(server: grpc.aio.Server) -> None:
        service("shop.Billing", RefundInvoice=echo)(server)
        add_AgentServicer_to_server(_Parrot(), server)

    async with running(attach, port):
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(_serve(int(sys.argv[1])))
