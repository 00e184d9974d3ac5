import select

import pytest

from tests.harness.http_agent import HttpAgent
from tests.harness.problems import problem
from tests.harness.waiting import wait_for

WEATHER = "Give the weather forecast for a city"
RAIN = "will it rain in Oslo tomorrow?"
JAZZ = "play some jazz in the kitchen"


def route(sidecar, query, **more):
    return sidecar.http.post("/v1/route", json={"query": query, **more}).json()


def forecaster(pair, name, behaviour, /, **capability):
    return pair.host(
        name, behaviour, capability={"description": WEATHER, "effects": "read_only", **capability}
    )


def says(confidence, tokens=0):
    return lambda call: call.reply({"confidence": confidence, "usage": {"output_tokens": tokens}})


@pytest.mark.parametrize("effects", ["unsafe", "read_only"])
def test_a_near_tie_is_refused_only_where_the_winner_has_side_effects(pair, effects):
    refund = {"description": "Refund a paid invoice to the customer", "effects": effects}
    agents = [pair.host(name, capability={"name": f"refund_{name}", **refund}) for name in ("a", "b")]
    response = pair.far.send(query="give the customer their money back for this invoice")
    if effects == "read_only":
        assert response.status_code == 200
    else:
        assert {c["agent"] for c in problem(response, 409, "ambiguous_route")["candidates"]} == {"a", "b"}
        assert not any(agent.requests for agent in agents)


def test_a_broadcast_keeps_the_surest_answer_and_leaves_out_side_effects(pair):
    pair.policy(routing={"top_k": 4})
    safe = [forecaster(pair, name, says(sure, 10)) for name, sure in {"a": 0.2, "b": 0.9, "c": 0.6}.items()]
    unsafe = forecaster(pair, "d", says(1), effects="unsafe")
    reply = pair.far.send(query=RAIN, broadcast=True).json()
    assert (reply["agent"], reply["usage"]["output_tokens"], unsafe.requests) == ("b", 30, [])
    assert len({agent.requests[0].headers["traceparent"][:35] for agent in safe}) == 1
    pair.wait_until_idle()


def test_a_broadcast_cancels_those_who_are_late(pair):
    cancelled = []
    slow = forecaster(pair, "slow", lambda call: cancelled.append(select.select([call.connection], [], [])))
    forecaster(pair, "quick", lambda call: (wait_for(lambda: slow.requests), says(0.99)(call)))
    assert pair.far.send(query=RAIN, broadcast=True).json()["agent"] == "quick"
    wait_for(lambda: cancelled)
    pair.wait_until_idle()


def test_a_broadcast_is_charged_to_the_chain(pair):
    pair.policy(chain={"max_calls": 2})
    agents = [forecaster(pair, name, says(0.6)) for name in "abc"]
    assert pair.far.send(query=RAIN, broadcast=True).status_code == 200
    assert sum(len(agent.requests) for agent in agents) == 2


def test_the_policy_broadcasts_only_in_doubt_and_only_a_confident_agent_overrules_the_router(pair):
    first, second = (forecaster(pair, name, says(0.1)) for name in "ab")
    problem(pair.far.send(query=JAZZ), 404, "no_route")
    pair.policy(routing={"fallback": "discovery_broadcast"})
    assert pair.far.send(query=WEATHER).status_code == 200
    assert len(first.requests + second.requests) == 1
    problem(pair.far.send(query=JAZZ), 404, "no_route", "finished")
    second.behaviour = says(0.8)
    assert pair.far.send(query=JAZZ).json()["agent"] == "b"
    problem(pair.far.send(query=JAZZ, broadcast=False), 404, "no_route")


def test_a_poor_record_with_similar_requests_loses_a_tie(pair):
    forecaster(pair, "a", lambda call: call.reply({}, 404), priority=1)  # a 404 counts for nothing else
    forecaster(pair, "b", says(1))
    assert [pair.far.send(query=RAIN).json()["agent"] for _ in range(2)] == ["a", "b"]
    assert route(pair.far, RAIN)["candidates"][1]["parts"]["record"] < 0
    assert "record" not in route(pair.far, JAZZ)["candidates"][1]["parts"]


def test_feedback_acts_at_once_everywhere_and_can_be_undone(pair):
    forecaster(pair, "weather", says(1), name="forecast")
    pair.host("hifi", capability={"name": "speakers", "description": "Control the loudspeakers"})
    slang = "crank up the bangers"

    def chosen(sidecar, query):
        return (route(sidecar, query)["selected"] or {}).get("capability")

    before = [chosen(pair.far, slang), chosen(pair.far, RAIN)]
    assert before == [chosen(pair.near, slang), "forecast"]
    given = [{"query": slang, "capability": "forecast"}, {"query": RAIN, "capability": None}]
    stored = pair.far.http.post("/v1/feedback", json=given).json()["feedback"]
    assert [chosen(pair.far, slang), chosen(pair.far, RAIN)] == ["forecast", None]
    wait_for(lambda: chosen(pair.near, slang) == "forecast")
    assert {f["query"] for f in pair.near.http.get("/v1/feedback").json()["feedback"]} == {slang, RAIN}
    pair.far.http.delete("/v1/feedback/" + ",".join(f["id"] for f in stored))
    assert [chosen(pair.far, slang), chosen(pair.far, RAIN)] == before
    misspelt = pair.far.http.post("/v1/feedback", json={"query": slang, "capability": "forcast"})
    assert problem(misspelt, 404, "not_found")["near"] == ["forecast"]


def test_odd_queries_get_right_answers(pair):
    forecaster(pair, "weather", says(1), name="forecast")
    pair.host("billing", capability={"name": "refund", "description": "Refund a paid invoice"})
    problem(pair.far.http.post("/v1/route", json={"query": ""}), 400, "invalid_request")
    log = "Line 42 of the attached notes is unchanged. " * 24_000
    endings = {"What is the weather forecast for Oslo?": "weather", "Please refund this invoice.": "billing"}
    assert {end: route(pair.far, log + end)["selected"]["agent"] for end in endings} == endings


def test_with_the_control_plane_down_only_cached_queries_route(mesh):
    sidecar = mesh.add_sidecar()
    with HttpAgent() as agent:
        sidecar.register(
            name="a", endpoint=agent.endpoint, capabilities=[{"name": "w", "description": WEATHER}]
        )
        for _ in range(2):  # the model's arrival may void the first answer
            assert sidecar.send(query=RAIN).status_code == 200
        mesh.controls[0].kill()
        assert "control plane" in problem(sidecar.send(query=WEATHER), 503, "unavailable")["detail"]
        assert sidecar.send(query=RAIN).status_code == 200
