import datetime
import enum
import functools
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Annotated, Literal, TypedDict

import msgspec
import pydantic
import pytest

from agent_reach import AgentError, AgentNode, Call, ConfirmationRequired, InvalidPayload, InvalidRequest

TEXT_SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}


@dataclass
class Line:
    sku: str
    count: int = 1


class LineDict(TypedDict):
    sku: str


class LineStruct(msgspec.Struct):
    sku: str


class LineModel(pydantic.BaseModel):
    sku: str

    @pydantic.field_validator("sku")
    @classmethod
    def known(cls, sku):
        assert sku != "gone", "no longer sold"
        return sku


@dataclass
class Tree:
    children: list["Tree"] = field(default_factory=list)


class Colour(enum.Enum):
    RED = "red"


def test_name_description_and_schema_come_from_the_function(node, client):
    @node.capability
    def 查询(order: str, limit: int = 3):
        """Look up an order."""
        return [order, limit]

    [capability] = client.agents(name=node.name)[0].capabilities
    assert (capability.name, capability.description) == ("查询", "Look up an order.")
    assert capability.input_schema["required"] == ["order"]
    assert capability.input_schema["properties"]["limit"] == {"type": "integer", "default": 3}
    assert client.call(node.name, "查询", {"order": "A"}).result == 查询("A") == ["A", 3]


def test_every_option_reaches_the_registry(offer, node, client):
    options = {"examples": ["do it"], "tags": ["t"], "effects": "read_only", "priority": 2}
    offer(lambda: {"sku": "a"}, timeout="90s", output_schema=Line, **options)
    [capability] = client.agents(name=node.name, tag="t")[0].capabilities
    assert {name: getattr(capability, name) for name in options} == options
    assert (capability.timeout, capability.output_schema["required"]) == (90, ["sku"])


def test_arguments_have_their_hinted_types(offer):
    seen = []

    def handler(day: datetime.date, lines: list[Line], /, colour: Colour, *, price: Decimal, tags=("a",)):
        seen.extend([day, lines, colour, price, tags])

    offer(handler)({"day": "2026-02-03", "lines": [{"sku": "a"}], "colour": "red", "price": "0.10"})
    assert seen == [datetime.date(2026, 2, 3), [Line("a")], Colour.RED, Decimal("0.10"), ("a",)]


@pytest.mark.parametrize("kind", [Line, LineDict, LineStruct, LineModel])
def test_a_lone_record_takes_the_whole_payload_and_may_be_the_result(offer, kind):
    def handler(line: kind):
        assert line == kind(sku="a")
        return {"lines": [line]}

    call = offer(handler)
    assert call(kind(sku="a"))["lines"][0]["sku"] == "a"
    with pytest.raises(InvalidPayload, match="sku"):
        call({"sku": 7})


def test_a_recursive_type_works(offer):
    def handler(tree: Tree):
        return tree.children[0].children == [Tree()]

    assert offer(handler)({"children": [{"children": [{}]}]}) is True


def test_pydantic_constraints_and_validators_hold_beside_plain_parameters(offer):
    def handler(
        line: LineModel, count: Annotated[int, pydantic.Field(gt=0)], size: int = pydantic.Field(2, le=5)
    ):
        return [line.sku, count, size]

    call = offer(handler)
    assert call({"line": {"sku": "a"}, "count": 1}) == ["a", 1, 2]
    for wrong in ({"count": 0}, {"count": 1, "size": 6}):
        with pytest.raises(InvalidPayload):
            call({"line": {"sku": "a"}, **wrong})
    with pytest.raises(AgentError) as refused:
        call({"line": {"sku": "gone"}, "count": 1})
    assert (refused.value.status, refused.value.extra["reply"]["field"]) == (422, "line.sku")


@pytest.mark.parametrize(
    ("handler", "schema", "result"),
    [
        (lambda text: text, TEXT_SCHEMA, "hi"),
        (lambda request: request, TEXT_SCHEMA, {"text": "hi", "more": 1}),
        (lambda payload: payload, None, {"text": "hi", "more": 1}),
        (lambda **members: members, None, {"text": "hi", "more": 1}),
        (lambda text, **others: [text, others], None, ["hi", {"more": 1}]),
        (functools.partial(lambda prefix, text, more: prefix + text, ">"), None, ">hi"),
    ],
)
def test_handlers_without_hints_get_what_their_parameters_suggest(offer, handler, schema, result):
    assert offer(handler, input_schema=schema)({"text": "hi", "more": 1}) == result


def test_a_query_is_given_only_to_a_handler_that_asks_for_it(offer):
    def needs_an_id(invoice: str):
        raise AssertionError

    assert offer(lambda query: query)(query="多少钱") == "多少钱"
    assert offer(lambda payload: payload)(query="why") == {"query": "why"}
    assert offer(lambda: "ran", effects="read_only")(query="why") == offer(lambda: "ran")() == "ran"
    with pytest.raises(ConfirmationRequired):
        offer(lambda: "ran")(query="why")
    with pytest.raises(InvalidPayload, match="invoice"):
        offer(needs_an_id)(query="how much was INV-7?")


def test_a_misspelt_option_is_refused_and_not_taken_as_left_out(offer):
    def refund(invoice: str, amount: int | Literal["all"] = "all"):
        return amount

    with pytest.raises(InvalidPayload, match="ammount"):
        offer(refund)({"invoice": "INV-7", "ammount": 5})


def test_a_call_parameter_is_no_part_of_the_payload(offer):
    def handler(line: "Line", call: Call):
        return [line.sku, call.capability]

    assert offer(handler)({"sku": "a"}) == ["a", "it"]


@pytest.mark.parametrize(
    "value",
    [
        2**53 + 1,
        -(10**30),
        0.1,
        "你好 🌍 مرحبا\r\n\0",
        "123",
        '{"a": 1}',
        "",
        None,
        False,
        [],
        {"usage": "x"},
    ],
)
def test_values_arrive_exactly_both_ways(offer, value):
    result = offer(lambda value: value)({"value": value})
    assert (result, type(result)) == (value, type(value))


def test_mistakes_in_a_declaration_are_named_where_they_are_made():
    def undefined(order: "Missing"): ...  # noqa: F821
    def opaque(lock: AgentNode): ...

    node = AgentNode("a")
    for function, options, says in [
        (undefined, {"description": "x"}, "Missing"),
        (opaque, {"description": "x"}, "`opaque` cannot be read from JSON"),
        (lambda: 1, {}, "`description` is empty"),
        (lambda: 1, {"description": "x", "efects": "unsafe"}, "Did you mean `effects`"),
    ]:
        with pytest.raises(InvalidRequest, match=says):
            node.capability(**options)(function)
    with pytest.raises(InvalidRequest, match="weight"):
        AgentNode("a", weight=-1)
