"""JSON-RPC calls to one A2A agent, in the version that its card gives."""

from __future__ import annotations

import functools

import msgspec

from agent_reach.errors import InvalidResponse, Unavailable, Unreachable
from agent_reach.http.message import JSON, JSON_HEADER, Received, header_lines
from agent_reach.model.agent import Agent
from agent_reach.model.limits import why_unreadable
from agent_reach.model.text import to_text
from agent_reach.sidecar.adapters.a2a.card import Card, Interface
from agent_reach.sidecar.adapters.http import HttpAdapter, reply_from, without_stream
from agent_reach.sidecar.base.config import Config
from agent_reach.sidecar.context.inbound_call import InboundCall
from agent_reach.sidecar.link.messages import Reply
from agent_reach.sidecar.protocols import jsonrpc
from agent_reach.sidecar.protocols.a2a import legacy, rpc, wire
from agent_reach.sidecar.protocols.a2a.wire import CARD_PATHS, SendParams, Task, TaskParams, Update

_read_response = msgspec.json.Decoder(rpc.Answer).decode
_read_task = msgspec.json.Decoder(Task).decode


class ErrorReply(Exception):
    """The agent answered with an error."""

    def __init__(self, reply: Reply) -> None:
        self.reply = reply


class A2aClient(HttpAdapter):
    def __init__(self, agent: Agent, config: Config) -> None:
        super().__init__(agent, config)
        self._interface: Interface | None = None
        self._description: str | None = None  # of the card that was last read

    async def describe(self) -> str:
        return (await self.read_card()).description if self._description is None else self._description

    async def read_card(self) -> Card:
        """Looks below the endpoint's path, then at its host's root."""
        endpoint_path = self.pool.target.partition(b"?")[0].rstrip(b"/")
        for base in dict.fromkeys((endpoint_path, b"")):
            for path in CARD_PATHS:
                received = await without_stream(
                    await self.control_request(self.start_of(b"GET", base + path.encode()))
                )
                if received.status in (404, 405):
                    continue
                try:
                    if received.status != 200:
                        raise ValueError(f"it answers with status {received.status}")
                    card = msgspec.json.decode(received.body, type=Card)
                    interface = card.interface()
                except (ValueError, RecursionError) as error:
                    raise Unreachable(f"The card of `{self.agent.name}` is of no use: {error}.") from None
                # The root's card may be that of another agent on the host.
                if base == endpoint_path or interface.target.partition(b"?")[0].rstrip(b"/") == endpoint_path:
                    self._interface, self._description = interface, card.description
                    return card
        raise Unreachable(
            f"`{self.agent.name}` has no card at {endpoint_path.decode()}{CARD_PATHS[0]}. "
            "Give the URL that its card is below as `endpoint`."
        )

    async def interface(self) -> Interface:
        if self._interface is None:
            try:
                await self.read_card()
            except Unreachable as error:
                raise Unavailable(error.detail) from None
        assert self._interface
        return self._interface

    async def send_call(
        self,
        inbound: InboundCall,
        interface: Interface,
        method: str,
        params: SendParams | TaskParams,
        extensions: str,
    ) -> Received:
        """Sends the call itself."""
        head, body = self._request(interface, method, params)
        if extensions:
            name = b"a2a-extensions" if interface.version == "1.0" else b"x-a2a-extensions"
            head += header_lines([(name, extensions.encode("latin-1"))])
        try:
            return await self.exchange(inbound, head, body)
        except Unavailable:
            self._interface = None  # the agent may restart with another version
            raise

    async def task_request(self, interface: Interface, method: str, params: TaskParams) -> Update:
        """GetTask or CancelTask. Raises `Unreachable` if there is no answer."""
        return self.read_reply(
            interface,
            method,
            await without_stream(await self.control_request(*self._request(interface, method, params))),
        )

    def read_reply(self, interface: Interface, method: str, received: Received) -> Update:
        if received.status == 200:
            return self.read(interface, method, received.body)
        if received.status in (404, 405):
            self._interface = None
        raise ErrorReply(reply_from(received))

    def read(self, interface: Interface, method: str, response: bytes) -> Update:
        try:
            answer = _read_response(response if response.isascii() else to_text(response))
            if error := answer.error:
                if error.code in (jsonrpc.METHOD_NOT_FOUND, rpc.WRONG_VERSION):
                    self._interface = None
                status = rpc.status_of(error)
                raise ErrorReply(Reply(status, JSON, wire.encode(error), faulty=status >= 500))
            if method in (wire.GET, wire.CANCEL):
                return Update(_read_task(answer.result))
            return (wire.read_update if interface.version == "1.0" else legacy.read_update)(answer.result)
        except (ValueError, RecursionError) as error:
            raise InvalidResponse(
                f"The reply of `{self.agent.name}` is not A2A {interface.version}: {why_unreadable(error)}. "
                "Check its log.",
                outcome="unknown",
            ) from None

    def _request(
        self, interface: Interface, method: str, params: SendParams | TaskParams
    ) -> tuple[bytes, bytes]:
        params.tenant = interface.tenant
        head = self.start_of(b"POST", interface.target) + _header_lines(interface.version, method)
        return head, rpc.request_body(interface.version, method, params)


@functools.cache
def _header_lines(version: str, method: str) -> bytes:
    accept = b"text/event-stream" if method in (wire.STREAM, wire.SUBSCRIBE) else JSON
    return b"%baccept: %b\r\na2a-version: %b\r\n" % (JSON_HEADER, accept, version.encode())
