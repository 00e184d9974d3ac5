"""Good model-written examples help, and a weak model's change nothing."""

from dataclasses import replace

import pytest

from tests.control_plane.routing.search.test_feedback_in_matching import ENTRIES, HOME, REQUESTS, chosen

WEAK = {
    "off topic": ("what is the capital of Peru", "convert ten miles to kilometres", "这个合同有什么风险"),
    "generic": ("can you help me with this?", "please do it for me", "帮我处理一下"),
    "repeated": ("play my favourite song", "Play my favourite song.", "play my favourite song!"),
    "copies": ("Play music", "Please play music", "I want to play music"),
    "a sibling's": HOME["alarm"][1:],
    "mostly bad": ("put on some jazz", "wake me at six", "will it rain tomorrow", "Play music", "thanks"),
}


def written(**examples):
    return [replace(entry, written=examples.get(entry.capability, ())) for entry in ENTRIES]


def scores(index):
    return [[(m.entry.capability, m.similarity) for m in index.search(q, k=5).matches] for q in REQUESTS]


def test_good_ones_route_requests_that_the_descriptions_miss(index_of):
    fresh = {"do I need a raincoat": "weather", "some Rolling Stones, please": "music", "六点叫醒我": "alarm"}
    helped = index_of(written(**{name: texts[1:] for name, texts in HOME.items()}))
    assert {query: chosen(helped, query) for query in fresh} == fresh
    assert {query: chosen(index_of(ENTRIES), query) for query in fresh} != fresh


@pytest.mark.parametrize("kind", WEAK)
def test_weak_ones_change_no_score(index_of, kind):
    assert scores(index_of(written(music=WEAK[kind]))) == scores(index_of(ENTRIES))


def test_ones_written_for_two_capabilities_count_for_neither(index_of):
    both = ("do something about the lamp", "change the kitchen light")
    assert scores(index_of(written(lights_on=both, lights_off=both))) == scores(index_of(ENTRIES))


def test_they_are_judged_again_when_the_capability_that_they_fit_arrives(index_of):
    entries = written(music=("play the alarm sound at six", "set an alarm with a song for 7 am"))
    before = index_of([entry for entry in entries if entry.capability != "alarm"])
    assert scores(before) != scores(index_of([entry for entry in ENTRIES if entry.capability != "alarm"]))
    assert scores(index_of(entries, before)) == scores(index_of(ENTRIES))
