import asyncio
import functools
import json

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from agent_reach._servers.daemon.address import Address
from agent_reach.control_plane import replica
from agent_reach.control_plane.services.preflight import advertised_address, preflight, source_host
from agent_reach.errors import Unreachable
from agent_reach.v1.registry_pb2 import Hello, WatchRequest
from tests.control_plane.parts import document
from tests.control_plane.replicas import refusal
from tests.harness.waiting import until


async def test_a_registration_reaches_other_sidecars_and_turns_suspect_with_its_stream(control):
    host, other = await control.sidecar("shop"), await control.sidecar()
    await host.register(document("orders"))
    instance = await until(lambda: other.table.instances.get("shop/orders"))
    assert (instance.sidecar_id, instance.sidecar_address) == (host.identity.id, f"127.0.0.1:{host.port}")
    assert (instance.healthy, instance.suspect) == (True, False)
    host.stream.cancel()
    await until(lambda: other.table.instances["shop/orders"].suspect)
    await host.attach(control)
    assert not host.table.instances["shop/orders"].suspect
    await host.deregister("shop/orders")
    await until(lambda: not other.table.instances)


async def test_a_slow_sidecar_gets_one_update_for_all_that_it_missed(control):
    host, stream = await control.sidecar(), await (await control.join()).greet(control)
    await stream.read()
    for version in range(5):
        await host.register(document("orders", version=str(version)))
    await stream.write(WatchRequest(acknowledged=1))
    update = await stream.read()
    assert (update.version, [json.loads(i.document)["version"] for i in update.instances]) == (2, ["4"])


async def test_a_silent_stream_is_closed_and_its_sidecar_is_reaped(replicas, monkeypatch):
    monkeypatch.setattr(replica, "RegistryService", functools.partial(replica.RegistryService, silence=1))
    control = await replicas.start(reap_after=0.2)
    sidecar = await control.join()
    stream = await sidecar.greet(control)
    await stream.read()
    await sidecar.register(document("orders"))
    assert "heartbeat" in (await refusal(stream.read())).detail
    while (await control.admin("ListSidecars")).sidecars:  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    assert not (await control.admin("ListInstances")).instances


async def test_a_stream_is_refused_unless_its_own_sidecar_answers_at_its_address(control):
    sidecar, other = await control.join(), await control.join()
    error = await refusal((await sidecar.greet(control, peer_port=other.port)).read())
    assert (error.code, "another program" in error.detail) == ("unreachable", True)
    sidecar.server.close()
    error = await refusal((await sidecar.greet(control)).read())
    assert (error.code, "--peer" in error.detail) == ("unreachable", True)
    assert (await refusal((await sidecar.greet(control, peer_port=0)).read())).code == "invalid_request"
    assert not (await control.admin("ListSidecars")).sidecars


async def test_no_host_but_the_streams_own_is_dialled():
    dialled = []
    async with await asyncio.start_server(lambda *_: dialled.append(1), "127.0.0.1", 0) as server:
        await preflight("id", Address(*server.sockets[0].getsockname()), "127.0.0.2", tls=None)
    assert not dialled


def test_the_advertised_address_must_make_sense_from_where_the_stream_comes():
    source = source_host("ipv6:%5B::ffff:192.0.2.7%5D:5000")
    for host in ("", "0.0.0.0", "::"):
        assert advertised_address(Hello(peer_host=host, peer_port=80), source) == ("192.0.2.7", 80)
    for host in ("127.0.0.1", "LOCALHOST", "::1"):
        with pytest.raises(Unreachable, match=r"--peer 192\.0\.2\.7:80"):
            advertised_address(Hello(peer_host=host, peer_port=80), source)


async def test_a_join_token_lists_its_scope_and_changes_nothing(control):
    shop, bank = await control.sidecar("shop"), await control.sidecar("bank")
    await shop.register(document("orders"))
    await bank.register(document("loans", "bank", ["rate", "approve"]))
    token = await control.token_for("shop")

    async def listed(token, **filters):
        return [
            instance.key for instance in (await control.admin("ListInstances", token, **filters)).instances
        ]

    assert await listed(None) == ["bank/loans", "shop/orders"]
    assert await listed(token) == ["shop/orders"]
    await control.apply_policy(grants=[{"from": "shop", "to": "bank", "capabilities": ["rate"]}])
    assert (await listed(token, capability="rate"), await listed(token, capability="approve")) == (
        ["bank/loans"],
        [],
    )
    [sidecar] = (await control.admin("ListSidecars", token)).sidecars
    assert (sidecar.id, sidecar.live, sidecar.instances) == (shop.identity.id, True, 1)
    for method in ("Evict", "GetPolicy", "ApplyPolicy", "ListPolicies", "CreateToken"):
        assert (await refusal(control.admin(method, token))).code == "forbidden"
    await control.admin("Evict", key="shop/orders")
    assert await listed(None) == ["bank/loans"]


async def test_an_invalid_policy_is_refused_whole(control):
    error = await refusal(control.apply_policy(namespace_isolation=False, timeout={"proces": "1s"}))
    assert "Did you mean `process`" in error.detail
    assert (await control.admin("GetPolicy")).revision == 0


async def test_both_listeners_serve_health_and_reflection(control):
    for channel, service in ((control.channel, "Admin"), ((await control.sidecar()).channel, "Registry")):
        reply = await health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert reply.status == reply.SERVING
        request = reflection_pb2.ServerReflectionRequest(list_services="")
        [listed] = [
            r async for r in reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo([request])
        ]
        assert f"agent_reach.v1.{service}" in [each.name for each in listed.list_services_response.service]
