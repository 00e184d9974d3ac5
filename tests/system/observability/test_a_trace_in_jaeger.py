"""conda-forge's Jaeger (1.31) takes no OTLP, and it has no collector, so the test passes the spans that it
received over OTLP on to Jaeger's Zipkin port."""

import asyncio
import functools
import secrets
from types import SimpleNamespace

import httpx
import nats
import pytest

from tests.harness.brokers import Broker, Nats
from tests.harness.etcd import free_ports
from tests.harness.mesh import Mesh
from tests.harness.otlp import Receiver, outline
from tests.harness.programs import program
from tests.harness.traced_chain import CALLERS_SPAN, OUTLINE, chain, start_chain
from tests.harness.waiting import wait_for
from tests.sidecar.adapters.plain_consumer import PlainConsumer, consume_nats

pytestmark = pytest.mark.slow


class Jaeger(Broker):
    def launch(self):
        servers = (
            "collector.zipkin",
            "collector.grpc-server",
            "collector.http-server",
            "query.grpc-server",
            "admin.http",
            "http-server",
        )
        ports = dict(zip(servers, free_ports(len(servers)), strict=True)) | {"query.http-server": self.port}
        self.zipkin_port = ports["collector.zipkin"]
        flags = [f"--{name}.host-port=127.0.0.1:{port}" for name, port in ports.items()]
        unused = ("jaeger-binary", "jaeger-compact", "zipkin-compact")
        flags += [f"--processor.{name}.server-host-port=127.0.0.1:0" for name in unused]
        flags.append(f"--reporter.grpc.host-port=127.0.0.1:{ports['collector.grpc-server']}")
        self.spawn(program("jaeger-all-in-one"), *flags, environment={"JAEGER_DISABLED": "true"})

    def store(self, spans):
        translated = [
            {
                "traceId": span.trace_id,
                "id": span.id,
                "parentId": span.parent,
                "name": span.name,
                "timestamp": span.start // 1000,
                "duration": (span.end - span.start) // 1000,
                "localEndpoint": {"serviceName": span.service},
                "tags": {name: str(value) for name, value in span.attributes.items()},
            }
            for span in spans
        ]
        url = f"http://127.0.0.1:{self.zipkin_port}/api/v2/spans"
        httpx.post(url, json=translated, trust_env=False, timeout=30).raise_for_status()

    def find(self, trace_id):
        url = f"http://127.0.0.1:{self.port}/api/traces/{trace_id}"
        traces = httpx.get(url, trust_env=False, timeout=30).json()["data"] or []
        return [
            SimpleNamespace(
                id=span["spanID"],
                parent=span["references"][0]["spanID"],
                name=span["operationName"],
                tags={tag["key"]: tag["value"] for tag in span["tags"]},
            )
            for trace in traces
            for span in sorted(trace["spans"], key=lambda span: span["startTime"])
        ]


async def test_a_chain_with_a_retry_and_a_queue_hop(tmp_path):
    trace_id, parents = "a" + secrets.token_hex(16)[1:], []

    def run_chain(receiver, endpoint):
        with Mesh(tmp_path) as mesh:
            environment = receiver.environment | {"OTEL_BSP_SCHEDULE_DELAY": "20"}
            near, far = (mesh.add_sidecar(environment=environment) for _ in range(2))
            with chain(near, far, endpoint):
                start_chain(near, trace_id)
            return receiver.trace(trace_id, len(OUTLINE))

    async def run(_payload, headers):
        parents.append(headers["traceparent"])
        return {}

    with Nats(tmp_path / "nats") as broker, Receiver("grpc") as receiver:
        async with await nats.connect(broker.url) as client:
            consumer = PlainConsumer(SimpleNamespace(run=run))
            await consume_nats(
                client, consumer, functools.partial(client.subscribe, "back"), acknowledged=False
            )
            spans = await asyncio.to_thread(run_chain, receiver, f"{broker.url}/back")
            await consumer.close()

    assert outline(spans, CALLERS_SPAN) == OUTLINE
    assert parents == [f"00-{trace_id}-{spans[-1].id}-01"]

    with Jaeger(tmp_path / "jaeger") as jaeger:
        jaeger.store(spans)
        wait_for(lambda: len(jaeger.find(trace_id)) == len(OUTLINE))
        shown = jaeger.find(trace_id)
    assert outline(shown, CALLERS_SPAN) == OUTLINE
    assert shown[0].tags["gen_ai.usage.input_tokens"] == "100"
