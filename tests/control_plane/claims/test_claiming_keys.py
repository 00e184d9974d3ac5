import asyncio
import contextlib
import time

import pytest

from agent_reach._servers.model.identity import SidecarIdentity
from agent_reach.control_plane.claims.claim_store import ClaimStore
from agent_reach.control_plane.claims.quota import ClaimQuota
from agent_reach.control_plane.claims.retention import KEEP_SECONDS, Retention
from agent_reach.control_plane.store import layout
from agent_reach.control_plane.store.etcd import EtcdStore
from agent_reach.control_plane.store.sqlite import SqliteStore
from agent_reach.errors import Forbidden, InvalidRequest, Overloaded, TooLarge
from agent_reach.v1.claims_pb2 import AcquireRequest, ClaimId
from agent_reach.v1.claims_pb2_grpc import ClaimsStub
from tests.harness.etcd import Etcd

ONE, TWO = SidecarIdentity("one", ""), SidecarIdentity("two", "")


def claim(nonce, key=1, namespace="shop"):
    return ClaimId(namespace=namespace, agent="pay", key=f"{key:x}", nonce=nonce)


def replica(store, most=1000, clock=time.time):
    return ClaimStore(store, ClaimQuota(store, most, clock), Retention(store, clock))


@pytest.fixture(scope="module")
def shared_etcd(tmp_path_factory):
    with Etcd(tmp_path_factory.mktemp("etcd")) as cluster:
        yield cluster


@pytest.fixture(params=["sqlite", "etcd"])
async def either(request, store):
    if request.param == "etcd":
        store = EtcdStore(request.getfixturevalue("shared_etcd").addresses)
    yield store
    if request.param == "etcd":
        await Retention(store, lambda: float("inf")).sweep()
        await store.close()


async def test_one_of_many_racers_holds_the_claim_and_it_costs_one_write(either):
    claim_stores = [replica(either), replica(either)]
    for key, claims in enumerate(claim_stores, 2):
        await claims.acquire(ONE, claim("takes a lease", key), "")
    before = await either.scan(layout.WATCHED)
    held = await asyncio.gather(
        *(claim_stores[n % 2].acquire(ONE, claim(f"n{n}"), f"s{n}") for n in range(20))
    )
    assert len(set(held)) == 1
    assert await either.scan(layout.WATCHED) == ([], before.revision + 1)


async def test_only_the_owner_finishes_or_releases_and_a_finished_claim_stays(either):
    claims = replica(either)
    first = await claims.acquire(ONE, claim("a"), "s")
    for sidecar, nonce in ((TWO, "a"), (ONE, "b")):
        await claims.finish(sidecar, claim(nonce))
        await claims.release(sidecar, claim(nonce))
    assert await claims.acquire(TWO, claim("b"), "s", replaces="another") == first
    await claims.release(ONE, claim("a"))
    assert (await claims.acquire(TWO, claim("b"), "s")).sidecar_id == "two"
    assert (await claims.acquire(ONE, claim("c"), "s", replaces="b")).nonce == "c"
    await claims.finish(ONE, claim("c"))
    await claims.release(ONE, claim("c"))
    held = await claims.acquire(TWO, claim("d"), "s", replaces="c")
    assert (held.nonce, held.finished) == ("c", True)


async def test_a_tenant_gets_half_the_quota_across_replicas_and_repeats_are_still_answered(either):
    claim_stores = [replica(either, 200), replica(either, 200)]

    async def fill(worker):
        with contextlib.suppress(Overloaded):
            for key in range(worker, 300, 6):
                await claim_stores[worker % 2].acquire(ONE, claim("a", key, f"shop/{key}"), "")

    await asyncio.gather(*map(fill, range(6)))
    assert 95 <= await either.count(layout.CLAIMS) <= 105
    assert (await claim_stores[0].acquire(TWO, claim("b", 0, "shop/0"), "")).nonce == "a"
    assert (await claim_stores[0].acquire(TWO, claim("b", 0, "bank"), "")).nonce == "b"


async def test_claims_last_a_day_under_a_lease_an_hour_and_then_free_their_room(either):
    now = 0
    claims, retention = replica(either, 6, lambda: now), Retention(either, lambda: now)
    for now in (0, 3599, 3600):
        await claims.acquire(ONE, claim("a", now), "")
        await claims.finish(ONE, claim("a", now))
    assert await either.count(layout.CLAIM_LEASES) == 2
    with pytest.raises(Overloaded, match="--max-claims"):
        await claims.acquire(ONE, claim("a"), "")
    for later, left in ((3599, 3), (3700, 1)):
        now = KEEP_SECONDS + later
        await retention.sweep()
        assert await either.count(layout.CLAIMS) == left
    assert (await claims.acquire(ONE, claim("b", 0), "")).nonce == "b"


async def test_a_lease_that_the_store_lost_is_replaced(either):
    claims = replica(either)
    await either.revoke((await claims.acquire(ONE, claim("a"), "")).lease)
    assert (await claims.acquire(ONE, claim("b"), "")).nonce == "b"


async def test_a_claim_survives_a_restart(tmp_path):
    for nonce in "ab":
        store = await SqliteStore.open(tmp_path / "restarted.sqlite")
        await Retention(store).sweep()
        assert (await replica(store).acquire(ONE, claim(nonce), "")).nonce == "a"
        await store.close()


@pytest.mark.parametrize(
    ("asked", "subject", "error"),
    [
        (claim("a", namespace="bank"), "", Forbidden),
        (claim(""), "", InvalidRequest),
        (claim("a", 16**64), "", InvalidRequest),
        (claim("a"), "é" * 1025, TooLarge),
    ],
    ids=["scope", "nonce", "key", "subject"],
)
async def test_a_claim_past_its_limits_is_refused(store, asked, subject, error):
    with pytest.raises(error):
        await replica(store).acquire(SidecarIdentity("one", "shop"), asked, subject)


async def test_a_repeat_is_told_where_the_owner_is(control):
    owner, other = await control.sidecar("shop"), await control.sidecar("shop")
    await ClaimsStub(owner.channel).Acquire(AcquireRequest(id=claim("a"), subject="é"))
    await ClaimsStub(owner.channel).Finish(claim("a"))
    held = await ClaimsStub(other.channel).Acquire(AcquireRequest(id=claim("b")))
    assert (held.nonce, held.subject, held.finished) == ("a", "é", True)
    assert (held.sidecar_id, held.sidecar_address) == (owner.identity.id, f"127.0.0.1:{owner.port}")
