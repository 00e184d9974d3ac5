import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_reach import (
    AgentCapability,
    AsyncReachClient,
    InvalidRequest,
    NotFound,
    ReachClient,
    ReachError,
    ReachRequest,
    Unavailable,
    Unreachable,
)
from tests.harness.http_agent import HttpAgent
from tests.harness.waiting import wait_for

ECHO = AgentCapability(name="echo", description="Says it back", priority=1)
BAD_SCHEMA = {"type": "no such type"}


def test_a_node_is_listed_while_it_runs_and_can_start_again(make_node, client):
    node = make_node(
        namespace="finance/eu", version="1.2", metadata={"owner": "账务"}, health_check={"path": "/ok"}
    )
    for _ in range(2):
        with node:
            [listed] = client.agents(name=node.name)
            assert (listed.namespace, listed.version, listed.metadata) == (
                "finance/eu",
                "1.2",
                {"owner": "账务"},
            )
            assert (listed.ephemeral, listed.status, listed.endpoint) == (True, "healthy", node.endpoint)
        assert (client.agents(name=node.name), node.registered) == ([], None)


def test_capabilities_come_and_go_while_it_runs(node, client):
    for number in range(5):
        node.capability(f"c{number}", "Counts")(lambda number=number: number)
        assert client.call(node.name, f"c{number}").result == number
        node.remove_capability(f"c{number}")
        with pytest.raises(NotFound):
            client.call(node.name, f"c{number}")
    with pytest.raises(NotFound, match="has no capability"):
        node.remove_capability("c0")


@pytest.mark.parametrize("declared_first", [True, False])
def test_an_agent_with_its_own_endpoint_is_only_registered(make_node, client, declared_first):
    with HttpAgent() as own:
        node = make_node(endpoint=own.endpoint)
        steps = [lambda: node.register_capability(ECHO), node.start]
        for step in steps if declared_first else reversed(steps):
            step()
        assert client.call(node.name, "echo", {"a": 1}).result == {"a": 1}
        assert (len(own.requests), node.registered.ephemeral) == (1, False)
        node.stop()


def test_a_permanent_refusal_is_raised_and_leaves_nothing_behind(make_node):
    node = make_node()
    node.capability("bad", "Has a bad schema", input_schema=BAD_SCHEMA)(lambda: None)
    with pytest.raises(InvalidRequest, match="input_schema"):
        node.start()
    node.remove_capability("bad")
    assert node.start().registered.capabilities == []


def test_a_refused_change_keeps_the_old_handler(offer):
    call = offer(lambda: "old")
    with pytest.raises(InvalidRequest):
        offer(lambda: "new", input_schema=BAD_SCHEMA)
    assert call() == "old"


def test_a_port_in_use_is_named(make_node):
    with HttpAgent() as other:
        node = make_node(endpoint=other.endpoint)
        node.capability("it", "Does it")(lambda: None)
        with pytest.raises(Unavailable, match=f"{other.server_port}: Address already in use"):
            node.start()


def test_an_endpoint_that_nobody_serves_is_raised(make_node, monkeypatch):
    monkeypatch.setattr("agent_reach._node.registration._PREFLIGHT_SECONDS", 0.1)
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        node = make_node(endpoint=f"http://127.0.0.1:{not_listening.getsockname()[1]}/")
        node.register_capability(ECHO)
        with pytest.raises(Unreachable):
            node.start()


def test_start_waits_for_a_sidecar_that_is_down_and_stop_ends_the_wait(sdk_mesh, make_node, caplog):
    late = sdk_mesh.add_sidecar()
    late.kill()
    patient, impatient = make_node(gateway_url=late.url), make_node(gateway_url=late.url)
    with ThreadPoolExecutor() as threads:
        started, abandoned = threads.submit(patient.start), threads.submit(impatient.start)
        wait_for(lambda: caplog.text.count("reachctl up") == 2)
        impatient.stop()
        assert isinstance(abandoned.exception(20), Unavailable)
        late.start()
        started.result(30)
    assert len(ReachClient(late.url).agents(name=patient.name)) == 1
    patient.stop()
    late.kill()


def test_a_node_that_its_sidecar_forgot_registers_again(make_node, sidecar, monkeypatch):
    monkeypatch.setattr("agent_reach._node.registration._REFRESH_SECONDS", 0.05)
    node = make_node(agent_id="forgotten").start()
    assert sidecar.http.delete("/v1/agents/forgotten").status_code == 200
    wait_for(lambda: sidecar.agents(name=node.name))


def test_stop_takes_no_new_calls_and_finishes_running_ones(offer, node, client):
    started, release = threading.Event(), threading.Event()
    call = offer(lambda: started.set() or release.wait(20))
    with ThreadPoolExecutor() as threads:
        running = threads.submit(call)
        assert started.wait(20)
        stopped = threads.submit(node.stop)
        wait_for(lambda: all(agent.status != "healthy" for agent in client.agents(name=node.name)))
        with pytest.raises(ReachError) as refused:
            call(timeout=0.1)
        assert (refused.value.outcome, stopped.done()) == ("not_started", False)
        release.set()
        assert running.result(20) is True


def test_a_handler_may_stop_its_own_node(offer, node):
    assert offer(lambda: node.stop() or "bye")() == "bye"
    wait_for(lambda: node.registered is None)


async def test_both_clients_give_the_same_route_and_listing(offer, node, client):
    offer(lambda: None)
    request = ReachRequest(agent=node.name, capability="it")
    async with AsyncReachClient(client.gateway_url) as async_client:
        assert (
            client.route(request).selected.agent
            == (await async_client.route(request)).selected.agent
            == node.name
        )
        assert client.agents(name=node.name) == await async_client.agents(name=node.name) != []


def test_a_node_registers_its_description(make_node):
    with make_node(description="Keeps the books") as node:
        assert node.registered.description == "Keeps the books"
