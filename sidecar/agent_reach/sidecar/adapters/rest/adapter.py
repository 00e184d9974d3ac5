"""Delivers a call as an HTTP request."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from agent_reach.errors import InvalidRequest
from agent_reach.http.message import header_lines
from agent_reach.model.agent import Agent
from agent_reach.sidecar.adapters.http import HttpAdapter, reply_from
from agent_reach.sidecar.base.config import Config
from agent_reach.sidecar.base.worker_pool import parse_with
from agent_reach.sidecar.link.messages import Reply
from agent_reach.sidecar.link.proxied import checked, end_to_end

if TYPE_CHECKING:
    from agent_reach.sidecar.adapters.rest.template import Template
    from agent_reach.sidecar.context.inbound_call import InboundCall

_ACCEPT_STREAM = b"accept: text/event-stream, application/json;q=0.9, */*;q=0.1\r\n"


class RestAdapter(HttpAdapter):
    def __init__(self, agent: Agent, config: Config) -> None:
        super().__init__(agent, config)
        self._start = self.start_of(b"POST", self.pool.target)
        self._templates = dict(self._read_templates())

    async def deliver(self, inbound: InboundCall) -> Reply:
        call = inbound.call
        if call.proxied:
            return await self._proxy(inbound)
        if template := self._templates.get(call.capability):
            target, lines, body = await parse_with(template.fill, call.body)
            head = self.start_of(template.method, target) + lines + _content_lines(b"", call.wants_stream)
        else:
            head, body = self._start + _content_lines(call.content_type, call.wants_stream), call.body
        return reply_from(await self.exchange(inbound, head, body))

    def _read_templates(self) -> Iterator[tuple[str, Template]]:
        secret_headers = self.credential.all_headers() if self.credential else {}
        for index, capability in enumerate(self.agent.capabilities):
            if capability.http:
                # Imported here, so that only a sidecar with a template loads it.
                from agent_reach.sidecar.adapters.rest.template import Template

                try:
                    yield capability.name, Template(capability.http, self.pool.target, secret_headers)
                except ValueError as error:
                    raise InvalidRequest(
                        f"The `http` template of `{capability.name}` {error}.",
                        field=f"capabilities[{index}].http",
                    ) from None

    async def _proxy(self, inbound: InboundCall) -> Reply:
        call = inbound.call
        method, target, headers = checked(call.proxied)
        start = self.start_of(method, target)
        forwarded = [(name, value) for name, value in headers if b"\r\n%b:" % name not in start]
        received = await self.exchange(
            inbound, start + header_lines(forwarded) + _content_lines(call.content_type, False), call.body
        )
        reply = reply_from(received)
        reply.headers = end_to_end(received.headers)
        return reply


@functools.lru_cache(maxsize=64)
def _content_lines(content_type: bytes, wants_stream: bool) -> bytes:
    return (
        header_lines([(b"content-type", content_type)] if content_type else [])
        + _ACCEPT_STREAM * wants_stream
    )
