import asyncio
import contextlib
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import nats
import pytest

from agent_reach import AgentNode, Refusal, current_call
from agent_reach.client import ReachClient
from agent_reach.errors import AgentError, InvalidRequest, LoopDetected, Unavailable
from tests.harness.brokers import Nats, RabbitMq, shared
from tests.harness.waiting import until, wait_for

WORK = [{"name": "work", "description": "Do it"}]
# Runs one call, says so, and never finishes it.
STUCK_REPLICA = """
import sys, threading
from agent_reach import AgentNode
node = AgentNode(sys.argv[1], endpoint=sys.argv[2], gateway_url=sys.argv[3])
@node.capability("work", "Do it")
def work():
    print("running", flush=True)
    threading.Event().wait()
node.start()
"""

every_kind = pytest.mark.parametrize("kind", ["nats", "jetstream", "amqp"])
durable_kinds = pytest.mark.parametrize("kind", ["jetstream", "amqp"])


@pytest.fixture
def name():
    return f"agent-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def broker(kind):
    return shared(RabbitMq if kind == "amqp" else Nats)


@pytest.fixture
def endpoint(broker, kind, name):
    return f"{broker.url}/{name}" + f"?stream={name}" * (kind == "jetstream")


@pytest.fixture
def client(pair):
    with ReachClient(gateway_url=pair.far.url) as client:
        yield client


@pytest.fixture
def new_node(pair, name, endpoint):
    nodes = []

    def new(**options):
        nodes.append(AgentNode(name, endpoint=endpoint, gateway_url=pair.far.url, drain_seconds=2, **options))
        return nodes[-1]

    yield new
    for node in nodes:
        node.stop()


@every_kind
def test_handlers_have_the_same_context_and_errors_as_over_http(new_node, client, name):
    node = new_node()

    @node.capability("echo", "Echo")
    def echo(number: int):
        current_call().report_usage(3, 4)
        return {"number": number, "caller": current_call().caller, "timed": 0 < current_call().time_left <= 9}

    @node.capability("refuse", "Refuse")
    async def refuse():
        raise Refusal("no such invoice", status=404)

    node.capability("loop", "Call itself")(lambda: client.call(agent=name, capability="refuse", payload={}))
    node.start()

    reply = client.call(agent=name, capability="echo", payload={"number": 2**53 + 1}, timeout=9)
    assert reply.result == {"number": 2**53 + 1, "caller": "default", "timed": True}
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (3, 4)
    with pytest.raises(AgentError) as refusal:
        client.call(agent=name, capability="refuse", payload={})
    assert (refusal.value.status, refusal.value.reply) == (404, {"error": "no such invoice"})
    with pytest.raises(AgentError) as loop:
        client.call(agent=name, capability="loop", payload={})
    assert loop.value.reply["code"] == LoopDetected.code


@every_kind
def test_a_stream_outruns_its_window_in_order_and_stops_when_its_caller_leaves(new_node, client, name):
    node, closed = new_node(), threading.Event()

    @node.capability("count", "Count for ever")
    async def count():
        try:
            for number in range(10**9):
                yield {"number": number, "padding": "x" * (1_500_000 if number == 3 else 50_000)}
        finally:
            closed.set()

    node.start()
    with client.stream(agent=name, capability="count", payload={}) as values:
        assert [value["number"] for _, value in zip(range(20), values, strict=False)] == list(range(20))
    assert closed.wait(10)


@durable_kinds
def test_an_acknowledged_call_is_answered_once_after_the_broker_is_killed(
    pair, broker, new_node, client, name
):
    """One call ends while the broker is away, and one runs on until it is back."""
    runs, release = [], {"early": threading.Event(), "late": threading.Event(), "next": threading.Event()}
    release["next"].set()

    def work(when: str):
        runs.append(when)
        release[when].wait(100)
        return {"when": when}

    def call(when):
        return client.call(agent=name, capability="work", payload={"when": when}, timeout=100).result

    for replica in ("one", "two"):
        node = new_node(agent_id=f"{name}-{replica}")
        node.capability("work", "Do it")(work)
        node.start()
    with ThreadPoolExecutor() as threads, contextlib.ExitStack() as stack:
        stack.callback(release["late"].set)
        early, late = threads.submit(call, "early"), threads.submit(call, "late")
        wait_for(lambda: len(runs) == 2)
        losses = pair.far.log().count("Lost the broker")
        broker.kill()
        try:
            # Until the sidecar sees the connection close, a call is written to it, and is rightly unknown.
            wait_for(lambda: pair.far.log().count("Lost the broker") > losses)
            release["early"].set()
            refused = pair.far.send(agent=name, capability="work", payload={"when": "next"}).json()
        finally:
            broker.start()
        assert refused["outcome"] == "not_started"
        assert early.result() == {"when": "early"}
        pair.far.wait_for_agent(name, 2)
        assert call("next") == {"when": "next"}
        release["late"].set()
        assert late.result() == {"when": "late"}
    assert sorted(runs) == ["early", "late", "next"]


@pytest.mark.parametrize("kind", ["nats"])
async def test_a_call_delivered_again_to_any_replica_during_or_after_its_run_runs_once(
    pair, broker, new_node, name
):
    runs, release = [], threading.Event()

    def work():
        runs.append(1)
        return {"released": release.wait(20)}

    async def deliver_again_until_refused():
        seen = len(refusals)
        while len(refusals) == seen:  # the broker picks a replica at random
            await tap.publish(name, call.data, headers=call.headers)
            await asyncio.sleep(0.01)

    async def hear(verdict):
        if (verdict.headers or {}).get("reach-verdict") == "stop":
            refusals.append(verdict)

    for replica in ("one", "two"):
        node = new_node(agent_id=f"{name}-{replica}")
        node.capability("work", "Do it")(work)
        await asyncio.to_thread(node.start)
    async with await nats.connect(broker.url) as tap, asyncio.timeout(20):
        calls, refusals = await tap.subscribe(name), []
        await tap.subscribe("reach.inbox.>", cb=hear)
        await tap.flush()
        calling = asyncio.create_task(asyncio.to_thread(pair.far.send, agent=name, payload={}))
        call = await calls.next_msg(20)
        await until(lambda: runs)
        await deliver_again_until_refused()
        release.set()
        assert (await calling).json()["result"] == {"released": True}
        await deliver_again_until_refused()
    assert runs == [1]


@durable_kinds
def test_a_call_whose_consumer_crashed_is_unknown_and_is_not_run_again(pair, new_node, endpoint, name):
    runs, command = [], [sys.executable, "-c", STUCK_REPLICA, name, endpoint, pair.far.url]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as replica, ThreadPoolExecutor() as threads:
        try:
            pair.far.wait_for_agent(name)
            calling = threads.submit(pair.far.send, agent=name, capability="work", payload={})
            assert replica.stdout.readline() == b"running\n"
        finally:
            replica.kill()
        node = new_node(agent_id=f"{name}-two")
        node.capability("work", "Do it")(lambda: runs.append(1))
        node.start()
        assert (calling.result().json()["code"], runs) == ("outcome_unknown", [])


@pytest.mark.parametrize("kind", ["jetstream"])
async def test_calls_wait_in_the_stream_across_a_restart_and_expired_ones_are_dropped(
    pair, broker, new_node, endpoint, name
):
    def send(timeout):
        return pair.far.send(agent=name, capability="work", payload={"allowed": timeout}, timeout=timeout)

    # A consumer that takes calls and does nothing with them, so that the agent counts as healthy.
    runs, node = [], new_node()
    node.capability("work", "Do it")(lambda allowed: runs.append(allowed))
    await asyncio.to_thread(lambda: node.start().stop())
    async with await nats.connect(broker.url) as idle:
        taken = await idle.subscribe(f"reach.deliver.{name}.{name}", "reach")
        await idle.flush()
        await asyncio.to_thread(pair.far.register, name=name, endpoint=endpoint, capabilities=WORK)
        patient = asyncio.create_task(asyncio.to_thread(send, 30))
        assert (await asyncio.to_thread(send, 0.3)).json()["code"] == "deadline_exceeded"
        await until(lambda: taken.pending_msgs >= 2)
    broker.kill()
    broker.start()
    await asyncio.to_thread(node.start)
    assert (await patient).status_code == 200
    await asyncio.to_thread(pair.wait_until_idle)
    assert runs == [30]


@every_kind
def test_an_agent_that_nobody_consumes_for_is_refused(pair, endpoint, name):
    document = {"name": name, "endpoint": endpoint, "capabilities": WORK, "health_check": {}}
    problem = pair.far.http.put("/v1/agents", json=document).json()
    assert (problem["code"], "Nobody consumes" in problem["detail"]) == ("unreachable", True)


@pytest.mark.parametrize("kind", ["nats"])
async def test_a_plain_responder_is_called_once_it_subscribes(pair, broker, endpoint, name):
    def send(payload):
        options = {"agent": name, "capability": "work", "payload": payload}
        return pair.far.send({"Idempotency-Key": name}, **options).json()

    pair.policy(retry_policy={"max_attempts": 1})
    pair.far.register(name=name, endpoint=endpoint, capabilities=WORK)
    problem = send({"a": 1})
    assert (problem["code"], problem["outcome"]) == ("unavailable", "not_started")
    async with await nats.connect(broker.url) as responder:

        async def respond(message):
            await message.respond(message.data)

        await responder.subscribe(name, cb=respond)
        await responder.flush()
        assert (await asyncio.to_thread(send, {"a": 1}))["result"] == {"a": 1}


@pytest.mark.parametrize("kind", ["nats"])
def test_bodies_over_the_brokers_limit_are_refused_with_a_true_outcome(pair, new_node, name):
    node = new_node()
    node.capability("work", "Do it")(lambda text: text * 2)
    node.start()
    for size, outcome in ((2_000_000, "not_started"), (600_000, "finished")):
        problem = pair.far.send(agent=name, capability="work", payload={"text": "x" * size}).json()
        assert (problem["outcome"], "max_payload" in str(problem)) == (outcome, True)


def test_the_sidecar_and_the_node_each_log_in_to_the_broker(mesh, tmp_path):
    with Nats(tmp_path / "nats", "--user", "reach", "--pass", "s3cret") as broker:
        config = tmp_path / "config.yaml"
        config.write_text(
            f"credentials: {{bus: {{endpoint: '{broker.url}', username: reach, password: s3cret}}}}"
        )
        sidecar = mesh.add_sidecar("--config", config)

        @contextlib.contextmanager
        def started(password):
            options = {"credential": "bus", "broker_login": ("reach", password), "gateway_url": sidecar.url}
            node = AgentNode("guarded", endpoint=f"{broker.url}/guarded", **options)
            node.capability("work", "Do it")(lambda: "done")
            with node:
                yield

        with pytest.raises(Unavailable, match="Authorization"), started("wrong"):
            pass
        with started("s3cret"):
            assert sidecar.send(agent="guarded", payload={}).json()["result"] == "done"
        assert "s3cret" not in sidecar.log()


@pytest.mark.parametrize(
    "wrong",
    ["nats://{}", "nats://{}/a.*", "nats://{}/$JS.API.INFO", "nats://{}/a?steam=A", "amqp://{}/a/b/c"],
)
def test_a_malformed_endpoint_says_what_is_expected(wrong):
    node = AgentNode("wrong", endpoint=wrong.format("127.0.0.1"))
    node.capability("work", "Do it")(lambda: None)
    with pytest.raises(InvalidRequest, match="`endpoint` must be"):
        node.start()
