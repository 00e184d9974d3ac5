"""The answers that a real API server is hard to make give. The slow tests have the rest."""

import base64
import json

import pytest
import trustme

from agent_reach._servers.model.policy import POLICY, Policy
from agent_reach.control_plane.identity.token_review import TokenReviewer
from agent_reach.errors import Forbidden, InvalidRequest, Unavailable
from agent_reach.http.client import Pool
from agent_reach.http.message import Response
from agent_reach.http.server import HttpServer
from agent_reach.sidecar.control.service_account import ServiceAccountToken

ACCEPTED = {
    "authenticated": True,
    "audiences": ["mesh"],
    "user": {"username": "system:serviceaccount:shop:a"},
}


@pytest.fixture
async def review(tmp_path):
    answers = []

    async def answer(_):
        return answers.pop()

    async def ask(status, code=201):
        answers.append(Response(code, json.dumps({"status": status}).encode()))
        return await TokenReviewer("mesh", pool, tmp_path / "own", Policy).claims_of("eyJ")

    (tmp_path / "own").write_text("own")
    server = HttpServer(answer)
    await server.start("127.0.0.1", 0)
    pool = Pool(f"http://127.0.0.1:{server.port}")
    yield ask
    pool.close()
    await server.close()


async def test_a_pod_may_join_its_own_namespace_and_no_more(review):
    claims = await review(ACCEPTED)

    assert (claims.role, claims.scope) == ("join", "shop")


@pytest.mark.parametrize(
    "change", [{"audiences": []}, {"authenticated": False}, {"user": {"username": "kubernetes-admin"}}]
)
async def test_only_a_service_account_with_the_audience_joins(review, change):
    with pytest.raises(Forbidden):
        await review(ACCEPTED | change)


@pytest.mark.parametrize("code", [403, 429, 500])
async def test_a_failing_api_server_is_no_verdict_on_the_token(review, code):
    with pytest.raises(Unavailable, match=f"status {code}"):
        await review(ACCEPTED, code)


def test_the_first_rule_that_matches_gives_the_scope():
    rules = [
        {"namespace": "a", "name": "payer", "scope": "finance/pay"},
        {"namespace": "a", "scope": "finance"},
        {"scope": None},
    ]
    scope_of = POLICY.from_builtins({"service_accounts": rules}).scope_of_service_account

    assert [scope_of("a", "payer"), scope_of("a", "x"), scope_of("b", "payer")] == [
        "finance/pay",
        "finance",
        None,
    ]


@pytest.mark.parametrize("rule", [{"namespace": "a", "scope": ""}, {"name": "payer", "scope": "finance"}])
def test_no_rule_gives_the_whole_mesh_or_trusts_a_bare_name(rule):
    with pytest.raises(InvalidRequest, match="service_accounts"):
        POLICY.from_builtins({"service_accounts": [rule]})


def test_a_replaced_token_is_sent_and_keeps_its_holder(tmp_path):
    def write_token(expiry):
        claims = base64.urlsafe_b64encode(json.dumps({"sub": "a", "exp": expiry}).encode()).rstrip(b"=")
        (tmp_path / "token").write_bytes(b"eyJ.%b.x\n" % claims)
        return f"Bearer eyJ.{claims.decode()}.x"

    trustme.CA().cert_pem.write_to_path(tmp_path / "root")
    write_token(1)
    first = ServiceAccountToken(tmp_path / "token", tmp_path / "root")

    replaced = write_token(2)

    assert first.metadata() == (("authorization", replaced),)
    assert ServiceAccountToken(tmp_path / "token", tmp_path / "root").holder == first.holder
    with pytest.raises(InvalidRequest, match="holds no certificate"):
        ServiceAccountToken(tmp_path / "token", tmp_path / "token")
    with pytest.raises(InvalidRequest, match="holds no ServiceAccount token"):
        ServiceAccountToken(tmp_path / "root", tmp_path / "root")
