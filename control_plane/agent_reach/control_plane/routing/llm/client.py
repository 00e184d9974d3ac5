"""A client for an OpenAI-style chat completions endpoint."""

from __future__ import annotations

import asyncio
import functools
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgspec

from agent_reach._servers.model.policy import Llm
from agent_reach.control_plane.routing.llm.completion import Completion, LlmError, read_completion
from agent_reach.errors import TooLarge
from agent_reach.http.client import Pool, ReplyLost
from agent_reach.http.message import JSON_HEADER, Received
from agent_reach.model.codec import Reader, to_json

MAX_CONCURRENT = 8  # for each endpoint
MAX_ENDPOINTS = 64


class _Dialect(NamedTuple):
    """Reasoning models refuse a temperature, and OpenAI's know the token limit by another name."""

    takes_temperature: bool = True
    token_limit: str = "max_tokens"

    def after(self, refusal: bytes) -> _Dialect:
        if self.takes_temperature and b"temperature" in refusal.lower():
            return self._replace(takes_temperature=False)
        if b"max_completion_tokens" in refusal:
            return self._replace(token_limit="max_completion_tokens")
        return self


class ChatClient:
    """One endpoint, as one policy set it up."""

    def __init__(self, settings: Llm) -> None:
        self._settings = settings
        self._pool: Pool | None = None
        self._slots = asyncio.Semaphore(MAX_CONCURRENT)
        self._dialect = _Dialect()

    async def complete(
        self,
        messages: Sequence[Mapping[str, str]],
        *,
        tools: Sequence[Mapping[str, Any]] = (),
        timeout: float | None = None,
        time_left: float = math.inf,
    ) -> Completion:
        """Raises `LlmError`. Both limits are in seconds, and include the wait for a free slot.

        `timeout` replaces `routing.llm.timeout`. `time_left` is until the deadline of a waiting call.
        """
        allowed = self._settings.timeout if timeout is None else timeout
        request = {"messages": messages, "tools": tools} if tools else {"messages": messages}
        try:
            async with asyncio.timeout(min(allowed, time_left)), self._slots:
                reply = await self._negotiate(request)
        except TimeoutError:
            limit = f"`routing.llm.timeout` ({allowed:g} s)" if timeout is None else f"{allowed:g} s"
            limit = limit if allowed <= time_left else "the call's deadline"
            raise LlmError(f"it did not answer within {limit}") from None
        except (OSError, ValueError, ReplyLost, TooLarge) as error:
            raise LlmError(
                f"it cannot be reached ({type(error).__name__}); check `routing.llm.base_url`"
            ) from None
        if reply.status != 200:
            raise LlmError(f"it answered with status {reply.status}; {_advice(reply.status)}")
        return read_completion(reply.body)

    async def _negotiate(self, request: Mapping[str, Any]) -> Received:
        """Asks again without an option that the endpoint refuses by name, and remembers what worked."""
        dialect = self._dialect
        while True:
            reply = await self._post(self._body(request, dialect))
            if reply.status == 200:
                self._dialect = dialect
            if reply.status not in (400, 422) or dialect.after(reply.body) == dialect:
                return reply
            dialect = dialect.after(reply.body)

    def _body(self, request: Mapping[str, Any], dialect: _Dialect) -> bytes:
        members = {
            "model": self._settings.model,
            "temperature": 0 if dialect.takes_temperature else None,
            dialect.token_limit: self._settings.max_tokens,
            **self._settings.extra_body,
            **request,
        }
        return msgspec.json.encode({name: value for name, value in members.items() if value is not None})

    async def _post(self, body: bytes) -> Received:
        if not self._pool:
            base = urlsplit(self._settings.base_url)
            self._pool = Pool(base._replace(path=f"{base.path.rstrip('/')}/chat/completions").geturl())
        head = self._pool.start_of(b"POST", self._pool.target) + JSON_HEADER + self._authorization()
        connection = self._pool.take_idle() or await self._pool.connect(self._settings.timeout)
        reply = await connection.exchange(head, body)
        if reply.stream:
            await reply.stream.aclose()
        return reply

    def _authorization(self) -> bytes:
        if not (variable := self._settings.api_key_env):
            return b""
        key = os.environ.get(variable, "").strip()
        if not (key and key.isascii() and key.isprintable()):
            raise LlmError(f"the control plane's variable `{variable}` holds no key; set it and restart")
        return b"authorization: Bearer %b\r\n" % key.encode()


def shared_client(settings: Llm) -> ChatClient:
    """Equal settings get one client, so that all its users share its connections and its limit."""
    return _client_for(asyncio.get_running_loop(), to_json(settings))


@functools.lru_cache(MAX_ENDPOINTS)
def _client_for(_: asyncio.AbstractEventLoop, settings: bytes) -> ChatClient:
    return ChatClient(Reader(Llm, "policy").from_json(settings))


def _advice(status: int) -> str:
    if status in (401, 403):
        return "check the key in `routing.llm.api_key_env`"
    if status == 404:
        return "check `routing.llm.base_url` and `routing.llm.model`"
    if status in (400, 422):
        return "check that the model and its server allow tool calls, and `routing.llm.extra_body`"
    return "check the model's server and your quota there"
