"""What mapping changes, what it leaves, and what it refuses."""

import json
import tracemalloc
from datetime import UTC, datetime
from decimal import Decimal
from urllib.parse import urlencode
from xml.sax.saxutils import escape

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_reach.errors import TooLarge
from agent_reach.http.message import FORM, JSON
from agent_reach.model.agent import PayloadMapping
from agent_reach.sidecar.payload.mapping.coerce import Coercion
from agent_reach.sidecar.payload.mapping.declared import fill_defaults
from agent_reach.sidecar.payload.mapping.fit import fit
from agent_reach.sidecar.payload.redact import paths_for
from agent_reach.sidecar.payload.schemas import Mismatch, find_mismatch, validator_for
from agent_reach.sidecar.payload.shape import Shape

XML = b"application/xml"
INTEGER, NUMBER, STRING, NULL = ({"type": name} for name in ("integer", "number", "string", "null"))
TIME = {"type": "string", "format": "date-time"}
UNIX = {"type": "integer", "format": "unix-time"}
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def record(**properties):
    return {"type": "object", "properties": properties}


def list_of(items):
    return {"type": "array", "items": items}


def fitted(payload, schema=None, content_type=JSON, redact=(), **mapping):
    body = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    validator = validator_for(schema, checks_dates=True)
    result = fit(body, content_type, validator, PayloadMapping(**mapping), paths_for(redact, "payload"))
    return result if isinstance(result, Mismatch) else json.loads(result[0], parse_float=Decimal)


@pytest.mark.parametrize(
    ("schema", "value", "expected"),
    [
        (INTEGER, "7", 7),
        (INTEGER, "-9007199254740993", -(2**53) - 1),
        (NUMBER, "0.10000000000000000001", Decimal("0.10000000000000000001")),
        ({"type": "boolean"}, "false", False),
        ({"enum": [1, 2]}, "2", 2),
        ({"type": ["integer", "string"]}, "007", "007"),
        ({"anyOf": [INTEGER, STRING]}, "7", "7"),
        ({"anyOf": [INTEGER, NUMBER, NULL]}, "7", 7),
        ({"anyOf": [{"const": "auto"}, INTEGER]}, "7", 7),
        ({"allOf": [{"minimum": 1}, INTEGER]}, "7", 7),
        ({"type": "array", "prefixItems": [STRING], "items": INTEGER}, ["1", "2"], ["1", 2]),
        (
            {"patternProperties": {"^n": INTEGER}, "additionalProperties": STRING},
            {"n": "1", "s": "1"},
            {"n": 1, "s": "1"},
        ),
        (TIME, "2025-06-11", "2025-06-11T00:00:00Z"),
        (TIME, "2025-06-11 09:30", "2025-06-11T09:30:00Z"),
        (TIME, "2025-06-11T09:30:00.123456789+0200", "2025-06-11T09:30:00.123456789+02:00"),
        (TIME, "2016-12-31T23:59:60Z", "2016-12-31T23:59:60Z"),
        ({"anyOf": [TIME, NULL]}, "2025-06-11", "2025-06-11T00:00:00Z"),
        ({"anyOf": [STRING, NULL], "format": "date-time"}, "2025-06-11", "2025-06-11T00:00:00Z"),
        ({"anyOf": [TIME, {"type": "string", "format": "date"}]}, "2025-06-11", "2025-06-11"),
        (record(at=TIME, to={"format": "email"}), {"to": "nobody"}, {"to": "nobody"}),
        (UNIX, "2025-06-11", 1749600000),
        (UNIX, "1749600000", 1749600000),
        (UNIX, "1970-01-01", 0),
        ({"type": "integer", "format": "unix-time-ms"}, "1969-12-31T23:59:59.75Z", -250),
    ],
)
def test_a_value_with_one_meaning_is_converted(schema, value, expected):
    assert fitted({"v": value}, record(v=schema)) == {"v": expected}


@pytest.mark.parametrize(
    ("schema", "values", "fix"),
    [
        (INTEGER, ["007", "7.5", " 7", "+7", "1,000", "1_000", "٧", "", "7\n", "2025-06-11"], "whole number"),
        ({"anyOf": [NUMBER, NULL]}, ["007", "NaN", "1e999", ".5", "null"], "leading zero"),
        ({"type": "boolean"}, ["yes", "1"], "true or false"),
        (TIME, ["03/04/2025", "20250611", "June 11", "2025-06-11T09:30.5"], "year first"),
        (TIME, ["2025-02-30", "2025-06-11T25:00", "0000-01-01"], "no such date"),
        (UNIX, ["20250611", "03/04/2025"], "year first"),
        (UNIX, ["2025-06-11T00:00:00.5Z"], "whole number"),
        ({"type": "string", "format": "date"}, ["03/04/2025", "2025-06-11T09:30:00Z"], "2025-06-11"),
        ({"anyOf": [TIME, UNIX]}, ["2025-06-11"], "more than one way"),
        (STRING, [7, True], "string"),
        (list_of(STRING), ["a"], "array"),
    ],
)
def test_any_other_is_refused_with_its_field_and_the_fix(schema, values, fix):
    for value in values:
        mismatch = fitted({"rows": [{"v": value}]}, record(rows=list_of(record(v=schema))))
        assert (mismatch.field, fix in mismatch.problem) == ("rows.0.v", True), (value, mismatch)


def test_a_date_is_in_the_zone_of_the_mapping():
    assert fitted("2025-06-11", TIME, timezone="Asia/Shanghai") == "2025-06-11T00:00:00+08:00"
    assert fitted("2025-06-11", UNIX, timezone="Asia/Shanghai") == 1749600000 - 8 * 3600
    assert fitted("2018-11-04", TIME, timezone="America/Sao_Paulo") == "2018-11-04T01:00:00-02:00"
    assert fitted("1800-01-01", TIME, timezone="Europe/Berlin") == "1799-12-31T23:06:32Z"
    for skipped_or_repeated in ("2025-03-30T02:30", "2025-10-26T02:30"):
        assert "offset" in fitted(skipped_or_repeated, TIME, timezone="Europe/Berlin").problem


@pytest.mark.parametrize(
    "head", [{}, {"$id": "https://example.com/s"}, {"$schema": "http://json-schema.org/draft-07/schema#"}]
)
def test_references_and_tagged_unions_are_followed(head):
    more = {"$ref": "#/definitions/a%20~1node"}
    branches = [
        record(next=more, kind={"const": "n"}, v=INTEGER),
        record(next=more, kind={"const": "t"}, v=TIME),
    ]
    schema = head | record(next=more) | {"definitions": {"a /node": {"oneOf": branches}}}
    payload, expected = {"kind": "t", "v": "2025-06-11"}, {"kind": "t", "v": "2025-06-11T00:00:00Z"}
    for _ in range(12):
        payload, expected = {"next": payload, "kind": "n", "v": "7"}, {"next": expected, "kind": "n", "v": 7}
    assert fitted({"next": payload}, schema) == {"next": expected}


def test_renames_come_before_defaults_and_coercion():
    rename = {"a": "b", "b": "a", "who.id": "customer", "rows": "lines", "rows.*.qty": "rows.*.count.n"}
    payload = {"a": 1, "b": 2, "who": {"id": "7"}, "rows": [{"qty": 1}, {}], "note": None}
    defaults = {"customer": 0, "note": "none", "lines.*.count.n": 9, "options.lang": "en"}
    assert fitted(payload, record(customer=INTEGER), rename=rename, defaults=defaults) == {
        "a": 2,
        "b": 1,
        "customer": 7,
        "lines": [{"count": {"n": 1}}, {"count": {"n": 9}}],
        "note": None,
        "options": {"lang": "en"},
    }


def test_no_value_is_overwritten():
    assert fitted({"a": 1, "b": None}, rename={"a": "b"}).field == "a"
    assert fitted({"a": 1, "b": 2}, rename={"a": "b.c"}).field == "a"
    assert "given too" in fitted({"a": 1, "b": 2}, rename={"a": "c", "b": "c"}).problem
    assert "twice" in fitted(b'{"n": "1", "n": "2"}', record(n=INTEGER)).problem


ORDER = record(id=INTEGER, zip=STRING, lines=list_of(record(sku=STRING, n=INTEGER)), tags=list_of(STRING))
LINE = {"sku": "A", "n": 2}


@pytest.mark.parametrize(
    ("body", "content_type", "expected"),
    [
        (b'<o id="7"><zip>007</zip><tags>a</tags></o>', XML, {"id": 7, "zip": "007", "tags": ["a"]}),
        (b"<o><lines><line><sku>A</sku><n> 2 </n></line></lines></o>", XML, {"lines": [LINE]}),
        (
            b'<o><lines><l sku="A" n="2"/><l sku="A" n="2"/></lines><tags/></o>',
            XML,
            {"lines": [LINE, LINE], "tags": []},
        ),
        (b"<o><lines><sku>A</sku></lines></o>", XML, {"lines": [{"sku": "A"}]}),
        (b"<zip>&lt;<![CDATA[&]]></zip>", b"text/xml", {"zip": "<&"}),
        (b'<o xmlns="urn:a"><sum unit="g">1</sum></o>', XML, {"sum": {"unit": "g", "#text": "1"}}),
        (b'<o xmlns:i="http://www.w3.org/2001/XMLSchema-instance"><x i:nil="true"/></o>', XML, {"x": None}),
        (b'<?xml version="1.0" encoding="ISO-8859-1"?>\r\n<o><zip>\xe9</zip></o>', XML, {"zip": "é"}),
        (b"\xef\xbb\xbf<o><id>7</id></o>", XML + b"; charset=utf-8", {"id": 7}),
        (b"<o/>", XML, {}),
        (b"id=7&zip=0+%C3%A9&tags=a&tags=b\r\n", FORM, {"id": 7, "zip": "0 é", "tags": ["a", "b"]}),
        (b"lines[0][sku]=A&lines[0][n]=2&x[]=1", FORM, {"lines": [LINE], "x": ["1"]}),
        (b'\xef\xbb\xbf{"id": "7"}', FORM, {"id": 7}),
    ],
)
def test_xml_and_forms_become_json(body, content_type, expected):
    assert fitted(body, ORDER, content_type) == expected


@pytest.mark.parametrize(
    ("body", "content_type", "cause"),
    [
        (b'<!DOCTYPE o [<!ENTITY e "x">]><o>&e;</o>', XML, "DTD"),
        (b"<!DOCTYPE o><o/>", XML, "DTD"),
        (b"<o>&e;</o>", XML, "not valid XML"),
        (b'<?xml version="1.0" encoding="nope"?><o/>', XML, "not valid XML"),
        (b"<o>a<b/>c</o>", XML, "mixes text"),
        (b'<o id="1"><id>2</id></o>', XML, "both an attribute"),
        (b"id=1&id=2", FORM, "integer"),
        (b"a=1&a[b]=2", FORM, "both as a value"),
        (b"zip=%ff", FORM, "NAME=VALUE"),
        (b"some words", FORM, "NAME=VALUE"),
        (b'{"id": "7", "x": NaN}', JSON, "not valid JSON"),
        (b'{"id": "7", "x": "\\ud800"}', JSON, "UTF-8"),
    ],
)
def test_a_body_that_would_lose_something_is_refused(body, content_type, cause):
    assert cause in fitted(body, ORDER, content_type).problem


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"<r><p:a/></r>", "unbound prefix"),
        (b'<r><a xmlns:p="u"/><p:a/></r>', "unbound prefix"),
        (b'<r xmlns:p="u" xmlns:q="u" p:a="1" q:a="2"/>', "duplicate attribute"),
        (b'<r><a xmlns="u"/><a/></r>', "two namespaces"),
    ],
)
def test_a_namespace_holds_only_where_it_is_declared(body, cause):
    assert cause in fitted(body, content_type=XML).problem


def test_a_long_namespace_is_not_copied_into_each_name():
    fields = {f"a{n}": "" for n in range(200)}
    body = f'<r xmlns="{"u" * 200_000}">{"".join(f"<{name}/>" for name in fields)}</r>'.encode()
    tracemalloc.start()
    try:
        assert fitted(body, content_type=XML) == fields
        assert tracemalloc.get_traced_memory()[1] < 20 * len(body)
    finally:
        tracemalloc.stop()


def test_defaults_for_each_item_stop_at_the_body_limit():
    with pytest.raises(TooLarge, match="16 MiB"):
        fill_defaults({"lines": [{} for _ in range(17)]}, PayloadMapping(defaults={"lines.*.a": "x" * 2**20}))


def test_a_field_that_a_schema_reaches_by_two_ways_is_converted_at_any_depth():
    node = record(inner={"$ref": "#"}, n=INTEGER)
    validator = validator_for(node | {"allOf": [node]})
    value = {"n": "7"}
    for _ in range(60):
        value = {"inner": value}
    converted = Coercion("UTC", from_markup=False).apply(value, Shape.of(validator))
    assert msgspec.json.encode(converted) == b'{"inner":' * 60 + b'{"n":7}' + b"}" * 60


def test_a_keyword_that_the_draft_ignores_converts_nothing():
    schema = record(a={"$ref": "#/definitions/any", "type": "integer"})
    schema |= {"$schema": "http://json-schema.org/draft-07/schema#", "definitions": {"any": {}}}
    assert fitted({"b": "7"}, schema, rename={"b": "a"}) == {"a": "7"}


def test_a_rule_with_a_star_follows_only_so_many_xml_lists():
    def through(count):
        body = f"<r>{''.join(f'<a{n}><i><s>1</s></i></a{n}>' for n in range(count))}</r>".encode()
        return fitted(body, {"additionalProperties": {"type": "array"}}, XML, redact=("*.i.s",))

    assert through(256) == {f"a{n}": [{}] for n in range(256)}
    assert "over 256" in through(300).problem


@pytest.mark.parametrize("body", ["\f9", "\x1f", "\u00a0{}"])
def test_only_the_spaces_of_json_may_surround_it(body):
    assert "not valid JSON" in fitted(body.encode()).problem


def test_a_byte_order_mark_alone_is_an_empty_body():
    assert fit("\ufeff\n".encode(), JSON, None, PayloadMapping(), ()) == (b"{}", JSON)


def test_markup_has_the_depth_limit_of_json():
    for body, content_type in (b"<a>" * 10_000, XML), (b"a" + b"[a]" * 10_000 + b"=1", FORM):
        with pytest.raises(TooLarge):
            fitted(body, ORDER, content_type)


@pytest.mark.parametrize("rule", ["o.lines.line.pin", "lines.line.pin", "lines.pin", "lines.*.pin"])
def test_redaction_follows_xml_elements_that_json_has_no_name_for(rule):
    body = b"<o><lines><line><sku>A</sku><pin>1</pin></line></lines></o>"
    assert fitted(body, ORDER, XML, redact=(rule,)) == {"lines": [{"sku": "A"}]}


@pytest.mark.parametrize(
    "rule", ["rows.card.pin", "rows.*.card", "rows[0].card.pin", "*.card.*", "lines.code"]
)
def test_redaction_follows_renames(rule):
    rename = {"rows.*.card.pin": "rows.*.code", "rows": "lines"}
    payload = {"rows": [{"card": {"pin": 1}, "n": 2}]}
    assert fitted(payload, redact=(rule,), rename=rename) == {"lines": [{"n": 2}]}


names = st.sampled_from("abc")
numbers = st.from_regex(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]{1,30})?([eE][+-]?[0-9])?", fullmatch=True)
values = st.recursive(
    st.sampled_from(["7", "007", "true", "2025-06-11", "", "x", 7, None, True]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner),
    max_leaves=8,
)
schemas = st.recursive(
    st.sampled_from([INTEGER, NUMBER, STRING, NULL, TIME, UNIX, {"type": "boolean"}, {"title": "any"}]),
    lambda inner: (
        inner.map(list_of)
        | st.dictionaries(names, inner).map(lambda fields: record(**fields))
        | st.dictionaries(
            st.sampled_from(["anyOf", "oneOf", "allOf"]),
            st.lists(inner, min_size=1, max_size=3),
            min_size=1,
            max_size=1,
        )
    ),
    max_leaves=6,
)


@seeded
@given(values, schemas)
def test_what_matches_is_unchanged_and_what_comes_out_matches(value, schema):
    body, validator = json.dumps(value).encode(), validator_for(schema, checks_dates=True)
    result = fit(body, JSON, validator, PayloadMapping(), ())
    if find_mismatch(body, validator) is None:
        assert result == (body, JSON)
    elif not isinstance(result, Mismatch):
        assert find_mismatch(result[0], validator) is None


@seeded
@given(numbers, st.text())
def test_other_numbers_and_strings_stay_exact(number, text):
    body = f'{{"n": "{number}", "same": [{number}], "text": {json.dumps(text)}}}'.encode()
    result, _ = fit(body, JSON, validator_for(record(n=NUMBER)), PayloadMapping(), ())
    assert result.startswith(f'{{"n":{number},"same":[{number}],'.encode())
    assert json.loads(result)["text"] == text


@seeded
@given(st.dates(datetime(1800, 1, 1).date()), st.sampled_from(["UTC", "Asia/Kathmandu", "America/Havana"]))
def test_both_kinds_of_timestamp_are_the_same_moment(day, zone):
    written, unix = (fitted(day.isoformat(), schema, timezone=zone) for schema in (TIME, UNIX))
    assert datetime.fromisoformat(written) == datetime.fromtimestamp(unix, UTC)


@seeded
@given(
    st.integers(), st.lists(st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1), min_size=1)
)
def test_xml_and_forms_give_the_same_json(number, tags):
    expected = {"id": number, "tags": tags}
    xml = f"<o><id>{number}</id>{''.join(f'<tags>{escape(tag)}</tags>' for tag in tags)}</o>"
    assert fitted(xml.encode(), ORDER, XML) == expected
    assert fitted(urlencode(expected, doseq=True).encode(), ORDER, FORM) == expected


paths = st.lists(names, min_size=1, max_size=2).map(".".join)


@seeded
@given(st.dictionaries(paths, paths, max_size=3), paths)
def test_renames_lose_no_value_and_leak_no_redacted_one(rename, rule):
    payload = {outer: {inner: f"<{outer}.{inner}>" for inner in "ab"} for outer in "ab"}
    renamed = fitted(payload, rename=rename)
    if not isinstance(renamed, Mismatch):
        assert str(renamed).count("<") == 4
        assert f"<{rule}" not in str(fitted(payload, redact=(rule,), rename=rename))
