"""Where redaction finds a field, and what it leaves alone."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_reach.errors import InvalidRequest, TooLarge
from agent_reach.http.message import FORM, JSON
from agent_reach.model.limits import MAX_BODY
from agent_reach.sidecar.payload.redact import paths_for, redact_body

PATHS = paths_for(("password", "card.number", "card_number", "pinCode", "rows.*.ssn", "密码"), "result")
USER = {"name": "Ada", "password": "LEAK"}
MULTIPART = b"multipart/form-data; boundary=b"
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def cleaned(body, content_type=JSON):
    return redact_body(body.encode(), content_type, PATHS)[0].decode()


def part(name, value="x"):
    return f'--b\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n{value}\r\n--b--\r\n'


@pytest.mark.parametrize(
    "value",
    [
        json.dumps(USER),
        [{"type": "text", "text": json.dumps(USER, indent=2)}] * 2,
        [{"type": "resource", "resource": {"uri": "u:1", "text": json.dumps(USER)}}],
        {"result": [USER]},
        {"result": json.dumps([USER])},
        {"result": json.dumps({"name": "Ada", "密码": "LEAK"})},
        {"code": "agent_error", "outcome": "finished", "reply": USER},
        {"card": json.dumps({"name": "Ada", "number": "LEAK"})},
        {"name": "Ada", "cardNumber": "LEAK", "card_number": "LEAK", "pin_code": "LEAK"},
    ],
)
def test_a_field_is_found_in_strings_wrappers_and_either_spelling(value):
    text = cleaned(json.dumps(value))
    assert ("Ada" in text, "LEAK" in text) == (True, False)
    assert type(json.loads(text)) is type(value)


@pytest.mark.parametrize(
    "name", ["card[number]", "card%5Bnumber%5D", "card.number", "password[]", "rows[0][ssn]", "密码"]
)
def test_a_forms_nested_names_count(name):
    assert cleaned(f"card[kind]=a&{name}=LEAK", FORM) == "card[kind]=a"
    with pytest.raises(InvalidRequest, match="multipart"):
        cleaned(part(name), MULTIPART)


def test_json_in_a_form_counts():
    assert cleaned('card={"number":1}', FORM) == "card=%7B%7D"
    with pytest.raises(InvalidRequest, match="multipart"):
        cleaned(part("user", json.dumps(USER)), MULTIPART)


@pytest.mark.parametrize(
    "text",
    ['{"password": 1', "{'password': 1}", "{cardNumber: 1}", '{"p\\u0061ssword": NaN}', '<a password="1"/>'],
)
def test_a_name_that_stands_as_a_key_in_what_is_not_json_is_refused(text):
    for body in (text, json.dumps({"result": text})):
        with pytest.raises(InvalidRequest, match="may hold"):
            cleaned(body)


@pytest.mark.parametrize(
    "text",
    [
        "[INFO] reset your password",
        "<p>Your password: safe</p>",
        '"password" is a word',
        '["{ \\"a\\": 1 }"]',
    ],
)
def test_other_text_is_left_alone(text):
    assert cleaned(text) == text
    assert cleaned(part("note", text), MULTIPART) == part("note", text)


@pytest.mark.parametrize("charset", ["utf-16", "utf-16-be", "utf-32"])
def test_a_wide_charset_that_is_not_declared_hides_no_field(charset):
    with pytest.raises(InvalidRequest, match="not UTF-8"):
        redact_body(json.dumps(USER).encode(charset), JSON, PATHS)
    assert redact_body(other := '{"name": "Ada"}'.encode(charset), JSON, PATHS) == (other, JSON)


@pytest.mark.parametrize("charset", ["utf-16", "utf-16-be", "utf-32"])
def test_a_wide_charset_that_is_declared_as_another_hides_no_field(charset):
    with pytest.raises(InvalidRequest, match="not UTF-8"):
        redact_body(json.dumps(USER).encode(charset), JSON + b"; charset=iso-8859-1", PATHS)


@pytest.mark.parametrize("content_type", [FORM, JSON + b"; charset=iso-8859-1"])
def test_a_byte_order_mark_hides_no_field(content_type):
    body, _ = redact_body(json.dumps(USER).encode("utf-8-sig"), content_type, PATHS)
    assert json.loads(body) == {"name": "Ada"}


def test_a_form_may_start_with_a_byte_order_mark():
    assert cleaned("\ufeffpassword=LEAK&name=Ada", FORM) == "name=Ada"


def test_xml_that_curl_calls_a_form_hides_no_field():
    with pytest.raises(InvalidRequest, match="may hold"):
        cleaned("<user><password>LEAK</password></user>", FORM)


def test_a_body_that_outgrows_the_limit_as_utf8_is_refused():
    with pytest.raises(TooLarge, match="16 MiB"):
        redact_body(b"\xe9" * (MAX_BODY // 2 + 1), b"text/plain; charset=latin-1", PATHS)


def without(value, path):
    if isinstance(value, list):
        return [without(item, path) for item in value]
    if not isinstance(value, dict):
        return value
    return {k: without(v, path[1:]) if k == path[0] else v for k, v in value.items() if [k] != path}


names = st.sampled_from(["a", "b", "好"])
values = st.recursive(
    st.sampled_from([None, 2**70, "a", '"', "{a"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner),
    max_leaves=8,
)


@seeded
@given(values, st.lists(names, min_size=1, max_size=3), st.booleans(), st.sampled_from([None, 1]))
def test_the_field_goes_and_nothing_else(value, path, escaped, indent):
    body = json.dumps(value, ensure_ascii=escaped, indent=indent).encode()
    assert json.loads(redact_body(body, JSON, (tuple(path),))[0]) == without(value, path)


@seeded
@given(values, st.data())
def test_json_that_is_cut_anywhere_shows_no_secret(value, data):
    text = json.dumps([{"other": value, "password": "LEAK"}, value])
    cut = text[: data.draw(st.integers(text.index("LEAK") + 4, len(text) - 1))]
    with pytest.raises(InvalidRequest, match="may hold"):
        cleaned(cut)
