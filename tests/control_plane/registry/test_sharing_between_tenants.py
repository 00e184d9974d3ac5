import asyncio
import json
import threading

import grpc
import pytest

from agent_reach._servers.model.identity import SidecarIdentity
from agent_reach._servers.model.policy import POLICY
from agent_reach._servers.rpc.status import from_rpc_error
from agent_reach.control_plane.registry.quotas import VECTOR_BYTES
from agent_reach.control_plane.routing.indexing.vector_cache import BATCH
from agent_reach.control_plane.routing.indexing.worker_pools import WorkerPool
from agent_reach.errors import InvalidRequest, TooLarge
from tests.control_plane.parts import document
from tests.control_plane.replicas import refusal
from tests.harness.http_agent import HttpAgent
from tests.harness.mesh import Mesh
from tests.harness.waiting import until

ANYWHERE = SidecarIdentity("one", "")


@pytest.mark.parametrize(
    ("quota", "limit"), [("instances", 2), ("capabilities", 2), ("stored_bytes", 10 * VECTOR_BYTES)]
)
async def test_a_quota_covers_the_namespaces_below_and_frees_with_removal(parts, quota, limit):
    await parts.apply_policy(quotas={quota: limit})
    await parts.register(ANYWHERE, document("a", "shop"))
    await parts.register(ANYWHERE, document("b", "shop/eu"))
    with pytest.raises(TooLarge, match=f"`shop`.*`quotas.{quota}`"):
        await parts.register(ANYWHERE, document("c", "shop/us"))
    await parts.register(ANYWHERE, document("c", "bank"))
    await parts.registrar.deregister("one", "shop/a")
    await parts.register(ANYWHERE, document("c", "shop/us"))
    assert set(parts.informer.instances) == {"shop/eu/b", "bank/c", "shop/us/c"}


async def test_registrations_at_once_fill_a_quota_exactly(parts):
    await parts.apply_policy(quotas={"instances": 1, "namespaces": {"shop": {"instances": 10}}})
    await parts.register(ANYWHERE, document("first"))
    attempts = [parts.register(ANYWHERE, document(f"a{n}")) for n in range(40)]
    results = await asyncio.gather(*attempts, return_exceptions=True)
    assert len(parts.informer.instances) == 10
    assert sum(isinstance(result, TooLarge) for result in results) == 31


async def test_a_lowered_quota_refuses_only_growth(parts):
    await parts.register(ANYWHERE, document("a", capabilities=("x", "y", "z")))
    await parts.apply_policy(quotas={"instances": 0, "capabilities": 1})
    await parts.register(ANYWHERE, document("a", capabilities=("x", "y", "z")))
    await parts.register(ANYWHERE, document("a", capabilities=("x", "y")))
    with pytest.raises(TooLarge, match="capabilities"):
        await parts.register(ANYWHERE, document("a", capabilities=("x", "y", "z")))


@pytest.mark.parametrize(
    "namespaces", [{"shop/eu": {}}, {"shop": {"agents": 1}}, {"shop": {"instances": -1}}]
)
def test_a_quota_that_could_not_apply_is_refused(namespaces):
    with pytest.raises(InvalidRequest, match="quotas"):
        POLICY.from_builtins({"quotas": {"namespaces": namespaces}})


async def test_a_sidecar_past_the_quota_is_refused_and_one_within_it_may_return(control):
    await control.apply_policy(quotas={"sidecars": 1})
    first = await control.sidecar("shop")
    stream = await (await control.join("shop/eu")).greet(control)
    assert "`quotas.sidecars`" in (await refusal(stream.read())).detail
    await first.attach(control)
    await control.sidecar("bank")


def test_the_refusal_reaches_whoever_registered(tmp_path):
    (policy := tmp_path / "policy.yaml").write_text(
        f"{{routing: {{model: {tmp_path}}}, quotas: {{instances: 1}}}}"
    )
    with Mesh(tmp_path) as mesh, HttpAgent() as agent:
        mesh.add_control("--policy", policy)
        sidecar = mesh.add_sidecar()
        sidecar.register(**json.loads(document("first", endpoint=agent.endpoint)))
        refused = sidecar.http.put(
            "/v1/agents", json=json.loads(document("second", endpoint=agent.endpoint))
        ).json()
        assert (refused["code"], refused["quota"]) == ("too_large", "instances")
        assert [listed["name"] for listed in sidecar.agents()] == ["first"]


async def test_a_tenant_whose_searches_are_stuck_is_refused_while_another_is_answered(control, hub):
    await control.apply_policy(quotas={"searches": 8})
    noisy, quiet = await control.sidecar("noisy"), await control.sidecar("quiet")
    for sidecar in (noisy, quiet):
        await sidecar.register(document("parcels", sidecar.identity.scope))
        await sidecar.match("look up")

    async def search(number):
        try:
            return await noisy.match("slowly", caller_namespace=f"noisy/{number % 2}" if number % 3 else "")
        except grpc.aio.AioRpcError as error:
            return from_rpc_error(error)

    await noisy.register(document("parcels", "noisy/0"))
    await noisy.register(document("parcels", "noisy/1"))
    flood = [asyncio.create_task(search(number)) for number in range(20)]
    await until(lambda: sum(task.done() for task in flood) == 12)
    await until(lambda: sum(text == "slowly" for _, text in hub.embedded) == 2)
    assert {task.result().code for task in flood if task.done()} == {"overloaded"}
    assert (await quiet.match("look up", timeout=20)).matches[0].namespace == "quiet"
    hub.release()
    await asyncio.gather(*flood)
    assert (await noisy.match("look up")).matches


async def test_a_tenant_with_much_to_embed_takes_turns_with_another(control, hub):
    noisy, quiet = await control.sidecar("noisy"), await control.sidecar("quiet")
    await noisy.register(document("first", "noisy", {"wait": "slowly"}))
    await until(lambda: any("slowly" in text for _, text in hub.embedded))
    await asyncio.gather(
        *(noisy.register(document(f"a{n}", "noisy", {"x": f"noise {n}"})) for n in range(4 * BATCH))
    )
    await quiet.register(document("larger", "quiet", {"y": "calm one", "z": "calm two"}))
    hub.release()
    await quiet.match("calm")
    texts = [text for _, text in hub.embedded]
    assert sum("noise" in text for text in texts[: texts.index("calm two")]) <= BATCH


async def test_waiting_tenants_alternate_and_work_given_up_is_not_done():
    threads, gate, done = WorkerPool("test", 1), threading.Event(), []
    jobs = [asyncio.create_task(threads.run(gate.wait, "a"))]
    jobs += [asyncio.create_task(threads.run(lambda t=t: done.append(t), t)) for t in "xaaabbc"]
    await asyncio.sleep(0)
    jobs[1].cancel()
    await asyncio.wait([jobs[1]])
    gate.set()
    await asyncio.wait(jobs)
    assert "".join(done) == "abcaba"
