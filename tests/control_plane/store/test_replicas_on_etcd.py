import asyncio
import random

import grpc

from agent_reach._servers.model.identity import SidecarIdentity
from agent_reach.control_plane.store.etcd import EtcdStore
from agent_reach.control_plane.store.loops import retry_forever
from agent_reach.model.limits import MAX_BODY, MAX_CAPABILITIES
from tests.control_plane.parts import Parts, document
from tests.harness.etcd import Etcd
from tests.harness.waiting import until

ONE = SidecarIdentity("one", "")


async def register_once_possible(sidecar, text):
    while True:
        try:
            return await sidecar.register(text)
        except grpc.aio.AioRpcError:
            await asyncio.sleep(0.05)


async def test_replicas_share_registrations_and_record_sidecars_again_after_a_wipe(replicas, etcd):
    first, second = await replicas.start(etcd=etcd.addresses), await replicas.start(etcd=etcd.addresses)
    host, other = await first.sidecar(), await second.sidecar()
    await host.register(document("orders"))
    await second.apply_policy(timeout={"process": "5s"})
    await until(lambda: other.table.instances and host.table.policy.revision == 1)

    await asyncio.to_thread(etcd.restart, wipe=True)
    await until(lambda: not host.table.instances)
    assert not any(update.removed_keys for update in other.table.updates)
    assert '"process":"5s"' in host.table.policy.document
    assert (await first.admin("GetPolicy")).document == host.table.policy.document
    await register_once_possible(host, document("again"))
    await until(lambda: (again := other.table.instances.get("shop/again")) and not again.suspect)


async def test_a_document_at_the_limits_is_stored_and_read_back(etcd):
    noise = random.Random(1)
    text = document(
        "huge", capabilities={f"c{n}": noise.randbytes(818).hex() for n in range(MAX_CAPABILITIES)}
    )
    assert 0.99 * MAX_BODY < len(text) <= MAX_BODY
    store = EtcdStore(etcd.addresses)
    async with Parts(store) as writer:
        await writer.register(ONE, text)
    async with Parts(store) as reader:
        assert reader.informer.instances["shop/huge"].document.text == text
    await store.close()


async def test_the_informer_misses_nothing_when_members_freeze_or_die(tmp_path):
    with Etcd(tmp_path, 3) as etcd:
        leader = etcd.leader()
        store = EtcdStore(sorted(etcd.addresses, key=lambda address: address != leader.address), timeout=1)
        async with Parts(store) as parts:
            await parts.register(ONE, document("before"))
            leader.freeze()
            await retry_forever("register", lambda: parts.register(ONE, document("frozen")))
            leader.thaw()
            etcd.leader().kill()
            await retry_forever("register", lambda: parts.register(ONE, document("killed")))
            assert set(parts.informer.instances) == {"shop/before", "shop/frozen", "shop/killed"}
            for member in sorted(etcd.members, key=lambda member: member.process.poll() is None)[1:2]:
                member.kill()
            await until(lambda: parts.informer.connected_since is None)
            assert len(parts.informer.instances) == 3
        await store.close()
