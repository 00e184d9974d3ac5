import contextlib
import select
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.harness.http_agent import HttpAgent
from tests.harness.problems import problem
from tests.harness.waiting import wait_for


def count(sidecar, name):
    return sidecar.http.get("/v1/status").json()[name]


def until_the_caller_leaves(call):
    select.select([call.connection], [], [])
    call.server.abandoned.append(call)


def test_a_breaker_opens_with_a_typed_refusal_and_closes_after_a_probe(pair):
    pair.policy(circuit_breaker={"failure_threshold": 3, "recovery": "1s"})
    agent = pair.host("a", lambda call: call.reply({}, 500))
    assert [pair.near.send(agent="a").status_code for _ in range(3)] == [500] * 3
    refused = pair.near.send(agent="a")
    problem(refused, 503, "circuit_open")
    assert (refused.headers["Retry-After"], len(agent.requests)) == ("1", 3)
    agent.behaviour = lambda call: call.reply({})
    wait_for(lambda: pair.near.send(agent="a").is_success)
    assert pair.near.send(agent="a").is_success


def test_one_failing_replica_does_not_take_the_other_with_it(pair):
    broken, _ = pair.host("a", lambda call: call.reply({}, 500)), pair.host("a")
    statuses = [pair.near.send(agent="a").status_code for _ in range(100)]
    assert statuses.count(500) == len(broken.requests) == 5


def test_a_callers_short_deadline_trips_nothing(pair):
    release = threading.Event()
    pair.host("a", lambda call: (release.wait(), call.reply({})))
    assert {pair.near.send(agent="a", timeout=0.02).status_code for _ in range(8)} == {504}
    release.set()
    assert pair.near.send(agent="a").status_code == 200


def test_a_replica_that_reports_load_goes_to_the_back(pair):
    busy = pair.host("a", agent_id="busy", health_check={"interval_seconds": 0.05})
    pair.host("a", agent_id="calm")
    busy.health = ({"load": 0.9}, 200)
    wait_for(lambda: {pair.near.send(agent="a").json()["instance"] for _ in range(30)} == {"calm"})
    pair.far.http.delete("/v1/agents/calm")
    wait_for(lambda: pair.near.send(agent="a").json().get("instance") == "busy")


def test_a_full_agent_queues_by_priority_and_refuses_the_rest(pair):
    pair.policy(overrides=[{"agent": "a", "concurrency": {"max_inflight": 1, "max_queued": 3}}])
    release = threading.Event()
    agent = pair.host("a", lambda call: (release.wait(), call.reply({})))
    pair.host("bystander")
    with ThreadPoolExecutor(8) as pool:
        calls = {}
        for waiting, (name, priority) in enumerate(
            [("running", 0), ("low", "low"), ("last", 0), ("normal", None)]
        ):
            calls[name] = pool.submit(pair.near.send, agent="a", payload=name, priority=priority)
            wait_for(lambda waiting=waiting: agent.requests and count(pair.far, "queued_calls") == waiting)
        refused = pair.near.send(agent="a", priority="low")
        assert problem(refused, 503, "overloaded")["limit"] == "max_queued"
        assert refused.headers["Retry-After"]
        assert pair.near.send(agent="bystander").status_code == 200
        pool.submit(pair.near.send, agent="a", payload="high", priority="high")
        problem(calls["last"].result(), 503, "overloaded")
        release.set()
    assert [seen.body for seen in agent.requests] == [b'"running"', b'"high"', b'"normal"', b'"low"']


def test_waiting_ends_as_not_started(pair):
    pair.policy(concurrency={"max_inflight": 1, "queue_wait": "100ms"})
    release = threading.Event()
    agent = pair.host("a", lambda call: release.wait())
    problem(pair.near.send(agent="a", timeout=0.2), 504, "deadline_exceeded", "unknown")
    # The unsafe work runs on, so it keeps its slot.
    assert problem(pair.near.send(agent="a"), 503, "overloaded")["limit"] == "queue_wait"
    assert len(agent.requests) == 1
    release.set()


@pytest.mark.parametrize("streaming", [False, True])
def test_after_many_cancellations_every_count_is_zero(pair, streaming):
    def behaviour(call):
        if streaming:
            call.start_stream()
        until_the_caller_leaves(call)

    pair.policy(concurrency={"max_inflight": 10})
    agent = pair.host("a", behaviour, capability={} if streaming else {"effects": "read_only"})
    agent.abandoned = []

    def give_up(_):
        with contextlib.suppress(httpx.TimeoutException):
            pair.near.http.post("/v1/send", json={"agent": "a"}, timeout=0.2)

    with ThreadPoolExecutor(30) as pool:
        list(pool.map(give_up, range(60)))
    wait_for(lambda: agent.requests and len(agent.abandoned) == len(agent.requests))
    pair.wait_until_idle()


def test_sigterm_lets_running_calls_finish_and_takes_no_new_ones(mesh):
    caller, leaving = mesh.add_sidecar(), mesh.add_sidecar()
    release = threading.Event()
    with HttpAgent(lambda call: (release.wait(), call.reply("done"))) as agent, ThreadPoolExecutor() as pool:
        leaving.register(name="a", endpoint=agent.endpoint)
        caller.wait_for_agent("a")
        running = pool.submit(caller.send, agent="a")
        wait_for(lambda: agent.requests)
        stopping = pool.submit(leaving.stop)
        wait_for(lambda: caller.agents() == [])
        assert leaving.http.get("/readyz").status_code == 503
        release.set()
        assert (running.result().json()["result"], stopping.result()) == ("done", 0)
        leaving.start()
        wait_for(lambda: caller.send(agent="a").is_success)


def test_the_bypass_works_with_the_mesh_gone(mesh, tmp_path):
    sidecar = mesh.add_sidecar()
    mesh.controls[0].kill()
    with HttpAgent() as agent:
        (tmp_path / "static.yaml").write_text(f"name: a\nendpoint: {agent.endpoint}\n")
        sidecar.flags += ["--bypass", tmp_path / "static.yaml"]
        for data in (sidecar.data, tmp_path / "never-joined"):
            sidecar.stop()
            sidecar.data = data
            assert sidecar.start().send(agent="a", payload=[1]).json()["result"] == [1]
