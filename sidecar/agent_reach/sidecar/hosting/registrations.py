"""The agents that this sidecar hosts: registers them, keeps them on disk, and follows their health."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

from msgspec.structs import replace

from agent_reach._servers.model.identity import SidecarIdentity
from agent_reach.errors import AmbiguousRoute, NotFound, ReachError
from agent_reach.model.agent import Agent, AgentCapability
from agent_reach.model.names import near_names, suggestion, within
from agent_reach.sidecar.base.background import in_background
from agent_reach.sidecar.base.ids import digest
from agent_reach.sidecar.base.state_file import State, load_state, save_state
from agent_reach.sidecar.control.publisher import Listing, Publisher
from agent_reach.sidecar.hosting.hosted_agent import HostedAgent
from agent_reach.sidecar.hosting.preflight import Backend, Preflight
from agent_reach.sidecar.routing.instance import Instance
from agent_reach.sidecar.routing.table import RouteTable

log = logging.getLogger(__name__)


class _Saved(State):
    agent: Agent  # as it was given
    discovered: list[AgentCapability] = []
    description: str = ""  # given or discovered


class Registrations:
    def __init__(
        self,
        folder: Path,
        identity: SidecarIdentity,
        preflight: Preflight,
        table: RouteTable,
        publisher: Publisher,
    ) -> None:
        self.hosted: dict[str, HostedAgent] = {}
        self.awaited: dict[str, str] = {}  # why each --agent that is not hosted yet is not, by key
        self.on_load: Callable[[str, float], None] = lambda _key, _load: None
        self._folder, self._identity, self._preflight = folder, identity, preflight
        self._table, self._publisher = table, publisher
        self._policy = table.policy
        self._writing = asyncio.Lock()
        self._confirmed: set[str] = set()
        self._withdrawn = False
        table.on_change.append(self._follow_policy)

    def restore(self) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        for file in self._folder.glob("*.json"):
            try:
                if saved := load_state(file, _Saved):
                    backend = self._preflight.backend(self._preflight.complete(saved.agent))
                    agent = replace(
                        backend.agent,
                        capabilities=saved.discovered or saved.agent.capabilities,
                        description=saved.description or saved.agent.description,
                    )
                    self._install(backend._replace(agent=agent), keep=True)
                    self._confirmed.add(saved.agent.key)
                    backend.health.probe_soon()
            except ReachError as error:
                log.error("Not hosting the agent in %s. %s", file, error.detail)

    async def register(self, agent: Agent, *, keep: bool = True) -> Agent:
        """Returns once the agent can be called here. With `keep`, it is hosted after a restart too."""
        agent = self._preflight.complete(agent)
        current = self.hosted.get(agent.key)
        backend = await self._preflight.verify(agent, current.backend if current else None)
        # A client that leaves now must not leave the file on disk and the table in disagreement.
        if refusal := await asyncio.shield(self._commit(backend, keep)):
            raise refusal
        return backend.agent

    def add_static(self, agent: Agent) -> None:
        """A route that the operator gave. It is called directly, and the mesh is not told of it."""
        agent_id = f"bypass-{digest(agent.name, agent.endpoint)[:10]}"
        agent = replace(agent, namespace=agent.namespace or self._identity.home, agent_id=agent_id)
        self.hosted[agent.key] = HostedAgent(self._preflight.backend(agent), self._policy)
        instance = Instance(agent.public, self._identity.id, "", healthy=True)
        instance.static = True
        self._table.put(agent.key, instance, own=True)
        log.warning("Bypassing the mesh: calls to `%s` go straight to %s", agent.name, agent.public.endpoint)

    async def deregister(self, agent_id: str, namespace: str | None, caller: str) -> Agent:
        agents = [
            hosted.agent
            for hosted in self.hosted.values()
            if namespace in (None, hosted.agent.namespace) and within(hosted.agent.namespace, caller)
        ]
        found = [agent for agent in agents if agent.agent_id == agent_id]
        if not found:
            near = near_names(agent_id, (agent.agent_id for agent in agents))
            raise NotFound(f"This sidecar hosts no instance `{agent_id[:200]}`.{suggestion(near)}", near=near)
        if len(found) > 1:
            raise AmbiguousRoute(
                f"`{agent_id}` is hosted in several namespaces. Add ?namespace= to say which."
            )
        draining = self._remove(found[0].key, "it was deregistered")
        await self._publisher.published(found[0].key)
        if draining:
            await asyncio.shield(draining)
        return found[0]

    def confirm(self, key: str, *, evicted: bool) -> None:
        """The control plane lists `key` as this sidecar's."""
        if evicted:
            self._remove(key, "an operator removed it")
        elif key in self.hosted:
            self._confirmed.add(key)

    def yield_to(self, key: str, sidecar_id: str) -> None:
        """The later registration of an id wins. Until this one is confirmed, the other may be the earlier."""
        if key in self._confirmed:
            self._remove(key, f"sidecar {sidecar_id} registered the same agent_id")

    async def withdraw_all(self) -> None:
        """Takes every agent out of the routes before a shutdown. They come back with the sidecar."""
        self._withdrawn = True
        for key, hosted in self.hosted.items():
            hosted.stop_watching()
            if instance := self._table.instances.get(key):  # none if it came after an earlier drain
                instance.healthy = False  # the last resort of the chains that are finishing
            self._publisher.set_desired(key, None)
        await self._publisher.caught_up()

    async def close(self) -> None:
        await asyncio.gather(*(hosted.adapter.aclose() for hosted in self.hosted.values()))

    async def _commit(self, backend: Backend, keep: bool) -> ReachError | None:
        agent, file = backend.agent, self._file(backend.agent.key)
        async with self._writing:
            previous = self.hosted[agent.key].backend if agent.key in self.hosted else None
            changed = not previous or previous.agent != agent
            if keep and (changed or not file.exists()):
                discovered = agent.capabilities if backend.discovers else []
                saved = _Saved(backend.adapter.agent, discovered, agent.description)
                await asyncio.to_thread(save_state, file, saved)
            if previous and previous.adapter is backend.adapter and agent.key not in self.hosted:
                file.unlink(missing_ok=True)  # it was removed meanwhile, and its adapter is closing
                return None
            self._install(backend, keep=keep)
        if changed:
            self._confirmed.discard(agent.key)
            log.info("Registered `%s` as `%s` in `%s`", agent.name, agent.agent_id, agent.namespace)
            await self._remove_predecessors(agent)
        refusal = await self._publisher.published(agent.key)
        if refusal and not previous:
            self._remove(agent.key, "the control plane refused it")
        elif refusal and previous and changed:
            await self._commit(
                self._preflight.backend(previous.adapter.agent)._replace(agent=previous.agent), keep
            )
        return refusal

    def _install(self, backend: Backend, *, keep: bool) -> None:
        agent, hosted = backend.agent, self.hosted.get(backend.agent.key)
        changed = hosted is None or hosted.agent != agent
        if hosted is None:
            hosted = self.hosted[agent.key] = HostedAgent(backend, self._policy)
        elif changed or hosted.adapter is not backend.adapter:
            if hosted.adapter is not backend.adapter:
                in_background(hosted.adapter.retire())
            hosted.configure(backend, self._policy)
        if self._withdrawn:
            return
        if changed:
            self._table.put(agent.key, Instance(agent.public, self._identity.id, "", healthy=True), own=True)
            self._publisher.set_desired(agent.key, Listing(agent.public, True))
        hosted.stop_watching()
        hosted.watch(hosted.health.keep_probing(lambda: self._report_health(hosted)))
        if backend.discovers:
            hosted.watch(self._follow_capabilities(backend, keep))
        self._report_health(hosted)

    async def _follow_capabilities(self, backend: Backend, keep: bool) -> None:
        in_background(self._commit(await backend.next_change(), keep))

    def _report_health(self, hosted: HostedAgent) -> None:
        agent, health = hosted.agent, hosted.health
        if agent.ephemeral and health.port_problem:
            self._remove(agent.key, "it stopped listening")
            return
        instance, healthy = self._table.instances[agent.key], not health.problem
        if healthy != instance.healthy:
            if healthy:
                log.info("`%s` is healthy again", agent.name)
            else:
                log.warning("%s", health.problem)
            instance.set_status("", healthy=healthy, suspect=False)
            self._publisher.set_desired(agent.key, Listing(agent.public, healthy))
        if health.load != instance.load:
            self.on_load(agent.key, health.load)

    async def _remove_predecessors(self, agent: Agent) -> None:
        """An agent that restarts may come back under another id, and the old id must be removed."""
        for hosted in list(self.hosted.values()):
            old = hosted.agent
            if (old.namespace, old.name) != (agent.namespace, agent.name) or old.key == agent.key:
                continue
            if old.version == agent.version and not (
                old.ephemeral and old.capabilities != agent.capabilities
            ):
                continue
            # Where the new one has taken the old one's port, a check would reach the new one.
            same_port = urlsplit(old.endpoint).netloc == urlsplit(agent.endpoint).netloc
            replaced = old.endpoint == agent.endpoint or (same_port and hosted.health.has_been_down)
            if replaced or not await hosted.health.port_answers():
                self._remove(old.key, f"`{agent.agent_id}` took its place")

    def _remove(self, key: str, reason: str) -> asyncio.Task[object] | None:
        if key not in self.hosted:
            return None
        self.on_load(key, 0)  # before the removal, since who may see the load depends on the agent
        hosted = self.hosted.pop(key)
        log.info("Removed `%s`: %s", key, reason)
        self._file(key).unlink(missing_ok=True)
        self._confirmed.discard(key)
        self._table.put(key, None, own=True)
        self._publisher.set_desired(key, None)
        hosted.stop_watching()
        return in_background(hosted.drain())

    def _follow_policy(self) -> None:
        if self._table.policy is not self._policy:
            self._policy = self._table.policy
            for hosted in self.hosted.values():
                hosted.configure(hosted.backend, self._policy)

    def _file(self, key: str) -> Path:
        return self._folder / f"{digest(key)}.json"
