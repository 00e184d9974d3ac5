import re
from pathlib import Path

import httpx
import pytest

from agent_reach.control_plane.console import site
from agent_reach.control_plane.identity import sessions
from agent_reach.control_plane.identity.authority import Authority
from agent_reach.errors import Forbidden
from tests.harness.console import add_console, reachctl, sign_in, token_for, visitor
from tests.harness.http_agent import HttpAgent
from tests.harness.mesh import Mesh


@pytest.fixture(scope="module")
def mesh(tmp_path_factory):
    with Mesh(tmp_path_factory.mktemp("console")) as mesh, HttpAgent() as agent:
        sidecar = mesh.add_sidecar("--console-url", add_console(mesh).url)
        for namespace, name in (("shop", "orders"), ("hr", "payroll")):
            offer = {"name": f"ask_{name}", "description": f"answers about {name}"}
            sidecar.register(name=name, namespace=namespace, endpoint=agent.endpoint, capabilities=[offer])
            mesh.trace_id = sidecar.send(agent=name, capability=offer["name"], payload={}).json()["trace_id"]
        yield mesh


@pytest.fixture
def control(mesh):
    return mesh.controls[0]


def test_the_api_takes_nothing_but_a_session(control):
    session = visitor(control).headers["authorization"].split()[1]
    with httpx.Client(base_url=control.url, trust_env=False) as stranger:
        for name in site.SIGNED_IN:
            for headers in ({}, {"authorization": "Bearer nonsense"}, {"cookie": f"session={session}"}):
                assert stranger.request(*name.split(), headers=headers).status_code == 401, name
        assert "script-src 'self';" in stranger.get("/").headers["content-security-policy"]
        assert stranger.get("/nowhere").json()["code"] == "not_found"
    assert sign_in(control, token="nonsense").status_code == 401


def test_a_scoped_token_sees_only_its_namespace(mesh, control):
    admin, shop = visitor(control), visitor(control, token_for(control, "shop", read_only=True).token)
    for method, path, body in [
        ("GET", "/api/overview", None),
        ("POST", "/api/calls", {}),
        ("GET", f"/api/chain?id={mesh.trace_id}", None),
        ("GET", "/api/agent?namespace=hr&name=payroll", None),
        ("POST", "/api/route", {"query": "answers about payroll"}),
    ]:
        assert "ask_payroll" in admin.request(method, path, json=body).text, path
        assert "ask_payroll" not in shop.request(method, path, json=body).text, path
    assert "ask_orders" in shop.get("/api/overview").text


@pytest.mark.parametrize("read_only", [True, False])
def test_each_role_may_do_what_it_may_over_grpc(control, read_only):
    shop = visitor(control, token_for(control, "shop", read_only=read_only).token)

    assert shop.put("/api/policy", json={"text": "{}", "based_on": 0}).status_code == 403
    assert shop.get("/api/policy/history").status_code == 403
    assert shop.get("/api/policy").is_success == read_only
    assert shop.post("/api/feedback", json={"query": "hello", "capability": None}).is_success != read_only


def test_revoking_a_token_ends_its_sessions(control):
    token = token_for(control, "shop", read_only=True)
    shop = visitor(control, token.token)

    assert reachctl(control, "token", "revoke", token.id).returncode == 0
    assert shop.get("/api/viewer").status_code == 401


def test_the_printed_link_signs_in_once_and_holds_no_token(control):
    link = reachctl(control, "dashboard", "--print").stdout.strip()
    url, ticket = link.split("/#/sign-in?ticket=")

    assert url == control.url
    assert control.token_file.read_text().strip() not in link + control.log()
    assert [sign_in(control, ticket=ticket).status_code for _ in range(2)] == [200, 401]


def test_a_sidecar_redirects_to_the_console(mesh, control):
    assert mesh.sidecars[0].http.get("/dashboard").headers["location"] == f"{control.url}/"


def test_any_replica_accepts_a_ticket_or_session_until_it_expires(tmp_path):
    now = [0.0]
    one, other = (sessions.Sessions(Authority.open(tmp_path), lambda: now[0]) for _ in range(2))
    ticket, session = one.ticket("token"), one.session("token")
    with pytest.raises(Forbidden):
        other.token_of(ticket)

    now[0] = sessions.TICKET_SECONDS
    assert other.token_of(session) == "token"
    with pytest.raises(Forbidden):
        other.redeem(ticket)

    now[0] = sessions.SESSION_SECONDS
    with pytest.raises(Forbidden):
        other.token_of(session)


def test_every_text_has_its_chinese():
    static = Path(site.__file__).with_name("static")
    code = "".join(file.read_text("utf-8") for file in static.rglob("*.js"))
    translated = re.findall(r'^  "(.+?)":', (static / "chinese.js").read_text("utf-8"), re.M)

    assert set(re.findall(r'\b(?:t|Error)\(\s*"(.+?)"', code)) == set(translated)
