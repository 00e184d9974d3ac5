import pytest

from agent_reach.reachctl.quality.evaluation import Point
from agent_reach.reachctl.views.evaluation import plot

QUERIES = """query,capability,agent
what is the weather forecast for Paris?,forecast,weather
please refund this paid invoice,refund,
refund the invoice that I paid,forecast,
how tall do giraffes grow?,refund,
who painted the Mona Lisa?,,
give me the weather forecast for Rome,,
"""


@pytest.fixture
def queries(register, tmp_path):
    register("weather", capability="forecast", description="Give the weather forecast for a city")
    register("billing", capability="refund", description="Refund a paid invoice")
    path = tmp_path / "queries.csv"
    path.write_text(QUERIES)
    return path


def test_each_outcome_is_counted_and_nobody_is_called(ctl, reachctl, control_flags, queries, agent):
    report = ctl("eval", queries, "-o", "json").json()

    assert report["outcomes"] == {
        "right": 2,
        "wrong": 1,
        "wrongly_refused": 1,
        "rightly_refused": 1,
        "wrongly_routed": 1,
    }
    assert (report["accuracy"], report["refusal_rate"]) == (0.5, 0.5)
    assert [(c["expected"], c["got"]) for c in report["confused"]] == [
        ("forecast", "refund"),
        (None, "forecast"),
    ]
    assert [miss["line"] for miss in report["misses"]] == [4, 5, 7]
    assert {"threshold": report["threshold"], "accuracy": 0.5, "refusal_rate": 0.5} in report["curve"]
    assert reachctl(*control_flags, "eval", queries, "-o", "json").json()["outcomes"] == report["outcomes"]
    assert not agent.requests


def test_a_floor_fails_the_job(ctl, queries):
    assert ctl("eval", queries, "--min-accuracy", "50%", "--min-refusal", "0.5").status == 0
    for flag in ("--min-accuracy", "--min-refusal"):
        result = ctl("eval", queries, flag, "51")
        assert result.status == 1
        assert "under the floor of 51.00%" in result.err
        assert "2 of 4" in result.out
    assert ctl("eval", queries, "--min-accuracy", "nan").status == 2


def test_an_unregistered_label_is_reported_and_is_no_miss(ctl, queries):
    queries.write_text(QUERIES + "refund my invoice,refnud,\nrefund my invoice,refund,nobody\n")

    result = ctl("eval", queries, "-o", "json")

    assert (result.status, result.json()["accuracy"]) == (0, 0.5)
    assert [one["label"] for one in result.json()["unknown_labels"]] == ["refnud", "nobody/refund"]
    assert "line 8" in result.err
    assert ctl("eval", queries, "--min-accuracy", "0.1").status == 1


def test_the_plot_puts_each_share_at_its_threshold():
    lines = plot([Point(step / 100, 1 - step / 100, step / 100) for step in range(101)], 0.2)
    top, middle = (line.partition("|")[2] for line in (lines[0], lines[5]))

    assert (top[0], top[10], top[50], middle[25]) == ("*", ":", "o", "@")
