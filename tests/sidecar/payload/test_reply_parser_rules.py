"""Which result the parser takes from a reply, and when it takes none."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_reach._servers.model.policy import Parser
from agent_reach.sidecar.payload.parser.result import result_in
from agent_reach.sidecar.payload.schemas import validator_for

OBJECT = {"type": "object"}
TOTAL = '{"total": 9007199254740993.10}'
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def parsed(text, schema=OBJECT, content_type=b"text/plain", **parser):
    """The result's JSON, or the problem after an exclamation mark."""
    body = text if isinstance(text, bytes) else text.encode()
    result = result_in(body, content_type, validator_for(schema), Parser(**parser))
    return f"! {result.mismatch}" if result.mismatch else result.json.decode()


@pytest.mark.parametrize(
    "schema", [OBJECT, {"required": ["total"]}, {"$ref": "#/$defs/o", "$defs": {"o": OBJECT}}]
)
@pytest.mark.parametrize(
    "reply",
    [
        "\ufeff @\r\n",
        "```json\r\n@\r\n```",
        "Here's the \"answer [1], for {name} :-{ in [the docs](x):\n~~~\n@\n~~~\nAnything else? [2, 3]",
        '<think>Perhaps {"total": 1}, or {"tot</think>@',
        '<THINKING effort="high">[[</THINKING>\n<answer>@</answer>',
        'Perhaps {"total": \n</think>\n@',
        'Perhaps {"total": 1}</think>@',
        '@ Once more: {"total":9007199254740993.10}',
    ],
)
def test_the_json_is_taken_out_exactly(reply, schema):
    reply = reply.replace("@", TOTAL)
    assert parsed(reply, schema) == TOTAL
    assert parsed(json.dumps(reply), schema, b"application/json") == TOTAL


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ('{"a": 1} or {"a": true}', "two different"),
        ('{"a": 0.10000000000000000001} or {"a": 0.1}', "two different"),
        ('Such as {"a": 1}:\n```json\n{"a": 2}\n```', "two different"),
        ('{"rows": [{"a": 1}, {"a"', "cut off"),
        ('{"a": 1} and then {"a', "cut off"),
        ('{"note": "</think> {}', "cut off"),
        ('{rows: [{"a": 1}', "cut off"),
        ('[{"a": 1},', "cut off"),
        ('Example: {"a": 1}\nAnswer:\n```json\n', "cut off"),
        ('{"a":1}\nCorrection: {a: 2}', "not valid"),
        ('<think>{"a": 1}', "cut off"),
        ('{"rows": {"a": 1},}', "not valid"),
        ("{'rows': {\"a\": 1}}", "not valid"),
        ('{"a": 1} I mean {"a": NaN}', "not valid"),
        ('"row": {"a": 1}, "b": 2}', "part of a larger"),
        ('Here: [{"a": 1}]', "object"),
        ("Sorry, I cannot.", "no JSON"),
        ("", "no JSON"),
        (b"\xff{}", "as text"),
    ],
)
def test_a_doubtful_reply_is_refused(reply, cause):
    assert parsed(reply).startswith("!")
    assert cause in parsed(reply)


def test_a_schema_that_wants_a_string_takes_plain_text():
    for text in ("Hello", "42", "", 'Use {"a": 1} or {"b', '{"a": 1}', '"Quoted", she said'):
        assert json.loads(parsed(text, {"type": "string"})) == text
    assert parsed('"Hello"', {"type": "string"}, b"application/json") == '"Hello"'
    assert parsed("42", {"type": "string"}, b"application/json").startswith("!")
    assert parsed("<think>no?</think>\nyes\n", {"enum": ["yes", "no"]}) == '"yes"'


def test_lists_and_numbers_are_results_too():
    assert parsed("They are: [1, 2]", {"type": "array"}) == "[1, 2]"
    for reply in ("42\n", "```json\n42\n```", "<think>41?</think> 42", '"42"'):
        assert parsed(reply, {"type": "integer"}) == "42"
    assert parsed("Between 41 and 42", {"type": "integer"}).startswith("!")


def test_the_declared_charset_is_read():
    assert "as text" in parsed(b"+2AA-", {"type": "string"}, b"text/plain; charset=utf-7")
    assert parsed('好: {"a": "é"}'.encode("utf-16"), OBJECT, b"text/plain; charset=utf-16") == '{"a": "é"}'


def test_the_settings_are_honoured():
    fenced, chatty = f"```json\n{TOTAL}\n```", f"Sure: {TOTAL}"
    for reply in (fenced, chatty, json.dumps(chatty)):
        assert "strict_json" in parsed(reply, mode="strict_json")
    assert parsed(json.dumps(TOTAL), mode="strict_json") == TOTAL
    assert "extract_from_markdown" in parsed(fenced, extract_from_markdown=False)
    assert parsed(chatty, extract_from_markdown=False) == TOTAL
    assert parsed(fenced, {"required": ["sum"]}).startswith("! `sum`")
    assert parsed(fenced, {"required": ["sum"]}, schema_validation=False) == TOTAL
    assert parsed("Sorry", schema_validation=False) == '"Sorry"'
    assert parsed("", schema_validation=False) == ""


@pytest.mark.parametrize(
    "unit", ["{", "[", "}", "{}", '{"', "{x ", "[1 ", "<think>", "<think ", "`", '```\n"', " "]
)
def test_a_flood_is_refused(unit):
    assert parsed(unit * (200_000 // len(unit)), {"required": ["total"]}).startswith("!")


awkward = st.lists(st.sampled_from([*'{}[]"\\\n x,:', "```", "<think>", "</think>"]), max_size=6).map("".join)
objects = st.dictionaries(
    awkward,
    st.recursive(
        awkward | st.integers() | st.none(),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(awkward, inner, max_size=3),
        max_leaves=6,
    ),
    max_size=3,
)
wrappers = st.sampled_from(
    [
        ("", ""),
        ("Sure! ", " Done."),
        ("```json\n", "\n```"),
        ('<think>{"a": [</think>\n', ""),
        ("See [1].\n", ""),
    ]
)
indents = st.sampled_from([None, 2])


@seeded
@given(objects, wrappers, indents)
def test_any_object_comes_out_of_any_wrapping(value, wrapper, indent):
    text = json.dumps(value, indent=indent)
    assert parsed(text.join(wrapper)) == text


@seeded
@given(objects, wrappers, indents)
def test_no_cut_gives_a_result(value, wrapper, indent):
    text = json.dumps(value, indent=indent)
    for end in range(len(text)):
        assert parsed(wrapper[0] + text[:end]).startswith("!")


@seeded
@given(objects, objects, wrappers)
def test_two_objects_give_a_result_only_if_they_are_equal(first, second, wrapper):
    reply = json.dumps(first).join(wrapper) + "\nOr: " + json.dumps(second)
    assert parsed(reply).startswith("!") == (first != second)


@pytest.mark.parametrize("name", [b"punycode", b"-IDNA"])
def test_a_codec_for_host_names_is_no_charset(name):
    assert parsed("xn--bcher-kva", {"type": "string"}, b"text/plain; charset=" + name) == '"xn--bcher-kva"'
