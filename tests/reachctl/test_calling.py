import threading

import pytest


def test_a_payload_arrives_byte_for_byte(ctl, register, agent):
    register("parrot", at=1)
    payload = '{"id": 9007199254740993, "price": 1.10, "名": "值"}'

    result = ctl("call", "parrot", "echo", "-d", payload)

    assert agent.requests[0].body == payload.encode()
    assert result.json() == {"id": 2**53 + 1, "price": 1.1, "名": "值"}
    assert "parrot/echo" in result.err


def test_json_is_what_the_sidecar_answers(ctl, mesh, register, tmp_path):
    register("parrot")
    (tmp_path / "body.json").write_text('{"a": 1}\r\n', "utf-8-sig")

    reply = ctl("call", "parrot", "-d", f"@{tmp_path}/body.json", "-o", "json").json()

    assert reply.keys() == mesh.sidecars[0].send(agent="parrot", payload={}).json().keys()
    assert reply["result"] == {"a": 1}


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ([], 2, "Say whom to call"),
        (["parrot", "-d", "{a: 1}"], 2, "not valid JSON"),
        (["parrot", "-d", "@missing.json"], 2, "Cannot read missing.json"),
        (["parrot", "-d", "[" * 200 + "]" * 200], 2, "depth limit"),
        (["parrot", "-d", "[]"], 2, "object"),
        (["parrot", "--timeout", "soon"], 2, "such as 500ms"),
        (["parrot", "--priority", "11"], 2, "priority"),
        (["parrot", "-q", "\udcff"], 2, "not valid UTF-8"),
        (["parot", "-d", "{}"], 3, "Did you mean `parrot`"),
    ],
)
def test_bad_input_is_explained_and_calls_nobody(ctl, register, agent, arguments, status, cause):
    register("parrot", offering={"input_schema": {"type": "object"}})

    result = ctl("call", *arguments)

    assert (result.status, result.out, agent.requests) == (status, "", [])
    assert cause in result.err


def test_an_agents_own_error_is_shown(ctl, register, agent):
    register("clerk")
    agent.behaviour = lambda call: call.reply({"error": "no such invoice"}, 404)

    result = ctl("call", "clerk", "-d", "{}")

    assert result.status == 1
    assert "no such invoice" in result.err


def test_a_timeout_says_that_the_work_may_have_run(ctl, register, agent):
    register("clerk")
    release = threading.Event()
    agent.behaviour = lambda call: release.wait(20) and call.reply({})

    result = ctl("call", "clerk", "-d", "{}", "--timeout", "300ms")
    release.set()

    assert result.status == 6
    assert "may have run" in result.err


def test_a_route_is_the_same_with_and_without_a_sidecar(ctl, reachctl, control_flags, mesh, register):
    register("weather", capability="forecast", description="Give the weather forecast for a city")
    register("billing", capability="refund", description="Refund a paid invoice")
    query = "what is the weather forecast for Paris?"
    expected = mesh.sidecars[0].http.post("/v1/route", json={"query": query}).json()

    assert expected["selected"]["agent"] == "weather"
    assert ctl("route", query, "-o", "json").json() == expected
    assert reachctl(*control_flags, "route", query, "-o", "json").json() == expected
    table, parts, notes = ctl("route", query).out.split("\n\n")
    _, winner, loser = table.splitlines()
    shown = dict(zip(*(line.split()[::-1] for line in parts.splitlines()[:2]), strict=False))
    for name, value in expected["selected"]["parts"].items():
        assert float(shown[name.upper()]) == pytest.approx(value, abs=0.006)
    assert f"{expected['threshold']:.2f}" in notes
    assert winner.split()[1:] == ["weather", "forecast", "chosen"]
    assert expected["candidates"][1]["rejected_reason"] in loser


def test_a_route_that_nothing_fits_shows_the_candidates_and_fails(ctl, register):
    register("billing", capability="refund", description="Refund a paid invoice")

    result = ctl("route", "how tall do giraffes grow?")

    assert result.status == 3
    assert "does not fit" in result.out
