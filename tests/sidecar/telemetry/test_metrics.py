import threading
import uuid

import httpx
from prometheus_client.parser import text_string_to_metric_families


def scrape(sidecar):
    return [
        s
        for family in text_string_to_metric_families(sidecar.http.get("/metrics").text)
        for s in family.samples
    ]


def total(sidecar, name, **labels):
    return sum(s.value for s in scrape(sidecar) if s.name == name and labels.items() <= s.labels.items())


def test_both_halves_count_a_call_under_its_agent(pair):
    name, statuses = f'计数"{uuid.uuid4().hex}', iter([503, 200, 404])
    pair.policy(retry_policy={"backoff_base_ms": 0})
    spends = lambda call: call.reply({"usage": {"input_tokens": 3, "output_tokens": 4}}, next(statuses))  # noqa: E731
    pair.host(name, spends, capability={"effects": "read_only", "input_schema": {"type": "object"}})
    for payload in ({}, {}, [1]):
        pair.near.send(agent=name, payload=payload)

    def codes(sidecar, side):
        found = (s for s in scrape(sidecar) if s.name == "reach_calls_total" and s.labels["agent"] == name)
        return {s.labels["code"]: s.value for s in found if s.labels["side"] == side}

    assert codes(pair.near, "outbound") == {"ok": 1, "agent_error": 1, "invalid_payload": 1}
    assert codes(pair.far, "inbound") == {"ok": 1, "agent_error": 2}
    assert total(pair.near, "reach_retries_total", agent=name) == 1
    assert total(pair.near, "reach_call_seconds_bucket", agent=name, le="+Inf") == 3
    assert total(pair.far, "reach_tokens_total", agent=name, direction="output") == 12


def test_a_caller_cannot_add_labels(pair):
    pair.near.send(agent="first")
    series, refused = len(scrape(pair.near)), total(pair.near, "reach_calls_total", code="not_found")
    for number in range(20):
        pair.near.send(agent=f"made-up-{number}", capability=str(number))
    assert len(scrape(pair.near)) <= series
    assert total(pair.near, "reach_calls_total", code="not_found") == refused + 20


def test_an_open_breaker_shows(pair):
    pair.policy(circuit_breaker={"failure_threshold": 1})
    pair.host("broken", lambda call: call.reply({}, 500))
    pair.near.send(agent="broken")
    assert total(pair.near, "reach_breakers_open", agent="broken") == 1


def results(sidecar, agent):
    found = (s for s in scrape(sidecar) if s.name == "reach_results_total" and s.labels["agent"] == agent)
    return {s.labels["result"]: s.value for s in found}


def test_a_call_has_one_result_which_tells_slips_and_business_errors_from_failures(pair):
    name, statuses = uuid.uuid4().hex, iter([503, 200, 404, 500])
    pair.policy(retry_policy={"backoff_base_ms": 0})
    capability = {"effects": "read_only", "input_schema": {"type": "object"}}
    pair.host(name, lambda call: call.reply({}, next(statuses)), capability=capability)
    refused = total(pair.near, "reach_refusals_total")
    assert results(pair.near, name) == {"ok": 0, "rejected": 0, "failed": 0}
    assert [s for s in scrape(pair.far) if s.name == "reach_tokens_total" and s.labels["agent"] == name]

    for payload in ({}, {}, [1], {}):
        pair.near.send(agent=name, payload=payload)

    assert results(pair.near, name) == {"ok": 1, "rejected": 2, "failed": 1}
    assert not any(results(pair.far, name).values())
    assert total(pair.near, "reach_refusals_total") == refused + 1
    assert total(pair.far, "reach_queue_seconds_count", agent=name) == 4


def test_a_timeout_is_a_failure_unless_the_caller_gave_too_little_time(pair):
    release = threading.Event()
    pair.host("hurried", lambda _: release.wait(30), capability={"effects": "read_only"})
    pair.host("hung", lambda _: release.wait(30), capability={"timeout": "100ms"})
    statuses = (
        pair.near.send(agent="hurried", timeout=0.05).status_code,
        pair.near.send(agent="hung").status_code,
    )
    release.set()
    assert statuses == (504, 504)
    assert results(pair.near, "hurried") == {"ok": 0, "rejected": 1, "failed": 0}
    assert results(pair.near, "hung") == {"ok": 0, "rejected": 0, "failed": 1}


def test_a_caller_cannot_add_labels_to_an_agent_that_exists(pair):
    pair.host("steady")

    def call(word):
        pair.near.send(agent="steady", capability=word)
        pair.near.send(agent="steady", namespace=word)
        with httpx.Client(proxy=pair.near.url, trust_env=False, verify=False) as proxied:
            assert proxied.post(f"http://steady.reach/{word}", json={}).is_success
            proxied.post("http://steady.reach/", json={}, headers={"Reach-Capability": word})

    call("made-up")
    assert "made-up" not in pair.near.http.get("/metrics").text + pair.far.http.get("/metrics").text
