"""The end of a link that takes calls, and remembers what became of each until the caller has the reply.

An unsafe call is never sent twice. When its link breaks, the caller asks about it by link and call id.
Ids rise along a link and TCP keeps their order, so once that link is closed here, the highest id seen
tells for certain whether the call ever arrived. That needs no clock, and no table of past messages.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Protocol

from agent_reach._servers.model.identity import SidecarIdentity
from agent_reach.errors import OutcomeUnknown, Unavailable
from agent_reach.sidecar.base.ids import new_id
from agent_reach.sidecar.link.execution import Execution
from agent_reach.sidecar.link.messages import (
    AccountQuery,
    Ack,
    Call,
    Cancel,
    Charge,
    Credit,
    Fetch,
    Ping,
    Pong,
    QueryStatus,
    Reply,
    Send,
    Settle,
    ToServer,
    Welcome,
)

_REMEMBER_LOST_LINK_SECONDS = 120


class Service(Protocol):
    """Handles the messages that peers send. `inbound.service` implements it."""

    def serve(self, peer: SidecarIdentity, call: Call, execution: Execution) -> Coroutine[Any, Any, None]: ...
    def fetch(
        self, peer: SidecarIdentity, fetch: Fetch, execution: Execution
    ) -> Coroutine[Any, Any, None]: ...
    def is_visible(self, peer: SidecarIdentity, key: str) -> bool: ...
    def answer(self, message: Charge | Settle | AccountQuery) -> Reply | None: ...


class ServerEnd:
    def __init__(
        self,
        peer: SidecarIdentity,
        send: Send,
        close: Callable[[], None],
        service: Service,
        links: dict[str, ServerEnd],
    ) -> None:
        """`links` holds this process's open and recently lost links, by id."""
        self.peer, self.send, self.close = peer, send, close
        self.open = True
        self.executions: dict[int, Execution] = {}
        self._service, self._links = service, links
        self._loop = asyncio.get_running_loop()
        self._highest_id = 0
        self._link_id = new_id()
        links[self._link_id] = self
        send(0, Welcome(self._link_id), 0)

    def receive(self, call_id: int, message: ToServer) -> None:
        if isinstance(message, Call):
            self._highest_id = call_id
            self.executions[call_id] = execution = Execution(self.send, call_id)
            execution.task = self._loop.create_task(self._service.serve(self.peer, message, execution))
        elif isinstance(message, Ack):
            for received in message.call_ids:
                self.executions.pop(received, None)
        elif isinstance(message, Credit):
            if call_id in self.executions:
                self.executions[call_id].credit(message.size)
        elif isinstance(message, Cancel):
            if call_id in self.executions:
                self.executions[call_id].cancel()
        elif isinstance(message, Ping):
            self.send(0, Pong(), 0)
        elif isinstance(message, QueryStatus):
            if status := self._status_of(call_id, message):
                self.send(call_id, status, 0)
        elif isinstance(message, Fetch):
            self.executions[call_id] = execution = Execution(self.send, call_id)
            execution.task = self._loop.create_task(self._service.fetch(self.peer, message, execution))
        elif reply := self._service.answer(message):
            self.send(call_id, reply, 0)

    def lost(self) -> None:
        self.open = False
        for execution in self.executions.values():
            execution.detach()
        self._loop.call_later(_REMEMBER_LOST_LINK_SECONDS, self._links.pop, self._link_id)

    def _status_of(self, call_id: int, query: QueryStatus) -> Reply | None:
        """None if the call is here, in which case its execution sends the reply."""
        old = self._links.get(query.link_id)
        if old and old is not self and old.peer.id == self.peer.id:
            old.close()
            if query.call_id > old._highest_id:
                detail = "The link to the agent's sidecar broke before the call arrived. Try again."
                return Reply.of(Unavailable(detail))
            if execution := old.executions.get(query.call_id):
                self._close_links_holding(execution)
                self.executions[call_id] = execution
                execution.reattach(self.send, call_id)
                return None
        forgotten = OutcomeUnknown(
            "The agent's sidecar restarted while it had the call. "
            "Check whether the work was done before sending again."
        )
        return Reply.of(forgotten, faulty=True)

    def _close_links_holding(self, execution: Execution) -> None:
        # An earlier `QueryStatus` may have come on a link that only the caller knows to be dead.
        # Left open, its closing would later take the reply away from this one.
        for link in list(self._links.values()):
            if (
                link.open
                and link is not self
                and link.peer.id == self.peer.id
                and execution in link.executions.values()
            ):
                link.close()
