import time

import pytest

from agent_reach._servers.model.policy import Policy
from agent_reach.control_plane.policy.revisions import Policies, Seed
from agent_reach.control_plane.store import layout
from agent_reach.control_plane.store.etcd import EtcdStore
from agent_reach.control_plane.store.interface import Delete
from tests.control_plane.parts import document
from tests.harness.waiting import until


async def test_a_sealed_policy_is_put_back_before_the_snapshot_and_an_altered_one_is_not(replicas):
    first, empty = await replicas.start(), await replicas.start()
    await first.apply_policy(timeout={"process": "5s"})
    sidecar = await first.sidecar()
    sealed = sidecar.table.policy
    assert sidecar.table.updates[0].own_address == f"127.0.0.1:{sidecar.port}"
    altered = type(sealed)(document=sealed.document.replace("5s", "6s"))
    altered.revision, altered.applied_at, altered.seal = sealed.revision, sealed.applied_at, sealed.seal
    assert (await sidecar.attach(empty, policy=altered)).table.updates[0].policy.revision == 0
    restored = (await sidecar.attach(empty, policy=sealed)).table.updates[0].policy
    assert (restored.revision, restored.document) == (1, sealed.document)
    await empty.apply_policy()
    assert (await sidecar.attach(empty, policy=sealed)).table.updates[0].policy.revision == 2


@pytest.mark.parametrize(("digest", "winner"), [("same", "second"), ("changed", "reach-control --policy")])
@pytest.mark.parametrize("order", [1, -1])
async def test_the_policy_file_beats_lost_changes_only_if_it_changed(store, digest, winner, order):
    policies = Policies(store)
    await policies.seed(Seed(Policy(), "same"))
    copies = [(await policies.apply(Policy(), note)).record for note in ("first", "second")]
    await store.delete(layout.POLICY)
    time.sleep(0.005)  # noqa: ASYNC251  # changes are spaced a millisecond apart, which may run ahead of the clock
    await policies.seed(Seed(Policy(), digest))
    copies.append(await policies.get())
    for copy in copies[::order] * 2:
        await policies.put_back(copy)
    await policies.seed(Seed(Policy(), digest))
    current = await policies.get()
    assert current.note == winner
    assert current.applied_at >= max(copy.applied_at for copy in copies)


async def test_each_policy_is_later_than_the_last_whatever_the_clock_says(store, monkeypatch):
    first = await Policies(store).apply(Policy(), "")
    monkeypatch.setattr(time, "time", lambda: 1.0)
    assert (await Policies(store).apply(Policy(), "")).record.applied_at > first.record.applied_at


async def test_deleting_every_key_under_a_running_replica_pushes_no_removal(replicas, etcd):
    control, store = await replicas.start(etcd=etcd.addresses), EtcdStore(etcd.addresses)
    applied = await control.apply_policy(timeout={"process": "5s"})
    sidecar = await control.sidecar()
    await sidecar.register(document("orders"))
    await until(lambda: sidecar.table.instances)
    before = sidecar.table.updates[-1].store_id
    await store.commit([Delete(item.key) for item in (await store.scan("/agent-reach/")).items])
    await until(lambda: not sidecar.table.instances)
    last = sidecar.table.updates[-1]
    assert (last.snapshot, last.policy.document) == (True, applied.document)
    assert before not in last.store_id
    assert await store.get(layout.ROOT)
    await store.close()
