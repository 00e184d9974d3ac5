import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_reach.errors import InvalidRequest
from agent_reach.reachctl.quality.label_file import read_labels

LABELS = [("退款, please", "refund"), ("hello", None)]


def read(folder, content, *encoding):
    path = folder / "labels"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [(label.wanted.query, label.wanted.capability) for label in read_labels(path, *encoding)]


@pytest.mark.parametrize(
    "content",
    [
        'query,capability\n"退款, please",refund\nhello,\n',
        '\ufeffQuery , Capability\r\n\r\n"退款, please", refund \r\n,\r\nhello,NULL',
        '```csv\nquery,capability\n"退款, please",refund\nhello,\n```',
        "sep=;\nMy tests;;\nid;capability;query;\n1;refund;退款, please;\n2;;hello;\n",
        "query\tcapability\r退款, please\trefund\rquery\tcapability\r# small talk\rhello\t\r",
        '{"query": "退款, please", "capability": "refund", "id": 1}\n\n'
        '{"query": "hello", "capability": null}',
        '\ufeff// tests\r\n[{"query": "退款, please",\r\n "capability": "refund"},\r\n'
        '{"query": "hello", "capability": ""}]',
    ],
)
def test_files_as_people_save_them_read_alike(tmp_path, content):
    assert read(tmp_path, content) == LABELS


def test_another_encoding_is_named_and_never_guessed(tmp_path):
    content = 'query,capability\n"退款, please",refund\nhello,\n'.encode("gb18030")

    with pytest.raises(InvalidRequest, match="--encoding"):
        read(tmp_path, content)
    assert read(tmp_path, content, "gb18030") == LABELS


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", "holds no queries"),
        ("hello,refund\n", "header"),
        ("query,capability\nwell, hello,refund\n", "line 2: more cells"),
        ('query,capability\n"two\nlines",a\nhello\n', "line 4: there is no `capability`"),
        ('query,capability\n"hello,refund\nbye,leave\n', "line 2: not valid CSV"),
        ("query,capability\n,refund\n", "no `query`"),
        ("query,capability,agent\nhello,,billing\n", "an `agent` but no"),
        ('\n{"query": "hello", "capabilty": "refund"}', "line 2: there is no `capability`"),
        ('{"query": "a", "capability": "b", "capability": "c"}', "twice"),
        ('{"query": "a", "capability": ["b"]}', "must be valid text"),
        ('{"query": "a", "capability": "b"}\n{"query": "a", "cap', "line 2: not valid JSON"),
    ],
)
def test_a_mistake_is_refused_with_its_line(tmp_path, content, said):
    with pytest.raises(InvalidRequest, match=said):
        read(tmp_path, content)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.text('ab,;"\t\n #{[中').map(str.strip).filter(bool), st.sampled_from(["refund", "a/b", None])
        ),
        min_size=1,
    ),
    st.sampled_from(",;\t"),
)
def test_whatever_a_writer_wrote_is_read_back(tmp_path_factory, labels, delimiter):
    folder, table = tmp_path_factory.getbasetemp(), io.StringIO()
    csv.writer(table, delimiter=delimiter).writerows([("query", "capability"), *labels])
    lines = "\n".join(json.dumps({"query": query, "capability": name}) for query, name in labels)

    assert read(folder, table.getvalue()) == read(folder, lines) == labels
