import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.http_agent import HttpAgent
from tests.harness.problems import problem
from tests.harness.waiting import wait_for

QUICK = {"backoff_base_ms": 1}


def in_turn(*behaviours):
    """Each call gets the next behaviour, and the last one stays."""
    turns = itertools.chain(behaviours, itertools.repeat(behaviours[-1]))
    return lambda call: next(turns)(call)


def status(code, **headers):
    return lambda call: call.reply(
        {"status": code}, code, headers={k.replace("_", "-"): v for k, v in headers.items()}
    )


def hang_up(call):
    call.hang_up()


@pytest.mark.parametrize(
    ("failure", "code", "outcome"),
    [
        (hang_up, "outcome_unknown", "unknown"),
        (status(502), "agent_error", "unknown"),
        (status(504), "agent_error", "unknown"),
        (status(503), "agent_error", "finished"),
        (status(429), "agent_error", "finished"),
        (status(500), "agent_error", "finished"),
    ],
)
def test_unsafe_work_that_may_have_run_is_not_sent_again(pair, failure, code, outcome):
    replicas = [pair.host("pay", failure) for _ in range(2)]
    body = pair.near.send(agent="pay").json()
    assert (body["code"], body["outcome"]) == (code, outcome)
    assert sum(len(replica.requests) for replica in replicas) == 1


@pytest.mark.parametrize("failure", [hang_up, status(502), status(503), status(408)])
def test_safe_work_is_retried_under_one_id(pair, failure):
    pair.policy(retry_policy=QUICK)
    agent = pair.host("read", in_turn(failure, failure, status(200)), capability={"effects": "read_only"})
    assert pair.near.send(agent="read").status_code == 200
    assert len(agent.requests) == 3
    assert len({seen.headers["Idempotency-Key"] for seen in agent.requests}) == 1


def test_an_agent_that_says_it_did_not_start_is_tried_again(pair):
    pair.policy(retry_policy=QUICK)
    pair.host("pay", in_turn(status(429, retry_after=0), status(200)))
    assert pair.near.send(agent="pay").status_code == 200


def test_a_long_retry_after_goes_to_the_caller(pair):
    agent = pair.host("pay", status(503, retry_after=60))
    response = pair.near.send(agent="pay")
    problem(response, 503, "agent_error", "not_started")
    assert (response.headers["Retry-After"], len(agent.requests)) == ("60", 1)


def test_a_later_refusal_does_not_hide_that_an_attempt_ran(pair):
    pair.policy(retry_policy=QUICK)
    pair.host("a", in_turn(hang_up, status(503, retry_after=0)), capability={"effects": "idempotent"})
    problem(pair.near.send(agent="a"), 502, "outcome_unknown", "unknown")


def test_business_errors_are_not_retried_and_trip_nothing(pair):
    agent = pair.host("a", status(404), capability={"effects": "read_only"})
    for _ in range(12):
        problem(pair.near.send(agent="a"), 404, "agent_error", "finished")
    assert len(agent.requests) == 12


def test_retries_stop_at_their_budget(pair):
    pair.policy(retry_policy={"backoff_base_ms": 0}, circuit_breaker={"failure_threshold": 10_000})
    agent = pair.host("a", status(503), capability={"effects": "read_only"})
    for _ in range(200):
        pair.near.send(agent="a")
    assert 240 <= len(agent.requests) < 400  # 600 with no budget


def keyed(sidecar, key, **request):
    return sidecar.send({"Idempotency-Key": key}, **request)


@pytest.fixture
def key(request):
    return request.node.name


def test_a_key_holds_across_replicas_and_sidecars(pair, key):
    replicas = [pair.host("pay", at=sidecar) for sidecar in (pair.near, pair.far)]
    callers = [pair.near, pair.far] * 8
    first, *repeats = (keyed(caller, key, agent="pay", payload={"n": 2**53 + 1}).json() for caller in callers)
    assert [seen.headers["Idempotency-Key"] for r in replicas for seen in r.requests] == [key]
    assert first["replayed"] is False
    same = ("result", "instance", "message_id")
    assert all(r["replayed"] and [r[f] for f in same] == [first[f] for f in same] for r in repeats)
    for caller in callers:
        problem(keyed(caller, key, agent="pay", payload={"n": 2**53}), 422, "key_reused")


def test_spacing_and_key_order_do_not_make_another_payload(pair, key):
    pair.host("pay")
    replies = [
        pair.near.http.post("/v1/call/pay/work", content=body, headers={"Idempotency-Key": key})
        for body in (b'{"a":1,"b":2}', b'{"b": 2, "a": 1}')
    ]
    assert (replies[1].content, replies[1].headers["Reach-Replayed"]) == (b'{"a":1,"b":2}', "true")


def test_repeats_wait_for_the_first_call_even_after_its_caller_gave_up(pair, key):
    release = threading.Event()
    replicas = [
        pair.host("pay", lambda call: (release.wait(), call.reply("paid")), at=sidecar)
        for sidecar in (pair.near, pair.far)
    ]
    problem(keyed(pair.near, key, agent="pay", timeout=0.5), 504, "deadline_exceeded", "unknown")
    assert keyed(pair.far, key, agent="pay", timeout=0.4).json()["code"] in (
        "in_progress",
        "deadline_exceeded",
    )
    with ThreadPoolExecutor(8) as pool:
        repeats = [pool.submit(keyed, pair.near, key, agent="pay") for _ in range(8)]
        wait_for(lambda: pair.near.http.get("/v1/status").json()["outbound_calls"] >= 8)
        release.set()
    assert {(r.result().json()["result"], r.result().json()["replayed"]) for r in repeats} == {("paid", True)}
    assert sum(len(replica.requests) for replica in replicas) == 1
    pair.wait_until_idle()


def test_a_key_is_free_again_only_if_nothing_started(pair, key):
    agent = pair.host("pay", in_turn(status(503, retry_after=60), hang_up, status(200)))
    problem(keyed(pair.near, key, agent="pay"), 503, "agent_error", "not_started")
    for _ in range(2):
        problem(keyed(pair.near, key, agent="pay"), 502, "outcome_unknown", "unknown")
    assert len(agent.requests) == 2


def test_safe_work_keeps_a_success_but_not_a_failure(pair, key):
    agent = pair.host("a", in_turn(status(500), status(200)), capability={"effects": "idempotent"})
    assert [keyed(pair.near, key, agent="a").json().get("replayed") for _ in range(3)] == [None, False, True]
    assert len(agent.requests) == 2


def test_a_key_is_scoped_by_its_target(pair, key):
    agents = [pair.host(name) for name in ("a", "b")]
    assert [keyed(pair.near, key, agent=name).json()["replayed"] for name in "ab"] == [False, False]
    assert [len(agent.requests) for agent in agents] == [1, 1]


def test_a_repeat_goes_where_the_first_call_went_even_if_another_agent_now_ranks_higher(pair, key):
    pair.host("first")
    assert keyed(pair.near, key, capability="work").json()["agent"] == "first"
    better = pair.host("better", quality_score=1)
    repeat = keyed(pair.far, key, capability="work").json()
    assert (repeat["agent"], repeat["replayed"], better.requests) == ("first", True, [])


def test_a_result_outlives_a_restart_and_its_loss_is_reported(mesh):
    owner, other = mesh.add_sidecar(), mesh.add_sidecar()
    with HttpAgent() as agent:
        owner.register(name="pay", endpoint=agent.endpoint)
        assert keyed(owner, "k", agent="pay").json()["replayed"] is False
        owner.kill()
        assert keyed(owner.start(), "k", agent="pay").json()["replayed"] is True
        other.register(name="pay", endpoint=agent.endpoint)
        owner.kill()
        problem(keyed(other, "k", agent="pay"), 410, "result_unavailable", "finished")
        assert len(agent.requests) == 1


def test_a_repeat_ignores_a_new_agent_of_that_name_in_the_callers_namespace(pair, key):
    pair.host("pay", namespace="default/eu")
    assert keyed(pair.near, key, agent="pay", capability="work").json()["replayed"] is False
    nearer = pair.host("pay")
    assert keyed(pair.near, key, agent="pay", capability="work").json()["replayed"] is True
    assert nearer.requests == []


def test_a_result_is_replayed_while_its_agent_is_unhealthy_but_not_to_another_user(pair, key):
    agent = pair.host("pay", health_check={"interval_seconds": 0.05})
    keyed(pair.near, key, agent="pay", context={"user": "ann"})
    agent.health = ({}, 500)
    pair.near.wait_for_agent("pay", 0)
    assert keyed(pair.near, key, agent="pay", context={"user": "ann"}).json()["replayed"] is True
    problem(keyed(pair.near, key, agent="pay", context={"user": "bob"}), 422, "key_reused")
