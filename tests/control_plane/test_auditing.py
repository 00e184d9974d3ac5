import logging

from agent_reach._servers.model.identity import SidecarIdentity
from agent_reach.control_plane.audit import Audit
from agent_reach.control_plane.store import layout
from agent_reach.v1 import records_pb2, records_pb2_grpc
from tests.control_plane.parts import document
from tests.control_plane.replicas import refusal


async def listed(control, token=None, **fields):
    request = records_pb2.ListAuditRequest(limit=100, **fields)
    call = records_pb2_grpc.RecordsStub(control.channel).ListAudit
    return (await call(request, metadata=(token or control.token).metadata())).entries


async def test_changes_are_recorded_but_health_and_repeats_are_not(parts):
    one = SidecarIdentity("one", "")
    await parts.register(one, document("a"))
    await parts.register(one, document("a"))
    await parts.register(one, document("a"), healthy=False)
    await parts.registrar.report_health("one", "shop/a", healthy=True)
    await parts.register(one, document("a", capabilities=("other",)))
    await parts.registrar.deregister("not its host", "shop/a")
    await parts.registrar.deregister("one", "shop/a")
    entries = await Audit(parts.store).newest("", limit=10)
    assert [e.action for e in entries] == ["agent.deregister", "agent.update", "agent.register"]
    assert {(e.actor, e.subject, e.scope) for e in entries} == {("sidecar one", "shop/a", "shop")}


async def test_a_flood_pushes_out_only_its_own_kind_in_its_own_tenant(store):
    audit = Audit(store, kept=40)
    for action, scope in ("policy.apply", ""), ("agent.register", "quiet"), ("token.create", "noisy"):
        await audit.record("someone", action, "early", scope)
    for number in range(200):
        await audit.record("someone", "agent.register", str(number), f"noisy/{number}")
    subjects = [entry.subject for entry in await audit.newest("", limit=1000)]
    assert subjects[:40] == [str(number) for number in range(199, 159, -1)]
    assert subjects[-3:] == ["early"] * 3
    assert await store.count(layout.AUDIT) <= 3 + 42


async def test_an_entry_is_one_line_of_the_log(store, caplog):
    with caplog.at_level(logging.INFO):
        await Audit(store).record("token admin", "policy.apply", "a\nforged line", "")
    assert caplog.messages == [r"Audit: policy.apply 'a\nforged line' in '*' by 'token admin'."]


async def test_a_token_reads_only_its_own_scope(control):
    sidecar = await control.sidecar()
    for namespace in ("shop", "shop/eu", "shopping"):
        await sidecar.register(document("a", namespace))
    await control.apply_policy()
    await control.admin("Evict", key="shop/eu/a")
    token = await control.token_for("shop/eu")
    assert {entry.scope for entry in await listed(control, token)} == {"shop/eu"}
    assert (await refusal(listed(control, token, namespace="shop"))).code == "forbidden"
    assert {entry.scope for entry in await listed(control, namespace="shop")} == {"shop", "shop/eu"}
    for action in ("policy", "agent.evict"):
        assert [entry.actor for entry in await listed(control, action=action)] == ["token admin"]
