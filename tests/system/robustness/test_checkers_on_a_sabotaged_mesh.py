"""A guarantee is really broken, from outside, and the recording and its checker catch it."""

import asyncio
import os
import shutil
import time

import pytest
import pytest_asyncio

from tests.harness.waiting import until
from tests.system.robustness import checkers
from tests.system.robustness.client import Client
from tests.system.robustness.cluster import Cluster
from tests.system.robustness.history import History
from tests.system.robustness.recording import record_files, record_state
from tests.system.robustness.traffic import change

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def cluster(tmp_path_factory):
    async with Cluster(tmp_path_factory.mktemp("cluster"), members=1, controls=1, replicas=1) as cluster:
        yield cluster


async def pay(client, timeout=3, **payload):
    return await client.call(
        "pay", {"work": os.urandom(8).hex(), **payload}, trace=os.urandom(16).hex(), timeout=timeout
    )


async def assert_failing(cluster, history, *expected):
    """Waits until these checkers fail, and no others."""

    def as_expected():
        return set(checkers.violations(history)) == {checker.__name__ for checker in expected}

    record_files(history, cluster)
    await record_state(history, cluster.clients, until=as_expected, patience=20)
    assert as_expected(), checkers.violations(history)


async def pay_and_lose_the_reply(cluster):
    (host,) = cluster.hosts
    with host.agent_link.lose_replies():
        paying = asyncio.create_task(pay(host.client))
        await until(host.journal.read_bytes)
    return History(calls=[await paying])


async def test_calls_between_sidecars_go_to_the_advertised_address(cluster):
    with cluster.hosts[0].link.partition():
        cut_off = await pay(cluster.edge, timeout=0.2)
    calls = [cut_off, await pay(cluster.edge)]
    assert [call.code for call in calls] == ["deadline_exceeded", ""]
    await assert_failing(cluster, History(calls=calls))


async def test_a_payment_that_is_declared_idempotent_runs_twice(cluster):
    await assert_failing(cluster, await pay_and_lose_the_reply(cluster))
    await cluster.hosts[0].register(pay="idempotent")
    history = await pay_and_lose_the_reply(cluster)
    await cluster.hosts[0].register()
    await assert_failing(cluster, history, checkers.no_unsafe_call_ran_twice)


async def test_an_agent_does_the_work_and_says_that_it_did_not(cluster):
    history = History(calls=[await pay(cluster.edge, deny_starting=True)])
    await assert_failing(cluster, history, checkers.no_call_reported_not_started_ran)


async def test_a_sidecar_takes_a_call_and_never_answers(cluster):
    edge = cluster.mesh.sidecars[0]
    edge.freeze()
    history = History(calls=[await pay(Client("edge", edge.url, patience=0.3), timeout=0.1)])
    edge.thaw()
    await assert_failing(cluster, history, checkers.no_call_is_left_hanging)


async def test_a_sidecar_answers_late(cluster):
    edge = cluster.mesh.sidecars[0]
    edge.freeze()
    asyncio.get_running_loop().call_later(3, edge.thaw)
    history = History(calls=[await pay(cluster.edge, timeout=0.5)])
    await assert_failing(cluster, history, checkers.no_call_is_left_hanging)


async def test_a_client_that_stalls_is_not_held_against_the_mesh(cluster):
    asyncio.get_running_loop().call_soon(time.sleep, 2)
    call = await pay(cluster.edge, timeout=0.5)
    assert call.ended - call.started > 2
    await assert_failing(cluster, History(calls=[call]))


async def test_an_agent_holds_on_to_its_slot(cluster):
    (host,) = cluster.hosts
    history = History(calls=[await pay(host.client, timeout=0.2, seconds=60)])
    await assert_failing(cluster, history, checkers.all_counters_return_to_zero)
    host.agent_link.reset()
    await assert_failing(cluster, history)


async def test_a_sidecar_loses_its_registrations_from_disk(cluster):
    (host,) = cluster.hosts
    history = History(changes=[await change(host, host.document("guest", quote="idempotent"), present=True)])
    await assert_failing(cluster, history)
    host.sidecar.kill()
    shutil.rmtree(host.sidecar.data / "agents")
    await asyncio.to_thread(lambda: host.sidecar.start().wait_ready())
    await host.register()
    await assert_failing(cluster, history, checkers.no_acknowledged_registration_is_lost)


async def test_routes_stay_apart_while_the_control_plane_is_down(cluster):
    (host,), (control,) = cluster.hosts, cluster.mesh.controls
    control.kill()
    await change(host, host.document("unheard", quote="idempotent"), present=True)
    await assert_failing(cluster, History(), checkers.routes_converge)
    await asyncio.to_thread(control.start)
    await assert_failing(cluster, History())
