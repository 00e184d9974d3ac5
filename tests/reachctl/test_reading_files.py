import json
from typing import Any

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agent_reach._servers.model.yaml_file import read_documents, to_yaml
from agent_reach.errors import InvalidRequest, TooLarge
from agent_reach.model.agent import AGENT
from agent_reach.model.codec import Reader

ANYTHING = Reader(dict[str, Any], "document")
DOCUMENT = "name: 发票\nendpoint: http://127.0.0.1:9011/\nmetadata:\n  note: |\n    two\n    lines\n"

SEEDED = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
TEXT = st.text() | st.sampled_from(["no", "007", "1e5", "-.5", "~", "<<", "2027-01-02", "1:30", "😀", "\x85"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)


@pytest.fixture
def read(tmp_path):
    def run(content, reader=ANYTHING, name="file.yaml"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_documents(tmp_path / name, reader)

    return run


@pytest.mark.parametrize(
    "saved",
    [
        DOCUMENT.encode("utf-8-sig"),
        DOCUMENT.encode("utf-16"),
        DOCUMENT.replace("\n", "\r\n"),
        f"\n# a comment\n---\n{DOCUMENT}\n---\n\n",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(read, saved):
    (agent,) = read(saved, AGENT)

    assert (agent.name, agent.metadata) == ("发票", {"note": "two\nlines\n"})


def test_what_looks_like_text_stays_text(read):
    assert read("{a: no, b: 007, c: 1:30, d: 2027-01-02, e: 9007199254740993}") == [
        {"a": "no", "b": "007", "c": "1:30", "d": "2027-01-02", "e": 2**53 + 1}
    ]


def test_lists_and_separators_both_give_several_documents(read):
    assert read("- {a: 1}\n- {a: 2}\n---\na: 3") == [{"a": 1}, {"a": 2}, {"a": 3}]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.yaml", "a: 1\na: 2", "line 2.*`a` appears twice"),
        ("a.json", '{"a": 1, "a": 2}', "`a` appears twice"),
        ("a.yaml", "a:\n\tb: 1", "line 2.*a tab"),
        ("a.json", '{\n"a": }', "line 2"),
        ("a.yaml", "名: 值".encode("gbk"), "UTF-8"),
        ("a.json", '{"a": "发票"}'.encode("gbk"), "UTF-8"),
        ("a.json", '{"a": NaN}', "NaN"),
        ("a.json", '{"a": "\\ud800"}', "UTF-8"),
        ("a.yaml", "a: !!python/name:os.getcwd", "line 1"),
        ("a.yaml", "a: !!bool maybe", "not valid YAML"),
        ("a.yaml", "a: !!timestamp soon", "not valid YAML"),
    ],
)
def test_a_broken_file_is_named_with_the_cause(read, name, content, cause):
    with pytest.raises(InvalidRequest, match=f"{name}.*{cause}"):
        read(content, name=name)


LAUGHS = "l0: &l0 [lol]\n" + "".join(f"l{n + 1}: &l{n + 1} [{f'*l{n},' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.yaml", LAUGHS), ("a.yaml", "a: &a [*a]"), ("a.yaml", "[" * 200 + "]" * 200), ("a.json", "[" * 5000)],
    ids=["aliases", "cycle", "deep-yaml", "deep-json"],
)
def test_a_file_past_a_limit_is_refused_before_it_is_built(read, name, content):
    with pytest.raises(TooLarge):
        read(content, name=name)


@SEEDED
@given(value=VALUES)
def test_what_is_written_reads_back_the_same(read, value):
    document = {"value": value}

    assert read(to_yaml(document)) == [document]
    assert yaml.safe_load(to_yaml(document)) == document
    assert read(json.dumps(document, indent="\t"), name="file.json") == [document]
