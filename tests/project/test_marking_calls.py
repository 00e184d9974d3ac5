import pytest

from benchmarks.routing.call_cases import Call, Case

ACCEPTED = {"city": ["New York, NY"], "count": ["", 1], "who": ["", {"name": ["Ann"]}]}


@pytest.mark.parametrize(
    ("name", "arguments", "right"),
    [
        ("find", {"city": "new york ny"}, True),
        ("find", {"city": "New York, NY", "count": 1, "who": {"name": "Ann"}}, True),
        ("find", {"city": "New York"}, False),
        ("find", {"city": "New York, NY", "count": True}, False),
        ("find", {"city": "New York, NY", "other": 1}, False),
        ("find", {}, False),
        ("buy", {"city": "New York, NY"}, False),
    ],
)
def test_the_benchmark_counts_only_a_wholly_right_call(name, arguments, right):
    assert Case(0, [], "query", "find", ACCEPTED).is_met_by(Call(name, arguments)) == right
