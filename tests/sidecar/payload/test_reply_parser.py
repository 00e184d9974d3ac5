"""The reply parser, through two sidecars."""

import json

import pytest

SCHEMA = {"output_schema": {"type": "object", "required": ["total"]}, "effects": "read_only"}
CHATTY = '<think>1?</think>Sure:\n```json\n{"total": 1.10, "pin": 4321, "usage": {"input_tokens": 5}}\n```'


def saying(text, content_type="text/plain"):
    return lambda call: call.reply(text.encode(), content_type=content_type)


@pytest.mark.parametrize(
    ("text", "content_type"),
    [(CHATTY, "text/plain"), (CHATTY, "application/json"), (json.dumps(CHATTY), "application/json")],
)
def test_the_result_and_its_usage_are_taken_from_any_content_type(pair, text, content_type):
    pair.host("a", saying(text, content_type), capability=SCHEMA)
    response = pair.near.send(agent="a")
    assert '"result":{"total": 1.10,' in response.text
    assert response.json()["usage"]["input_tokens"] == 5
    assert pair.near.http.post("/v1/call/a/work").text == text


def test_with_no_output_schema_text_stays_text(pair):
    pair.host("a", saying(CHATTY))
    assert pair.near.send(agent="a").json()["result"] == CHATTY


@pytest.mark.parametrize("text", ['{"total": 1} or {"total": 2}', '{"rows": [{"total": 1}, {"to'])
def test_a_doubtful_reply_comes_back_raw_and_the_agent_runs_once(pair, text):
    agent = pair.host("a", saying(text), capability=SCHEMA)
    problem = pair.near.send(agent="a").json()
    assert (problem["code"], problem["outcome"], problem["raw"]) == ("invalid_response", "finished", text)
    assert len(agent.requests) == 1


def test_the_policy_sets_the_parser_and_redacts_what_it_finds(pair):
    pair.host("a", saying(CHATTY), capability=SCHEMA)
    pair.policy(redact=["pin"])
    assert pair.near.send(agent="a").json()["result"].keys() == {"total", "usage"}
    pair.policy(redact=["pin"], parser={"mode": "strict_json"})
    problem = pair.near.send(agent="a").json()
    assert (problem["code"], problem["raw"]) == ("invalid_response", "")


def test_a_reply_of_very_many_values_is_parsed_like_any_other(pair):
    result = {"total": [{"n": n} for n in range(20_000)]}
    pair.host("a", saying(f"Here: {json.dumps(result)}"), capability=SCHEMA)
    assert pair.near.send(agent="a").json()["result"] == result
