"""The agents that this sidecar hosts: admits them, keeps them on disk, and follows their health."""

from __future__ import annotations

import asyncio
import functools
import logging
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

from msgspec.structs import replace

from agent_reach.errors import AmbiguousRoute, Forbidden, NotFound, ReachError, Unreachable
from agent_reach.model.agent import Agent
from agent_reach.model.names import SidecarIdentity, near_names, suggestion
from agent_reach.sidecar.adapters import adapter_for
from agent_reach.sidecar.endpoints import EndpointRules
from agent_reach.sidecar.health import Health
from agent_reach.sidecar.hosted import Hosted
from agent_reach.sidecar.ids import digest
from agent_reach.sidecar.instance import Instance
from agent_reach.sidecar.publisher import Listing, Publisher
from agent_reach.sidecar.routes import RouteTable
from agent_reach.sidecar.schemas import check_schemas
from agent_reach.sidecar.state_file import State, load_state, save_state

log = logging.getLogger(__name__)


class _Saved(State):
    agent: Agent


class Registrations:
    def __init__(
        self,
        folder: Path,
        identity: SidecarIdentity,
        rules: EndpointRules,
        table: RouteTable,
        publisher: Publisher,
    ) -> None:
        self.hosted: dict[str, Hosted] = {}
        self.on_load: Callable[[str, float], None] = lambda _key, _load: None
        self._folder, self._identity, self._rules = folder, identity, rules
        self._table, self._publisher = table, publisher
        self._policy = table.policy
        self._writing = asyncio.Lock()
        self._confirmed: set[str] = set()
        self._draining: set[asyncio.Task[None]] = set()
        self._withdrawn = False
        table.on_change.append(self._follow_policy)

    def restore(self) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        for file in self._folder.glob("*.json"):
            try:
                if saved := load_state(file, _Saved):
                    hosted = self._prepare(self.complete(saved.agent))
                    self._install(hosted)
                    self._confirmed.add(saved.agent.key)
                    hosted.health.doubt()
            except ReachError as error:
                log.error("Not hosting the agent in %s. %s", file, error.detail)

    def complete(self, agent: Agent) -> Agent:
        """Fills in what was left out. Raises if this sidecar could never host the agent."""
        identity = self._identity
        namespace = agent.namespace or identity.home
        if not identity.may_host(namespace, agent.name):
            only = f"`{identity.agent}`" if identity.agent else "agents"
            raise Forbidden(
                f"This sidecar's token lets it host only {only} in `{identity.scope}` and below, "
                f"not `{agent.name}` in `{namespace}`. Change the document, or join with another token."
            )
        self._rules.check(agent.endpoint)
        derived = (
            f"{agent.name[:100].strip()}-{digest(identity.id, namespace, agent.name, agent.endpoint)[:10]}"
        )
        return replace(agent, namespace=namespace, agent_id=agent.agent_id or derived)

    async def register(self, agent: Agent, *, keep: bool = True) -> Agent:
        """Returns once the agent can be called here. With `keep`, it is hosted after a restart too."""
        agent = self.complete(agent)
        if agent.key not in self.hosted or self.hosted[agent.key].agent != agent:
            check_schemas(agent)
        candidate = self._prepare(agent)
        await candidate.health.look(everything=True)
        if problem := candidate.health.problem:
            raise Unreachable(problem)
        # A client that leaves now must not part the file on disk from the agent in the table.
        if refusal := await asyncio.shield(self._commit(candidate, keep)):
            raise refusal
        return agent

    def add_static(self, agent: Agent) -> None:
        """A route that the operator gave. It is called directly, and the mesh is not told of it."""
        agent_id = f"bypass-{digest(agent.name, agent.endpoint)[:10]}"
        agent = replace(agent, namespace=agent.namespace or self._identity.home, agent_id=agent_id)
        self.hosted[agent.key] = self._prepare(agent)
        instance = Instance(agent, self._identity.id, "", healthy=True)
        instance.static = True
        self._table.put(agent.key, instance, own=True)
        log.warning("Bypassing the mesh: calls to `%s` go straight to %s", agent.name, agent.endpoint)

    async def deregister(self, agent_id: str, namespace: str | None) -> Agent:
        agents = [
            hosted.agent for hosted in self.hosted.values() if namespace in (None, hosted.agent.namespace)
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
        """The later registration of an id wins. Until this one is confirmed, the news may be the older."""
        if key in self._confirmed:
            self._remove(key, f"sidecar {sidecar_id} registered the same agent_id")

    async def withdraw_all(self) -> None:
        """Takes every agent out of the routes before a shutdown. They come back with the sidecar."""
        self._withdrawn = True
        for key, hosted in self.hosted.items():
            hosted.health.stop()
            self._table.instances[key].healthy = False  # the last resort of the chains that are finishing
            self._publisher.want(key, None)
        await self._publisher.caught_up()

    async def _commit(self, candidate: Hosted, keep: bool) -> ReachError | None:
        agent = candidate.agent
        async with self._writing:
            previous = self.hosted[agent.key].agent if agent.key in self.hosted else None
            if keep and (agent != previous or not self._file(agent.key).exists()):
                await asyncio.to_thread(save_state, self._file(agent.key), _Saved(agent))
            self._install(candidate)
        if agent != previous:
            self._confirmed.discard(agent.key)
            log.info("Registered `%s` as `%s` in `%s`", agent.name, agent.agent_id, agent.namespace)
            await self._remove_predecessors(agent)
        refusal = await self._publisher.published(agent.key)
        if refusal and not previous:
            self._remove(agent.key, "the control plane refused it")
        elif refusal and previous and previous != agent:
            await self._commit(self._prepare(previous), keep)
        return refusal

    def _prepare(self, agent: Agent) -> Hosted:
        adapter = adapter_for(agent)
        return Hosted(agent, adapter, Health(adapter, agent.health_check), self._policy)

    def _install(self, candidate: Hosted) -> None:
        agent = candidate.agent
        hosted = self.hosted.setdefault(agent.key, candidate)
        changed = hosted is candidate or hosted.agent != agent
        if hosted is not candidate:
            # The slots stay, since the calls that hold them are still running.
            hosted.health.stop()
            hosted.adapter.close()
            hosted.adapter, hosted.health = candidate.adapter, candidate.health
            if changed:
                hosted.configure(agent, self._policy)
        if self._withdrawn:
            return
        if changed:
            self._table.put(agent.key, Instance(agent, self._identity.id, "", healthy=True), own=True)
            self._publisher.want(agent.key, Listing(agent, True))
        hosted.health.watch(functools.partial(self._report_health, hosted))
        self._report_health(hosted)

    def _report_health(self, hosted: Hosted) -> None:
        agent, health = hosted.agent, hosted.health
        if agent.ephemeral and health.port_problem:
            self._remove(agent.key, "it stopped listening")
            return
        instance, healthy = self._table.instances[agent.key], not health.problem
        if healthy != instance.healthy:
            log.log(
                logging.INFO if healthy else logging.WARNING,
                "%s",
                health.problem or f"`{agent.name}` is healthy again",
            )
            instance.set_status("", healthy=healthy, suspect=False)
            self._publisher.want(agent.key, Listing(agent, healthy))
        if health.load != instance.load:
            self.on_load(agent.key, health.load)

    async def _remove_predecessors(self, agent: Agent) -> None:
        """An agent that restarts may come back under another id, and its old self must not linger."""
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

    def _remove(self, key: str, reason: str) -> asyncio.Task[None] | None:
        hosted = self.hosted.pop(key, None)
        if hosted is None:
            return None
        log.info("Removed `%s`: %s", key, reason)
        self._file(key).unlink(missing_ok=True)
        self._confirmed.discard(key)
        self._table.put(key, None, own=True)
        self._publisher.want(key, None)
        self.on_load(key, 0)
        hosted.health.stop()
        draining = asyncio.create_task(hosted.drain())
        self._draining.add(draining)
        draining.add_done_callback(self._draining.discard)
        return draining

    def _follow_policy(self) -> None:
        if self._table.policy is not self._policy:
            self._policy = self._table.policy
            for hosted in self.hosted.values():
                hosted.configure(hosted.agent, self._policy)

    def _file(self, key: str) -> Path:
        return self._folder / f"{digest(key)}.json"
