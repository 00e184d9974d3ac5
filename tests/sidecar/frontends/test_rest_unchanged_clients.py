import json
import os
import subprocess
import sys

import httpx
import pytest

from tests.harness.problems import problem

URLLIB = "import sys, urllib.request as u; print(u.urlopen(sys.argv[1], b'a=1').read().decode())"
REQUESTS = "import sys, requests; print(requests.post(sys.argv[1], {'a': 1}).text)"


@pytest.mark.parametrize(
    ("variable", "command"),
    [
        pytest.param("http_proxy", ["curl", "-q", "-sS", "-d", "a=1"], id="curl"),
        pytest.param("HTTP_PROXY", [sys.executable, "-c", URLLIB], id="urllib"),
        pytest.param("HTTP_PROXY", [sys.executable, "-c", REQUESTS], id="requests"),
    ],
)
def test_one_variable_lets_a_client_reach_an_agent_by_name(pair, variable, command):
    pair.host("order_agent", lambda call: call.reply([call.path, call.body.decode()]))
    environment = {"PATH": os.environ["PATH"], variable: pair.near.url}
    printed = subprocess.check_output(
        [*command, "http://order_agent.reach/a/b?c=d"], env=environment, timeout=30
    )
    assert json.loads(printed) == ["/a/b?c=d", "a=1"]


def test_one_template_closes_an_agents_other_paths(pair):
    capabilities = [
        {"name": "a_plain", "description": "Do it"},
        {"name": "one", "description": "Do it", "http": {"path": "/{id}"}},
    ]
    pair.host("shop", lambda call: call.reply(call.path), capabilities=capabilities)
    with httpx.Client(proxy=pair.near.url) as client:
        assert client.post("http://shop.reach/one", json={"id": 7}).json() == "/invoke/7"
        problem(client.put("http://shop.reach/admin"), 404, "not_found")


def test_only_a_post_runs_work_that_is_not_read_only(pair):
    agent = pair.host("shop", capability={"http": {"path": "/refund"}})
    with httpx.Client(proxy=pair.near.url) as client:
        for method in ("HEAD", "OPTIONS", "GET", "DELETE"):
            assert client.request(method, "http://shop.reach/work").status_code == 405
    assert agent.requests == []


def test_a_query_becomes_fields_or_is_refused(pair):
    schema = {"properties": {"n": {"type": "integer"}}}
    declared = {"http": {"path": "/find?dry_run={dry_run?}"}, "input_schema": schema, "effects": "read_only"}
    agent = pair.host("shop", lambda call: call.reply([call.path, call.json()]), capability=declared)
    with httpx.Client(proxy=pair.near.url) as client:
        answer = client.get("http://shop.reach/work?dry_run=true&n=7")
        assert answer.json() == ["/invoke/find?dry_run=true", {"n": 7}]
        for query, body in [("other=1", {}), ("n=1&n=2", {}), ("n=1", {"n": 2}), ("n=1", [])]:
            problem(client.post(f"http://shop.reach/work?{query}", json=body), 400, "invalid_request")
    assert len(agent.requests) == 1
