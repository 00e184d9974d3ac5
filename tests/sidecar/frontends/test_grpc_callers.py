import asyncio
import json
import subprocess

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from agent_reach._servers.rpc.status import from_rpc_error
from agent_reach.errors import NotFound
from agent_reach.v1.gateway_pb2 import SendRequest
from agent_reach.v1.gateway_pb2_grpc import GatewayStub
from tests.harness.grpc_peer import running, service
from tests.harness.mesh import BIN, clean_environment
from tests.harness.waiting import until
from tests.sidecar.matrix.agents import rest
from tests.sidecar.matrix.callers.grpcurl import grpcurl
from tests.sidecar.matrix.work import Work

DIRECT = [("grpc.enable_http_proxy", 0)]


@pytest.fixture
async def gateway(pair):
    async with grpc.aio.insecure_channel(pair.far.addresses["grpc"], DIRECT) as channel:
        yield GatewayStub(channel)


async def failure_of(call):
    with pytest.raises(grpc.aio.AioRpcError) as failure:
        await call
    return failure.value.code().name, from_rpc_error(failure.value)


async def test_grpcurl_sends_routes_and_checks_health(pair):
    pair.host("parrot")

    async def ask(method, **request):
        (reply,) = [reply async for reply in grpcurl(pair.near, method, request)]
        return reply

    for method in ("Send", "SendStream"):
        reply = await ask(
            f"agent_reach.v1.Gateway/{method}", agent="parrot", payload='{"id": 9007199254740993}'
        )
        assert (json.loads(reply["result"]), reply["agent"]) == ({"id": 2**53 + 1}, "parrot")
    assert (await ask("agent_reach.v1.Gateway/Route", agent="parrot"))["selected"]["capability"] == "work"
    assert await ask("grpc.health.v1.Health/Check") == {"status": "SERVING"}
    with pytest.raises(NotFound, match="parrot"):
        await ask("agent_reach.v1.Gateway/Route", agent="parot")


@pytest.mark.parametrize(
    ("fields", "code", "cause"),
    [
        ({"payload": '{}, "agent": "other"'}, "INVALID_ARGUMENT", "must be JSON text"),
        ({"context": '{"usr": "li"}'}, "INVALID_ARGUMENT", "context.usr"),
        ({"priority": 11}, "INVALID_ARGUMENT", "priority"),
        ({"payload": "[" * 200 + "]" * 200}, "RESOURCE_EXHAUSTED", "depth limit"),
        ({"query": "x" * (17 << 20)}, "RESOURCE_EXHAUSTED", "16 MiB"),
    ],
)
async def test_a_bad_request_is_a_typed_error(gateway, fields, code, cause):
    given, error = await failure_of(gateway.Send(SendRequest(agent="parrot", **fields)))
    assert (given, error.outcome, len(error.trace_id)) == (code, "not_started", 32)
    assert cause in error.detail


async def test_a_long_error_is_cut_to_fit_the_trailers_or_comes_whole_on_request(pair, gateway):
    words = "账🙂" * 1000

    async def refuse(request, context):
        await context.abort(grpc.StatusCode.NOT_FOUND, words)

    async with running(service("shop.Billing", RefundInvoice=refuse)) as port:
        await asyncio.to_thread(pair.far.register, name="billing", endpoint=f"grpc://127.0.0.1:{port}")
        request = SendRequest(agent="billing", capability="RefundInvoice")
        code, error = await failure_of(gateway.Send(request))
        assert (code, error.code, error.outcome) == ("NOT_FOUND", "agent_error", "finished")
        assert error.extra["truncated"] == ["reply"]
        assert words[:100] in error.reply

        request.problem_in_response = True
        for response in [await gateway.Send(request), await gateway.SendStream(request).read()]:
            assert json.loads(response.problem)["reply"]["message"] == words


async def test_the_deadline_is_the_calls_timeout(pair, gateway):
    work = Work()
    async with rest.serve(work, "worker") as document:
        await asyncio.to_thread(pair.far.register, **document)
        request = SendRequest(agent="worker", capability="work", payload='{"do": "echo", "text": ""}')
        await gateway.Send(request, timeout=100)
        # A gRPC client rounds the time left up to three digits, so 100 s may arrive as 101.
        assert 80_000 < int(work.runs[0][1]["reach-timeout-ms"]) < 101_000


async def test_sigterm_lets_calls_finish_but_waits_for_no_health_watch(mesh):
    sidecar, work = mesh.add_sidecar("--grpc-port", "0"), Work()
    async with (
        rest.serve(work, "worker") as document,
        grpc.aio.insecure_channel(sidecar.addresses["grpc"], DIRECT) as channel,
    ):
        await asyncio.to_thread(sidecar.register, **document)
        watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        assert (await watch.read()).status == health_pb2.HealthCheckResponse.SERVING
        request = SendRequest(agent="worker", capability="work", payload='{"do": "hang", "text": "late"}')
        call = GatewayStub(channel).Send(request)
        await until(lambda: work.runs)
        sidecar.process.terminate()
        assert (await watch.read()).status == health_pb2.HealthCheckResponse.NOT_SERVING
        work.release.set()
        assert json.loads((await call).result) == {"said": "late"}
        assert await asyncio.to_thread(sidecar.process.wait, 20) == 0


def test_a_port_in_use_is_reported(pair, tmp_path):
    taken = pair.far.addresses["grpc"].rpartition(":")[2]
    flags = ["--data", tmp_path, "--port", "0", *pair.far.flags, "--grpc-port", taken]
    ran = subprocess.run(
        [BIN / "reach-sidecar", *flags], capture_output=True, text=True, env=clean_environment(), timeout=30
    )
    assert (ran.returncode, len(ran.stderr.splitlines())) == (1, 1)
    assert "change --grpc-port" in ran.stderr
