"""Decides whether this sidecar can host an agent, and proves that it reaches it."""

from __future__ import annotations

import asyncio
import contextlib
import logging
from typing import NamedTuple
from urllib.parse import urlsplit

from msgspec.structs import replace

from agent_reach._servers.daemon.waiting import wait_for_event
from agent_reach._servers.model.discovered import description_from
from agent_reach._servers.model.identity import SidecarIdentity
from agent_reach.errors import Forbidden, InvalidRequest, ReachError, Unreachable
from agent_reach.model.agent import AGENT, Agent
from agent_reach.model.codec import to_builtins
from agent_reach.sidecar.adapters import Adapter, adapter_class
from agent_reach.sidecar.base.config import Config
from agent_reach.sidecar.base.ids import digest
from agent_reach.sidecar.hosting.endpoint_rules import EndpointRules
from agent_reach.sidecar.hosting.health import Health
from agent_reach.sidecar.payload.agent_schemas import check_schemas

log = logging.getLogger(__name__)

_REDISCOVER_SECONDS = 10
_DESCRIBE_SECONDS = 2


class Backend(NamedTuple):
    """One agent's adapter and health. `agent` is `adapter.agent`, plus what was discovered."""

    agent: Agent
    adapter: Adapter
    health: Health

    @property
    def discovers(self) -> bool:
        return self.adapter.discovers and not self.adapter.agent.capabilities

    async def discovered(self) -> Backend:
        capabilities = await self.adapter.discover() if self.discovers else self.agent.capabilities
        description = self.adapter.agent.description or await self._own_description()
        if (capabilities, description) == (self.agent.capabilities, self.agent.description):
            return self
        found = {"capabilities": capabilities, "description": description}
        agent = AGENT.from_builtins(to_builtins(self.agent) | found)
        check_schemas(agent)
        return self._replace(agent=agent)

    async def _own_description(self) -> str:
        """An agent works without one, so a failure to ask keeps what was known."""
        with contextlib.suppress(ReachError, TimeoutError):
            async with asyncio.timeout(_DESCRIBE_SECONDS):
                return description_from(await self.adapter.describe())
        return self.agent.description

    async def next_change(self) -> Backend:
        """Returns once the agent's capabilities or description have changed."""
        problem = ""
        while True:
            await wait_for_event(self.adapter.offer_changed, _REDISCOVER_SECONDS)
            self.adapter.offer_changed.clear()
            try:
                if not self.health.problem and (fresh := await self.discovered()) is not self:
                    return fresh
            except ReachError as error:
                if error.detail != problem:
                    log.warning("Keeping the capabilities that `%s` had. %s", self.agent.name, error.detail)
                problem = error.detail


class Preflight:
    def __init__(self, identity: SidecarIdentity, rules: EndpointRules, config: Config) -> None:
        self._identity, self._rules, self._config = identity, rules, config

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
        # A credential's endpoint and a command are the operator's own choice.
        if not (self._config.credential_for(agent) or urlsplit(agent.endpoint).scheme.endswith("+stdio")):
            self._rules.check(agent.endpoint)
        derived = (
            f"{agent.name[:100].strip()}-{digest(identity.id, namespace, agent.name, agent.endpoint)[:10]}"
        )
        return replace(agent, namespace=namespace, agent_id=agent.agent_id or derived)

    def backend(self, given: Agent) -> Backend:
        scheme = urlsplit(given.endpoint).scheme
        for field, needs in (("http", "http"), ("grpc_method", "grpc")):
            if not scheme.startswith(needs) and any(getattr(one, field) for one in given.capabilities):
                raise InvalidRequest(
                    f"`{field}` is only for an endpoint that starts with {needs}.", field=field
                )
        adapter = adapter_class(scheme)(given, self._config)
        return Backend(given, adapter, Health(adapter, given.health_check))

    async def verify(self, given: Agent, current: Backend | None) -> Backend:
        """Returns a backend that answers. It is `current` if that was made from the same document."""
        backend = current
        if backend is None or backend.adapter.agent != given:
            check_schemas(given)
            backend = self.backend(given)
        try:
            await backend.health.probe(full=True)
            if problem := backend.health.problem:
                raise Unreachable(problem)
            return await backend.discovered()
        except BaseException:
            if backend is not current:
                await backend.adapter.aclose()
            raise
