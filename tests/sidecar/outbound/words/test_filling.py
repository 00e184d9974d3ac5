"""Arguments come from the words, or the call is refused with what a caller needs to make it."""

import json
from urllib.parse import unquote

import httpx
import pytest

from tests.harness.chat_model import INPUT_TOKENS, OUTPUT_TOKENS, calls, fails, says
from tests.harness.problems import problem
from tests.harness.waiting import wait_for
from tests.sidecar.outbound.words.shop import GET_ORDER, LIST_TICKETS, TEXT, offer, ran

WHERE = "where is order A-1001?"
ORDER = {"order_id": "A-1001"}
TICKETS = "open tickets for ACME"
SPENT = INPUT_TOKENS + OUTPUT_TOKENS


def unfilled(response):
    return problem(response, 422, "invalid_payload")


def route(sidecar, query, **more):
    return sidecar.http.post("/v1/route", json={"query": query, **more}).json()


@pytest.mark.parametrize("query", [WHERE, "订单A-1001在哪里？"])
def test_a_pattern_fills_with_no_model(pair, shop, query):
    reply = pair.far.send(query=query).json()
    assert (reply["capability"], reply["payload"], reply["result"]) == ("get_order", ORDER, ORDER)


def test_tasks_and_streams_say_what_was_filled(pair, shop):
    task = pair.far.http.post("/v1/tasks", json={"query": WHERE}).json()
    assert pair.far.http.get(f"/v1/tasks/{task['id']}?wait=30").json()["reply"]["payload"] == ORDER
    stream = pair.far.send({"accept": "text/event-stream"}, query=WHERE)
    assert json.loads(unquote(stream.headers["reach-payload"])) == ORDER
    assert "payload" not in pair.far.send(query=WHERE, payload=ORDER).json()


def test_what_is_not_certain_is_refused_with_the_schema_and_the_other_candidates(pair, shop):
    refusal = unfilled(pair.far.send(query="where is my order?"))
    assert (refusal["agent"], refusal["capability"], refusal["missing"]) == (
        "shop",
        "get_order",
        ["order_id"],
    )
    assert refusal["input_schema"] == GET_ORDER["input_schema"]
    assert "cancel_order" in [candidate["capability"] for candidate in refusal["candidates"]]
    refusal = unfilled(pair.far.send(query=TICKETS))
    assert (refusal["input_schema"], refusal["missing"], ran(shop)) == (LIST_TICKETS["input_schema"], [], [])


def test_a_route_shows_the_arguments_and_calls_nobody(pair, shop):
    shown = [
        route(pair.far, query, fill=True) for query in (WHERE, "cancel order A-1001", "where is my order?")
    ]
    assert [(one["payload"], one["needs_confirmation"], one["missing"]) for one in shown] == [
        (ORDER, False, []),
        (ORDER, True, []),
        (None, False, ["order_id"]),
    ]
    assert (route(pair.far, WHERE)["payload"], ran(shop)) == (None, [])


def test_a_mapping_can_hand_the_words_to_another_field(pair):
    speak = offer("speak", "Read aloud", required=["text", "voice"], text=TEXT, voice=TEXT)
    pair.host(
        "reader",
        capabilities=[speak | {"mapping": {"rename": {"query": "text"}, "defaults": {"voice": "a"}}}],
    )
    assert pair.far.send(agent="reader", query="hello").json()["result"] == {"text": "hello", "voice": "a"}


@pytest.mark.parametrize("names", [{}, {"agent": "shop"}, {"agent": "shop", "capability": "list_tickets"}])
def test_a_model_fills_in_one_request(pair, shop, model, names):
    pair.policy(routing={"llm": model.settings()})
    model.answer(calls("list_tickets", {"customer": "ACME"}))
    reply = pair.far.send(query=TICKETS, **names).json()
    assert reply["payload"] == reply["result"] == {"customer": "ACME"}
    assert (len(model.requests), sum(reply["usage"].values())) == (1, SPENT)


def test_a_models_answer_is_validated_and_redacted(pair, shop, model):
    pair.policy(routing={"llm": model.settings()}, redact=["customer"])
    for wrong in ({"customer": ["ACME", "open"]}, {"client": "ACME"}):
        model.answer(calls("list_tickets", wrong))
        assert (unfilled(pair.far.send(query=TICKETS))["capability"], ran(shop)) == ("list_tickets", [])
    model.answer(calls("list_tickets", {"customer": "ACME"}))
    assert "ACME" not in pair.far.send(query=TICKETS).text


@pytest.mark.parametrize("arguments", [{}, {"order_id": "B-2222"}])
def test_a_value_that_was_not_given_is_asked_for(pair, shop, model, arguments):
    pair.policy(routing={"llm": model.settings()})
    model.answer(calls("get_order", arguments))
    assert (unfilled(pair.far.send(query="where is my order?"))["missing"], ran(shop)) == (["order_id"], [])


def test_when_the_model_fails_only_certain_values_are_filled(pair, shop, model):
    pair.policy(routing={"llm": model.settings()})
    model.answer(fails(500))
    assert pair.far.send(query=WHERE).json()["payload"] == ORDER
    assert "status 500" in " ".join(unfilled(pair.far.send(query=TICKETS))["notes"])


def test_a_model_that_declines_stops_a_named_call(pair, shop, model):
    pair.policy(routing={"llm": model.settings()})
    model.answer(says("None of these fits."))
    unfilled(pair.far.send(agent="shop", capability="list_tickets", query="do not list the tickets"))
    assert ran(shop) == []


def test_the_models_tokens_count_against_the_chain(pair, shop, model):
    pair.policy(routing={"llm": model.settings()})
    model.answer(calls("list_tickets", {"customer": "ACME"}))
    problem(pair.far.send(query=TICKETS, token_budget=SPENT), 402, "budget_exceeded")

    def asks_on(call):
        headers = {"reach-context": call.headers["reach-context"]}
        with httpx.Client(base_url=pair.far.url, headers=headers, trust_env=False, timeout=60) as mesh:
            call.reply([mesh.post("/v1/send", json={"query": TICKETS}).status_code for _ in range(3)])

    pair.host("asker", asks_on)
    model.requests.clear()
    assert pair.near.send(agent="asker", token_budget=SPENT + 1).json()["result"] == [200, 402, 402]
    assert len(model.requests) == 2
    pair.wait_until_idle()


def test_an_empty_payload_does_not_stand_in_for_the_words(pair, shop):
    assert (unfilled(pair.far.send(query=TICKETS, payload={}))["capability"], ran(shop)) == (
        "list_tickets",
        [],
    )
    assert pair.far.send(capability="list_tickets", query=TICKETS, payload={}).json()["result"] == {}


def test_a_keyed_repeat_is_one_whatever_the_model_makes_of_it(pair, shop, model):
    pair.policy(routing={"llm": model.settings(), "confirm": "never"})
    model.answer(*(calls("purge_cache", {"service": name}) for name in ("docs", "Docs")), fails(500))
    key, query = {"idempotency-key": "filled-twice"}, "purge the cache for docs"
    first, second, third = (pair.far.send(key, query=query).json() for _ in range(3))
    assert (second["replayed"], second["result"], len(ran(shop))) == (True, first["payload"], 1)
    assert "keep the key" in third["detail"]


def test_tokens_spent_on_a_held_call_are_reported(pair, shop, model):
    def counted():
        lines = pair.far.http.get("/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith("reach_routing_tokens_total"))

    pair.policy(routing={"llm": model.settings()})
    model.answer(calls("cancel_order", ORDER))
    before = counted()
    assert sum(pair.far.send(query="cancel order A-1001").json()["usage"].values()) == SPENT
    wait_for(lambda: counted() == before + SPENT)


def test_a_model_fills_a_template_that_has_no_schema(pair, model):
    shipping = {"description": "Ship a parcel", "http": {"path": "/ship/{parcel}"}}
    pair.host("depot", capability=shipping)
    pair.policy(routing={"llm": model.settings()})
    model.answer(calls("work", {"parcel": "P-7"}))
    assert pair.far.send(query="ship parcel P-7").json()["proposal"]["payload"] == {"parcel": "P-7"}
