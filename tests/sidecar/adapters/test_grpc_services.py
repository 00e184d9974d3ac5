import asyncio
import base64
import json

import grpc
import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from grpc_health.v1 import health, health_pb2_grpc

from agent_reach.errors import Unreachable
from agent_reach.model.agent import Agent
from agent_reach.sidecar.adapters.grpc.adapter import GrpcAdapter
from agent_reach.sidecar.base.config import Config
from agent_reach.v1 import agent_pb2, agent_pb2_grpc
from benchmarks.certificates import Authority
from tests.harness.grpc_peer import descriptor_set, echo, running, service
from tests.harness.problems import problem
from tests.harness.waiting import until
from tests.sidecar.matrix.callers.send import client

REFUND = {"name": "RefundInvoice", "description": "Refund", "grpc_method": "shop.Billing/RefundInvoice"}


def billing(**options):
    return service("shop.Billing", **{"GetInvoice": echo, "RefundInvoice": echo} | options)


def encoded(descriptors):
    return base64.b64encode(descriptors).decode()


async def register(sidecar, port, **document):
    document = {"name": "billing", "endpoint": f"grpc://127.0.0.1:{port}"} | document
    return await asyncio.to_thread(sidecar.http.put, "/v1/agents", json=document)


async def send(sidecar, capability="RefundInvoice", headers=None, **payload):
    return await asyncio.to_thread(
        sidecar.send, headers, agent="billing", capability=capability, payload=payload
    )


async def test_methods_are_discovered_by_reflection(pair):
    async with running(billing()) as port:
        found = {one["name"]: one for one in (await register(pair.far, port)).json()["capabilities"]}
        assert {name: (one["description"], one["effects"]) for name, one in found.items()} == {
            "GetInvoice": ("Get invoice (billing)", "read_only"),
            "ListPDFPages": ("List pdf pages (billing)", "idempotent"),
            "RefundInvoice": ("Refund invoice (billing)", "unsafe"),
        }
        assert (await send(pair.far, number=2**53 + 1)).json()["result"]["number"] == str(2**53 + 1)
        for payload, field in [({"lines": [{"price": []}]}, "lines.0.price"), ({"nte": ""}, "nte")]:
            assert problem(await send(pair.far, **payload), 422, "invalid_payload")["field"] == field


async def test_a_descriptor_set_stands_in_for_reflection_and_gives_comments(pair):
    async with running(billing(reflects=False)) as port:
        stored = (await register(pair.far, port, descriptor_set=encoded(descriptor_set()))).json()
        found = stored["capabilities"][0]
        assert found["description"] == "Look up an invoice by its number."
        assert found["input_schema"]["properties"]["number"]["description"] == "As printed at the top."
        assert (await send(pair.far, note="hi")).json()["result"]["note"] == "hi"


async def test_a_heavy_message_crosses_both_ways(pair):
    async with running(billing()) as port:
        await register(pair.far, port, capabilities=[REFUND])
        note = "," * 1_100_000
        assert (await send(pair.far, note=note)).json()["result"]["note"] == note


async def test_a_document_that_cannot_work_is_refused_with_the_cause(pair):
    no_imports = FileDescriptorSet(file=FileDescriptorSet.FromString(descriptor_set()).file[-1:])
    async with running(billing()) as port, running(billing(reflects=False)) as mute:
        for document, cause in [
            ({"capabilities": [REFUND | {"grpc_method": "shop.Billing/RefundInvoce"}]}, "RefundInvoice"),
            ({"capabilities": [REFUND | {"grpc_method": "shop.Billing/Upload"}]}, "takes a stream"),
            ({"capabilities": [REFUND], "endpoint": f"grpc://127.0.0.1:{mute}"}, "has no reflection"),
            ({"descriptor_set": encoded(no_imports.SerializeToString())}, "not included"),
            ({"descriptor_set": encoded(b"syntax = 3")}, "cannot be used"),
            ({"endpoint": f"grpc://127.0.0.1:{port}/shop.Billing"}, "a host and a port"),
        ]:
            assert cause in (await register(pair.far, port, **document)).json()["detail"]
        assert pair.far.agents() == []


@pytest.mark.parametrize(
    ("code", "status", "error", "outcome"),
    [
        ("INVALID_ARGUMENT", 400, "agent_error", "finished"),
        ("RESOURCE_EXHAUSTED", 429, "agent_error", "finished"),
        ("UNKNOWN", 500, "agent_error", "finished"),
        ("INTERNAL", 500, "agent_error", "unknown"),
        ("DEADLINE_EXCEEDED", 504, "agent_error", "unknown"),
        ("UNAVAILABLE", 502, "outcome_unknown", "unknown"),
    ],
)
async def test_a_status_gives_a_true_outcome_and_unsafe_work_runs_once(pair, code, status, error, outcome):
    runs = []

    async def fail(request, context):
        runs.append(request)
        await context.abort(grpc.StatusCode[code], "账本 is shut")

    async with running(billing(RefundInvoice=fail)) as port:
        await register(pair.far, port, capabilities=[REFUND])
        assert "账本 is shut" in str(problem(await send(pair.far), status, error, outcome))
        assert len(runs) == 1


async def test_a_stream_that_fails_ends_with_the_agents_error(pair):
    async def pages(request, context):
        for _ in range(request.number):
            yield {"note": "page"}
        await context.abort(grpc.StatusCode.NOT_FOUND, "torn out")

    async with running(billing(ListPDFPages=pages)) as port:
        await register(pair.far, port)
        for number in (0, 1):
            failure = problem(
                await send(pair.far, "ListPDFPages", number=number), 404, "agent_error", "finished"
            )
            assert failure["reply"] == {"code": "NOT_FOUND", "message": "torn out"}


async def test_a_caller_that_does_not_read_holds_the_stream_back(pair):
    sent = []

    async def pages(request, context):
        for number in range(2000):
            sent.append(number)
            yield {"note": "x" * 100_000}

    async with running(billing(ListPDFPages=pages)) as port, client() as http:
        await register(pair.far, port)
        async with http.stream("POST", f"{pair.far.url}/v1/call/billing/ListPDFPages", json={}):
            seen = -1
            while seen < len(sent):
                seen = len(sent)
                await asyncio.sleep(0.3)
            assert 0 < seen < 1000
        await asyncio.to_thread(pair.wait_until_idle)


async def test_a_server_that_comes_back_changed_needs_no_new_registration(pair):
    changed = FileDescriptorSet.FromString(descriptor_set())
    changed.file[-1].message_type[-1].field.add(name="reason", number=20, type="TYPE_STRING")
    arrived = asyncio.Event()

    async def hang(request, context):
        arrived.set()
        await asyncio.Event().wait()

    async with running(billing(RefundInvoice=hang)) as port:
        await register(pair.far, port, capabilities=[REFUND])
        cut_short = asyncio.create_task(send(pair.far))
        await arrived.wait()
    problem(await cut_short, 502, "outcome_unknown", "unknown")
    await until(lambda: pair.far.agents()[0]["status"] == "unhealthy")
    problem(await send(pair.far), 503, "unavailable")
    async with running(billing(descriptors=changed.SerializeToString()), port):
        await asyncio.to_thread(pair.far.wait_for_agent, "billing")
        assert (await send(pair.far, reason="late")).json()["result"]["reason"] == "late"


async def test_the_standard_health_service_is_asked(pair):
    status = health.aio.HealthServicer()

    def attach(server):
        billing()(server)
        health_pb2_grpc.add_HealthServicer_to_server(status, server)

    async with running(attach) as port:
        assert (await register(pair.far, port, health_check={})).is_success
        check = {"path": "/shop.Billing", "interval_seconds": 0.05}
        assert "NOT_FOUND" in (await register(pair.far, port, health_check=check)).json()["detail"]
        await status.set("shop.Billing", "SERVING")
        assert (await register(pair.far, port, health_check=check)).is_success
        await status.set("shop.Billing", "NOT_SERVING")
        await until(lambda: pair.far.agents()[0]["status"] == "unhealthy")


async def test_the_agent_service_carries_any_bytes_and_usage(pair):
    class Parrot:
        async def Invoke(self, request, context):
            return agent_pb2.InvokeResponse(
                result=request.payload, content_type=request.content_type, output_tokens=4
            )

        async def InvokeStream(self, request, context):
            yield agent_pb2.InvokeResponse(result=b"two\nlines")
            yield agent_pb2.InvokeResponse(output_tokens=9)

    async with running(lambda server: agent_pb2_grpc.add_AgentServicer_to_server(Parrot(), server)) as port:
        say = {"name": "say", "description": "Say"}
        tell = say | {"name": "tell", "grpc_method": "agent_reach.v1.Agent/InvokeStream"}
        await register(pair.far, port, capabilities=[say, tell])
        image = {"content": b"\xff\x00", "headers": {"content-type": "image/png"}}
        echoed = await asyncio.to_thread(pair.far.http.post, "/v1/call/billing/say", **image)
        assert (echoed.content, echoed.headers["content-type"]) == (b"\xff\x00", "image/png")
        for capability, result, tokens in [("say", {"id": 2**53 + 1}, 4), ("tell", ["two\nlines"], 9)]:
            reply = (await send(pair.far, capability, id=2**53 + 1)).json()
            assert (reply["result"], reply["usage"]["output_tokens"]) == (result, tokens)


async def test_tls_and_metadata_come_from_the_operators_credential(mesh, tmp_path):
    authority, seen = Authority(), {}
    certificate, key = authority.issue("localhost")
    (tmp_path / "root.pem").write_text(authority.root)
    (tmp_path / "client.pem").write_text("".join(authority.issue("client")))
    tls = grpc.ssl_server_credentials([(key.encode(), certificate.encode())], authority.root.encode(), True)

    async def refund(request, context):
        seen.update(context.invocation_metadata())
        return request

    async with (
        running(billing(RefundInvoice=refund), credentials=tls) as port,
        running(billing()) as no_proxy,
    ):
        endpoint = f"grpcs://localhost:{port}"
        files = {"ca_file": str(tmp_path / "root.pem"), "cert_file": str(tmp_path / "client.pem")}
        credential = {"endpoint": endpoint, "headers": {"X-Key": "open"}, **files}
        (tmp_path / "config.yaml").write_text(json.dumps({"credentials": {"shop": credential}}))
        environment = {"grpc_proxy": f"http://127.0.0.1:{no_proxy}", "no_proxy": "", "NO_PROXY": ""}
        sidecar = await asyncio.to_thread(
            mesh.add_sidecar, "--config", tmp_path / "config.yaml", environment=environment
        )
        assert (await register(sidecar, port, endpoint=endpoint, credential="shop")).is_success
        assert (await send(sidecar)).is_success
        assert seen["x-key"] == "open"

        untrusting = GrpcAdapter(Agent(name="billing", endpoint=endpoint), Config())
        with pytest.raises(Unreachable, match="trusted certificate"):
            await untrusting.check_port()
        await untrusting.aclose()
