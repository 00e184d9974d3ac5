"""Two sidecars that tests share, and fixtures for them."""

import contextlib

import pytest

from tests.harness.http_agent import HttpAgent, echo
from tests.harness.mesh import Mesh
from tests.harness.stdio_bridge import config_in
from tests.harness.waiting import wait_for


class Pair:
    """Two sidecars of one mesh. Agents live at `far`, and calls start at `near`."""

    def __init__(self, mesh):
        self.mesh = mesh
        flags = "--grpc-port", "0", "--config", config_in(mesh.folder)
        self.near, self.far = (mesh.add_sidecar(*flags) for _ in range(2))
        self.agents = contextlib.ExitStack()
        self.policy_changed = False

    def serve(self, behaviour=echo):
        return self.agents.enter_context(HttpAgent(behaviour))

    def host(self, name, behaviour=echo, *, at=None, capability=None, **document):
        """Starts an agent with one capability, `work`, and waits until both sidecars route to it."""
        agent = self.serve(behaviour)
        document.setdefault("capabilities", [{"name": "work", "description": "Do it", **(capability or {})}])
        agent.document = (at or self.far).register(name=name, endpoint=agent.endpoint, **document)
        for sidecar in (self.near, self.far):
            wait_for(lambda sidecar=sidecar: sidecar.agents(agent_id=agent.document["agent_id"]))
        return agent

    def policy(self, **policy):
        self.policy_changed = True
        self.mesh.apply_policy(**policy)

    def wait_until_idle(self):
        for sidecar in (self.near, self.far):
            wait_for(lambda sidecar=sidecar: not any(sidecar.http.get("/v1/status").json().values()))

    def reset(self):
        self.agents.close()
        for sidecar in (self.near, self.far):
            own_id = sidecar.http.get("/readyz").json()["sidecar"]
            for agent in sidecar.agents():
                if agent["sidecar"] == own_id:
                    sidecar.http.delete(
                        f"/v1/agents/{agent['agent_id']}", params={"namespace": agent["namespace"]}
                    )
        wait_for(lambda: not self.near.agents() and not self.far.agents())
        if self.policy_changed:
            self.mesh.apply_policy()
            self.policy_changed = False


@pytest.fixture
def pair(shared_pair):
    yield shared_pair
    shared_pair.reset()
    for server in shared_pair.mesh.sidecars + shared_pair.mesh.controls:
        assert "Traceback" not in server.log(), server.log()


@pytest.fixture
def mesh(tmp_path):
    """An empty mesh, for a test that stops and starts its servers."""
    with Mesh(tmp_path) as own:
        yield own
        for server in own.sidecars + own.controls:
            assert "Traceback" not in server.log(), server.log()


@pytest.fixture(scope="session")
def shared_pair(tmp_path_factory):
    with Mesh(tmp_path_factory.mktemp("mesh")) as mesh:
        yield Pair(mesh)
