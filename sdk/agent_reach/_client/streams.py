"""The caller's side of a streamed call: its values, and the agent that sends them."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from typing import Any
from urllib.parse import unquote

import msgspec

from agent_reach._client.operations import Operation
from agent_reach.errors import InvalidResponse
from agent_reach.http.events import USAGE_EVENT, EventSplitter, parse_events
from agent_reach.http.message import Headers, Received


class StreamReader:
    def __init__(self) -> None:
        self.headers: Headers = {}
        self._splitter = EventSplitter()

    def begin(self, operation: Operation[Any], reply: Received, *, streaming: bool) -> None:
        """Raises the error that came in place of a stream."""
        if not streaming:
            operation.read(reply)
            raise InvalidResponse("The sidecar answered a request for a stream with a plain reply.")
        self.headers = reply.headers

    def values(self, chunk: bytes) -> Iterator[Any]:
        events = parse_events(self._splitter.feed(chunk))
        return (event.value() for event in events if event.name != USAGE_EVENT)


class _StreamInfo:
    """A stream's metadata. It is empty until the first value is requested, which sends the call."""

    _reader: StreamReader

    @property
    def agent(self) -> str:
        return self._header(b"reach-agent")

    @property
    def instance(self) -> str:
        return self._header(b"reach-instance")

    @property
    def capability(self) -> str:
        return self._header(b"reach-capability")

    @property
    def trace_id(self) -> str:
        return self._header(b"reach-trace-id")

    @property
    def conversation(self) -> str | None:
        return self._header(b"reach-conversation") or None

    @property
    def payload(self) -> Any:
        """The arguments, if the mesh took them from the words and they fit a header."""
        return msgspec.json.decode(self._header(b"reach-payload") or "null")

    def _header(self, name: bytes) -> str:
        return unquote(self._reader.headers.get(name, b""))


class Stream(_StreamInfo):
    """Iterate for the values. Closing it, or leaving its `with` block, cancels the agent's work."""

    def __init__(self, read: Callable[[StreamReader], Generator[Any, None, None]]) -> None:
        self._reader = StreamReader()
        self._values = read(self._reader)

    def __iter__(self) -> Stream:
        return self

    def __next__(self) -> Any:
        return next(self._values)

    def close(self) -> None:
        self._values.close()

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncStream(_StreamInfo):
    """`Stream`, for `async for` and `async with`."""

    def __init__(self, read: Callable[[StreamReader], AsyncGenerator[Any, None]]) -> None:
        self._reader = StreamReader()
        self._values = read(self._reader)

    def __aiter__(self) -> AsyncStream:
        return self

    async def __anext__(self) -> Any:
        return await anext(self._values)

    async def aclose(self) -> None:
        await self._values.aclose()

    async def __aenter__(self) -> AsyncStream:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
