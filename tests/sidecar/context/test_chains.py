import json
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.harness.problems import problem
from tests.harness.waiting import wait_for


def calls_on(sidecar, *requests, header="Reach-Context", parallel=False):
    """An agent with no SDK: it passes one header on, and answers with what its calls gave."""

    def behaviour(call):
        def send(request):
            return sidecar.send({header: call.headers[header]}, **request).json()

        with ThreadPoolExecutor(len(requests) if parallel else 1) as pool:
            call.reply(list(pool.map(send, requests)))

    return behaviour


def tells_its_context(sidecar):
    def behaviour(call):
        known = sidecar.http.get(f"/v1/context/{call.headers['Reach-Context']}").json()
        call.reply(known | {"caller": call.headers["Reach-Caller"], "headers": dict(call.headers)})

    return behaviour


def spends(tokens):
    return lambda call: call.reply({"usage": {"input_tokens": tokens - 1, "output_tokens": 1}})


@pytest.mark.parametrize("header", ["Reach-Context", "baggage"])
def test_context_follows_the_chain_and_can_only_narrow(pair, header):
    claimed = {"user": "root", "scopes": ["read", "admin"], "fields": {"step": 2}}
    pair.host("a", calls_on(pair.far, {"agent": "b", "priority": 10, "context": claimed}, header=header))
    pair.host("b", tells_its_context(pair.near), at=pair.near)
    given = {"summary": "退款", "user": "ann", "scopes": ["read", "write"], "fields": {"id": 2**70}}
    root = pair.near.send({"Authorization": "secret"}, agent="a", context=given, priority=3, timeout=9).json()
    (nested,) = root["result"]
    seen = nested["result"]
    assert (seen["summary"], seen["user"], seen["scopes"]) == ("退款", "ann", ["read"])
    assert seen["fields"] == {"id": 2**70, "step": 2}
    assert (seen["path"], seen["caller"], seen["priority"], seen["calls_left"]) == (["a", "b"], "a", 3, 254)
    assert (seen["task_id"], seen["parent_task_id"]) == (nested["message_id"], root["message_id"])
    assert seen["context_lifecycle_id"] == nested["context_lifecycle_id"] == root["context_lifecycle_id"]
    assert nested["trace_id"] == root["trace_id"]
    assert 0 < seen["time_left"] < 9
    assert "secret" not in json.dumps(seen)
    pair.wait_until_idle()


def test_a_handle_dies_with_its_call(pair):
    agent = pair.host("a")
    pair.near.send(agent="a")
    handle = agent.requests[0].headers["Reach-Context"]
    problem(pair.far.send({"Reach-Context": handle}, agent="a"), 403, "forbidden")
    problem(pair.far.http.get(f"/v1/context/{handle}"), 404, "not_found")


def test_a_loop_is_refused_before_sending_even_to_another_replica(pair):
    replicas = [pair.host("a", calls_on(at, {"agent": "b"}), at=at) for at in (pair.near, pair.far)]
    pair.host("b", calls_on(pair.far, {"agent": "a"}))
    (refusal,) = pair.near.send(agent="a").json()["result"][0]["result"]
    assert (refusal["status"], refusal["path"], refusal["outcome"]) == (508, ["a", "b", "a"], "not_started")
    assert sum(len(replica.requests) for replica in replicas) == 1


def test_a_diamond_is_no_loop(pair):
    pair.host("top", calls_on(pair.far, {"agent": "left"}, {"agent": "right"}, parallel=True))
    for side in ("left", "right"):
        pair.host(side, calls_on(pair.far, {"agent": "bottom"}))
    bottom = pair.host("bottom")
    pair.near.send(agent="top")
    assert len(bottom.requests) == 2


def test_allowed_reentry_stops_at_the_depth(pair):
    pair.policy(chain={"allow_reentry": True, "max_depth": 4})
    agent = pair.host("a", calls_on(pair.far, {"agent": "a"}))
    assert '"limit": "max_depth"' in pair.near.send(agent="a").text
    assert len(agent.requests) == 4


def test_an_ancestor_is_no_candidate_for_words(pair):
    weather = {"description": "Give the weather forecast for a city"}
    pair.host("backup", capability=weather)
    pair.host(
        "main", calls_on(pair.far, {"query": "will it rain in Oslo?"}), capability=weather, quality_score=1
    )
    reply = pair.far.send(query="will it rain in Oslo?").json()
    assert (reply["agent"], reply["result"][0]["agent"]) == ("main", "backup")


def test_the_call_count_is_exact_over_parallel_branches_on_several_sidecars(pair):
    pair.policy(chain={"max_calls": 12})
    agents = [
        pair.host("root", calls_on(pair.far, *[{"agent": "branch"}] * 4, parallel=True)),
        *(
            pair.host("branch", calls_on(at, *[{"agent": "leaf"}] * 5, parallel=True), at=at)
            for at in (pair.near, pair.far)
        ),
        pair.host("leaf"),
    ]
    assert '"limit": "max_calls"' in pair.near.send(agent="root").text
    assert sum(len(agent.requests) for agent in agents) == 12
    pair.wait_until_idle()


def test_no_call_starts_once_the_tokens_are_spent(pair):
    pair.host("root", calls_on(pair.far, *[{"agent": "llm", "token_budget": 10**6}] * 5))
    pair.host("llm", spends(400))
    results = pair.near.send(agent="root", token_budget=1000).json()["result"]
    assert [result.get("code") for result in results] == [None] * 3 + ["budget_exceeded"] * 2
    problem(pair.near.send(agent="llm", token_budget=0), 402, "budget_exceeded")


def test_a_branch_can_have_a_smaller_budget(pair):
    pair.host("root", calls_on(pair.far, {"agent": "branch", "token_budget": 500}, {"agent": "llm"}))
    pair.host("branch", calls_on(pair.far, *[{"agent": "llm"}] * 3))
    pair.host("llm", spends(400))
    branch, afterwards = pair.near.send(agent="root").json()["result"]
    assert [result.get("code") for result in branch["result"]] == [None, None, "budget_exceeded"]
    assert "result" in afterwards


def test_delegated_work_gets_the_roots_time_and_no_more(pair):
    pair.policy(timeout={"process": "50ms"})
    pair.host("root", calls_on(pair.far, {"agent": "inner"}, {"agent": "inner", "timeout": 3600}))
    inner = pair.host("inner")
    pair.near.send(agent="root", timeout=20)
    assert [10_000 < int(seen.headers["Reach-Timeout-Ms"]) < 20_000 for seen in inner.requests] == [
        True,
        True,
    ]


def test_a_failure_passed_up_is_not_retried_again_and_blames_only_its_source(pair):
    def gives_up_when_its_call_fails(call):
        pair.far.send({"Reach-Context": call.headers["Reach-Context"]}, agent="deep")
        call.reply({}, 503, headers={"Retry-After": 0})

    pair.policy(retry_policy={"backoff_base_ms": 0})
    middle = pair.host("middle", gives_up_when_its_call_fails, capability={"effects": "read_only"})
    deep = pair.host("deep", lambda call: call.reply({}, 503), capability={"effects": "read_only"})
    problem(pair.near.send(agent="middle"), 503, "agent_error", "finished")
    assert (len(middle.requests), len(deep.requests)) == (1, 3)
    assert {pair.near.send(agent="middle").json()["code"] for _ in range(8)} == {"agent_error"}


def test_unsafe_work_can_still_call_on_after_its_caller_left(pair):
    left, nested = threading.Event(), []

    def slow(call):
        left.wait()
        nested.append(pair.far.send({"Reach-Context": call.headers["Reach-Context"]}, agent="b").status_code)
        call.reply({})

    pair.policy(timeout={"chain_total": "3s"})
    pair.host("a", slow)
    pair.host("b")
    with pytest.raises(httpx.TimeoutException):
        pair.near.http.post("/v1/send", json={"agent": "a"}, timeout=0.3)
    left.set()
    assert wait_for(lambda: nested) == [200]
    pair.wait_until_idle()


def test_a_nested_caller_sees_only_its_own_namespace_and_its_grants(pair):
    asks = [{"agent": "ledger", "capability": name} for name in ("total", "refund")]
    pair.host("support", calls_on(pair.far, *asks), namespace="support")
    offered = [{"name": name, "description": name} for name in ("total", "refund")]
    pair.host("ledger", namespace="finance", capabilities=offered)
    assert [r.get("code") for r in pair.near.send(agent="support").json()["result"]] == ["not_found"] * 2
    pair.policy(grants=[{"from": "support", "to": "finance", "capabilities": ["total"]}])
    assert [r.get("code") for r in pair.near.send(agent="support").json()["result"]] == [None, "not_found"]


def test_redaction_covers_context_payloads_results_and_errors(pair):
    pair.policy(redact=["password", "payload.cards.number", "result.*.ssn", "context.user"])
    reply = {"password": 1, "who": {"ssn": 2, "id": 2**53 + 1}}
    agent = pair.host("a", lambda call: call.reply(reply, call.json().get("status", 200), "text/plain"))
    body = b'{"password":"x","cards":[{"number":1,"sum":1.10}]}'
    cleaned = b'{"who":{"id":9007199254740993}}'
    assert pair.near.http.post("/v1/call/a/work", content=body).content == cleaned
    assert agent.requests[0].body == b'{"cards":[{"sum":1.10}]}'
    assert pair.near.send(agent="a", payload={"status": 400}).json()["reply"] == cleaned.decode()
    pair.host("b", tells_its_context(pair.far))
    seen = pair.near.send(agent="b", context={"user": "ann", "fields": {"password": 1, "k": 2}}).json()[
        "result"
    ]
    assert (seen["user"], seen["fields"]) == (None, {"k": 2})


def test_a_field_to_redact_does_not_slip_through_in_broken_json(pair):
    pair.policy(redact=["ssn"])
    agent = pair.host("a", lambda call: call.reply({"ssn": "078-05", "score": float("nan")}))
    problem(pair.near.http.post("/v1/call/a/work", content=b'{"ssn": 1, "x": NaN}'), 400, "invalid_request")
    assert agent.requests == []
    response = pair.near.http.post("/v1/call/a/work", content=b"[plain] text")
    problem(response, 502, "invalid_response", "finished")
    assert "078" not in response.text


@pytest.mark.parametrize(
    ("rule", "body", "content_type"),
    [
        ("result.customers.*.ssn", b'{"customers": [{"ssn": "SECRET"}]}', "application/json"),
        ("rows[0].card", b'{"rows": [{"card": "SECRET"}]}', "application/json"),
        ("ssn", '{"ssn": "SECRET"}'.encode("utf-16"), "application/json; charset=utf-16"),
        ("身份证", json.dumps({"身份证": "SECRET", "x": float("nan")}).encode(), "application/json"),
        ("ssn", b"<who><ssn>SECRET</ssn></who>", "text/xml"),
        ("ssn", b"a=1&ssn=SECRET", "application/x-www-form-urlencoded"),
    ],
)
def test_a_redacted_field_is_found_in_each_form(pair, rule, body, content_type):
    agent = pair.host("a", lambda call: call.reply(body, content_type=content_type))
    stored = {"Idempotency-Key": content_type + str(len(rule))}
    assert pair.near.http.post("/v1/call/a/work", headers=stored).content == body
    pair.policy(redact=[rule])
    assert "SECRET" not in pair.near.send(agent="a").text
    assert "SECRET" not in pair.near.http.post("/v1/call/a/work", headers=stored).text
    assert len(agent.requests) == 2


def test_a_hung_agent_does_not_open_the_breaker_of_the_one_that_waits_for_it(pair):
    release = threading.Event()
    pair.policy(timeout={"process": "300ms"}, circuit_breaker={"failure_threshold": 2})
    pair.host("middle", calls_on(pair.far, {"agent": "leaf"}))
    pair.host("leaf", lambda call: release.wait())
    codes = {pair.near.send(agent="middle").json().get("code") for _ in range(5)}
    assert "circuit_open" not in codes
    problem(pair.far.send(agent="leaf"), 503, "circuit_open")
    release.set()


def test_an_agent_that_crashes_on_a_failed_call_is_not_retried(pair):
    def crashes(call):
        pair.far.send({"Reach-Context": call.headers["Reach-Context"]}, agent="nobody")
        call.hang_up()

    middle = pair.host("middle", crashes, capability={"effects": "read_only"})
    problem(pair.near.send(agent="middle"), 502, "outcome_unknown", "unknown")
    assert len(middle.requests) == 1
