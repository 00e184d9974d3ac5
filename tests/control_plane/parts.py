"""The registry's parts on a store, with no gRPC."""

import asyncio
import json

from agent_reach._servers.model.policy import POLICY
from agent_reach.control_plane.policy.revisions import Policies, to_message
from agent_reach.control_plane.registry.distribution import Distribution
from agent_reach.control_plane.registry.informer import Informer
from agent_reach.control_plane.registry.registrar import Registrar
from agent_reach.control_plane.store import layout
from agent_reach.control_plane.store.epochs import begin_epoch


def document(name, namespace="shop", capabilities=("look_up",), **fields):
    """`capabilities` is a list of names, or maps names to descriptions."""
    described = capabilities if isinstance(capabilities, dict) else {c: f"Does {c}" for c in capabilities}
    offered = [{"name": name, "description": text} for name, text in described.items()]
    agent = {"name": name, "agent_id": name, "namespace": namespace, "endpoint": "http://127.0.0.1:9/"}
    return json.dumps(agent | {"capabilities": offered} | fields, ensure_ascii=False)


def sidecar_record(address="127.0.0.1:7000", scope=""):
    return layout.SidecarRecord(scope, address, "host", "1")


def unsealed(record, _scope):
    return to_message(record)


class Parts:
    def __init__(self, store):
        self.store, self.informer, self._tasks = store, Informer(), []
        self.registrar, self.distribution = (
            Registrar(store, self.informer),
            Distribution(self.informer, unsealed),
        )

    async def __aenter__(self):
        self.run(self.informer.follow(self.store, lambda: begin_epoch(self.store)))
        await self.informer.loaded.wait()
        return self

    async def __aexit__(self, *_):
        for task in self._tasks:
            task.cancel()
        results = await asyncio.gather(*self._tasks, return_exceptions=True)
        assert all(isinstance(result, asyncio.CancelledError) for result in results), results

    def run(self, coroutine):
        self._tasks.append(asyncio.create_task(coroutine))

    async def register(self, sidecar, text, healthy=True):
        if sidecar.id not in self.informer.sidecars:
            await self.store.put(layout.SIDECARS + sidecar.id, layout.encode(sidecar_record()))
        await self.registrar.register(sidecar, text, healthy=healthy)

    async def apply_policy(self, **policy):
        applied = await Policies(self.store).apply(POLICY.from_builtins(policy), "test")
        await self.informer.wait_for(applied.store_revision)

    async def revision(self):
        return (await self.store.scan(layout.ROOT)).revision


class Table:
    """What a sidecar holds after applying its updates."""

    def __init__(self):
        self.instances, self.updates, self.policy = {}, [], None

    def apply(self, update):
        self.updates.append(update)
        assert update.version == len(self.updates)
        assert update.snapshot or update.version > 1
        if update.snapshot:
            self.instances = {}
        for key in update.removed_keys:
            del self.instances[key]
        for instance in update.instances:
            merged = type(instance)()
            merged.CopyFrom(instance)
            merged.document = instance.document or self.instances[instance.key].document
            self.instances[instance.key] = merged
        if update.HasField("policy"):
            self.policy = update.policy
        return self

    def capabilities(self):
        return {
            key: [capability["name"] for capability in json.loads(instance.document)["capabilities"]]
            for key, instance in self.instances.items()
        }
