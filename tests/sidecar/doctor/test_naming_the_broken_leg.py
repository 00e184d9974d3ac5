"""Each leg is really broken in turn. Only the clock is faked, where the process reads it."""

import contextlib
import json
import socket
import subprocess

import pytest

from agent_reach.v1.admin_pb2 import EvictRequest, ListInstancesRequest
from tests.harness.etcd import free_ports
from tests.harness.http_agent import HttpAgent
from tests.harness.mesh import BIN, Mesh, Sidecar, clean_environment
from tests.harness.waiting import wait_for
from tests.harness.word_matching import matching_by_words

LEGS = {"agent", "sidecar", "peer", "control_plane", "etcd", "model", "clock"}


@pytest.fixture(scope="module")
def no_model(tmp_path_factory):
    """With this, the model is broken too, whatever else is."""
    folder = tmp_path_factory.mktemp("no_model")
    (folder / "empty").mkdir()
    (folder / "policy.json").write_text(json.dumps({"routing": {"model": str(folder / "empty")}}))
    return "--policy", folder / "policy.json"


@pytest.fixture(scope="module")
def mesh(tmp_path_factory, no_model):
    with Mesh(tmp_path_factory.mktemp("mesh")) as mesh:
        mesh.add_control(*no_model)
        wait_for(lambda: "Calls by name work" in mesh.controls[0].log(), 60, "the model to fail")
        mesh.add_sidecar()
        yield mesh


def run(program, *arguments):
    command = [BIN / program, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=clean_environment(), timeout=60)


def doctor(sidecar=None, control=None):
    flags = ["--url", sidecar.url] if sidecar else []
    flags += ["--control", control.address, "--token-file", control.token_file] if control else []
    done = run("reachctl", "doctor", "-o", "json", *flags)
    checkup = json.loads(done.stdout)
    assert done.returncode == bool(checkup["broken"])
    assert {finding["leg"] for finding in checkup["findings"]} == LEGS
    return checkup


def ask(sidecar):
    return sidecar.http.get("/v1/doctor").json()


def broken(checkup):
    """What is said of each broken leg but the model."""
    said = {}
    for finding in checkup["findings"]:
        if finding["status"] == "broken" and finding["leg"] != "model":
            assert finding["advice"]
            said[finding["leg"]] = f"{said.get(finding['leg'], '')} {finding['detail']} {finding['advice']}"
    return said


def statuses(checkup, leg):
    return {finding["status"] for finding in checkup["findings"] if finding["leg"] == leg}


@contextlib.contextmanager
def peer_of(mesh, *flags):
    """Another sidecar with an agent, in a namespace of its own, and a sidecar that has a route to it."""
    namespace = f"team{len(mesh.sidecars)}"
    peer, asker = mesh.add_sidecar(*flags, namespace=namespace), mesh.sidecars[0]
    with HttpAgent() as agent:
        key = f"{namespace}/{peer.register(name='far', endpoint=agent.endpoint)['agent_id']}"
        asker.wait_for_agent("far")
        try:
            yield asker, peer
        finally:
            peer.kill()
            mesh.controls[0].admin("Evict", EvictRequest(key=key))
            wait_for(lambda: not asker.agents(name="far"))


def test_a_healthy_mesh_has_nothing_broken(tmp_path):
    with Mesh(tmp_path) as mesh, HttpAgent() as agent:
        control = mesh.add_control(environment=matching_by_words(tmp_path))
        sidecar = mesh.add_sidecar()
        sidecar.register(name="near", endpoint=agent.endpoint)
        wait_for(lambda: statuses(ask(sidecar), "model") == {"ok"})

        assert {finding["status"] for finding in doctor(sidecar, control)["findings"]} == {"ok"}


def test_a_model_that_cannot_be_loaded_is_named_with_a_sidecar_a_token_or_both(mesh):
    sidecar, control = mesh.sidecars[0], mesh.controls[0]

    for checkup in (doctor(sidecar), by_token := doctor(control=control), doctor(sidecar, control)):
        assert checkup["broken"] == ["model"]
        assert statuses(checkup, "etcd") == statuses(checkup, "clock") == {"ok"}
    assert statuses(by_token, "peer") == {"unchecked"}


def test_the_sidecars_own_command_prints_the_leg_and_what_to_try(mesh):
    done = run("reach-sidecar-doctor", "--url", mesh.sidecars[0].url)

    assert done.returncode == 1
    assert "Try: Check `routing.model`" in done.stdout
    assert done.stdout.endswith("Broken: model.\n")


def test_an_agent_that_stops_or_fails_its_check(mesh):
    sidecar = mesh.sidecars[0]
    with HttpAgent() as agent:
        stored = sidecar.register(name="near", endpoint=agent.endpoint, health_check={"path": "/health"})
        assert broken(ask(sidecar)) == {}
        agent.health = ({}, 500)
        assert "500" in broken(ask(sidecar))["agent"]

    assert broken(ask(sidecar)).keys() == {"agent"}
    wait_for(lambda: not mesh.controls[0].admin("ListInstances", ListInstancesRequest()).instances[0].healthy)
    assert stored["agent_id"] in broken(doctor(control=mesh.controls[0]))["agent"]
    sidecar.http.delete(f"/v1/agents/{stored['agent_id']}").raise_for_status()


def test_an_agent_that_never_started(mesh, tmp_path):
    file = tmp_path / "agent.json"
    file.write_text(json.dumps({"name": "late", "endpoint": f"http://127.0.0.1:{free_ports(1)[0]}/"}))
    sidecar = mesh.add_sidecar("--agent", file)

    assert "is not registered yet" in wait_for(lambda: broken(ask(sidecar)))["agent"]


@pytest.mark.slow
def test_a_peer_that_answers_then_freezes_then_dies(mesh):
    with peer_of(mesh) as (asker, peer):
        assert statuses(ask(asker), "peer") == {"ok"}

        peer.freeze()
        assert "frozen" in broken(ask(asker))["peer"]

        peer.kill()
        wait_for(lambda: asker.agents(name="far")[0]["status"] == "suspect")
        said = broken(ask(asker))["peer"]
        assert "refused" in said
        assert "network policy" not in said

        said = broken(doctor(peer, mesh.controls[0]))
        assert said.keys() == {"sidecar"}
        assert f"No sidecar answers at {peer.url}" in said["sidecar"]
        assert "does not hear from sidecar" in said["sidecar"]


@pytest.mark.slow
def test_silence_from_a_peer_that_the_control_plane_hears_points_at_the_network(mesh):
    # Linux drops, as a firewall does, each SYN for a listener whose queue is full.
    with (
        socket.create_server(("127.0.0.2", 0), backlog=0) as hole,
        socket.create_connection(hole.getsockname()),
    ):
        port = hole.getsockname()[1]
        with peer_of(mesh, "--advertise", f"127.0.0.2:{port}") as (asker, _):
            said = broken(ask(asker))

    assert said.keys() == {"peer"}
    assert f"A network policy or firewall is probably blocking port {port}." in said["peer"]


def test_a_token_of_another_mesh(mesh, tmp_path):
    (tmp_path / "token").write_text(f"reach1.{'0' * 64}.secret")
    done = run(
        "reachctl", "doctor", "--control", mesh.controls[0].address, "--token-file", tmp_path / "token"
    )

    assert done.returncode == 1
    assert "another mesh" in done.stdout


def test_a_clock_that_is_ten_minutes_fast(mesh, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import time\nreal = time.time\ntime.time = lambda: real() + 600\n"
    )
    said = broken(ask(mesh.add_sidecar(environment={"PYTHONPATH": str(tmp_path)})))

    assert said.keys() == {"clock"}
    assert "s ahead of the control plane's" in said["clock"]


@pytest.mark.slow
def test_etcd_and_then_the_control_plane_go_down(tmp_path, etcd, no_model):
    with Mesh(tmp_path, etcd.urls) as mesh:
        control = mesh.add_control(*no_model)
        sidecar = mesh.add_sidecar()
        assert broken(ask(sidecar)) == {}

        etcd.kill()
        said = broken(doctor(sidecar, control))
        assert said.keys() == {"etcd"}
        assert "etcdctl" in said["etcd"]

        control.kill()
        checkup = doctor(sidecar, control)
        assert checkup["broken"] == ["control_plane"]
        assert statuses(checkup, "etcd") == {"unchecked"}

        sidecar.kill()
        assert doctor(sidecar, control)["broken"] == ["sidecar", "control_plane"]

        newcomer = Sidecar(tmp_path / "newcomer", sidecar.flags)
        mesh.sidecars.append(newcomer)
        assert ask(newcomer.start())["broken"] == ["control_plane"]
