import threading
from concurrent.futures import ThreadPoolExecutor

from agent_reach.v1 import admin_pb2
from tests.harness.etcd import free_ports
from tests.harness.http_agent import HttpAgent
from tests.harness.mesh import Mesh
from tests.harness.problems import problem
from tests.harness.waiting import wait_for


def capabilities(*names):
    return [{"name": name, "description": f"Do {name}", "tags": [f"tag-{name}"]} for name in names]


def test_an_agent_that_cannot_be_reached_is_not_registered(pair):
    document = {"name": "a", "endpoint": f"http://127.0.0.1:{free_ports(1)[0]}/"}
    problem(pair.far.http.put("/v1/agents", json=document), 502, "unreachable")
    sick = pair.serve()
    sick.health = ({}, 500)
    document |= {"endpoint": sick.endpoint, "health_check": {"path": "/health"}}
    assert "/health" in problem(pair.far.http.put("/v1/agents", json=document), 502, "unreachable")["detail"]
    assert pair.far.agents() == []


def test_lookup_is_exact(pair):
    pair.host("a", agent_id="a1", capabilities=capabilities("x"), metadata={"n": 2**53 + 1})
    pair.host("ab", namespace="team/one", capabilities=capabilities("x", "y"))

    def names(**filters):
        return [agent["name"] for agent in pair.near.agents(**filters)]

    assert names(name="a") == names(agent_id="a1") == ["a"]
    assert names(capability="x") == ["a", "ab"]
    assert names(tag="tag-y") == names(namespace="team") == ["ab"]
    assert names(namespace="te") == names(tag="tag") == []
    assert pair.near.agents(name="a")[0]["metadata"] == {"n": 2**53 + 1}


def test_a_key_in_an_endpoints_query_reaches_only_the_agent(pair):
    agent = pair.serve()
    for key in ("first-secret", "second-secret"):
        endpoint = f"{agent.endpoint}?key={key}"
        pair.far.register(name="a", agent_id="a1", endpoint=endpoint, capabilities=capabilities("x"))
        wait_for(lambda: pair.near.send(capability="x").is_success)
        assert agent.requests[-1].path.endswith(f"?key={key}")
    assert [one["endpoint"] for one in pair.near.agents() + pair.far.agents()] == [agent.endpoint] * 2
    agent.stop()
    failure = pair.near.send(capability="x")
    assert (failure.is_error, "secret" in failure.text) == (True, False)


def test_capabilities_change_while_running(pair):
    agent = pair.host("a", capabilities=capabilities("old"))
    assert pair.near.send(capability="old").status_code == 200
    pair.far.register(name="a", endpoint=agent.endpoint, capabilities=capabilities("new"))
    wait_for(lambda: pair.near.send(capability="new").is_success)
    problem(pair.near.send(capability="old"), 404, "not_found")
    assert len(pair.near.agents()) == 1


def test_a_new_version_on_a_new_port_removes_the_old_instance_but_not_other_replicas(pair):
    old = pair.host("a", version="1", capabilities=capabilities("x", "dropped"))
    sibling = pair.host("a", version="1", capabilities=capabilities("x"))
    old.stop()
    new = pair.host("a", version="2", capabilities=capabilities("x"))
    expected = {sibling.document["agent_id"], new.document["agent_id"]}
    wait_for(lambda: {agent["agent_id"] for agent in pair.near.agents()} == expected)
    problem(pair.near.send(capability="dropped"), 404, "not_found")


def test_an_id_moves_to_the_sidecar_that_registered_it_last(pair):
    pair.host("a", agent_id="only", version="1")
    moved = pair.host("a", agent_id="only", version="2", at=pair.near)
    wait_for(lambda: [agent["version"] for agent in pair.far.agents()] == ["2"])
    assert pair.far.send(agent="a").status_code == 200
    assert len(moved.requests) == 1


def test_a_dead_agent_loses_its_traffic_and_gets_it_back(pair):
    first, _ = pair.host("a", agent_id="first"), pair.host("a", agent_id="second")
    first.stop()
    assert {pair.near.send(agent="a").json()["instance"] for _ in range(20)} == {"second"}
    pair.near.wait_for_agent("a", 1)
    with HttpAgent(port=first.server_port):
        wait_for(lambda: pair.near.send(agent="a").json()["instance"] == "first")


def test_a_declared_check_takes_an_agent_out_and_back(pair):
    agent = pair.host("a", health_check={"interval_seconds": 0.05})
    pair.policy(retry_policy={"max_attempts": 1})
    agent.health = ({}, 503)
    pair.near.wait_for_agent("a", 0)
    assert "health check" in problem(pair.near.send(agent="a"), 503, "unavailable")["detail"]
    assert agent.requests == []
    agent.health = ({}, 200)
    pair.near.wait_for_agent("a", 1)
    assert pair.near.send(agent="a").status_code == 200


def test_an_ephemeral_agent_goes_with_its_port(pair):
    pair.host("a", ephemeral=True).stop()
    wait_for(lambda: pair.near.agents() == [])


def test_deregistering_lets_running_calls_finish(pair):
    release = threading.Event()
    agent = pair.host("a", lambda call: (release.wait(), call.reply("done")), agent_id="a1")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(pair.near.send, agent="a")
        wait_for(lambda: agent.requests)
        removal = pool.submit(pair.far.http.delete, "/v1/agents/a1")
        wait_for(lambda: pair.near.agents() == [])
        assert not removal.done()
        release.set()
    assert (running.result().json()["result"], removal.result().status_code) == ("done", 200)
    problem(pair.far.http.delete("/v1/agents/a1"), 404, "not_found")


def test_an_operator_can_evict_from_anywhere(pair):
    pair.host("a", agent_id="a1")
    pair.mesh.controls[0].admin("Evict", admin_pb2.EvictRequest(key="default/a1"))
    wait_for(lambda: pair.far.agents() == pair.near.agents() == [])


def test_a_scoped_sidecar_hosts_and_sees_only_its_scope(mesh):
    everything, finance = mesh.add_sidecar(), mesh.add_sidecar(namespace="财务/eu")
    with HttpAgent() as agent:
        everything.register(name="secret_agent", endpoint=agent.endpoint, namespace="hr")
        assert finance.register(name="a", endpoint=agent.endpoint)["namespace"] == "财务/eu"
        outside = {"name": "b", "endpoint": agent.endpoint, "namespace": "财务"}
        problem(finance.http.put("/v1/agents", json=outside), 403, "forbidden")
        assert problem(finance.send(agent="secret_agent"), 404, "not_found")["near"] == []
        wait_for(lambda: everything.send(agent="a").is_success)


def test_a_file_is_registered_whenever_its_agent_starts(mesh, tmp_path):
    (port,) = free_ports(1)
    (tmp_path / "agent.yaml").write_text(f"name: late\nendpoint: http://127.0.0.1:{port}/\n")
    sidecar = mesh.add_sidecar("--agent", tmp_path / "agent.yaml")
    wait_for(lambda: "`late` is not registered yet" in sidecar.log())
    with HttpAgent(port=port):
        wait_for(lambda: sidecar.send(agent="late").is_success)


def test_sidecars_of_different_replicas_meet_through_etcd(tmp_path, etcd):
    with Mesh(tmp_path, etcd.urls) as mesh, HttpAgent() as agent:
        one, other = (mesh.add_sidecar(controls=[mesh.add_control()]) for _ in range(2))
        one.register(name="a", agent_id="a1", endpoint=agent.endpoint)
        wait_for(lambda: other.send(agent="a").is_success)
        one.http.delete("/v1/agents/a1")
        wait_for(lambda: other.agents() == [])


def test_a_new_version_at_the_same_endpoint_replaces_the_old_whatever_its_id(pair):
    agent = pair.host("a", agent_id="a-1", version="1")
    pair.far.register(name="a", agent_id="a-2", version="2", endpoint=agent.endpoint)
    assert [listed["agent_id"] for listed in pair.far.agents()] == ["a-2"]


def test_a_retry_finds_a_replica_that_came_after_the_call_began(pair):
    release = threading.Event()
    refuses = pair.host("a", lambda call: (release.wait(), call.reply({}, 503, headers={"Retry-After": 60})))
    with ThreadPoolExecutor() as pool:
        calling = pool.submit(pair.near.send, agent="a")
        wait_for(lambda: refuses.requests)
        pair.host("a", agent_id="new")
        release.set()
    assert calling.result().json()["instance"] == "new"
