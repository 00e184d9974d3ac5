"""The gRPC adapter and the gRPC front door, each beside a direct call to the same peer.

Calls are made one at a time, with 1 KB of text. CPU is that of the two sidecars.
"""

import asyncio
import http.client
import json
import sys
from argparse import Namespace
from contextlib import ExitStack, closing
from pathlib import Path

import grpc
from google.protobuf.message_factory import GetMessageClass

from agent_reach.v1 import agent_pb2, agent_pb2_grpc, gateway_pb2, gateway_pb2_grpc
from benchmarks.backend import echo_backend
from benchmarks.processes import let_settle, listening
from benchmarks.protocols.turns import Way, compare
from tests.harness.etcd import free_ports
from tests.harness.mesh import Mesh
from tests.protocols.grpc_peer import descriptor_set, pool_of, running, service

_TEXT = "x" * 1000
_PAYLOAD = json.dumps({"text": _TEXT})


def run(folder: Path, options: Namespace) -> None:
    (port,) = free_ports(1)
    with ExitStack() as stack:
        stack.enter_context(listening([sys.executable, "-m", __name__, str(port)], port))
        rest_port, mesh = stack.enter_context(echo_backend()), stack.enter_context(Mesh(folder))
        near, far = mesh.add_sidecar("--grpc-port", "0"), mesh.add_sidecar()
        echo = {"name": "echo", "description": "Repeat the text"}
        for name, endpoint, capability in [
            ("rest", f"http://127.0.0.1:{rest_port}", echo),
            ("own", f"grpc://127.0.0.1:{port}", echo),
            ("reflected", f"grpc://127.0.0.1:{port}", echo | {"grpc_method": "shop.Worker/Work"}),
        ]:
            far.register(name=name, endpoint=endpoint, capabilities=[capability])
            near.wait_for_agent(name)
        let_settle(mesh.controls[0].process.pid)

        peer, door = (
            stack.enter_context(grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]))
            for address in (f"127.0.0.1:{port}", near.addresses["grpc"])
        )
        rest, local = (
            stack.enter_context(closing(http.client.HTTPConnection("127.0.0.1", number)))
            for number in (rest_port, near.http.base_url.port)
        )
        invoke, send = agent_pb2_grpc.AgentStub(peer).Invoke, gateway_pb2_grpc.GatewayStub(door).Send
        work = peer.unary_unary("/shop.Worker/Work")
        job = GetMessageClass(pool_of(descriptor_set()).FindMessageTypeByName("shop.Job"))
        paths = {
            "Agent service, direct": lambda: (
                invoke(agent_pb2.InvokeRequest(payload=_PAYLOAD.encode())).result
            ),
            "Agent service, from /v1/call": lambda: _post(local, "/v1/call/own/echo"),
            "Reflected service, direct": lambda: work(job(text=_TEXT).SerializeToString()),
            "Reflected service, from /v1/call": lambda: _post(local, "/v1/call/reflected/echo"),
            "REST agent, direct": lambda: _post(rest, "/"),
            "REST agent, from Gateway/Send": lambda: send(
                gateway_pb2.SendRequest(agent="rest", capability="echo", payload=_PAYLOAD)
            ).result.encode(),
        }
        pids = near.process.pid, far.process.pid
        compare("gRPC", {label: Way(call, pids) for label, call in paths.items()}, _TEXT, options)


def _post(connection: http.client.HTTPConnection, path: str) -> bytes:
    connection.request("POST", path, _PAYLOAD.encode(), {"content-type": "application/json"})
    return connection.getresponse().read()


class _Parrot(agent_pb2_grpc.AgentServicer):
    async def Invoke(self, request, _context):
        return agent_pb2.InvokeResponse(result=request.payload)


async def _serve(port: int) -> None:
    async def work(job, _context):
        return {"said": job.text}

    def attach(server: grpc.aio.Server) -> None:
        service("shop.Worker", Work=work)(server)
        agent_pb2_grpc.add_AgentServicer_to_server(_Parrot(), server)

    async with running(attach, port):
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(_serve(int(sys.argv[1])))
