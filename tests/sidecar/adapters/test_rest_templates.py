import json
from urllib.parse import parse_qsl, unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_reach.errors import InvalidPayload, TooLarge
from agent_reach.model.agent import HttpTemplate
from agent_reach.sidecar.adapters.rest.template import Template
from tests.harness.problems import problem

AWKWARD = st.lists(
    st.sampled_from([*"./\\%?#&=; +{}", "..", "%2e", "%2F", "\r\n", "\0", "中", "／"])
    | st.characters(codec="utf-8"),
    max_size=5,
).map("".join)


def filled(payload, endpoint=b"/api/", **template):
    text = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    return Template(HttpTemplate(**template), endpoint, ()).fill(text)


@given(AWKWARD)
@settings(derandomize=True, max_examples=300, deadline=None)
def test_a_value_is_one_step_of_the_path_or_is_refused(value):
    try:
        target = filled({"id": value}, path="/a/{id}/b").target.decode("ascii")
    except InvalidPayload:
        assert value.partition(";")[0] in ("", ".", "..") or not value.isprintable() or {*value} & {*"/\\"}
    else:
        assert unquote(target).split("/") == ["", "api", "a", value, "b"]
        assert not {*target} & {*"?#; \r\n"}
        assert value not in ("", ".", "..")


@given(AWKWARD)
@settings(derandomize=True, max_examples=200, deadline=None)
def test_a_value_is_one_parameter_and_one_header(value):
    query = filled({"v": value}, path="?a={v}&b=1").target.decode("ascii").partition("?")[2]
    assert parse_qsl(query, keep_blank_values=True) == [("a", value), ("b", "1")]
    try:
        lines = filled({"v": value}, method="GET", headers={"X-V": "{v}"}).header_lines
    except InvalidPayload:
        assert not value.isalnum() or not value.isascii()
    else:
        assert lines.decode("ascii").splitlines() == [f"x-v: {value}"]


@pytest.mark.parametrize(
    ("template", "payload", "target", "body"),
    [
        ({"path": "/发票/{号}"}, {"号": "é"}, "/api/%E5%8F%91%E7%A5%A8/%C3%A9", b"{}"),
        (
            {"path": "/{id}"},
            b'\xef\xbb\xbf{"id":9007199254740993,"n":1.10}',
            "/api/9007199254740993",
            b'{"n":1.10}',
        ),
        (
            {"path": "/x?t={t}&a={a?}&b={b?}"},
            {"t": [1, True, "c"], "a": None},
            "/api/x?t=1&t=true&t=c",
            b"{}",
        ),
        ({"path": "/x", "endpoint": b"/api?v=1", "method": "GET"}, {}, "/api/x?v=1", b""),
        ({"path": "/{id}", "method": "DELETE"}, {"id": 1}, "/api/1", b""),
        ({"path": "/{id}", "body": "lines"}, {"id": 1, "lines": [1]}, "/api/1", b"[1]"),
        ({"body": "lines?"}, b"", "/api/", b""),
        ({"method": "PUT"}, [1], "/api/", b"[1]"),
        (
            {"headers": {"Content-Type": "application/x-www-form-urlencoded"}},
            {"a": ["&", 2]},
            "/api/",
            b"a=%26&a=2",
        ),
    ],
)
def test_where_each_field_goes(template, payload, target, body):
    request = filled(payload, **template)
    assert (request.target.decode(), request.body) == (target, body)


@pytest.mark.parametrize(
    ("template", "payload", "field"),
    [
        ({"path": "/{a}{b}"}, {"a": ".", "b": "."}, "a"),
        ({"path": "/%{a}"}, {"a": "2f"}, "a"),
        ({"path": "/{a}"}, {"a": [1]}, "a"),
        ({"path": "/{a}"}, {"a": None}, "a"),
        ({"path": "/{a}"}, b'{"a": "\xff"}', "a"),
        ({"path": "/{a}"}, [1], ""),
        ({"path": "?a={a}"}, {"a": [{}]}, "a"),
        ({"path": "?limit={limit?}", "method": "GET"}, {"limt": 1}, "limt"),
        ({"method": "GET"}, {"query": "in words"}, "query"),
        ({"body": "lines"}, {}, "lines"),
    ],
)
def test_a_payload_that_cannot_fill_it_names_the_field(template, payload, field):
    with pytest.raises(InvalidPayload) as refused:
        filled(payload, **template)
    assert refused.value.extra["field"] == field


def test_a_url_has_a_limit():
    with pytest.raises(TooLarge, match="64 KiB"):
        filled({"a": [1] * 100_000}, path="?a={a}")


def test_a_call_becomes_the_request_and_a_refused_one_starts_nothing(pair):
    http = {"method": "PUT", "path": "/{id}?lang={lang?}", "headers": {"X-Tenant": "t-{tenant}"}}
    agent = pair.host("a", lambda call: call.reply(call.command), capability={"http": http})
    key = {"Idempotency-Key": "templated"}
    for payload in [{"tenant": 1}, {"id": "../x", "tenant": 1}, {"id": 1, "tenant": "a\r\nX: y"}] * 3:
        problem(pair.near.send(key, agent="a", payload=payload), 422, "invalid_payload")
    assert not agent.requests

    # So many values are parsed in another process.
    payload = {"id": "a b", "lang": "zh", "tenant": 7, "lines": [123456] * 200_000}
    assert pair.near.send(key, agent="a", payload=payload).json()["result"] == "PUT"
    (seen,) = agent.requests
    assert (seen.path, list(json.loads(seen.body))) == ("/invoke/a%20b?lang=zh", ["lines"])
    assert (seen.headers["X-Tenant"], seen.headers["Idempotency-Key"]) == ("t-7", "templated")


def test_a_bad_template_is_refused_at_registration(pair):
    paths = ["x", "/../x", "/%2e%2e", "/{a", "/{}", "/{a?}", "/x#y", "/x?{a}=1"]
    names = [
        "Host",
        "Reach-Caller",
        "reach_caller",
        "Idempotency-Key",
        "Content-Length",
        "baggage",
        "a b",
        "{a}",
    ]
    headers = [{name: "{a}"} for name in names]
    headers += [{"X": "a\r\nb"}, {"Authorization": "Bearer s"}, {"Content-Type": "text/xml"}]
    endpoint = pair.serve().endpoint
    for http in [*({"path": p} for p in paths), *({"headers": h} for h in headers), {"body": "{a}"}]:
        document = {
            "name": "a",
            "endpoint": endpoint,
            "capabilities": [{"name": "c", "description": "d", "http": http}],
        }
        refused = problem(pair.far.http.put("/v1/agents", json=document), 400, "invalid_request")
        assert refused["field"] == "capabilities[0].http", http
