"""Where a value misses its schema."""

import json

import pytest

from agent_reach.sidecar.payload.schemas import find_mismatch, validator_for

INTEGER = {"type": "integer"}


def mismatch(value, schema):
    return str(find_mismatch(json.dumps(value).encode(), validator_for(schema)))


@pytest.mark.parametrize("keyword", ["anyOf", "oneOf"])
def test_a_fault_deep_in_a_recursive_union_is_found(keyword):
    term = {keyword: [*({"$ref": f"#/$defs/{op}"} for op in "abc"), INTEGER]}
    kinds = {op: {"type": "object", "properties": {"op": {"const": op}, "arg": term}} for op in "abc"}
    value = "text"
    for _ in range(100):
        value = {"op": "c", "arg": value}
    said = mismatch({"a/b %41": value}, {"$defs": kinds, "properties": {"a/b %41": term}})
    assert said == f"`a/b %41`: the value matches none of the schemas under `{keyword}`"


def test_a_union_is_blamed_only_for_its_own_fault():
    schema = {"properties": {"a": {"oneOf": [INTEGER, {"minimum": 5}]}, "b": INTEGER}}
    assert mismatch({"a": 7}, schema).startswith("`a`: the value matches 2 of")
    assert mismatch({"a": 1, "b": ""}, schema).startswith("`b`")


def test_a_union_in_an_embedded_schema_still_refuses():
    schema = {"$defs": {"e": {"$id": "e", "items": {"anyOf": [INTEGER]}}}, "$ref": "e"}
    assert (mismatch([1], schema), mismatch([""], schema)) == ("None", "the value does not match")


def test_a_relative_reference_to_the_root_is_followed():
    assert mismatch([""], {"anyOf": [INTEGER, {"type": "array", "items": {"$ref": "/"}}]}).endswith("`anyOf`")


@pytest.mark.parametrize("charset", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_json_is_utf8(charset):
    assert "not valid JSON" in find_mismatch("{}".encode(charset), validator_for({"type": "object"})).problem
