"""Schema mapping, through two sidecars."""

import json

import httpx
import pytest

FIELDS = {"count": {"type": "integer"}, "due": {"type": "string", "format": "date-time"}}
SCHEMA = {"type": "object", "properties": FIELDS}
MAPPING = {"rename": {"qty": "count"}, "defaults": {"unit": "kg"}, "timezone": "Asia/Shanghai"}
MAPPED = {"input_schema": SCHEMA, "mapping": MAPPING}
EXPECTED = {"count": 7, "due": "2025-06-11T00:00:00+08:00", "unit": "kg"}
BODIES = {
    "application/json": b'{"qty": "7", "due": "2025-06-11"}',
    "application/xml": b"<order><qty>7</qty><due>2025-06-11</due></order>",
    "application/x-www-form-urlencoded": b"qty=7&due=2025-06-11",
}


def call(pair, body, content_type="application/json"):
    return pair.near.http.post("/v1/call/a/work", content=body, headers={"content-type": content_type})


def test_each_kind_of_body_reaches_the_agent_as_json(pair):
    agent = pair.host("a", capability=MAPPED)
    with httpx.Client(proxy=str(pair.near.http.base_url), trust_env=False) as proxied:
        for content_type, body in BODIES.items():
            assert call(pair, body, content_type).json() == EXPECTED
            headers = {"content-type": content_type}
            assert proxied.post("http://a.reach/work", content=body, headers=headers).json() == EXPECTED
    assert pair.near.send(agent="a", payload={"qty": "7", "due": "2025-06-11"}).json()["result"] == EXPECTED
    assert {request.headers["content-type"] for request in agent.requests} == {"application/json"}


def test_with_no_mapping_only_what_does_not_match_is_changed(pair):
    pair.host("a", capability={"input_schema": SCHEMA})
    matching = b'{ "count": 7,  "due": "2025-06-11t00:00:00z", "x": [1.10, "\\u00e9"] }'
    assert call(pair, matching).content == matching
    assert (
        call(pair, b'{"due": "2025-06-11", "x": 1.10}').content == b'{"due":"2025-06-11T00:00:00Z","x":1.10}'
    )


def test_a_refusal_names_the_field_and_does_not_use_up_the_key(pair):
    agent, key = pair.host("a", capability=MAPPED), {"Idempotency-Key": "mapped"}

    def send(due):
        body = {"capability": "work", "payload": {"due": due}}
        return pair.near.http.post("/v1/send", json=body, headers=key).json()

    problem = send("03/04/2025")
    assert (problem["code"], problem["field"], problem["outcome"]) == (
        "invalid_payload",
        "due",
        "not_started",
    )
    assert [send("2025-06-11")["replayed"] for _ in range(2)] == [False, True]
    assert len(agent.requests) == 1


@pytest.mark.parametrize(
    "mapping",
    [
        {"timezone": "Mars/Olympus"},
        {"timezone": "Europe"},
        {"timezone": ""},
        {"rename": {"a..b": "c"}},
        {"rename": {"a.*.b": "c"}},
        {"defaults": {"a.*": 1}},
    ],
)
def test_a_mapping_is_checked_at_registration(pair, mapping):
    capability = {"name": "work", "description": "Do it", "mapping": mapping}
    document = {"name": "a", "endpoint": pair.serve().endpoint, "capabilities": [capability]}
    problem = pair.far.http.put("/v1/agents", json=document).json()
    assert problem["status"] == 400
    assert f"`capabilities[0].mapping.{next(iter(mapping))}`" in problem["detail"]


def test_each_replica_gets_its_own_form_also_on_a_retry(pair):
    def busy(call):
        call.reply({}, 503, headers={"Retry-After": "0"})

    pair.policy(circuit_breaker={"failure_threshold": 1000})
    new = pair.host("a", busy, weight=1000, capability=MAPPED)
    pair.host("a", weight=1, capability={"input_schema": {"required": ["qty"]}})
    for _ in range(5):
        assert pair.near.send(agent="a", payload={"qty": "7"}).json()["result"] == {"qty": "7"}
    assert {request.body for request in new.requests} == {b'{"count":7,"unit":"kg"}'}


def test_a_keyed_call_is_replayed_when_replicas_map_it_differently(pair):
    agents = [pair.host("a", capability={"mapping": {"defaults": {"v": version}}}) for version in (1, 2)]
    for _ in range(10):
        response = pair.near.http.post("/v1/send", json={"agent": "a"}, headers={"Idempotency-Key": "two"})
        assert response.status_code == 200
    assert sum(len(agent.requests) for agent in agents) == 1


@pytest.mark.parametrize("rule", ["payload.qty", "payload.count"])
def test_a_field_is_redacted_under_either_name(pair, rule):
    pair.policy(redact=[rule])
    pair.host("a", capability=MAPPED)
    for content_type, body in BODIES.items():
        assert call(pair, body, content_type).json().keys() == {"due", "unit"}
    assert call(pair, b'{"count": 7, "unit": "g"}').json() == {"unit": "g"}
    pair.host("a", capability={"mapping": None})
    assert {call(pair, b'{"qty": 7, "unit": "g"}').text for _ in range(20)} == {'{"unit":"g"}'}


def test_a_field_that_takes_over_a_name_is_not_redacted_with_the_one_that_left_it(pair):
    pair.policy(redact=["payload.secret"])
    pair.host("a", capability={"mapping": {"rename": {"key": "secret", "id": "key"}}})
    assert call(pair, b'{"key": 1, "id": 2}').json() == {"key": 2}


def test_a_payload_of_very_many_values_is_mapped_like_any_other(pair):
    pair.host(
        "a", capability={"input_schema": {"items": SCHEMA}, "mapping": {"rename": {"*.qty": "*.count"}}}
    )
    rows = [{"qty": str(n)} for n in range(10_000)]
    assert call(pair, json.dumps(rows)).json() == [{"count": n} for n in range(10_000)]
    assert call(pair, json.dumps([*rows, {"qty": "007"}])).json()["field"] == "10000.count"
