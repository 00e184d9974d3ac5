"""Nothing is changed on the mesh's reading of words alone."""

import json

import pytest

from tests.harness.problems import problem
from tests.sidecar.outbound.words.shop import (
    CANCEL_ORDER,
    ORDER_ID,
    PURGE_CACHE,
    REFUND_ORDER,
    TEXT,
    offer,
    ran,
)

CANCEL = "cancel order A-1001"
ORDER = {"order_id": "A-1001"}
PROPOSAL = {"agent": "shop", "capability": "cancel_order", "namespace": "default", "payload": ORDER}
DELETE_FILE = offer("delete_file", "Delete a file from the shared drive", required=["path"], path=TEXT)
CLOSE_ACCOUNT = offer("close_account", "停用并删除员工账号", required=["id"], id=TEXT)


def held(response):
    return problem(response, 428, "confirmation_required")["proposal"]


@pytest.mark.parametrize(
    ("offered", "query", "payload"),
    [
        ([CANCEL_ORDER, REFUND_ORDER], "Where is my order?", ORDER),
        ([CANCEL_ORDER, REFUND_ORDER], "Don't cancel my order", ORDER),
        ([CANCEL_ORDER, REFUND_ORDER], "What is your refund policy?", ORDER),
        ([DELETE_FILE], "List the files on the shared drive", {"path": "/q3"}),
        ([CLOSE_ACCOUNT], "给新员工开一个账号", {"id": "7"}),
        ([PURGE_CACHE], "purge the cache for docs only", None),
        ([PURGE_CACHE], "do not purge the cache", None),
    ],
)
def test_words_on_the_same_subject_run_nothing(pair, offered, query, payload):
    agent = pair.host("shop", capabilities=offered)
    for routing in ({}, {"min_score": 0}):
        pair.policy(routing=routing)
        refusal = pair.far.send(query=query, payload=payload).json()
        assert (refusal["outcome"], ran(agent)) == ("not_started", [])


@pytest.mark.parametrize(
    "request_",
    [
        {"query": CANCEL},
        {"query": CANCEL, "agent": "shop"},
        {"query": CANCEL, "agent": "shop", "capability": "cancel_order"},
        {"query": "cancel my order", "payload": ORDER},
        {"query": "cancel my order", "payload": ORDER, "agent": "shop"},
    ],
)
def test_a_proposal_runs_as_it_stands(pair, shop, request_):
    assert (held(pair.far.send(**request_)), ran(shop)) == (PROPOSAL, [])
    assert pair.near.send(**PROPOSAL).json()["result"] == ORDER


def test_a_name_with_a_payload_is_not_held_whatever_the_words(pair, shop):
    assert pair.far.send(capability="cancel_order", query="as agreed", payload=ORDER).status_code == 200


def test_a_held_call_leaves_its_key_free_for_the_proposal(pair, shop):
    key = {"idempotency-key": "held-then-confirmed"}
    proposal = held(pair.far.send(key, query=CANCEL))
    assert [pair.far.send(key, **proposal).json()["replayed"] for _ in range(2)] == [False, True]
    assert len(ran(shop)) == 1


def test_a_proposal_keeps_every_digit_and_loses_redacted_fields(pair, shop):
    pair.policy(redact=["ssn"])
    body = '{"query": "cancel my order", "payload": {"order_id": "A-1001", "ssn": "1", "n": %s}}'
    digits = "123456789012345678901234567890.10"
    response = pair.far.http.post("/v1/send", content=body % digits)
    assert (set(held(response)["payload"]), digits in response.text) == ({"order_id", "n"}, True)
    pair.policy(redact=["order_id"])
    assert pair.far.send(**held(pair.far.send(query=CANCEL))).json()["result"] == {}


def test_tasks_and_streams_are_held_before_they_start(pair, shop):
    assert held(pair.far.http.post("/v1/tasks", json={"query": CANCEL})) == PROPOSAL
    assert held(pair.far.send({"accept": "text/event-stream"}, query=CANCEL)) == PROPOSAL
    assert ran(shop) == []
    pair.wait_until_idle()


def test_a_broadcast_asks_none_that_it_would_hold(pair):
    flush = {"description": "Flush the page cache of the web site", "effects": "idempotent"}
    query = {"query": "flush the page cache of the web site", "payload": {}, "broadcast": True}
    changer = pair.host("changer", capability=flush)
    assert held(pair.far.send(**query))["agent"] == "changer"
    pair.host("reader", capability={**flush, "effects": "read_only", "priority": 1})
    assert (pair.far.send(**query).json()["agent"], ran(changer)) == ("reader", [])


def test_one_that_takes_words_judges_them_but_is_held_if_a_payload_takes_their_place(pair):
    pair.host("desk", capability={"description": "Cancel an order"})
    assert pair.far.send(query=CANCEL).json()["result"] == {"query": CANCEL}
    assert pair.far.send(query=CANCEL, payload={"query": CANCEL, "urgent": True}).status_code == 200
    assert held(pair.far.send(query=CANCEL, payload=ORDER))["payload"] == ORDER


@pytest.mark.parametrize(
    ("declared", "payload"),
    [
        ({"input_schema": {"type": "object", "properties": {}}}, {}),
        ({"input_schema": {"type": "object"}}, {"query": "purge the cache"}),
        ({"http": {"method": "DELETE", "path": "/cache"}}, {"query": "purge the cache"}),
    ],
)
def test_one_with_no_parameters_is_not_known_to_read_words(pair, declared, payload):
    agent = pair.host("cdn", capability={"description": "Purge the cache", **declared})
    assert (held(pair.far.send(query="purge the cache"))["payload"], ran(agent)) == (payload, [])


def test_feedback_settles_its_very_query_and_only_with_the_callers_payload(pair, shop):
    label = {"query": CANCEL, "capability": "cancel_order"}
    [stored] = pair.far.http.post("/v1/feedback", json=label).json()["feedback"]
    try:
        held(pair.far.send(query=CANCEL))
        held(pair.far.send(query=f"don't {CANCEL}", payload=ORDER))
        assert ran(shop) == []
        assert pair.far.send(query=CANCEL, payload=ORDER).json()["capability"] == "cancel_order"
    finally:
        pair.far.http.delete(f"/v1/feedback/{stored['id']}")


def test_confirm_never_runs_it_but_still_drops_no_words(pair, shop):
    pair.policy(routing={"confirm": "never"})
    assert pair.far.send(query=CANCEL).json()["payload"] == ORDER
    problem(pair.far.send(query="purge the cache for docs only"), 422, "invalid_payload")
    pair.policy(overrides=[{"capability": "purge_cache", "routing": {"confirm": "never"}}])
    held(pair.far.send(query=CANCEL))
    assert pair.far.send(query="purge the cache", payload={"service": "docs"}).status_code == 200
    assert [(name, json.loads(body)) for name, body in ran(shop)] == [
        ("cancel_order", ORDER),
        ("purge_cache", {"service": "docs"}),
    ]


def test_replicas_that_differ_get_the_more_careful_rule(pair):
    careless = offer("cancel_order", "Cancel an order", "read_only", ["order_id"], order_id=ORDER_ID)
    pair.host("shop", capabilities=[careless | {"input_schema": None}])
    pair.host("shop", capabilities=[CANCEL_ORDER])
    assert held(pair.far.send(agent="shop", query=CANCEL)) == PROPOSAL


def test_a_tools_optional_query_is_a_filter_and_not_a_request(pair):
    delete = offer("delete_emails", "Delete emails", query=TEXT)
    agent = pair.host("mail", capabilities=[delete | {"http": {"method": "DELETE", "path": "/?q={query?}"}}])
    problem(pair.far.send(agent="mail", query="don't delete any emails"), 422, "invalid_payload")
    assert ran(agent) == []
