import base64
import random
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_reach.control_plane.backup.archive import Archive
from agent_reach.control_plane.claims.retention import KEEP_SECONDS, Retention
from agent_reach.control_plane.store import layout
from agent_reach.control_plane.store.etcd import EtcdStore
from agent_reach.errors import InvalidRequest
from agent_reach.v1 import records_pb2, records_pb2_grpc
from agent_reach.v1.claims_pb2 import AcquireRequest, ClaimId
from agent_reach.v1.claims_pb2_grpc import ClaimsStub
from tests.control_plane.parts import document
from tests.control_plane.replicas import Replicas, refusal


async def backup(control, token=None):
    stub = records_pb2_grpc.RecordsStub(control.channel)
    pieces = stub.Backup(records_pb2.BackupRequest(), metadata=(token or control.token).metadata())
    return b"".join([piece.content async for piece in pieces])


def restore(control, content, token=None, force=False):
    return records_pb2_grpc.RecordsStub(control.channel).Restore(
        [records_pb2.RestorePiece(content=bytes(content), force=force)],
        metadata=(token or control.token).metadata(),
    )


async def holder(sidecar, key, nonce):
    claim = ClaimId(namespace="shop", agent="pay", key=key, nonce=nonce)
    return (await ClaimsStub(sidecar.channel).Acquire(AcquireRequest(id=claim))).nonce


async def contents(control):
    items = Archive.from_bytes(await backup(control)).items
    return {key: value for key, value in items.items() if not key.startswith((layout.AUDIT, layout.REPLICAS))}


async def test_a_mesh_moves_from_sqlite_to_etcd_and_back(replicas, control, hub, etcd):
    sidecar = await control.sidecar("shop")
    noise = base64.b64encode(random.Random(0).randbytes(1_200_000)).decode()
    await sidecar.register(document("pay", schemas={"large": {"description": noise}}))
    await sidecar.feedback("Add", feedback=[{"query": "where is it", "capability": "look_up"}])
    await sidecar.match("where is it")
    await holder(sidecar, "1", "before")
    await control.apply_policy(chain={"max_depth": 2})
    policy = await control.apply_policy(chain={"max_depth": 3})
    registered = (await control.admin("ListInstances")).instances[0].document
    hub.embedded.clear()

    for addresses in (etcd.addresses, ()):
        old_epoch, saved = sidecar.table.updates[0].store_id.split()[0], await backup(control)
        control = await replicas.start(etcd=addresses)
        assert not (await restore(control, saved)).unapplied_policy
        await sidecar.attach(control)
        assert old_epoch not in sidecar.table.updates[0].store_id
        assert sidecar.table.instances["shop/pay"].document == registered
        assert (await control.admin("GetPolicy")).document == policy.document
        assert len((await control.admin("ListPolicies")).revisions) == 2
        assert await holder(sidecar, "1", "after") == "before"
        assert [label.query for label in await sidecar.feedback("List")] == ["where is it"]
        assert (await sidecar.match("a query")).matches[0].agent == "pay"
        assert not [text for _, text in hub.embedded if "look_up" in text or text == "where is it"]

    store = EtcdStore(etcd.addresses)
    assert await store.count(layout.CLAIMS) == 1
    await Retention(store, lambda: time.time() + 2 * KEEP_SECONDS).sweep()
    assert await store.count(layout.CLAIMS) == 0
    await store.close()


async def test_a_store_in_use_is_only_added_to_and_only_when_told(control):
    sidecar = await control.sidecar("shop")
    for name in ("lost", "changed"):
        await sidecar.register(document(name))
    earlier = await control.apply_policy(chain={"max_depth": 2})
    saved = await backup(control)
    await sidecar.deregister("shop/lost")
    await sidecar.register(document("changed", capabilities=("newer",)))
    later = await control.apply_policy(chain={"max_depth": 3})
    await holder(sidecar, "1", "later")

    assert "--force" in (await refusal(restore(control, saved))).detail
    assert len((await control.admin("ListInstances")).instances) == 1
    done = await restore(control, saved, force=True)
    assert (done.added["instances"], done.unapplied_policy) == (1, earlier.document)
    changed, lost = (await control.admin("ListInstances")).instances
    assert ("newer" in changed.document, lost.key) == (True, "shop/lost")
    assert await control.admin("GetPolicy") == later
    assert await holder(sidecar, "1", "again") == "later"
    assert "instances" not in (await restore(control, saved, force=True)).added


async def test_what_cannot_be_restored_changes_nothing(replicas, control, tmp_path):
    await (await control.sidecar("shop")).register(document("pay"))
    saved, empty = await backup(control), await replicas.start()
    items = Archive.from_bytes(saved).items
    (tmp_path / "other").mkdir()
    async with Replicas(tmp_path / "other") as others:
        foreign = await backup(await others.start())
    before = await contents(empty)
    for content, reason in [
        (b"", "not a backup"),
        (saved[:-1], "checksum"),
        (saved.replace(b"backup 1", b"backup 2", 1), "version 2"),
        (foreign, "another root"),
        (Archive(0, 1, items | {layout.POLICY: b'{"format": 99}'}).to_bytes(), "format 99"),
        (Archive(0, 1, items | {"/elsewhere": b""}).to_bytes(), "not a mesh's"),
    ]:
        assert reason in (await refusal(restore(empty, content, force=True))).detail
    assert await contents(empty) == before


async def test_both_need_the_admin_token(control):
    token, saved = await control.token_for("shop"), await backup(control)
    assert (await refusal(backup(control, token))).code == "forbidden"
    assert (await refusal(restore(control, saved, token))).code == "forbidden"


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.dictionaries(st.text(), st.binary()), st.integers(0), st.integers(1, 255))
def test_a_file_reads_back_unless_any_byte_is_changed(items, position, flip):
    archive = Archive(1.5, 7, items)
    content = archive.to_bytes()
    assert Archive.from_bytes(content) == archive
    content[position % len(content)] ^= flip
    with pytest.raises(InvalidRequest):
        Archive.from_bytes(content)
