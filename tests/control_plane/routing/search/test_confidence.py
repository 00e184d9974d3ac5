import math

import pytest

from agent_reach._servers.model.policy import Policy
from agent_reach._servers.model.ranking import ARGUMENTS_PART, POINTS_PER_LOGIT, Option, is_confident
from agent_reach.control_plane.routing.search.entry import Entry
from agent_reach.control_plane.routing.search.values import count_values


def option(capability, points, **parts):
    similarity = 1 / (1 + math.exp(-points / POINTS_PER_LOGIT))
    return Option("default", "agent", capability, similarity, parts, Policy().routing)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], False),
        ([option("a", 5), option("b", 3)], True),
        ([option("a", 5), option("b", 3), option("c", 3)], False),
        ([option("a", 5), option("a", 5), option("b", 3), option("b", 3)], True),
        ([option("a", 1), option("b", -9)], False),
        ([option("a", 5)], False),
        ([option("a", 9)], True),
        ([option("a", 9, **{ARGUMENTS_PART: -0.3}), option("b", 0)], False),
    ],
    ids=["none", "ahead", "many rivals", "one name", "barely fits", "alone", "alone and clear", "no values"],
)
def test_confidence_needs_a_lead_over_the_bar_and_over_all_rivals(options, expected):
    assert is_confident(options, 0.5) == expected


@pytest.mark.parametrize(
    ("query", "count"),
    [
        ("I'd like a train. Can you book it?", 0),
        ("from New York to Boston on 2027-01-05", 3),
        ("rename notes.txt to 'my old notes'", 2),
        ("查一下订单A-1001和《三体》", 2),
    ],
)
def test_values_are_counted(query, count):
    assert count_values(query) == count


def test_a_request_without_the_required_values_is_marked_and_still_fits(index_of):
    index = index_of([Entry("default", "rail", "book", "Book a train ticket", required=2)])
    bare, full = (index.search(q, k=1) for q in ("book a train", "book a train from Leeds to York"))
    assert ARGUMENTS_PART in bare.matches[0].parts
    assert ARGUMENTS_PART not in full.matches[0].parts
    assert bare.matches[0].similarity > bare.threshold
