"""Puts a ballot to an OpenAI-style chat endpoint."""

from __future__ import annotations

import asyncio
import os
from typing import Annotated, Any
from urllib.parse import urlsplit

import msgspec

from agent_reach.control_plane.judge.ballot import Ballot
from agent_reach.errors import TooLarge
from agent_reach.http.client import Pool, ReplyLost
from agent_reach.http.message import JSON_HEADER, Received
from agent_reach.model.policy import Llm

MAX_CONCURRENT = 8  # for each endpoint
_MAX_TOKENS = 256
_MAX_ANSWER_CHARACTERS = 4000


class NoVerdict(Exception):
    """Says why, as a clause. Callers see it, so it quotes neither the endpoint's address nor its reply."""


class _Message(msgspec.Struct):
    content: str


class _Choice(msgspec.Struct):
    message: _Message


class _Completion(msgspec.Struct):
    choices: Annotated[list[_Choice], msgspec.Meta(min_length=1)]


class JudgeClient:
    """One endpoint, as one policy set it up."""

    def __init__(self, settings: Llm) -> None:
        self._settings = settings
        self._pool: Pool | None = None
        self._slots = asyncio.Semaphore(MAX_CONCURRENT)
        self._takes_options = True

    async def ask(self, ballot: Ballot, time_left: float) -> int | None:
        """What `ballot.read` makes of the answer. Raises `NoVerdict`."""
        timeout = self._settings.timeout
        try:
            async with asyncio.timeout(min(timeout, time_left)), self._slots:
                reply = await self._complete(ballot)
        except TimeoutError:
            limit = (
                f"`routing.llm.timeout` ({timeout:g} s)" if timeout <= time_left else "the call's deadline"
            )
            raise NoVerdict(f"it did not answer within {limit}") from None
        except (OSError, ValueError, ReplyLost, TooLarge) as error:
            raise NoVerdict(
                f"it cannot be reached ({type(error).__name__}); check `routing.llm.base_url`"
            ) from None
        if reply.status != 200:
            raise NoVerdict(f"it answered with status {reply.status}; check `routing.llm` and the key")
        try:
            answer = msgspec.json.decode(reply.body, type=_Completion).choices[0].message.content
            return ballot.read(answer[-_MAX_ANSWER_CHARACTERS:])
        except (ValueError, RecursionError):
            raise NoVerdict("its answer named no candidate; try another `routing.llm.model`") from None

    async def _complete(self, ballot: Ballot) -> Received:
        plain = {"model": self._settings.model, "messages": ballot.messages()}
        if self._takes_options:
            schema = {"name": "verdict", "strict": True, "schema": ballot.answer_schema()}
            shape = {"type": "json_schema", "json_schema": schema}
            options = {"temperature": 0, "max_tokens": _MAX_TOKENS, "response_format": shape}
            if (reply := await self._post(plain | options)).status not in (400, 422):
                return reply
        # Some endpoints, and some models, refuse one of those options.
        reply = await self._post(plain)
        self._takes_options = reply.status != 200
        return reply

    async def _post(self, request: dict[str, Any]) -> Received:
        if not self._pool:
            base = urlsplit(self._settings.base_url)
            self._pool = Pool(base._replace(path=f"{base.path.rstrip('/')}/chat/completions").geturl())
        head = self._pool.start_of(b"POST", self._pool.target) + JSON_HEADER + self._authorization()
        connection = self._pool.take_idle() or await self._pool.connect(self._settings.timeout)
        reply = await connection.exchange(head, msgspec.json.encode(request))
        if reply.stream:
            await reply.stream.aclose()
        return reply

    def _authorization(self) -> bytes:
        if not (variable := self._settings.api_key_env):
            return b""
        key = os.environ.get(variable, "").strip()
        if not (key and key.isascii() and key.isprintable()):
            raise NoVerdict(f"the control plane's variable `{variable}` holds no key; set it and restart")
        return b"authorization: Bearer %b\r\n" % key.encode()
