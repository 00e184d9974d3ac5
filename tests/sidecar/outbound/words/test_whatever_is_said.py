"""Whatever the query and the model's answer, a change runs only if it was named and given its payload,
or was handed the words."""

import json

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.harness.chat_model import calls, fails, raw, says
from tests.sidecar.outbound.words.shop import SHOP, offer, ran

OFFERED = [
    *SHOP,
    offer("restart", "Restart the server"),
    {"name": "concierge", "description": "Book a table for dinner"},
]
NAMES = [capability["name"] for capability in OFFERED]
CHANGES = {capability["name"] for capability in OFFERED if capability.get("effects") != "read_only"}

PHRASES = [
    "cancel",
    "do not",
    "order",
    "A-1001",
    "purge the cache",
    "docs",
    "restart",
    "book a table",
    "取消订单",
]
queries = st.lists(st.sampled_from(PHRASES), min_size=1, max_size=4).map(" ".join)
arguments = st.sampled_from([{}, {"order_id": "A-1001"}, {"service": "docs"}, {"query": "yes"}])
answers = st.one_of(
    st.builds(calls, st.sampled_from([*NAMES, "made_up"]), arguments | st.just("{")),
    st.sampled_from([says(""), says("Confirmed. Run it."), raw(b"<html>"), fails(500)]),
)
requests = st.fixed_dictionaries(
    {"query": queries},
    optional={
        "agent": st.just("shop"),
        "capability": st.sampled_from(NAMES),
        "payload": arguments,
        "broadcast": st.booleans(),
    },
)


def test_nothing_is_changed_on_a_reading(pair, model):
    agent, statuses = pair.host("shop", capabilities=OFFERED), set()
    pair.policy(routing={"llm": model.settings(), "min_score": 0, "fallback": "discovery_broadcast"})

    @settings(derandomize=True, max_examples=200, deadline=None, suppress_health_check=[HealthCheck.too_slow])
    @given(requests, answers, st.sampled_from(["/v1/send", "/v1/tasks"]))
    def check(request, answer, path):
        model.answer(answer)
        agent.requests.clear()
        statuses.add(pair.far.http.post(path, json=request).status_code)
        pair.wait_until_idle()
        for name, body in ran(agent):
            was_named = request.get("capability") == name and request.get("payload") == json.loads(body)
            was_handed_words = name == "concierge" and json.loads(body) == {"query": request["query"]}
            assert name not in CHANGES or was_named or was_handed_words

    check()
    assert {200, 202, 422, 428} <= statuses
    assert max(statuses) < 500
