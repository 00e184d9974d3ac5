"""One connection to a broker. It is never reopened, so no message is silently buffered and resent."""

from __future__ import annotations

import asyncio
import contextlib
import ssl
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from typing import Any, ClassVar, NamedTuple, TypeVar

from agent_reach.model.limits import MAX_BODY
from agent_reach.queues.wire import BrokerEndpoint, Message

T = TypeVar("T")

BROKER_SECONDS = 10
MAILBOX_IDLE_SECONDS = 3600  # after which the broker removes the mailbox of a sidecar that was killed
MAX_UNACKNOWLEDGED = 1000


class BrokerError(ConnectionError):
    """The broker refused, went away or fell silent. A message that was being sent may have arrived."""


class Undeliverable(BrokerError):
    """The broker said that it gave the message to nobody, and did not keep it."""


class Login(NamedTuple):
    username: str | None = None
    password: str | None = None
    tls: ssl.SSLContext | None = None


class Delivery(NamedTuple):
    """A call as a consumer gets it. `renew` and `acknowledge` are None where the broker needs none."""

    message: Message
    renew: Callable[[], Coroutine[Any, Any, None]] | None
    acknowledge: Callable[[], Coroutine[Any, Any, None]] | None
    connection: Connection


class Connection(ABC):
    """A broker connection. Await its methods through `do`, which adds a timeout and raises `BrokerError`."""

    failures: ClassVar[tuple[type[Exception], ...]] = (OSError, asyncio.TimeoutError)
    max_body = MAX_BODY

    def __init__(self, endpoint: BrokerEndpoint, login: Login, on_message: Callable[[Message], None]) -> None:
        self.endpoint, self.login, self.on_message = endpoint, login, on_message
        self.mailbox = f"reach.inbox.{uuid.uuid4().hex}"
        self.opened_at = time.monotonic()
        self.lost: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    @property
    @abstractmethod
    def is_open(self) -> bool: ...

    @abstractmethod
    async def open(self) -> None: ...

    @abstractmethod
    async def disconnect(self) -> None: ...

    @abstractmethod
    async def listen(self) -> None:
        """Subscribes `on_message` to a mailbox that lasts as long as this connection."""

    @abstractmethod
    async def listen_durably(self, mailbox: str) -> None:
        """Subscribes `on_message` to a mailbox that the broker keeps."""

    @abstractmethod
    async def remove_mailbox(self) -> None:
        """Undoes `listen_durably`."""

    @abstractmethod
    def address_for(self, call_id: str) -> str:
        """The address in this connection's mailbox for messages about a call."""

    @abstractmethod
    async def publish_call(self, call: Message, seconds: float) -> None:
        """Returns once the broker has confirmed it, if it confirms calls. It expires in `seconds`."""

    @abstractmethod
    async def send(self, address: str, message: Message, *, confirmed: bool = False) -> None: ...

    @abstractmethod
    async def has_consumers(self) -> bool: ...

    @abstractmethod
    async def consume(self, on_call: Callable[[Delivery], None]) -> None:
        """Creates the queue or stream if it is missing."""

    @abstractmethod
    async def stop_consuming(self) -> None: ...

    def mark_lost(self, *_: object) -> None:
        if not self.lost.done():
            self.lost.set_result(None)

    async def close(self) -> None:
        self.mark_lost()
        with contextlib.suppress(*self.failures):
            await asyncio.wait_for(self.disconnect(), 1)

    async def do(self, operation: Coroutine[Any, Any, T], seconds: float = BROKER_SECONDS) -> T:
        # In a task of its own, as one library swallows cancellations and the other raises its own.
        task = asyncio.ensure_future(operation)
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        either: list[asyncio.Future[Any]] = [task, self.lost]
        try:
            await asyncio.wait(either, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            unfinished = task.cancel()
        if unfinished or task.cancelled():
            raise BrokerError("the connection closed" if self.lost.done() else f"no answer in {seconds:g}s")
        try:
            return task.result()
        except BrokerError:
            raise
        except self.failures as error:
            raise BrokerError(str(error) or type(error).__name__) from None
