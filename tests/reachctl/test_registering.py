import json

from tests.harness.waiting import wait_for


def write(tmp_path, *documents):
    (tmp_path / "agents.yaml").write_text("\n---\n".join(map(json.dumps, documents)))
    return tmp_path / "agents.yaml"


def test_an_invalid_document_keeps_the_whole_file_out(ctl, mesh, agent, tmp_path):
    file = write(
        tmp_path, {"name": "a", "endpoint": agent.endpoint}, {"name": "b", "endpont": agent.endpoint}
    )

    result = ctl("register", "-f", file)

    assert result.status == 2
    assert "document 2" in result.err
    assert "Did you mean `endpoint`" in result.err
    assert mesh.sidecars[0].agents(name="a") == []


def test_an_agent_that_is_down_does_not_keep_the_others_out(ctl, agent, nobody, tmp_path):
    file = write(
        tmp_path,
        {"name": "down", "endpoint": f"http://{nobody}/"},
        {"name": "up", "endpoint": agent.endpoint},
    )

    result = ctl("register", "-f", file, "-o", "json")

    assert result.status == 4
    assert "down was not registered" in result.err
    assert [stored["name"] for stored in result.json()["agents"]] == ["up"]


def test_an_empty_file_is_an_error(ctl, tmp_path):
    result = ctl("register", "-f", write(tmp_path))

    assert result.status == 2
    assert "holds no agent" in result.err


def test_a_name_removes_every_replica_near_or_far(ctl, mesh, register):
    near, far = register("twin"), register("twin", at=1)

    removed = ctl("deregister", "twin", "-o", "json").json()["removed"]

    assert {gone["agent_id"]: gone["how"] for gone in removed} == {
        near["agent_id"]: "drained",
        far["agent_id"]: "evicted",
    }
    wait_for(lambda: not any(sidecar.agents(name="twin") for sidecar in mesh.sidecars))


def test_an_id_removes_one_replica(ctl, mesh, register):
    first, second = register("twin"), register("twin", at=1)

    assert ctl("deregister", first["agent_id"]).status == 0

    assert [left["agent_id"] for left in mesh.sidecars[0].agents(name="twin")] == [second["agent_id"]]


def test_a_name_in_two_namespaces_removes_nothing_until_one_is_chosen(ctl, mesh, register):
    register("clerk", namespace="finance")
    register("clerk", namespace="finance/eu")

    refused = ctl("deregister", "clerk")
    assert refused.status == 3
    assert "--namespace" in refused.err

    assert ctl("deregister", "clerk", "-n", "finance").status == 0
    assert [left["namespace"] for left in mesh.sidecars[0].agents(name="clerk")] == ["finance/eu"]
