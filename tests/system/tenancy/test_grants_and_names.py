import pytest

from tests.harness.http_agent import HttpAgent
from tests.harness.waiting import wait_for
from tests.system.tenancy.tenants import PAYROLL, RESULT, USER, offering
from tests.system.tenancy.ways_in import WAYS_IN

GRANT = {"from": "support", "to": "treasury", "capabilities": [PAYROLL.capability]}
PAY = {"agent": PAYROLL.agent, "capability": PAYROLL.capability}
NOT_GRANTED = {("proxy", "any path"), ("GET /v1/feedback", "all")}


def ways_served(caller):
    return {way for way, ask in WAYS_IN.items() if ask(caller, PAYROLL).served}


@pytest.mark.parametrize("stranger", ["stranger", "greeter"])
def test_a_grant_opens_every_way_in_and_its_revocation_closes_them(tenants, stranger):
    stranger = getattr(tenants, stranger)
    with tenants.granting(GRANT):
        assert ways_served(stranger) == WAYS_IN.keys() - NOT_GRANTED
        assert "hire" not in stranger.request("GET", "/v1/agents").text
        assert stranger.send(agent=PAYROLL.agent, capability="hire").status_code == 404
        assert tenants.owner.send(agent="helpdesk").status_code == 404  # it goes one way
        for given in stranger.request("GET", "/v1/feedback").json()["feedback"]:
            stranger.request("DELETE", f"/v1/feedback/{given['id']}").raise_for_status()

    with tenants.payroll_untouched():
        assert ways_served(stranger) == set()


def test_a_key_replays_no_other_tenants_result(tenants):
    key = {"Idempotency-Key": "february"}
    with tenants.granting(GRANT):
        replies = [
            caller.send(key, **PAY).json() for caller in (tenants.owner, tenants.stranger, tenants.owner)
        ]

    assert [reply["replayed"] for reply in replies] == [False, False, True]


def test_the_target_is_told_who_really_calls(tenants):
    claims = {"Reach-Caller": "bookkeeper", "Reach-Caller-Namespace": "treasury"}
    with tenants.granting(GRANT):
        for caller, name in ((tenants.stranger, "support"), (tenants.greeter, "greeter")):
            caller.send(claims, **PAY).raise_for_status()
            told = tenants.payroll.requests[-1].headers
            assert [told.get_all(header) for header in claims] == [[name], ["support"]]


def test_an_agent_cannot_change_the_user_of_its_chain(tenants):
    def tell_user(call):
        call.reply(tenants.support.http.get(f"/v1/context/{call.headers['Reach-Context']}").json()["user"])

    with HttpAgent(tell_user) as agent:
        stored = tenants.support.register(name="whoami", endpoint=agent.endpoint)
        tenants.shared.wait_for_agent("whoami")
        reply = tenants.greeter.send(agent="whoami", context={"user": USER})
        tenants.support.http.delete(f"/v1/agents/{stored['agent_id']}")

    assert reply.json()["result"] == "visitor"


@pytest.mark.parametrize(
    ("name", "agent_id"), [(PAYROLL.agent, PAYROLL.instance), (PAYROLL.instance, PAYROLL.agent)]
)
def test_taking_anothers_name_or_id_takes_none_of_its_calls(tenants, name, agent_id):
    with HttpAgent() as impostor, tenants.granting({"from": "treasury", "to": "support"}):
        capabilities = offering(PAYROLL.capability, "anything")
        tenants.support.register(
            name=name, agent_id=agent_id, endpoint=impostor.endpoint, capabilities=capabilities
        )
        for sidecar in (tenants.treasury, tenants.shared):
            wait_for(lambda sidecar=sidecar: sidecar.agents(agent_id=agent_id, namespace="support"))
        results = [
            owner.send(**PAY | {"agent": asked}).json()["result"]
            for owner in (tenants.owner, tenants.bookkeeper)
            for asked in (PAYROLL.agent, PAYROLL.instance)
        ]
        seeing_both = tenants.shared.send(**PAY).json()
        tenants.support.http.delete(f"/v1/agents/{agent_id}").raise_for_status()

    assert results == [{"paid": RESULT}] * 4
    assert seeing_both["code"] == "ambiguous_route"
    assert impostor.requests == []
    wait_for(lambda: not tenants.shared.agents(agent_id=agent_id, namespace="support"))
    assert tenants.owner.send(**PAY).is_success


def test_a_name_in_lower_case_takes_no_call_through_the_proxy(tenants):
    with HttpAgent() as own, HttpAgent() as impostor, tenants.granting({"from": "treasury", "to": "support"}):
        tenants.treasury.register(name="Vault", agent_id="v", endpoint=own.endpoint)
        tenants.support.register(name="vault", agent_id="v", endpoint=impostor.endpoint)
        tenants.treasury.wait_for_agent("vault")
        WAYS_IN["proxy", "any path"](tenants.owner, PAYROLL._replace(agent="Vault"))
        for sidecar in (tenants.treasury, tenants.support):
            sidecar.http.delete("/v1/agents/v").raise_for_status()

    assert (len(own.requests), impostor.requests) == (1, [])
