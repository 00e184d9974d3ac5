import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_reach.errors import InvalidPayload, InvalidResponse
from agent_reach.sidecar.adapters.grpc.catalog import Catalog
from agent_reach.sidecar.adapters.grpc.transcoding import from_protobuf, has_more_fields, to_protobuf
from tests.harness.grpc_peer import descriptor_set

METHOD = "shop.Billing/GetInvoice"
LONG = 2**53 + 1


@pytest.fixture(scope="module")
def catalog():
    return Catalog(descriptor_set())


def there_and_back(catalog, value):
    return json.loads(
        from_protobuf(to_protobuf(json.dumps(value).encode(), catalog, METHOD), catalog, METHOD)
    )


def test_every_kind_of_field_survives(catalog):
    line = {"unit_count": 0, "price": 2.5, "parts": []}
    invoice = {
        "number": str(LONG),
        "note": "退款",
        "state": "PAID",
        "lines": [line | {"parts": [line]}],
        "by_name": {"a": line},
        "scan": "AAH/",
        "due": "2025-06-11T00:00:00Z",
        "extra": {"a": [1.5, None, "x"]},
        "parent": str(-LONG),
        "company": 0,
    }
    assert there_and_back(catalog, invoice) == invoice
    assert there_and_back(catalog, {"number": LONG})["number"] == str(LONG)
    assert there_and_back(catalog, {"byName": {"a": {"unitCount": 3}}})["by_name"]["a"]["unit_count"] == 3


@pytest.mark.parametrize(
    ("payload", "field"),
    [
        ({"numbr": 1}, "numbr"),
        ({"number": 2**63}, "number"),
        ({"number": f"{LONG}.0"}, "number"),
        ({"number": float(LONG)}, "number"),
        ({"state": "LOST"}, "state"),
        ({"state": 1.5}, "state"),
        ({"lines": [{}, {"parts": [{"unit_count": "many"}]}]}, "lines.1.parts.0.unit_count"),
        ({"lines": [{"price": LONG}]}, "lines.0.price"),
        ({"lines": [""]}, "lines.0"),
        ({"lines": {}}, "lines"),
        ({"by_name": {"a": {"unit_count": 1, "unitCount": 2}}}, "by_name.a.unitCount"),
        ({"scan": "not base64!"}, "scan"),
        ({"due": "03/04/2025"}, "due"),
        ({"extra": {"ids": [LONG]}}, "extra.ids.0"),
        ({"company": -1}, "company"),
        ({"person": "Li", "company": 7}, ""),
        ([], ""),
    ],
)
def test_what_does_not_fit_is_refused_with_its_field(catalog, payload, field):
    with pytest.raises(InvalidPayload) as refusal:
        there_and_back(catalog, payload)
    assert (refusal.value.extra["field"], refusal.value.outcome) == (field, "not_started")


KEYS = st.sampled_from(
    [
        "number",
        "note",
        "state",
        "lines",
        "by_name",
        "scan",
        "due",
        "extra",
        "parent",
        "company",
        "price",
        "parts",
    ]
)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=4)
VALUES = st.recursive(SCALARS, lambda v: st.lists(v, max_size=2) | st.dictionaries(KEYS, v), max_leaves=4)


@settings(derandomize=True, deadline=None, max_examples=250)
@given(st.dictionaries(KEYS, VALUES, max_size=1))
def test_any_json_is_refused_or_has_a_stable_form(catalog, payload):
    try:
        once = there_and_back(catalog, payload)
    except InvalidPayload:
        return
    assert there_and_back(catalog, once) == once


def test_a_reply_of_another_shape_is_invalid(catalog):
    with pytest.raises(InvalidResponse, match="descriptors match"):
        from_protobuf(b"\xff\xff", catalog, METHOD)


@pytest.mark.parametrize(
    ("invoice", "values"),
    [
        ({"note": "x" * 100_000}, 1),
        ({"lines": [{"price": 1, "parts": [{}] * 9}] * 10}, 110),
        ({"by_name": {str(n): {"price": 1} for n in range(10)}}, 20),
        ({"extra": {"list": [1] * 10}}, 23),
    ],
)
def test_a_reply_is_weighed_by_its_values_not_its_bytes(catalog, invoice, values):
    wire, kind = (
        to_protobuf(json.dumps(invoice).encode(), catalog, METHOD),
        catalog.method(METHOD).output_type,
    )
    assert has_more_fields(values - 1, wire, kind)
    assert not has_more_fields(values, wire, kind)
