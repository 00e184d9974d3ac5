import pytest

from tests.harness.http_agent import HttpAgent
from tests.harness.problems import problem

AGENTS = {
    "weather": "Give the weather forecast for a city",
    "billing": "Refund a paid invoice, in whole or in part",
    "translator": "Translate text from one language into another",
}


@pytest.fixture
def agents(pair):
    return {
        name: pair.host(name, capability={"name": "run", "description": description})
        for name, description in AGENTS.items()
    }


@pytest.mark.parametrize(
    ("query", "expected"),
    [("will it rain in Berlin tomorrow?", "weather"), ("请把这张发票的钱退给客户", "billing")],
)
def test_words_find_the_agent(pair, agents, query, expected):
    reply = pair.far.send(query=query).json()
    assert (reply["agent"], reply["result"]) == (expected, {"query": query})
    assert 0 < reply["score"] <= 1
    assert pair.far.send(capability="run", query=query).json()["agent"] == expected


def test_nothing_is_called_when_nothing_fits(pair, agents):
    query = "play some jazz in the kitchen"
    assert len(problem(pair.far.send(query=query), 404, "no_route")["candidates"]) == 3
    decision = pair.far.http.post("/v1/route", json={"query": query}).json()
    assert decision["selected"] is None
    assert all("does not fit" in candidate["rejected_reason"] for candidate in decision["candidates"])
    assert not any(agent.requests for agent in agents.values())
    pair.policy(routing={"min_score": 0})
    assert pair.far.send(query=query).status_code == 200


def test_a_route_reflects_what_the_sidecar_has_acknowledged(pair, agents):
    query = {"query": "book me a table for two at an Italian restaurant"}
    assert pair.far.http.post("/v1/route", json=query).json()["selected"] is None
    booking = [{"name": "book_table", "description": "Reserve a table at a restaurant"}]
    pair.far.register(name="host", agent_id="h", endpoint=pair.serve().endpoint, capabilities=booking)
    assert pair.far.http.post("/v1/route", json=query).json()["selected"]["agent"] == "host"
    pair.far.http.delete("/v1/agents/h")
    assert pair.far.http.post("/v1/route", json=query).json()["selected"] is None


def test_load_settles_a_tie_but_never_beats_fit(pair, agents):
    busy = pair.serve()
    busy.health = ({"load": 0.95}, 200)
    forecast = [{"name": "run", "description": AGENTS["weather"], "priority": 5}]
    pair.far.register(name="busy", endpoint=busy.endpoint, health_check={}, capabilities=forecast)
    decision = pair.far.http.post("/v1/route", json={"query": "weather forecast for Oslo"}).json()
    assert [candidate["agent"] for candidate in decision["candidates"][:2]] == ["weather", "busy"]
    assert "busier" in decision["candidates"][1]["rejected_reason"]


def test_with_no_model_names_work_and_words_say_what_to_do(mesh, tmp_path):
    mesh.add_control(
        environment={"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    )
    sidecar = mesh.add_sidecar()
    with HttpAgent() as agent:
        sidecar.register(
            name="a", endpoint=agent.endpoint, capabilities=[{"name": "x", "description": "Say hello"}]
        )
        assert sidecar.send(agent="a").status_code == 200
        assert "routing.model" in problem(sidecar.send(query="say hello"), 503, "unavailable")["detail"]
