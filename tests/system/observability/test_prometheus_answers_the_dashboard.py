"""A real Prometheus scrapes a mesh of real processes. Grafana's variables are filled in here."""

import contextlib
import json
import re
import time
from string import Template

import pytest

from tests.harness.http_agent import HttpAgent
from tests.harness.mesh import Mesh
from tests.harness.waiting import wait_for
from tests.harness.word_matching import matching_by_words
from tests.system.observability.prometheus import DASHBOARD, Prometheus

pytestmark = pytest.mark.slow

BOARD = json.loads(DASHBOARD.read_text())
VARIABLES = {"__rate_interval": "5m", "namespace": ".*", "agent": ".*"}
AGENTS = {
    "weather": ("Give the weather forecast for a city", 200),
    "billing": ("Refund a paid invoice", 404),
    "broken": ("Translate text into another language", 503),
}


def filled(query):
    return Template(query).substitute(VARIABLES)


def queries(title=None):
    panels = (panel for panel in BOARD["panels"] if title in (None, panel["title"]))
    return [filled(target["expr"]) for panel in panels for target in panel.get("targets", ())]


def eventually(condition):
    """Gently, since each try is work for the Prometheus that is being waited for."""
    return wait_for(lambda: condition() or time.sleep(0.2), 60, condition.__name__)


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    folder, usage = tmp_path_factory.mktemp("scraped"), {"usage": {"input_tokens": 3, "output_tokens": 4}}
    with Mesh(folder) as mesh, contextlib.ExitStack() as stack:
        control = mesh.add_control("--http", "127.0.0.1:0", environment=matching_by_words(folder))
        near, far = mesh.add_sidecar(), mesh.add_sidecar()
        server = stack.enter_context(Prometheus(folder, [control.addresses["http"], near.url, far.url]))
        for name, (description, status) in AGENTS.items():
            agent = stack.enter_context(HttpAgent(lambda call, status=status: call.reply(usage, status)))
            capability = {"name": "run", "description": description, "effects": "read_only"}
            far.register(name=name, endpoint=agent.endpoint, capabilities=[capability])
            near.wait_for_agent(name)
        server.wait_ready()

        def all_to_be_scraped_before_any_call():
            seen = server.values('count by (agent) (reach_results_total{result="ok", agent!=""})')
            return seen == dict.fromkeys(AGENTS, 2) and server.values("reach_control_instances")

        eventually(all_to_be_scraped_before_any_call)
        mesh.apply_policy(retry_policy={"backoff_base_ms": 0}, circuit_breaker={"failure_threshold": 3})
        assert near.send(query="weather forecast for a city").json()["agent"] == "weather"
        for _ in range(2):
            assert near.send({"Idempotency-Key": "once"}, agent="weather").is_success
        for name in ("billing", "broken", "broken", "nobody"):
            assert near.send(agent=name).is_error
        assert near.send(query="play some jazz").json()["code"] == "no_route"

        def the_last_call_to_be_scraped():
            return server.values("sum(reach_results_total)") == {"": 8}

        eventually(the_last_call_to_be_scraped)
        # A caller's latency series begin with its first call to the agent, so a rate needs another.
        for name in AGENTS:
            near.send(agent=name)
        yield server


def test_every_query_of_the_dashboard_has_data(prometheus):
    unanswered = queries()
    assert len(unanswered) >= 25

    def queries_to_be_answered():
        unanswered[:] = [query for query in unanswered if not prometheus.values(query)]
        return not unanswered

    with contextlib.suppress(AssertionError):
        eventually(queries_to_be_answered)
    assert unanswered == []


def test_the_variables_offer_the_meshs_names(prometheus):
    offered = {}
    for variable in BOARD["templating"]["list"]:
        if asked := re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]):
            offered[variable["name"]] = set(prometheus.values(filled(asked[1]), asked[2])) - {""}
    assert offered == {"namespace": {"default"}, "agent": set(AGENTS)}


def test_the_heat_map_and_the_rules_blame_only_the_agent_that_fails(prometheus):
    [heat_map] = queries("Success by agent")

    def only_the_broken_one_to_fail():
        shown, ruled = (
            prometheus.values(heat_map),
            prometheus.values('agent:reach_success:ratio5m{agent!=""}'),
        )
        return shown == ruled == {"weather": 1, "billing": 1, "broken": 0}

    def its_alerts_to_be_raised():
        return len(prometheus.values('ALERTS{agent="broken"}', "alertname")) == 3

    eventually(only_the_broken_one_to_fail)
    eventually(its_alerts_to_be_raised)
    assert set(prometheus.values("ALERTS")) == {"broken"}
    assert set(prometheus.values('ALERTS{alertstate="firing"}', "alertname")) == {"ReachBreakerOpen"}
    assert prometheus.values("agent:reach_tokens:rate5m")["weather"] > 0
