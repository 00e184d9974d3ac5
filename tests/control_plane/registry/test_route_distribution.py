import asyncio
import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_reach._servers.model.identity import SidecarIdentity
from agent_reach._servers.model.policy import POLICY
from agent_reach.control_plane.registry.distribution import Distribution
from agent_reach.control_plane.registry.documents import AgentDocument
from agent_reach.control_plane.registry.informer import Informer
from agent_reach.control_plane.registry.visibility import Visibility
from agent_reach.control_plane.store import layout
from agent_reach.control_plane.store.interface import Item, ScanResult
from tests.control_plane.parts import Table, document, sidecar_record, unsealed

FINANCE, SUPPORT = SidecarIdentity("f", "finance"), SidecarIdentity("s", "support")
INVOICES = document("invoices", "finance/eu", ["total", "refund"])


def grant(source, to, *capabilities):
    return {"grants": [{"from": source, "to": to, "capabilities": capabilities}]}


@pytest.mark.parametrize(
    ("scope", "policy", "seen"),
    [
        ("", {}, ["total", "refund"]),
        ("finance", {}, ["total", "refund"]),
        ("fin", {}, None),
        ("finance/eu/prod", {}, None),
        ("support", {"namespace_isolation": False}, ["total", "refund"]),
        ("support", grant("support", "finance"), ["total", "refund"]),
        ("support", grant("support/eu", "finance", "total"), ["total"]),
        ("support/eu/night", grant("support/eu", "finance", "total"), ["total"]),
        ("support/us", grant("support/eu", "finance"), None),
        ("support", grant("support", "finance", "other"), None),
        ("support", grant("support", "finance", ""), None),
    ],
)
def test_a_scope_sees_itself_what_is_below_it_and_its_grants(scope, policy, seen):
    visible = Visibility(POLICY.from_builtins(policy), scope).of(AgentDocument.parse(INVOICES.encode()))
    assert (visible and [c["name"] for c in json.loads(visible.text)["capabilities"]]) == seen


def test_a_grant_shows_no_schema_of_another_capability():
    agent = json.loads(INVOICES) | {
        "schemas": {"total": {"maximum": 2**53 + 1}, "refund": {"title": "secret"}}
    }
    for capability in agent["capabilities"]:
        capability["input_schema"] = capability["name"]
    visibility = Visibility(POLICY.from_builtins(grant("support", "finance", "total")), "support")
    visible = visibility.of(AgentDocument.parse(json.dumps(agent).encode()))
    assert json.loads(visible.text)["schemas"] == {"total": {"maximum": 2**53 + 1}}


async def test_nothing_is_sent_before_the_informer_has_loaded():
    informer = Informer()
    with Distribution(informer, unsealed).subscribe(FINANCE) as subscriber:
        first = asyncio.create_task(subscriber.next_update())
        await asyncio.sleep(0)
        assert not first.done()
        informer.load(listing({"finance/invoices": ("f", ("total",), True, False)}, set(), {}))
        assert [instance.key for instance in (await first).instances] == ["finance/invoices"]


async def test_a_change_of_health_is_sent_without_the_document(parts):
    await parts.register(FINANCE, INVOICES)
    with parts.distribution.subscribe(SidecarIdentity("x", "")) as subscriber:
        subscriber.take_update()
        await parts.registrar.report_health("f", "finance/eu/invoices", healthy=False)
        [instance] = subscriber.take_update().instances
        assert (instance.document, instance.healthy) == ("", False)


async def test_a_sidecar_hears_nothing_of_other_tenants_or_of_what_came_and_went(parts):
    with parts.distribution.subscribe(SUPPORT) as subscriber:
        subscriber.take_update()
        await parts.register(FINANCE, INVOICES)
        await parts.register(SUPPORT, document("brief", "support"))
        await parts.registrar.deregister("s", "support/brief")
        assert subscriber.take_update() is None


async def test_grants_take_effect_and_are_revoked_live(parts):
    await parts.register(FINANCE, INVOICES)
    with parts.distribution.subscribe(SUPPORT) as subscriber:
        table = Table().apply(subscriber.take_update())
        for policy, seen in [
            (grant("support", "finance", "total"), {"finance/eu/invoices": ["total"]}),
            (grant("support", "finance"), {"finance/eu/invoices": ["total", "refund"]}),
            ({}, {}),
        ]:
            await parts.apply_policy(**policy)
            assert table.apply(subscriber.take_update()).capabilities() == seen
        assert table.policy.revision == 3


async def test_only_its_owner_still_sees_an_evicted_instance(parts):
    await parts.register(FINANCE, INVOICES)
    with (
        parts.distribution.subscribe(FINANCE) as owner,
        parts.distribution.subscribe(FINANCE._replace(id="other")) as other,
    ):
        owner.take_update(), other.take_update()
        await parts.registrar.evict("finance/eu/invoices")
        assert [instance.evicted for instance in owner.take_update().instances] == [True]
        assert other.take_update().removed_keys == ["finance/eu/invoices"]


def listing(instances, live, policy):
    values = {layout.POLICY: layout.encode(layout.PolicyRecord(1, json.dumps(policy), 0.0, ""))}
    values |= {layout.SIDECARS + owner: layout.encode(sidecar_record()) for owner in "fs"}
    values |= {f"{layout.LIVE}{owner}/1": b"" for owner in live}
    for key, (owner, capabilities, healthy, evicted) in instances.items():
        namespace, _, name = key.rpartition("/")
        parsed = AgentDocument.parse(document(name, namespace, capabilities).encode())
        record = layout.InstanceRecord(owner, name, healthy, parsed.digest(), parsed.digest(), 1, evicted)
        values[layout.INSTANCES + key] = layout.encode(record)
        values[record.part_keys[0]] = layout.wrap(*parsed.to_parts())
    return ScanResult([Item(key, value, 1) for key, value in values.items()], 1)


MESHES = st.builds(
    listing,
    st.dictionaries(
        st.sampled_from(["finance/a", "finance/eu/b", "support/c"]),
        st.tuples(
            st.sampled_from("fs"),
            st.sampled_from([(), ("total",), ("total", "refund")]),
            st.booleans(),
            st.booleans(),
        ),
    ),
    st.sets(st.sampled_from("fs")),
    st.sampled_from(
        [
            {},
            {"namespace_isolation": False},
            grant("support", "finance", "total"),
            grant("finance/eu", "support"),
        ]
    ),
)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.tuples(MESHES, st.booleans()), min_size=2, max_size=8))
def test_deltas_add_up_to_a_fresh_snapshot_however_many_are_skipped(steps):
    informer, sidecars = Informer(), [FINANCE, SUPPORT, SUPPORT._replace(id="x")]
    distribution = Distribution(informer, unsealed)
    with contextlib.ExitStack() as stack:
        followers = [(s, stack.enter_context(distribution.subscribe(s)), Table()) for s in sidecars]
        for mesh, reads in steps:
            informer.load(mesh)
            for sidecar, subscriber, table in followers if reads else ():
                if update := subscriber.take_update():
                    table.apply(update)
                fresh = Informer()
                fresh.load(mesh)
                with Distribution(fresh, unsealed).subscribe(sidecar) as newcomer:
                    expected = Table().apply(newcomer.take_update())
                assert (table.instances, table.policy) == (expected.instances, expected.policy)
