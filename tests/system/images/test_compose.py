"""compose.yaml's services run from the built images' files. Jaeger and Grafana are not run."""

import json
import os
import re
import sys

import pytest
import yaml

from agent_reach.control_plane.routing.embedding.default_model import cache_folder, prepare
from tests.harness.hosts import Network
from tests.harness.programs import program
from tests.harness.waiting import wait_for
from tests.system.images.building import CHECKOUT
from tests.system.images.composing import Stack, read_compose

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

API = "http://127.0.0.1:8899"
DEMO_AGENTS = 6


@pytest.fixture(scope="module")
def stack(images, tmp_path_factory):
    # The hosts have no way out, so the control plane finds the model as it would after its first start.
    prepare(cache_folder())
    stand_ins = {
        "etcd": {"entrypoint": [], "environment": {"PATH": f"{program('etcd').parent}:{os.environ['PATH']}"}},
        "prometheus": {"entrypoint": [program("prometheus")]},
    }
    with Network(tmp_path_factory.mktemp("compose")) as network:
        stack = Stack(network, images, stand_ins, {"control": {"/models/agent-reach": cache_folder()}})
        come_up(stack)
        yield stack


def come_up(stack):
    def answer_is_whole():
        agents = stack.desk.request("GET", f"{API}/v1/agents").json()["agents"]
        return len({agent["name"] for agent in agents if agent["status"] == "healthy"}) >= DEMO_AGENTS

    stack.up()
    wait_for(lambda: stack.desk.answers(f"{API}/readyz"), 90, "the gateway")
    wait_for(answer_is_whole, 90, "the demo agents")


def example(heading):
    """The first Python block under that heading of the docs."""
    page = (CHECKOUT / "docs/guides/run-with-compose.md").read_text().partition(f"## {heading}\n")[2]
    return re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]


def test_the_file_keeps_ports_on_loopback_and_the_admin_token_from_sidecars_and_agents():
    services = read_compose()["services"]
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    admins = {n for n, s in services.items() if any(v["source"] == "control" for v in s.get("volumes", ()))}
    assert admins == {"control", "reachctl", "gateway-token", "sidecar-a-token", "sidecar-b-token"}
    assert {n for n, s in services.items() if "store" in s.get("networks", ())} == {"control", "etcd"}
    assert all(service["read_only"] for service in services.values())


def test_the_documented_client_calls_by_name_and_in_words(stack):
    done = stack.desk.run([sys.executable, "-c", example("Call from the host")], timeout=300)
    assert done.stdout.splitlines() == ["shipped", "Order A-1002 ($378.00) is being packed."]
    assert stack.desk.answers(f"{API}/healthz")
    assert "reach_calls_total{" in stack.desk.request("GET", f"{API}/metrics").text


def test_the_documented_agent_joins_from_the_host(stack):
    source = example("Join from the host").replace("172.17.0.1", stack.desk.address)
    agent = stack.desk.start([sys.executable, "-c", source])
    call = {"agent": "greeter", "capability": "greet", "payload": {"name": "Ada"}}

    def called_from_a_container():
        reply = stack.hosts["sidecar-b"].request("POST", f"{API}/v1/send", json=call)
        return reply.is_success and reply.json()

    assert wait_for(called_from_a_container, 60)["result"] == "Hello, Ada"
    agent.terminate()
    agent.wait(30)


def test_reachctl_needs_no_flags_and_no_sidecar_has_the_whole_mesh(stack):
    assert "unit_converter" in stack.run("reachctl", "agents").stdout
    called = stack.run("reachctl", "call", "-q", "where is my parcel A-1002?", "-o", "json")
    assert json.loads(called.stdout)["agent"] == "customer_service"
    for name in ("gateway", "sidecar-a", "sidecar-b"):
        assert stack.hosts[name].request("GET", f"{API}/readyz").json()["scope"] == "default"


def test_the_published_port_refuses_web_pages_and_is_no_open_proxy(stack):
    for headers in ({"Origin": "http://page.example"}, {"Host": "rebound.example:8899"}):
        assert stack.desk.request("POST", f"{API}/v1/drain", headers=headers).status_code == 403
    assert stack.desk.request("GET", "http://control:9464/healthz", proxy=API).status_code == 403
    order = stack.desk.request(
        "POST", "http://order_agent.reach/get_order", json={"order_id": "X-1"}, proxy=API
    )
    assert order.json()["status"] == "unknown"
    assert stack.desk.answers(f"http://{stack.hosts['gateway'].address}:8899/healthz")
    assert not stack.desk.answers(f"http://{stack.hosts['sidecar-a'].address}:8899/healthz")


def test_prometheus_scrapes_every_server_and_grafanas_data_source_leads_to_it(stack):
    source = yaml.safe_load((CHECKOUT / "deploy/compose/grafana-data-source.yaml").read_text())
    url = source["datasources"][0]["url"].replace("prometheus", stack.hosts["prometheus"].address)

    def value(query):
        reply = stack.hosts["grafana"].request("GET", f"{url}/api/v1/query", params={"query": query})
        return [one["value"][1] for one in reply.json()["data"]["result"]]

    wait_for(lambda: stack.desk.answers("http://127.0.0.1:9090/-/ready"), 60)
    wait_for(lambda: value("sum(up)") == ["4"], 60)
    wait_for(lambda: value("reach_control_sidecars_connected") == ["3"], 60)


def test_it_comes_up_again_on_its_volumes(stack):
    token = (stack.volume("gateway") / "join.token").read_text()
    statuses = stack.down()
    assert [statuses[name] for name in ("control", "gateway", "sidecar-a", "sidecar-b")] == [0, 0, 0, 0]
    come_up(stack)
    call = {"agent": "order_agent", "capability": "get_order", "payload": {"order_id": "A-1001"}}
    wait_for(lambda: stack.desk.request("POST", f"{API}/v1/send", json=call).is_success, 60)
    assert (stack.volume("gateway") / "join.token").read_text() == token
