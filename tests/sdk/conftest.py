import contextlib
import itertools

import pytest

from agent_reach import AgentNode, ReachClient
from tests.harness.mesh import Mesh

_numbers = itertools.count()


@pytest.fixture(scope="session")
def sdk_mesh(tmp_path_factory):
    with Mesh(tmp_path_factory.mktemp("sdk")) as mesh:
        yield mesh


@pytest.fixture(scope="session")
def sidecar(sdk_mesh):
    return sdk_mesh.add_sidecar()


@pytest.fixture
def client(sidecar):
    with ReachClient(sidecar.url) as client:
        yield client


@pytest.fixture
def make_node(sidecar):
    """Nodes with names of their own, which are stopped after the test."""
    with contextlib.ExitStack() as stack:

        def make(**options):
            node = AgentNode(f"代理 {next(_numbers)}", **{"gateway_url": sidecar.url} | options)
            stack.callback(node.stop)
            return node

        yield make


@pytest.fixture
def node(make_node):
    return make_node().start()


@pytest.fixture
def offer(node, client):
    """Offers a function, and gives back one that calls it through the mesh."""

    def offer(function, **options):
        node.capability("it", "Does the job under test", **options)(function)
        return lambda payload=None, **more: client.call(node.name, "it", payload, **more).result

    return offer
