"""The target's sidecar is the one that enforces, so these calls skip the caller's."""

import asyncio

import pytest

from agent_reach.sidecar.link.messages import Fetch, Proxied
from tests.system.tenancy.credentials import Certificate, Link
from tests.system.tenancy.tenants import MISSPELT, PAYROLL, RESULT, leaks

KEY = f"{PAYROLL.namespace}/{PAYROLL.instance}"
GRANT = {"from": "support", "to": "treasury", "capabilities": [PAYROLL.capability]}
ANY_PATH = Proxied(b"POST", b"/admin", [])


@pytest.fixture
async def link(tenants):
    async with Link.to(tenants.treasury, Certificate.of(tenants.support)) as link:
        yield link


@pytest.mark.parametrize("caller_namespace", ["support", "support/eu", "treasury", "auditors", ""])
@pytest.mark.parametrize("more", [{}, {"proxied": ANY_PATH}, {"idempotency_key": "january"}], ids=str)
async def test_a_real_certificate_of_the_wrong_tenant_is_refused(tenants, link, caller_namespace, more):
    with tenants.payroll_untouched():
        real = await link.call(PAYROLL, caller_namespace, **more)
        made_up = await link.call(MISSPELT._replace(namespace="treasury"), caller_namespace, **more)

    assert (real.status, leaks(real.body)) == (403, [])
    assert real.body == made_up.body


async def test_the_wrong_tenant_cannot_fetch_a_stored_result(link):
    assert (await link.request(Fetch("treasury", PAYROLL.agent, "ab", "n", 0))).status == 403


async def test_loads_go_only_to_those_who_may_call(tenants, link):
    async with Link.to(tenants.treasury, Certificate.of(tenants.shared)) as allowed:
        assert RESULT.encode() in (await allowed.call(PAYROLL, "treasury")).body
    await link.call(PAYROLL, "support")  # loads come before any reply

    assert (allowed.loads, link.loads) == ({KEY: 0.25}, {})


async def test_a_grant_opens_one_capability_on_an_open_link_until_it_is_revoked(tenants, link):
    with tenants.granting(GRANT):
        assert (await link.call(PAYROLL, "support", idempotency_key="k")).status == 200
        assert (await link.call(PAYROLL._replace(capability="hire"), "support")).status == 403
        assert (await link.call(PAYROLL, "support", proxied=ANY_PATH)).status == 403

    assert (await link.call(PAYROLL, "support")).status == 403
    assert (await link.call(PAYROLL, "support", idempotency_key="k")).status == 403


async def test_a_sidecar_that_is_bound_to_one_agent_cannot_call_as_another(tenants, keyring):
    certificate = keyring.joined(keyring.token("treasury", agent="intern").token)
    async with Link.to(tenants.treasury, certificate) as link:
        assert (await link.call(PAYROLL, "treasury", "intern")).status == 200
        assert (await link.call(PAYROLL, "treasury", "bookkeeper")).status == 403
        assert (await link.call(PAYROLL, "treasury", "")).status == 403


async def test_a_missing_expired_forged_or_revoked_certificate_gets_no_link(tenants, keyring):
    async def links(credential):
        async with Link.to(tenants.treasury, credential.certificate) as link:
            return link is not None

    assert await links(keyring.reissued(days_left=1)), "only the fault may be what is refused"
    async with asyncio.timeout(20):  # for the revocation to arrive
        while await links(keyring.bad["revoked certificate"]):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    assert [fault for fault, credential in keyring.bad.items() if await links(credential)] == []
