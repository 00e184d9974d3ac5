import json

import msgspec
import pytest
from a2a.compat.v0_3 import types as old
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_reach.sidecar.adapters.a2a.progress import TaskProgress
from agent_reach.sidecar.protocols.a2a import legacy, numbers, parts, wire
from agent_reach.sidecar.protocols.a2a.wire import Artifact, Part, Status, Task, Update

quick = settings(derandomize=True, max_examples=60, deadline=None)
words = st.text(max_size=8)
objects = st.dictionaries(st.sampled_from(["query", "parts", "n"]), st.integers() | words).map(
    lambda value: msgspec.Raw(wire.encode(value))
)
some_parts = st.lists(
    st.builds(lambda text, metadata: Part(text, metadata=metadata), words, objects)
    | objects.map(lambda data: Part(data=data))
    | words.map(lambda name: Part(raw="AP8Q", filename=name)),
    min_size=1,
    max_size=4,
)


@quick
@given(some_parts)
def test_parts_come_back_whole_from_a_payload(sent):
    assert parts.put_payload(*parts.take_payload(sent)) == sent


@quick
@given(some_parts, st.sampled_from(sorted({*wire.SETTLED, wire.WORKING, wire.UNSPECIFIED})))
def test_0_3_is_written_as_the_sdk_reads_it_and_loses_nothing(sent, state):
    update = Update(Task("t", Status(state), "c", [Artifact("a", sent)]))
    text = wire.encode(legacy.written(update))
    assert len(old.Task.model_validate_json(text).artifacts[0].parts) == len(sent)
    assert legacy.read_update(msgspec.Raw(text)) == update


@quick
@given(st.integers(-3, 3), st.sampled_from([2**53, -(2**53), 10**15, 10**30]), st.floats(0, 1e300))
def test_only_integers_past_2_53_count_as_rounded(offset, base, number):
    text = json.dumps({'\\"' + "9" * 20: number, "n": [base + offset]})
    assert numbers.rounds(text.encode()) == (abs(base + offset) > 2**53)


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("7.0", "7"),
        ("[-7.00,1E2,1.5e+1]", "[-7,100,15]"),
        ('{"7.0 ":"1e2 ","n":7.0}', '{"7.0 ":"1e2 ","n":7}'),
        ("[7.0,1.10,1e99,1e999,1.0000000000000000001]", "[7,1.10,1e99,1e999,1.0000000000000000001]"),
        (f"[7.0,{2**53}.0,{10**30}]", f"[7,{2**53}.0,{10**30}]"),
        ("[7.0,", "[7.0,"),
    ],
)
def test_whole_doubles_become_integers_and_other_numbers_keep_their_digits(written, read):
    assert numbers.with_integers(written.encode()).decode() == read


@quick
@given(st.lists(words, min_size=1, max_size=6), st.integers(0, 6), st.booleans())
def test_a_stream_cut_anywhere_gives_each_part_once(chunks, cut, keeps_parts):
    progress, fresh = TaskProgress(wire.Conversation(), keeps_parts=keeps_parts), []
    for index, chunk in enumerate(chunks[:cut]):
        added = wire.ArtifactUpdate("t", Artifact("a", [Part(chunk)]), append=index > 0)
        fresh += progress.apply(Update(artifact_update=added))
    whole = Artifact("a", [Part(chunk) for chunk in chunks])
    fresh += progress.apply(Update(Task("t", Status(wire.COMPLETED), "c", [whole])))
    assert [part.text for part in fresh] == chunks
    if keeps_parts:
        assert parts.result_of(progress.result()) == (parts.TEXT, "".join(chunks).encode())
