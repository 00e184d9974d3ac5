"""What `Index.search` promises, whatever the texts mean."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_reach.control_plane.routing.search.entry import Entry
from agent_reach.control_plane.routing.search.index import Index

# More look-alikes than are recalled, and one capability that is like none of them.
PRINTERS = [Entry("office", f"printer{n}", "print", f"Print a document on floor {n}") for n in range(60)]
GARDENER = Entry("garden", "gardener", "water", "Water the roses", ("the flowers look dry",), ("outdoor",))
ENTRIES = [*PRINTERS, GARDENER]
QUERY = "print this on floor 7"


@pytest.fixture(scope="module")
def index(index_of):
    return index_of(ENTRIES)


def similarities(found):
    return {match.entry.agent: match.similarity for match in found.matches}


def test_the_filter_applies_before_the_top_is_taken(index):
    assert "gardener" not in similarities(index.search(QUERY, k=20))
    assert list(similarities(index.search(QUERY, k=1, allowed=lambda entry: entry == GARDENER))) == [
        "gardener"
    ]


def test_nothing_to_choose_from_gives_no_matches(index, index_of):
    assert index.search(QUERY, k=5, allowed=lambda entry: False).matches == []
    assert index_of([]).search(QUERY, k=5).matches == []


def test_asking_for_more_matches_does_not_change_the_first(index):
    many = index.search(QUERY, k=100).matches
    assert len(many) == len(ENTRIES)
    assert index.search(QUERY, k=1).matches == many[:1]
    assert many[0].entry.agent == "printer7"


def test_agents_with_the_same_texts_tie_and_cost_each_other_nothing(index, index_of):
    alone = index.search(QUERY, k=1).matches[0]
    twins = [replace(alone.entry, agent=f"twin{n}") for n in range(30)]
    together = index_of([*ENTRIES, *twins])
    assert [match.similarity for match in together.search(QUERY, k=31).matches] == [alone.similarity] * 31
    only_one = together.search(QUERY, k=5, allowed=lambda entry: entry.agent == "twin3")
    assert list(similarities(only_one)) == ["twin3"]


def test_a_tag_settles_a_tie_but_makes_nothing_unrelated_fit(index_of):
    index = index_of([*ENTRIES, replace(PRINTERS[7], agent="colour", tags=("colour",))])
    assert list(similarities(index.search(QUERY, k=2, tags=["colour"]))) == ["colour", "printer7"]
    found = index.search(QUERY, k=100, tags=["outdoor"])
    assert similarities(found)["gardener"] < found.threshold
    assert index.search(QUERY, k=5, tags=["unknown"]) == index.search(QUERY, k=5)


@pytest.mark.parametrize(
    ("change", "query"),
    [({"agent": "big_bertha"}, f"{QUERY} with Big Bertha"), ({"tags": ("彩色",)}, f"{QUERY}，要彩色的")],
)
def test_a_query_that_names_an_agent_or_a_tag_settles_a_tie(index_of, change, query):
    named = replace(PRINTERS[7], **{"agent": "other"} | change)
    index = index_of([*ENTRIES, named])
    assert [match.entry for match in index.search(query, k=2).matches] == [named, PRINTERS[7]]
    assert len(set(similarities(index.search(QUERY, k=2)).values())) == 1


def test_an_agent_named_after_the_job_gains_nothing_on_its_twin(index_of):
    index = index_of([*ENTRIES, replace(PRINTERS[7], agent="print")])
    assert len(set(similarities(index.search(QUERY, k=2)).values())) == 1


def test_building_on_a_previous_index_gives_the_same_and_leaves_it_alone(index, index_of):
    before = index.search(QUERY, k=20)
    changed = [replace(PRINTERS[8], examples=("print it upstairs",)), *ENTRIES[9:]]
    assert index_of(changed, index).search(QUERY, k=20) == index_of(changed).search(QUERY, k=20)
    assert index.search(QUERY, k=20) == before


def test_unchanged_entries_are_not_worked_out_again(encoder, index):
    assert Index.build(encoder, ENTRIES, {}, index).search(QUERY, k=5) == index.search(QUERY, k=5)


def test_threads_get_the_same_answers(index):
    def search(floor):
        return index.search(f"print on floor {floor}", k=3)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(search, range(16))) == [search(floor) for floor in range(16)]


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(query=st.text(st.characters(), min_size=1).filter(str.strip), description=st.text())
def test_any_text_gives_ordered_similarities_that_the_parts_explain(index_of, query, description):
    found = index_of([GARDENER, Entry("default", "odd", "_", description)]).search(query, k=2)
    best, second = found.matches
    assert 1 >= best.similarity >= second.similarity >= 0
    assert (best.similarity >= found.threshold) == (sum(best.parts.values()) >= 0)
