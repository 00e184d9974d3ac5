import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from agent_reach import AgentNode
from agent_reach.client import ReachClient
from tests.harness.etcd import free_ports
from tests.harness.mesh import BIN, Mesh, clean_environment
from tests.harness.waiting import wait_for

ANY = "127.0.0.1:0"


@pytest.fixture(scope="module")
def mesh(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mesh")
    (folder / "no-model").mkdir()
    (folder / "policy.yaml").write_text(f"routing: {{model: {folder / 'no-model'}}}")
    with Mesh(folder) as mesh:
        mesh.add_control("--http", ANY, "--policy", folder / "policy.yaml")
        mesh.add_sidecar("--http", ANY)
        yield mesh


def ask(server, path, method="GET"):
    return httpx.request(method, server.addresses["http"] + path, trust_env=False, verify=False)


def gauges(control):
    families = text_string_to_metric_families(ask(control, "/metrics").text)
    return {f.name.removeprefix("reach_control_"): f.samples[0].value for f in families if f.type == "gauge"}


def drain(port):
    command, environment = [BIN / "reach-sidecar-drain"], clean_environment(REACH_PORT=str(port))
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)


def test_the_probe_port_serves_three_paths_and_nothing_else(mesh):
    for server in (mesh.controls[0], mesh.sidecars[0]):
        assert ask(server, "/healthz").json() == {"ok": True}
        assert ask(server, "/readyz").json()["ready"]
        assert "# TYPE reach_" in ask(server, "/metrics").text
        assert ask(server, "/v1/agents").status_code == 404
        assert ask(server, "/v1/drain", "POST").status_code == 404
        assert ask(server, "/healthz", "POST").status_code == 405


def test_a_control_plane_with_no_store_lives_but_is_not_ready(tmp_path):
    http, etcd = free_ports(2)
    flags = ["--listen", ANY, "--data", tmp_path, "--etcd", f"http://127.0.0.1:{etcd}"]
    command = [BIN / "reach-control", *flags, "--http", f"127.0.0.1:{http}"]

    def status(path):
        try:
            return httpx.get(f"http://127.0.0.1:{http}{path}", trust_env=False, verify=False).status_code
        except httpx.TransportError:
            return None

    with subprocess.Popen(command, env=clean_environment(), stderr=subprocess.DEVNULL) as control:
        try:
            wait_for(lambda: status("/healthz") == 200, 60)
            assert status("/readyz") == 503
        finally:
            control.kill()


def test_draining_withdraws_the_agent_and_lets_its_call_finish_and_call_on(mesh):
    caller, leaving = mesh.sidecars[0], mesh.add_sidecar("--http", ANY)
    port = leaving.url.rpartition(":")[2]
    started, may_finish = threading.Event(), threading.Event()
    slow, helper = (
        AgentNode(name="slow", gateway_url=leaving.url),
        AgentNode(name="helper", gateway_url=caller.url),
    )

    @helper.capability(name="help", description="Help")
    def assist() -> str:
        return "helped"

    @slow.capability(name="work", description="Work")
    def work() -> str:
        started.set()
        may_finish.wait(60)
        return ReachClient(gateway_url=leaving.url).call(agent="helper", capability="help").result

    with ThreadPoolExecutor() as threads:
        try:
            helper.start()
            slow.start()
            caller.wait_for_agent("slow")
            leaving.wait_for_agent("helper")
            counts = {"sidecars_connected": 2, "instances": 2, "capabilities": 2}
            wait_for(lambda: gauges(mesh.controls[0]) == counts | {"store_up": 1, "model_up": 0})
            call = threads.submit(caller.send, agent="slow", capability="work")
            assert started.wait(20)
            draining = threads.submit(drain, port)
            caller.wait_for_agent("slow", 0)
            assert (ask(leaving, "/healthz").status_code, ask(leaving, "/readyz").status_code) == (200, 503)
            assert not draining.done()
            may_finish.set()
            assert call.result().json()["result"] == "helped"
            assert draining.result().returncode == 0
            assert leaving.send(agent="helper", capability="help").json()["result"] == "helped"
            leaving.register(name="late", endpoint=slow.endpoint)
        finally:
            may_finish.set()
            slow.stop()
            helper.stop()
    assert leaving.stop() == 0
    gone = drain(port)
    assert (gone.returncode, "No sidecar answered" in gone.stderr) == (1, True)


def test_a_bad_host_is_named(tmp_path):
    flags = ["--control", "127.0.0.1:1", "--token-file", "x", "--data", tmp_path, "--host", "0.0.0.0:8899"]
    done = subprocess.run([BIN / "reach-sidecar", *flags], capture_output=True, text=True)
    assert (done.returncode, "--host must be an IP address" in done.stderr) == (2, True)
