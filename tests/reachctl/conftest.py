import json
import socket
import sys
from typing import NamedTuple

import pytest

from agent_reach.reachctl.main import main
from tests.harness.http_agent import HttpAgent
from tests.harness.mesh import Mesh
from tests.harness.waiting import wait_for


class Result(NamedTuple):
    status: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def own_account(tmp_path, monkeypatch):
    """Keeps tests away from the meshes of whoever runs them."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "share"))
    for name in ("REACH_CONTROL", "REACH_TOKEN_FILE", "REACH_URL", "REACH_DATA", "REACH_ETCD", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        monkeypatch.setattr("agent_reach._client.operations.DEFAULT_URL", f"http://{address}")
        yield address


@pytest.fixture
def nobody(own_account):
    """HOST:PORT where nothing listens."""
    return own_account


@pytest.fixture
def reachctl(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["reachctl", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return Result(ended.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture(scope="package")
def mesh(tmp_path_factory):
    with Mesh(tmp_path_factory.mktemp("mesh")) as mesh:
        mesh.add_sidecar()
        mesh.add_sidecar()
        yield mesh


@pytest.fixture
def control_flags(mesh):
    return "--control", mesh.controls[0].address, "--token-file", mesh.controls[0].token_file


@pytest.fixture
def ctl(reachctl, mesh, control_flags):
    """`reachctl`, pointed at the shared mesh and its first sidecar."""
    return lambda *arguments: reachctl(*control_flags, "--url", mesh.sidecars[0].url, *arguments)


@pytest.fixture
def agent(mesh):
    """A server that echoes. Whatever the test registered is removed afterwards."""
    with HttpAgent() as server:
        yield server
        for sidecar in mesh.sidecars:
            for left in sidecar.agents():
                sidecar.http.delete(f"/v1/agents/{left['agent_id']}", params={"namespace": left["namespace"]})


@pytest.fixture
def register(mesh, agent, ctl):
    """Registers the echo server under a name, and waits until the control plane lists it."""

    def add(name, at=0, capability="echo", description="Repeat the payload", **fields):
        offered = [{"name": capability, "description": description, **fields.pop("offering", {})}]
        stored = mesh.sidecars[at].register(
            name=name, endpoint=agent.endpoint, capabilities=offered, **fields
        )
        wait_for(lambda: ctl("describe", stored["agent_id"]).status == 0)
        wait_for(lambda: mesh.sidecars[0].agents(agent_id=stored["agent_id"]))
        return stored

    return add
