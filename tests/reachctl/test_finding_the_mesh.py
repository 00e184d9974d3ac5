import pytest

from agent_reach.reachctl.clients.running_meshes import RunningMesh, announce
from tests.harness.mesh import Mesh


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    """A control plane with no sidecars."""
    with Mesh(tmp_path_factory.mktemp("other")) as other:
        control = other.add_control()
        yield "--control", control.address, "--token-file", control.token_file


@pytest.fixture
def announced(mesh):
    control = mesh.controls[0]
    with announce(RunningMesh(control.address, str(control.token_file), [mesh.sidecars[0].url])):
        yield


@pytest.mark.parametrize("command", [["agents"], ["policy", "get"], ["call", "anyone"]])
def test_with_no_mesh_the_next_step_is_named(reachctl, command):
    result = reachctl(*command)

    assert result.status == 4
    assert "reachctl up" in result.err


def test_a_control_plane_that_is_not_there_is_named(reachctl, control_flags, nobody):
    result = reachctl(*control_flags, "agents", "--control", nobody)

    assert result.status == 4
    assert f"No control plane answers at {nobody}" in result.err


def test_the_first_replica_that_answers_is_used(reachctl, control_flags, nobody):
    assert reachctl(*control_flags, "sidecars", "--control", f"{nobody},{control_flags[1]}").status == 0


def test_a_flag_wins_over_its_variable(reachctl, control_flags, other, monkeypatch):
    monkeypatch.setenv("REACH_CONTROL", other[1])
    monkeypatch.setenv("REACH_TOKEN_FILE", str(other[3]))

    assert reachctl("sidecars", "-o", "json").json() == {"sidecars": []}
    assert len(reachctl(*control_flags, "sidecars", "-o", "json").json()["sidecars"]) == 2


@pytest.mark.usefixtures("announced")
def test_a_call_never_goes_to_another_meshs_sidecar(reachctl, mesh, other, register, agent, monkeypatch):
    register("parrot")
    call = "call", "parrot", "-d", "{}"
    monkeypatch.setattr("agent_reach._client.operations.DEFAULT_URL", mesh.sidecars[0].url)

    assert reachctl(*other, *call).status == 4
    monkeypatch.setenv("REACH_URL", mesh.sidecars[0].url)
    assert "another mesh" in reachctl(*other, *call).err
    assert agent.requests == []
    assert reachctl(*call).status == 0


def test_the_default_sidecar_is_used_if_it_belongs(reachctl, mesh, control_flags, register, monkeypatch):
    register("parrot")
    monkeypatch.setattr("agent_reach._client.operations.DEFAULT_URL", mesh.sidecars[0].url)

    assert reachctl(*control_flags, "call", "parrot", "-d", "[1]").json() == [1]


@pytest.mark.usefixtures("announced")
def test_a_sidecar_of_unknown_mesh_does_not_borrow_a_control_plane(reachctl, mesh, register):
    register("parrot")
    url = "--url", mesh.sidecars[1].url
    mesh.sidecars[1].wait_for_agent("parrot")

    assert "parrot" in reachctl(*url, "agents").out
    assert "--control" in reachctl(*url, "policy", "get").err
    assert reachctl("--url", mesh.sidecars[0].url, "policy", "get").status == 0


def test_a_call_goes_on_while_the_control_plane_is_down(ctl, register, nobody):
    register("parrot")

    result = ctl("call", "parrot", "-d", "[1]", "--control", nobody)

    assert result.json() == [1]
    assert "control plane is down" in result.err
