"""Under the default policy, no unkeyed call by name fails in an outage or a rolling restart."""

import asyncio
import contextlib

import pytest

from tests.harness.waiting import until
from tests.system.robustness import checkers
from tests.system.robustness.cluster import Cluster
from tests.system.robustness.history import History
from tests.system.robustness.runs import chosen_seed, finish, judge
from tests.system.robustness.traffic import Traffic

OUTAGE_SECONDS = 60
# Longer than a lease, so that whatever the recovery sets off has happened.
AFTERMATH_SECONDS = 20


@contextlib.asynccontextmanager
async def no_call_may_fail(cluster, clients, rate):
    history = History()
    traffic = Traffic(history, chosen_seed(default=1), keyed_share=0, timeouts=(20,))
    async with traffic.flowing(clients, rate):
        await calls_flow(traffic)
        yield traffic
        await calls_flow(traffic)
    await finish(history, cluster)
    judge(history, cluster, checkers.no_call_failed)


async def calls_flow(traffic):
    goal = traffic.sent + 50
    await until(lambda: traffic.sent >= goal)


async def control_plane_outage(cluster):
    for control in cluster.mesh.controls:
        control.kill()
    await asyncio.sleep(OUTAGE_SECONDS)
    for control in cluster.mesh.controls:
        await asyncio.to_thread(control.start)


async def etcd_outage(cluster):
    cluster.etcd.kill()
    await asyncio.sleep(OUTAGE_SECONDS)
    await asyncio.to_thread(cluster.etcd.start)


@pytest.mark.slow
@pytest.mark.timeout(400)
async def test_a_minute_without_the_control_plane_or_without_etcd(tmp_path):
    async def endure(outage):
        async with (
            Cluster(tmp_path / outage.__name__, replicas=2, policy={}) as cluster,
            no_call_may_fail(cluster, cluster.clients, rate=50),
        ):
            await outage(cluster)
            await asyncio.sleep(AFTERMATH_SECONDS)

    async with asyncio.TaskGroup() as meshes:
        meshes.create_task(endure(control_plane_outage))
        meshes.create_task(endure(etcd_outage))


@pytest.mark.parametrize("rounds", [1, pytest.param(5, marks=pytest.mark.slow)])
async def test_a_rolling_restart_of_agents_and_sidecars(tmp_path, rounds):
    async with (
        Cluster(tmp_path, members=1, controls=1, replicas=2, policy={}) as cluster,
        no_call_may_fail(cluster, [cluster.edge], rate=200) as traffic,
    ):
        for host in cluster.hosts * rounds:
            await host.stop_agent()
            await host.start_agent()
            await host.register()
            await cluster.wait_for_replicas()
            await calls_flow(traffic)

            assert await asyncio.to_thread(host.sidecar.stop) == 0
            await asyncio.to_thread(lambda host=host: host.sidecar.start().wait_ready())
            await cluster.wait_for_replicas()
            await calls_flow(traffic)
