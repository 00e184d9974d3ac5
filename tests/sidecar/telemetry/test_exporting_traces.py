import json
import secrets
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from agent_reach._servers.model.record import CallRecord, Routed
from agent_reach.model.call import Candidate, Decision
from agent_reach.sidecar.telemetry.traces import Traces
from tests.harness.http_agent import HttpAgent
from tests.harness.mesh import BIN, Mesh, clean_environment
from tests.harness.otlp import Receiver, outline
from tests.harness.traced_chain import CALLERS_SPAN, OUTLINE, SECRET, chain, start_chain, work
from tests.harness.waiting import wait_for

PROMPT = {"OTEL_BSP_SCHEDULE_DELAY": "20"}


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    """`near` exports over gRPC. `far` exports over HTTP, and samples no trace that begins there."""
    never = {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0"}
    with (
        Receiver("grpc") as receiver,
        Receiver("http/protobuf") as over_http,
        Mesh(tmp_path_factory.mktemp("traced")) as mesh,
    ):
        over_http.Export = receiver.Export
        near = mesh.add_sidecar(environment=receiver.environment | PROMPT | {"OTEL_SERVICE_NAME": "near"})
        far = mesh.add_sidecar("--log-raw-replies", "on", environment=over_http.environment | PROMPT | never)
        yield SimpleNamespace(mesh=mesh, near=near, far=far, receiver=receiver)


def host(traced, name, agent, **more):
    traced.far.register(name=name, endpoint=agent.endpoint, capabilities=work(**more))
    traced.near.wait_for_agent(name)


def logged(sidecar, **wanted):
    lines = [json.loads(line) for line in sidecar.log().split("\n")[:-1] if line.startswith("{")]
    return [line for line in lines if wanted.items() <= line.items()]


def test_a_chain_with_a_retry_is_one_tree_and_one_log(traced):
    trace_id = secrets.token_hex(16)
    with chain(traced.near, traced.far) as agents:
        reply = start_chain(traced.near, trace_id)
    spans = traced.receiver.trace(trace_id, len(OUTLINE))

    assert outline(spans, CALLERS_SPAN) == OUTLINE
    assert len({span.id for span in spans}) == len(spans) == len(OUTLINE)
    assert {span.service for span in spans} == {"near", "reach-sidecar"}
    sent = [seen.headers["traceparent"] for agent in agents for seen in agent.requests]
    assert sent == [f"00-{trace_id}-{span.id}-01" for span in spans if span.name.startswith("serve")]
    assert [span.name for span in spans if span.failed] == ["attempt", "serve middle"]
    assert [span.attributes.get("gen_ai.usage.input_tokens") for span in spans if "invoke" in span.name] == [
        100,
        20,
        3,
    ]
    root = spans[0].attributes
    assert (root["gen_ai.operation.name"], root["gen_ai.agent.name"]) == ("invoke_agent", "front")
    assert (root["reach.chain.calls"], root["reach.chain.tokens"]) == (3, 126)

    (total,) = wait_for(lambda: logged(traced.near, trace_id=trace_id, event="CHAIN"))
    assert (total["calls"], total["tokens"], total["context_id"]) == (3, 126, root["reach.context.id"])
    events = [line["event"] for line in logged(traced.near, task_id=reply["message_id"])]
    assert events == ["REQUEST", "ROUTE", "FORWARD", "RESPONSE", "CHAIN"]
    wait_for(lambda: logged(traced.far, agent="middle", event="RESPONSE"))
    attempts = logged(traced.far, agent="middle", event="FORWARD")
    assert [(line["attempt"], line["level"]) for line in attempts] == [(1, "warning"), (2, "info")]
    assert not logged(traced.far, event="CHAIN", trace_id=trace_id)
    assert SECRET not in repr(spans) + traced.near.log() + traced.far.log()


def test_a_nested_call_hangs_under_the_agents_own_span(traced):
    own_span = "00f067aa0ba902b7"

    def outer(call):
        parent = f"{call.headers['traceparent'][:35]}-{own_span}-01"
        traced.far.send(
            {"reach-context": call.headers["reach-context"], "traceparent": parent}, agent="nobody"
        )
        call.reply({})

    with HttpAgent(outer) as agent:
        host(traced, "outer", agent)
        spans = traced.receiver.trace(traced.near.send(agent="outer", payload={}).json()["trace_id"], 4)
    assert outline(spans, "") == ["invoke_agent outer", "  attempt", "    serve outer"]
    (refused,) = [span for span in spans if span.parent == own_span]
    assert (refused.name, refused.failed) == ("invoke_agent", True)


def test_sampling_follows_the_parent_and_the_sampler_decides_for_a_root(traced):
    declined = secrets.token_hex(16)
    with HttpAgent() as agent:
        host(traced, "sampled", agent)
        traced.near.send({"traceparent": f"00-{declined}-{CALLERS_SPAN}-00"}, agent="sampled", payload={})
        dropped, kept = (
            s.send(agent="sampled", payload={}).json()["trace_id"] for s in (traced.far, traced.near)
        )
    assert [seen.headers["traceparent"][-2:] for seen in agent.requests] == ["00", "00", "01"]
    traced.receiver.trace(kept, 3)
    assert not {declined, dropped} & {span.trace_id for span in traced.receiver.spans}


def test_a_raw_reply_is_logged_only_where_that_is_switched_on(traced):
    with HttpAgent(lambda call: call.reply(b"no \x1b[2J json", content_type="text/plain")) as agent:
        for sidecar, name in ((traced.near, "quiet"), (traced.far, "loud")):
            capabilities = work(output_schema={"type": "object", "required": ["total"]})
            sidecar.register(name=name, endpoint=agent.endpoint, capabilities=capabilities)
            assert sidecar.send(agent=name, payload={}).status_code == 502
            wait_for(lambda sidecar=sidecar, name=name: logged(sidecar, agent=name, event="RESPONSE"))
    assert logged(traced.far, agent="loud", raw="no \x1b[2J json")
    assert "[2J" not in traced.near.log()


def test_a_resumed_task_stays_in_its_trace(traced):
    trace_id, release = secrets.token_hex(16), threading.Event()
    with HttpAgent(lambda call: (release.wait(60), call.reply({}))) as agent:
        host(traced, "slow", agent)
        headers = {"traceparent": f"00-{trace_id}-{CALLERS_SPAN}-01"}
        task = traced.near.http.post(
            "/v1/tasks", json={"agent": "slow", "payload": {}}, headers=headers
        ).json()
        wait_for(lambda: agent.requests)
        traced.near.kill()
        release.set()
        traced.near.start().wait_ready()
        wait_for(lambda: traced.near.http.get(f"/v1/tasks/{task['id']}").json()["status"] == "succeeded")
    resumed = ["invoke_agent slow", "  attempt", "    serve slow"]
    wait_for(lambda: outline(traced.receiver.trace(trace_id, 4), CALLERS_SPAN)[-3:] == resumed)


def test_a_collector_that_hangs_costs_no_call_and_does_not_hold_up_shutdown(traced):
    with Receiver("grpc") as stuck, HttpAgent() as agent, ThreadPoolExecutor(4) as threads:
        stuck.answering.clear()
        patient = {
            "OTEL_EXPORTER_OTLP_TIMEOUT": "600",
            "OTEL_BSP_MAX_QUEUE_SIZE": "8",
            "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "4",
        }
        sidecar = traced.mesh.add_sidecar(environment=stuck.environment | PROMPT | patient)
        sidecar.register(name="busy", endpoint=agent.endpoint, capabilities=work())
        sidecar.send(agent="busy", payload={})
        assert stuck.asked.wait(30)
        assert set(threads.map(lambda _: sidecar.send(agent="busy", payload={}).status_code, range(40))) == {
            200
        }
        assert sidecar.stop() == 0
    assert 1 <= sidecar.log().count("Queue full") < 10
    assert "Traceback" not in sidecar.log()


def test_routing_and_queueing_are_spans(monkeypatch):
    won = Candidate(agent="a", capability="pay", namespace="n", score=0.8, parts={"load": 0.9})
    lost = Candidate(agent="b", capability="pay", namespace="n", score=0.4, rejected_reason="below_threshold")
    trace_id, task_id = secrets.token_hex(16), secrets.token_hex(16)
    shared = 1000.0, 1.0, trace_id, "n", "", "n", "a", "pay", "ok", 200, "finished"
    routed = Routed(0.125, Decision(selected=won, candidates=[won, lost], threshold=0.5))
    with Receiver("http/protobuf") as receiver:
        for name, value in (receiver.environment | PROMPT).items():
            monkeypatch.setenv(name, value)
        traces = Traces()
        traces.add(
            [
                CallRecord("inbound", *shared, task_id="not hex", trace_flags="01"),
                CallRecord("outbound", *shared, task_id=task_id, trace_flags="01", routed=routed, sent=0.25),
                CallRecord("inbound", *shared, task_id=task_id, trace_flags="01", queue_seconds=0.5),
            ]
        )
        spans = receiver.trace(trace_id, 5)
        traces.close()
    assert outline(spans, "") == ["invoke_agent a", "  route", "  attempt", "    serve a", "      queue"]
    route, queue = (next(span for span in spans if span.name == name) for name in ("route", "queue"))
    assert (route.end - route.start, queue.end - queue.start) == (125_000_000, 500_000_000)
    assert [
        (one["gen_ai.agent.name"], one["reach.route.score"], one.get("reach.route.rejected_reason"))
        for one in route.events
    ] == [("a", 0.8, None), ("b", 0.4, "below_threshold")]


def test_an_unknown_protocol_is_named(tmp_path):
    variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:0", "OTEL_EXPORTER_OTLP_PROTOCOL": "thrift"}
    command = [
        BIN / "reach-sidecar",
        "--control",
        "127.0.0.1:1",
        "--token-file",
        tmp_path / "none",
        "--data",
        tmp_path,
    ]
    ended = subprocess.run(command, env=clean_environment(**variables), capture_output=True, text=True)
    assert (ended.returncode, len(ended.stderr.splitlines())) == (2, 1)
    assert "grpc or http/protobuf" in ended.stderr


def test_a_broadcast_is_logged_as_one_chain(traced):
    offered = [{"name": "guess", "description": "Guess", "effects": "read_only"}]
    with HttpAgent() as agent:
        for name in ("left", "right"):
            traced.far.register(name=name, endpoint=agent.endpoint, capabilities=offered)
        trace_id = traced.far.send(capability="guess", payload={}, broadcast=True).json()["trace_id"]
    wait_for(lambda: len(logged(traced.far, trace_id=trace_id, event="RESPONSE")) == 2)
    (total,) = wait_for(lambda: logged(traced.far, trace_id=trace_id, event="CHAIN"))
    assert total["calls"] == 2
