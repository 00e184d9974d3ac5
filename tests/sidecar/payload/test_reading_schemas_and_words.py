import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_reach._servers.model.parameters import Parameters
from agent_reach.sidecar.payload.extraction import certain_values
from tests.sidecar.outbound.words.shop import ORDER_ID, TEXT

STATUS = {"enum": ["open", "closed", "in_progress", "北京", "s"]}
UNIT = {"enum": ["km", "mi"]}


def certain(words, **properties):
    return certain_values(words, Parameters({"properties": properties, "required": list(properties)}))


@pytest.mark.parametrize(
    ("schema", "words", "value"),
    [
        (ORDER_ID, "(A-1001), please", "A-1001"),
        (ORDER_ID, "what is A-1001's status? I mean A-1001.", "A-1001"),
        (ORDER_ID, "查询Ａ-１００１的状态", "A-1001"),
        (ORDER_ID, "A-1001 or A-1002", None),
        (ORDER_ID, "A-1001,A-1002", None),
        (ORDER_ID, "A-10011, XA-1001 and A-1001-B", None),
        (ORDER_ID, "not A-1001", None),
        ({"pattern": r"INV-\d+"}, "is INV-7 paid", "INV-7"),
        ({"pattern": r"^\d+$"}, "about 3.5, -4 or 1,000", None),
        ({"pattern": r"^[A-Z]{2} \d{3}$"}, "is BA 117 late", "BA 117"),
        ({"pattern": "^.+$"}, "any words at all", None),
        ({"pattern": r"^[\w ]+$"}, "the weather in Oslo", None),
        ({"pattern": "^(a+)+$"}, "a" * 200 + "b", None),
        (STATUS, "what's Open?", "open"),
        (STATUS, "those in progress", "in_progress"),
        (STATUS, "北京的天气", "北京"),
        (STATUS, "open or in progress", None),
        (STATUS, "those that aren't closed", None),
        (STATUS, "除了北京", None),
        (STATUS, "the logs, but not for those that are open", None),
        (STATUS, "I don't know. Show the open ones", "open"),
        (ORDER_ID, "don't cancel order A-1001", "A-1001"),
        (STATUS, "reopened", None),
        ({"enum": [1, 2, True]}, "level 2", 2),
        (TEXT, "ACME", None),
    ],
)
def test_a_value_is_certain_only_with_one_clear_match(schema, words, value):
    assert certain(words, it=schema).get("it") == value


def test_a_match_that_two_parameters_share_is_certain_for_neither():
    assert certain("convert to km", source=UNIT, target=UNIT) == {}
    assert certain("A-1001 in km", order=ORDER_ID, unit=UNIT) == {"order": "A-1001", "unit": "km"}


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(["A-1001", "B-2002", " ", "，", "-", "单", "7", "'s"]) | st.text(max_size=3)))
def test_a_certain_value_is_the_only_one_that_stands_alone_in_the_words(pieces):
    words = "".join(pieces)
    if value := certain(words, it={"pattern": "A-1001|B-2002"}).get("it"):
        assert value in words
        assert {"A-1001", "B-2002"} & set(words.split()) <= {value}


@pytest.mark.parametrize(
    ("schema", "kind"),
    [
        (None, "words"),
        ({"properties": {"query": TEXT, "limit": {"type": "integer"}}, "required": ["query"]}, "words"),
        ({"properties": {"query": {"anyOf": [TEXT, {"type": "null"}]}}}, "words"),
        ({"$ref": "#/$defs/a", "$defs": {"a": {"properties": {"query": TEXT}}}}, "words"),
        ({"properties": {"query": TEXT, "id": TEXT}, "required": ["id"]}, "arguments"),
        ({"properties": {"query": {"type": "object"}}}, "arguments"),
        ({"properties": {"query": {"enum": ["all"]}}}, "arguments"),
        ({"allOf": [{"properties": {"service": TEXT}}]}, "arguments"),
        ({"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}, "arguments"),
        ({"type": "array"}, "arguments"),
        ({"$ref": "#/$defs/a", "$defs": {"a": {"$ref": "#/$defs/a"}}}, "arguments"),
        # What the SDK of 0.1.0 declares for `purge_cache(service=None)`.
        (
            {"properties": {"service": {}, "query": TEXT}, "required": [], "additionalProperties": False},
            "arguments",
        ),
        ({"type": "object", "properties": {}}, "nothing"),
        ({"properties": {}, "patternProperties": {"^query$": {}}}, "nothing"),
    ],
)
def test_a_schema_takes_words_arguments_or_nothing(schema, kind):
    parameters = Parameters(schema)
    assert (parameters.takes_words, parameters.needs_arguments) == (kind == "words", kind == "arguments")
