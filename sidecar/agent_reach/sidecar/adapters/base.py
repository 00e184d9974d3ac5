"""The base class of every adapter."""

from __future__ import annotations

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from agent_reach.errors import (
    DeadlineExceeded,
    InvalidRequest,
    OutcomeUnknown,
    ReachError,
    Unavailable,
    Unreachable,
)
from agent_reach.model.agent import Agent, AgentCapability, HealthCheck
from agent_reach.sidecar.base.config import Config
from agent_reach.sidecar.base.endpoint import parse_endpoint
from agent_reach.sidecar.link.messages import Reply

if TYPE_CHECKING:
    from agent_reach.sidecar.context.inbound_call import InboundCall

log = logging.getLogger(__name__)

T = TypeVar("T")

PORT_CHECK_SECONDS = 3


class Adapter(ABC):
    """Speaks one protocol to one agent. The constructor does no I/O, but may reject the document."""

    # Whether `discover` supplies the capabilities of a document that gives none.
    discovers: ClassVar[bool] = False

    def __init__(self, agent: Agent, config: Config) -> None:
        self.agent = agent
        self.credential = config.credential_for(agent)
        self.offer_changed = asyncio.Event()  # set it to have `discover` called soon
        self.running = 0
        self.background_tasks: set[asyncio.Task[Any]] = set()

    @abstractmethod
    async def deliver(self, inbound: InboundCall) -> Reply:
        """Makes one attempt, and calls `inbound.sending()` just before the agent can get the request.

        Returns what the agent said, with an HTTP status, and a `Stream` of server-sent events if it
        streams. Raises `cannot_connect` or `reply_lost` if it said nothing. Being cancelled, and having
        the stream closed, mean that the agent should be told to stop.
        """

    async def check_port(self) -> None:
        """Raises `Unreachable` unless the agent can be reached."""
        endpoint = parse_endpoint(self.agent.endpoint)
        try:
            async with asyncio.timeout(PORT_CHECK_SECONDS):
                transport, _ = await asyncio.get_running_loop().create_connection(
                    asyncio.Protocol, endpoint.host, endpoint.port
                )
            transport.close()
        except OSError as error:
            raise Unreachable(self.cannot_connect(error).detail) from None

    async def check_health(self, check: HealthCheck) -> float:
        """The load that the agent reports, or 0. Raises `Unreachable` if the declared check fails."""
        raise InvalidRequest(
            "This kind of endpoint has no `health_check`. Leave it out.", field="health_check"
        )

    async def discover(self) -> list[AgentCapability]:
        """The capabilities that the agent lists. Raises a `ReachError` if it cannot be asked."""
        return []

    async def describe(self) -> str:
        """The agent's own description. Raises a `ReachError` if it cannot be asked."""
        return ""

    async def aclose(self) -> None:  # noqa: B027
        """Called once, when no call is running."""

    async def retire(self) -> None:
        """Closes once its calls have ended. Each call has a deadline, so the wait is bounded."""
        while self.running:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        await self.aclose()

    def in_background(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Starts a task that is in `background_tasks` until it ends. An unexpected error is logged."""
        task = asyncio.create_task(work)
        self.background_tasks.add(task)
        task.add_done_callback(self._on_task_done)
        return task

    def _on_task_done(self, task: asyncio.Task[Any]) -> None:
        self.background_tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and not isinstance(error, ReachError):
            log.error("The adapter of `%s` failed", self.agent.name, exc_info=error)

    def cannot_connect(self, error: BaseException) -> ReachError:
        name, endpoint = self.agent.name, self.agent.public.endpoint
        if isinstance(error, TimeoutError):
            return DeadlineExceeded(
                f"`{name}` did not accept a connection at {endpoint} within `timeout.connect`. "
                "Check that it is up.",
                outcome="not_started",
                limit="connect",
            )
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        return Unavailable(f"Cannot connect to `{name}` at {endpoint} ({reason}). Check that it listens.")

    def reply_lost(self, reason: object) -> OutcomeUnknown:
        return OutcomeUnknown(
            f"`{self.agent.name}` got the call, but {reason}. "
            "Check whether the work was done before sending again."
        )
