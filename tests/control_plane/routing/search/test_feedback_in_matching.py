"""What feedback does to matching, on a small, model-written registry."""

from dataclasses import replace

import pytest

from agent_reach.control_plane.routing.search.entry import Entry

# Each capability's description, and requests for it.
HOME = {
    "lights_on": (
        "Turn on the lights",
        "turn on the lamp",
        "it is too dark in here",
        "switch the kitchen light on",
        "I need some light",
        "lights on please",
        "打开卧室的灯",
    ),
    "lights_off": (
        "Turn off the lights",
        "turn off the lamp",
        "kill the lights",
        "switch the hall light off",
        "make it dark",
        "lights out",
        "把灯关掉",
    ),
    "weather": (
        "Give the weather forecast",
        "will it rain tomorrow",
        "do I need an umbrella",
        "how hot is it outside",
        "is snow on the way",
        "should I take a coat",
        "明天天气怎么样",
    ),
    "music": (
        "Play music",
        "put on some jazz",
        "I want to hear the Beatles",
        "shuffle my playlist",
        "play my favourite song",
        "start that album again",
        "放一首歌",
    ),
    "alarm": (
        "Set an alarm",
        "wake me at six",
        "alarm for 7 am",
        "I must be up by five",
        "get me up in an hour",
        "ring at noon",
        "明早七点叫我起床",
    ),
}
ENTRIES = [Entry("default", "home", name, texts[0]) for name, texts in HOME.items()]
REQUESTS = {request: name for name, texts in HOME.items() for request in texts[1:]}
FILLER = "The river runs past the old mill, and children often play by the water in the afternoon. " * 20


def taught(labels):
    return [
        replace(e, feedback=tuple(q for q, name in labels.items() if name == e.capability)) for e in ENTRIES
    ]


def chosen(index, query, **options):
    found = index.search(query, k=1, **options)
    return found.matches[0].entry.capability if found.matches[0].similarity >= found.threshold else None


@pytest.mark.parametrize(
    ("query", "paraphrase"),
    [
        ("do the usual Friday thing", "can you do our usual thing for Friday"),
        ("will it rain tomorrow", "is it going to rain tomorrow?"),
        ("明天天气怎么样", "明天的天气如何"),
    ],
)
def test_one_piece_moves_a_query_and_its_paraphrase_even_against_the_description(index_of, query, paraphrase):
    before = index_of(ENTRIES)
    after = index_of(taught({query: "music"}), before)
    assert "music" not in [chosen(before, query), chosen(before, paraphrase)]
    assert [chosen(after, query), chosen(after, paraphrase)] == ["music", "music"]


def test_an_unwanted_query_and_its_paraphrase_are_refused_and_its_neighbour_is_not(index_of):
    queries = ["play the national anthem", "please play the national anthem", "play some jazz"]
    assert [chosen(index_of(ENTRIES), query) for query in queries] == ["music"] * 3
    index = index_of(ENTRIES, unwanted=queries[:1])
    assert [chosen(index, query) for query in queries] == [None, None, "music"]


@pytest.mark.parametrize(
    "piece",
    [{"do the usual Friday thing": "music"}, {"turn on the lamp": "lights_on"}, {"wake me at six": "music"}],
)
def test_one_piece_spoils_no_other_query(index_of, piece):
    before, after = index_of(ENTRIES), index_of(taught(piece))
    right = {q: name for q, name in REQUESTS.items() if q not in piece and chosen(before, q) == name}
    assert len(right) > 20
    assert {query: chosen(after, query) for query in right} == right


def test_feedback_with_a_tenth_wrong_still_beats_none(index_of):
    labels = REQUESTS | {"make it dark": "music", "ring at noon": "weather", "lights on please": "alarm"}
    fresh = {
        "it's so dark in this room": "lights_on",
        "switch on the desk lamp": "lights_on",
        "shut the lights off": "lights_off",
        "is an umbrella a good idea": "weather",
        "do I need a jacket": "weather",
        "some Rolling Stones, please": "music",
        "I have to be up at four": "alarm",
        "六点叫醒我": "alarm",
    }
    none, noisy = (
        sum(chosen(index, q) == name for q, name in fresh.items())
        for index in map(index_of, (ENTRIES, taught(labels)))
    )
    assert noisy > none


def test_a_ruled_query_is_far_from_any_threshold(index_of):
    index = index_of(taught({"do the usual Friday thing": "music"}), unwanted=["play some jazz"])
    assert index.search("do the usual Friday thing", k=1).matches[0].similarity > 0.9
    assert index.search("play some jazz", k=1).matches[0].similarity < 0.1


def test_rulings_that_nearly_repeat_each_other_both_hold(index_of):
    labels = {"run scene 41": "music", "run scene 42": "alarm"}
    index = index_of(taught(labels), unwanted=["run scene 43"])
    assert [chosen(index, query) for query in [*labels, "run scene 43"]] == ["music", "alarm", None]


def test_a_ruling_on_a_long_query_leaves_one_with_another_end_alone(index_of):
    ruled, other = FILLER + "Set an alarm for six.", FILLER + "Give me the weather forecast."
    index = index_of(taught({ruled: "music"}))
    assert [chosen(index, ruled), chosen(index, other)] == ["music", "weather"]


def test_a_ruling_never_brings_in_what_is_not_allowed(index_of):
    index = index_of(taught({"will it rain tomorrow": "music"}))
    assert chosen(index, "will it rain tomorrow", allowed=lambda e: e.capability != "music") == "weather"


def test_a_ruling_tells_apart_two_agents_with_the_same_texts(index_of):
    index = index_of([*ENTRIES, replace(ENTRIES[3], agent="radio", feedback=("put on some jazz",))])
    best, second = index.search("put on some jazz", k=2).matches
    assert best.entry.agent == "radio"
    assert sum(best.parts.values()) - sum(second.parts.values()) > 2


def test_paraphrases_have_near_sketches_and_unrelated_requests_do_not(index_of):
    queries = ["will it rain tomorrow", "is it going to rain tomorrow?", "shuffle my playlist"]
    first, paraphrase, unrelated = (index_of(ENTRIES).search(query, k=1).sketch for query in queries)
    assert (first ^ paraphrase).bit_count() <= 16
    assert (first ^ unrelated).bit_count() > 20
