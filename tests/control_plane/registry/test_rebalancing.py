"""Sidecars, and so their queries in words, even out over the replicas."""

import asyncio
import contextlib
import functools
import json
import random

import grpc
import pytest

from agent_reach._servers.daemon.address import Address
from agent_reach._servers.rpc.channel import CHANNEL_OPTIONS
from agent_reach.control_plane import replica
from agent_reach.control_plane.identity import replica_status
from agent_reach.control_plane.registry import rebalancer
from agent_reach.control_plane.routing.metrics import SearchMetrics
from agent_reach.control_plane.services import registry
from agent_reach.errors import ReachError
from agent_reach.sidecar.control import connection as sidecar_control
from agent_reach.sidecar.control.session import call
from agent_reach.v1.identity_pb2 import LocateRequest
from agent_reach.v1.identity_pb2_grpc import IdentityStub
from agent_reach.v1.routing_pb2 import MatchRequest
from tests.control_plane.parts import document
from tests.control_plane.replicas import refusal
from tests.harness.etcd import etcd  # noqa: F401
from tests.harness.light_sidecar import LightSidecar
from tests.harness.waiting import until
from tests.system.robustness.proxy import Proxy

SIDECARS = 20


@pytest.mark.parametrize(
    ("own", "others", "replicas", "surplus"),
    [
        (1000, [], 1, 0),
        (1000, [], 2, 500),
        (625, [375], 2, 125),
        (375, [625], 2, 0),
        (520, [480], 2, 0),
        (111, [111] * 8, 10, 11),
        (3, [], 2, 0),
    ],
)
def test_a_replica_sheds_what_it_has_over_its_share(own, others, replicas, surplus):
    assert rebalancer.surplus(own, [own, *others], replicas) == surplus


class ServicePort(Proxy):
    """As a port of a Kubernetes Service does, it gives each new connection to any of the ready pods."""

    def __init__(self, pods, listener):
        super().__init__(None)
        self._pods, self._listener, self._random = pods, listener, random.Random(listener)

    @property
    def target_port(self):
        return Address.parse(self._random.choice(self._pods).addresses[self._listener]).port

    @target_port.setter
    def target_port(self, _):
        pass


async def _answers(session):
    with contextlib.suppress(ReachError):
        return await call(session.identity.Locate(LocateRequest()))


class Deployment:
    def __init__(self, replicas, store, monkeypatch):
        self.pods, self.sidecars = [], []
        self._replicas, self._store, self._patch = replicas, store, monkeypatch.setattr

    async def behind_a_service(self):
        """Like the chart's, the replicas listen on every interface, so sidecars dial the Service twice."""
        join, mesh = [await ServicePort(self.pods, name).open() for name in ("listen", "mesh_listen")]
        self._replicas.callback(join.close), self._replicas.callback(mesh.close)
        identity, everywhere = replica.IdentityService, Address("0.0.0.0", mesh.port)
        self._patch(replica, "IdentityService", lambda manager, _, pods: identity(manager, everywhere, pods))
        return Address("127.0.0.1", join.port)

    async def add_pod(self):
        totals = SearchMetrics()
        self._patch(replica, "SearchMetrics", lambda: totals)
        pod = await self._replicas.start(etcd=self._store.addresses)
        pod.searches, pod.address = totals.seconds, Address.parse(pod.addresses["listen"])
        self.pods.append(pod)
        return pod

    async def add_sidecars(self, *addresses):
        pod = self.pods[0]
        for number in range(SIDECARS):
            self.sidecars.append(LightSidecar(pod.data / f"sidecar{number}", list(addresses), pod.token))
            self._replicas.callback(asyncio.create_task(self.sidecars[-1].run()).cancel)
        self.sidecars[0].host(json.loads(document("orders")))
        await until(lambda: all(sidecar.learnt_at for sidecar in self.sidecars))

    async def queries_by_pod(self):
        """Where one query from each sidecar is answered. All must succeed, whoever is moving."""
        before = [sum(pod.searches.counts) for pod in self.pods]
        question = MatchRequest(query="look up")
        await asyncio.gather(*(s.control.session.routing.Match(question) for s in self.sidecars))
        return [sum(pod.searches.counts) - count for pod, count in zip(self.pods, before, strict=True)]

    async def recover(self):
        """A sidecar has its session for a moment after the replica has gone, so this asks through each."""
        async with asyncio.timeout(60):
            for sidecar in self.sidecars:
                while not await _answers(await sidecar.control.next_session()):  # noqa: ASYNC110
                    await asyncio.sleep(0.01)

    async def even_out(self):
        async with asyncio.timeout(60):
            while max(counts := await self.queries_by_pod()) - min(counts) > 3:  # noqa: ASYNC110
                await asyncio.sleep(0.1)


@pytest.fixture
def deployment(etcd, replicas, monkeypatch):  # noqa: F811
    monkeypatch.setattr(rebalancer, "ROUND_SECONDS", 0.2)
    monkeypatch.setattr(sidecar_control, "_UPKEEP_SECONDS", 0.05)
    monkeypatch.setattr(replica_status, "LEASE_SECONDS", 2)
    monkeypatch.setattr(replica, "Presence", functools.partial(replica.Presence, lease_seconds=2))
    return Deployment(replicas, etcd, monkeypatch)


async def test_behind_one_service_they_even_out_after_scaling_up_and_after_a_rolling_restart(deployment):
    service = await deployment.behind_a_service()
    await deployment.add_pod()
    await deployment.add_sidecars(service)
    await deployment.add_pod()
    await deployment.even_out()

    for old in list(deployment.pods):
        await deployment.add_pod()
        deployment.pods.remove(old)
        await old.stop()
    await deployment.recover()
    await deployment.even_out()


async def test_they_move_to_a_listed_replica_only_once_it_has_its_model(deployment, hub, monkeypatch):
    refusals, admit = [], rebalancer.Rebalancer.admit

    def noting_refusals(spreader, move):
        refusals.append(move)
        admit(spreader, move)
        refusals.pop()

    monkeypatch.setattr(rebalancer.Rebalancer, "admit", noting_refusals)
    first = await deployment.add_pod()
    await first.match("look up")
    hub.downloads.clear()
    second = await deployment.add_pod()
    door = await Proxy(first.address.port).open()  # so that all begin at the first, though they list two
    await deployment.add_sidecars(first.address, Address("127.0.0.1", door.port))
    sessions = [sidecar.control.session for sidecar in deployment.sidecars]

    door.target_port = second.address.port
    refusals.clear()
    await until(lambda: len(refusals) >= 2 * SIDECARS)
    assert await deployment.queries_by_pod() == [SIDECARS, 0]
    assert [sidecar.control.session for sidecar in deployment.sidecars] == sessions

    hub.downloads.set()
    await deployment.even_out()
    door.close()


async def test_a_replica_that_is_cut_off_from_its_store_takes_none(etcd, replicas, monkeypatch):  # noqa: F811
    monkeypatch.setattr(registry, "_RECORDING_SECONDS", 0.05)
    link = await Proxy(etcd.addresses[0].port).open()
    replicas.callback(link.close)
    pod = await replicas.start(etcd=[Address("127.0.0.1", link.port)])
    sidecar = await pod.join()
    with link.partition():
        stream = await sidecar.greet(pod, move={"share": SIDECARS})
        assert "its store" in (await refusal(stream.read())).detail


async def test_a_move_cuts_no_call_that_is_under_way(deployment, hub):
    service = await deployment.behind_a_service()
    await (await deployment.add_pod()).match("look up")
    await deployment.add_sidecars(service)
    sessions = {sidecar: sidecar.control.session for sidecar in deployment.sidecars}
    held = [session.routing.Match(MatchRequest(query="look up slowly")) for session in sessions.values()]
    await deployment.add_pod()
    await until(lambda: sum(one.control.session is not old for one, old in sessions.items()) >= 3)
    assert not any(match.done() for match in held)
    hub.slow_texts.set()
    assert all(answer.matches for answer in await asyncio.gather(*held))


async def test_a_name_with_several_addresses_leads_to_each(replicas):
    pods = [await replicas.start() for _ in range(2)]
    # What gRPC's resolver makes of such a name.
    target, found = "ipv4:" + ",".join(pod.addresses["listen"] for pod in pods), set()
    for _ in range(40):
        credentials = grpc.ssl_channel_credentials(pods[0].root)
        async with grpc.aio.secure_channel(target, credentials, CHANNEL_OPTIONS) as channel:
            found.add((await IdentityStub(channel).Locate(LocateRequest())).port)
    assert len(found) == 2
