"""Tries each endpoint and RPC as the wrong tenant, and with a missing, expired and revoked credential."""

import base64
import re
import subprocess

import pytest
from grpc import StatusCode

from agent_reach.sidecar.frontends.http.endpoints import ENDPOINTS
from agent_reach.v1.admin_pb2 import ListInstancesRequest
from agent_reach.v1.routing_pb2 import ListFeedbackRequest, MatchRequest
from tests.harness.mesh import BIN, clean_environment
from tests.harness.waiting import wait_for
from tests.system.tenancy.credentials import Credential, call_rpc
from tests.system.tenancy.rpcs import ITS_OWN, REFUSED, RPCS
from tests.system.tenancy.tenants import FEEDBACK, MISSPELT, PAYROLL, RESULT, USER, WORDS, ClientEnd, leaks
from tests.system.tenancy.ways_in import WAYS_IN

# What needs a thing of the owner's to ask about: how the owner makes one, and gives the path to it.
POSSESSIONS = {
    "GET /v1/tasks/{id}": lambda owner: f"/v1/tasks/{finished_task(owner)}",
    "DELETE /v1/tasks/{id}": lambda owner: f"/v1/tasks/{finished_task(owner)}",
    "DELETE /v1/feedback/{id}": lambda owner: f"/v1/feedback/{feedback(owner)}",
    "DELETE /v1/agents/{agent_id}": lambda owner: f"/v1/agents/{instance(owner)}",
}
ABOUT_THE_SIDECAR = ["GET /v1/doctor", "GET /metrics", "GET /v1/status", "GET /healthz", "GET /readyz"]
TRIED_ALONE = {"PUT /v1/agents", "GET /v1/context/{handle}", "POST /v1/drain"}
NOTHING_TO_HIDE = {
    "GET /openapi.json",  # the same at every sidecar
    "GET /dashboard",  # where the console is, which asks for a token
    "Identity.Locate",  # a port, which a sidecar needs before it can show a certificate
    *("Agent.Invoke", "Agent.InvokeStream"),  # served by agents, not by the mesh
}


def finished_task(owner):
    task = owner.request("POST", "/v1/tasks", json={"agent": PAYROLL.agent, "capability": "hire"}).json()
    assert RESULT in owner.request("GET", f"/v1/tasks/{task['id']}?wait=20s").text
    return task["id"]


def feedback(owner):
    given = {"query": f"more {FEEDBACK}", "capability": "hire"}
    return owner.request("POST", "/v1/feedback", json=given).json()["feedback"][0]["id"]


def instance(owner):
    document = {"name": "temp", "endpoint": owner.sidecar.agents(name=PAYROLL.agent)[0]["endpoint"]}
    return owner.request("PUT", "/v1/agents", json=document).json()["agent_id"]


def test_every_endpoint_and_rpc_is_in_a_table(pytestconfig):
    existing = {"proxy", *(f"{endpoint.method} {endpoint.path}" for endpoint in ENDPOINTS)}
    for file in (pytestconfig.rootpath / "proto").rglob("*.proto"):
        for service, body in re.findall(r"^service (\w+) \{(.*?)^\}", file.read_text(), re.S | re.M):
            existing |= {f"{service}.{method}" for method in re.findall(r"^\s*rpc (\w+)", body, re.M)}
    tried = {*(name for name, _ in WAYS_IN), *POSSESSIONS, *ABOUT_THE_SIDECAR, *TRIED_ALONE, *RPCS}

    assert existing == tried | NOTHING_TO_HIDE, "Add what is new to a table in tests/system/tenancy."


def without_names(text, names):
    """Its words, sorted, since a protobuf map has no order."""
    for name in names:
        text = text.replace(name, "NAME")
    return sorted(re.findall(r"\w+", re.sub(r"[0-9a-f]{32}", "ID", text)))


@pytest.mark.parametrize("way", WAYS_IN, ids=" by ".join)
def test_the_wrong_tenant_is_answered_as_if_there_were_no_such_agent(tenants, way):
    ask = WAYS_IN[way]
    # The owner goes first, which proves the way and fills the caches.
    for owner in (tenants.owner, tenants.bookkeeper):
        served, text = ask(owner, PAYROLL)
        assert served, text
        assert leaks(text), "nothing here could leak"

    with tenants.payroll_untouched():
        for stranger in (tenants.stranger, tenants.greeter):
            real, made_up = ask(stranger, PAYROLL), ask(stranger, MISSPELT)
            assert not real.served
            assert leaks(made_up.text) == []
            assert without_names(real.text, PAYROLL) == without_names(made_up.text, MISSPELT)


@pytest.mark.parametrize("way", WAYS_IN, ids=" by ".join)
def test_a_handle_that_has_ended_or_was_made_up_is_refused(tenants, way):
    with tenants.payroll_untouched():
        for handle in (tenants.ended_handle(), "0" * 32):
            served, text = WAYS_IN[way](ClientEnd(tenants.shared, {"Reach-Context": handle}), PAYROLL)
            assert not served
            assert "handle is unknown" in text


@pytest.mark.parametrize("endpoint", POSSESSIONS)
def test_the_wrong_tenant_cannot_read_or_remove_what_it_has_the_id_of(tenants, endpoint):
    method, ended = endpoint.split()[0], ClientEnd(tenants.shared, {"Reach-Context": tenants.ended_handle()})
    path = POSSESSIONS[endpoint](tenants.bookkeeper)

    for stranger, status in ((tenants.stranger, 404), (tenants.greeter, 404), (ended, 403)):
        for asked in (path, path[:-1]):
            response = stranger.request(method, asked)
            assert (response.status_code, leaks(response.text)) == (status, [])
        assert path.rpartition("/")[2] not in response.text
    assert leaks(tenants.bookkeeper.request(method, path).raise_for_status().text)


@pytest.mark.parametrize("endpoint", ABOUT_THE_SIDECAR)
@pytest.mark.parametrize("stranger", ["stranger", "greeter"])
def test_what_a_sidecar_says_of_itself_names_no_other_tenant(tenants, stranger, endpoint):
    response = getattr(tenants, stranger).request(*endpoint.split())

    assert response.status_code in (200, 403)
    assert leaks(response.text) == []


def test_an_agent_cannot_drain_a_sidecar_that_it_shares(tenants):
    assert tenants.greeter.request("POST", "/v1/drain").status_code == 403
    assert tenants.shared.http.get("/readyz").is_success


def test_the_wrong_tenant_cannot_register_in_anothers_namespace(tenants):
    document = {"name": PAYROLL.agent, "agent_id": PAYROLL.instance, "endpoint": tenants.helpdesk.endpoint}
    for stranger in (tenants.stranger, tenants.greeter):
        for namespace, status in (("treasury", 403), ("supporters", 403), ("support/../treasury", 400)):
            response = stranger.request("PUT", "/v1/agents", json=document | {"namespace": namespace})
            assert response.status_code == status


def test_a_context_is_shown_only_for_its_handle_at_its_own_sidecar(tenants):
    def context(caller, handle):
        return caller.request("GET", f"/v1/context/{handle}")

    owners, strangers = (one.headers["Reach-Context"] for one in (tenants.bookkeeper, tenants.greeter))
    assert context(tenants.bookkeeper, owners).json()["user"] == USER
    assert leaks(context(tenants.greeter, strangers).raise_for_status().text) == []
    assert context(tenants.stranger, owners).status_code == 404
    assert context(tenants.greeter, tenants.ended_handle()).status_code == 404


def test_a_tenants_sidecar_keeps_nothing_of_another_on_disk(tenants):
    def on_disk(sidecar):
        return b"".join(map(readable, (sidecar.data / "routes.json", sidecar.log_file)))

    def readable(file):
        text = file.read_bytes()
        return text + b"".join(map(base64.b64decode, re.findall(rb'"policy":"([^"]*)"', text)))

    wait_for(lambda: "iban" in leaks(on_disk(tenants.treasury)))
    assert leaks(on_disk(tenants.support)) == []


def rpc(tenants, credential, name, request=None):
    request = request or RPCS[name].request_for(tenants)
    return call_rpc(tenants.control, credential, name, request, held_open=name == "Registry.Watch")


def payroll_as_registered(tenants):
    listed = tenants.control.admin("ListInstances", ListInstancesRequest(agent_id=PAYROLL.instance))
    return [(one.key, one.sidecar_id, one.healthy, one.document) for one in listed.instances]


@pytest.mark.parametrize("name", RPCS)
def test_the_control_plane_shows_the_wrong_tenant_nothing_and_lets_it_change_nothing(tenants, keyring, name):
    row, before = RPCS[name], payroll_as_registered(tenants)
    for credential in (one for one in keyring.good["support"] if one.port in row.ports):
        status, answer = rpc(tenants, credential, name)
        asked = leaks(row.request_for(tenants).SerializeToString())
        if row.stranger_gets == REFUSED:
            assert status in (StatusCode.PERMISSION_DENIED, StatusCode.NOT_FOUND), answer
            assert leaks(answer, asked) == []
        else:
            assert (status, leaks(answer)) == (StatusCode.OK, []), answer
    assert payroll_as_registered(tenants) == before != []

    if row.stranger_gets == ITS_OWN:
        owner = next(one for one in keyring.good["treasury"] if one.port in row.ports)
        assert leaks(rpc(tenants, owner, name)[1]), "nothing here could leak"


@pytest.mark.parametrize("name", RPCS)
def test_the_control_plane_refuses_a_missing_expired_or_revoked_credential(tenants, keyring, name):
    for fault, credential in keyring.bad.items():
        status, answer = rpc(tenants, credential, name)
        refusals = {StatusCode.PERMISSION_DENIED}
        if credential.port == "mesh_listen":
            refusals.add(StatusCode.UNAVAILABLE)  # the TLS handshake failed
        if credential.port not in RPCS[name].ports:
            refusals.add(StatusCode.UNIMPLEMENTED)
        assert (status in refusals, leaks(answer)) == (True, []), (fault, answer)


def test_a_read_only_token_reads_only_its_tenant_and_changes_nothing(tenants, keyring):
    reader = Credential("listen", keyring.token("support", read_only=True).token)
    answers = {name: rpc(tenants, reader, name) for name in RPCS}

    assert {name for name, (status, _) in answers.items() if status == StatusCode.OK} == {
        *("Admin.ListInstances", "Admin.ListSidecars", "Admin.GetPolicy", "Records.ListAudit"),
        *("Doctor.Check", "Examples.ListExamples", "Routing.Match", "Routing.ListFeedback"),
        *("Insight.GetTraffic", "Insight.ListCalls", "Console.IssueTicket"),
    }
    assert leaks(b"".join(answer for _, answer in answers.values())) == []


@pytest.mark.parametrize("fault", ["expired", "revoked"])
def test_a_sidecar_with_a_bad_token_does_not_start(tenants, keyring, tmp_path, fault):
    (tmp_path / "token").write_text(keyring.bad[f"{fault} token"].token)
    flags = "--control", tenants.control.address, "--token-file", tmp_path / "token", "--port", "0"
    command = [BIN / "reach-sidecar", *flags, "--data", tmp_path / "data"]
    done = subprocess.run(command, capture_output=True, text=True, env=clean_environment(), timeout=60)

    assert done.returncode == 1
    assert fault in done.stderr


def test_no_way_in_reaches_an_agent_through_a_revoked_sidecar(tenants, keyring):
    caller = ClientEnd(tenants.add_sidecar("treasury"), {})
    assert WAYS_IN["POST /v1/send", "words"](caller, PAYROLL).served
    keyring.revoke("Sidecar", caller.sidecar.http.get("/readyz").json()["sidecar"])
    wait_for(lambda: not caller.send(agent=PAYROLL.agent, capability="hire").is_success)
    wait_for(lambda: caller.request("GET", "/v1/feedback").is_error)

    with tenants.payroll_untouched():
        answers = [ask(caller, PAYROLL).text for ask in WAYS_IN.values()]
    said = caller.request("GET", "/v1/doctor").json()["findings"]
    caller.sidecar.kill()

    # It still has the routes that it was sent before, but gets no result and no feedback.
    assert {RESULT, FEEDBACK}.isdisjoint(leaks("".join(answers)))
    assert any(finding["status"] == "broken" and "was revoked" in finding["detail"] for finding in said)


def test_a_tenant_cannot_ask_in_anothers_name(tenants, keyring):
    for credential in keyring.good["support"]:
        for name, request in (
            ("Routing.Match", MatchRequest(query=WORDS, caller_namespace="treasury")),
            ("Routing.ListFeedback", ListFeedbackRequest(caller_namespace="treasury")),
        ):
            assert rpc(tenants, credential, name, request)[0] == StatusCode.PERMISSION_DENIED
