import pytest

QUERY = "zorblat the quux, please"


@pytest.fixture(params=["sidecar", "control plane"])
def run(request, ctl, reachctl, control_flags, register):
    register("weather", capability="forecast", description="Give the weather forecast for a city")
    register("billing", capability="refund", description="Refund a paid invoice")
    run = ctl if request.param == "sidecar" else lambda *arguments: reachctl(*control_flags, *arguments)
    yield run
    for kept in listed(run):
        run("feedback", "undo", kept["id"])


def listed(run, *flags):
    return run("feedback", *flags, "-o", "json").json()["feedback"]


def routed(run, query):
    return (run("route", query, "-o", "json").json()["selected"] or {}).get("capability")


def test_feedback_changes_the_route_until_it_is_undone(run):
    assert routed(run, QUERY) is None
    (given,) = listed(run, QUERY, "refund")

    assert routed(run, QUERY) == "refund"
    assert listed(run) == listed(run, "list") == [given]
    assert listed(run, "undo", given["id"]) == [given]
    assert routed(run, QUERY) is None
    assert run("feedback", "undo", given["id"]).status == 3


def test_natural_forms_mean_what_they_say(run):
    for words, meant in [
        ([QUERY, "billing/refund"], ("billing", "refund")),
        (["add", QUERY, "weather", "forecast"], ("weather", "forecast")),
        ([QUERY, "--capability", "refund", "--agent", "billing"], ("billing", "refund")),
        ([QUERY, "--none"], (None, None)),
    ]:
        (given,) = listed(run, *words)
        assert (given["agent"], given["capability"]) == meant
    for words in ([QUERY], [QUERY, "refund", "--none"], ["undo"], ["refund", "my", "last", "invoice"]):
        assert run("feedback", *words).status == 2
    assert len(listed(run, "--undo", QUERY)) == 1


def test_a_file_is_learnt_and_undone_whole(run, tmp_path):
    path = tmp_path / "labels.csv"
    path.write_text(f"query;capability\n{QUERY};refund\nhello there;\n")
    run("feedback", "is it raining?", "forecast")

    assert "Learnt 2 labels" in run("feedback", path).err
    assert [kept["query"] for kept in listed(run, "list", "--none")] == ["hello there"]
    assert "Undid 2 labels" in run("feedback", "undo", "-f", path).err
    assert [kept["query"] for kept in listed(run)] == ["is it raining?"]
