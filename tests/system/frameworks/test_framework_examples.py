"""The examples run as programs, in the environment that `make test-frameworks` makes."""

import contextlib
import subprocess

import pytest

from tests.harness.http_agent import HttpAgent
from tests.harness.mesh import Mesh
from tests.harness.programs import TOOLS

pytestmark = pytest.mark.slow

PYTHON, EXAMPLES = TOOLS / "frameworks/bin/python", TOOLS.parent / "examples"
# Runs an example, but stops and reports any attempt to look up or reach another host.
ON_LOOPBACK = """
import os, runpy, sys

def watch(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in ("127.0.0.1", "::1", "localhost"):
        print("Tried to leave loopback for", host, flush=True)
        os._exit(9)

sys.addaudithook(watch)
sys.path.insert(0, os.path.dirname(sys.argv[1]))
runpy.run_path(sys.argv[1], run_name="__main__")
"""


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    if not PYTHON.exists():
        pytest.skip("Run these with `make test-frameworks`.")
    with Mesh(tmp_path_factory.mktemp("frameworks")) as mesh:
        yield mesh.add_sidecar()


@pytest.fixture
def start(sidecar, tmp_path):
    environment = {"REACH_URL": sidecar.url, "HOME": str(tmp_path), "PYTHONPATH": str(TOOLS.parent / "sdk")}
    with contextlib.ExitStack() as stack:

        def run(example):
            command = [PYTHON, "-c", ON_LOOPBACK, EXAMPLES / example]
            pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
            process = stack.enter_context(
                subprocess.Popen(command, env=environment, cwd=tmp_path, text=True, **pipes)
            )
            stack.callback(process.terminate)
            return process

        yield run


@pytest.mark.parametrize("example", ["langgraph_tools.py", "crewai_tools.py"])
def test_a_framework_uses_the_mesh_as_a_tool(start, example):
    assert "can be called" in start("invoice_agent.py").stdout.readline()
    program = start(f"frameworks/{example}")
    printed = program.stdout.read()
    assert program.wait() == 0, printed
    assert "150.5" in printed.partition("The mesh says:")[2]


def test_a_graph_is_an_agent_and_its_calls_stay_in_the_chain(start, sidecar):
    def tells_its_path(call):
        path = sidecar.http.get(f"/v1/context/{call.headers['Reach-Context']}").json()["path"]
        call.reply(f"{call.json()['invoice']} by {' > '.join(path)}")

    with HttpAgent(tells_its_path) as invoices:
        offered = [{"name": "invoice_total", "description": "Look up an invoice's total"}]
        stored = sidecar.register(name="invoice_agent", endpoint=invoices.endpoint, capabilities=offered)
        assert "can be called" in start("frameworks/langgraph_agent.py").stdout.readline()
        reply = sidecar.send(agent="billing_assistant", query="How much is INV-8").json()
        sidecar.http.delete(f"/v1/agents/{stored['agent_id']}")
    assert reply["result"] == "The mesh says: INV-8 by billing_assistant > invoice_agent"
