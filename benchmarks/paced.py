"""Load at a fixed rate, which wrk cannot make.

A call's latency counts from the moment that it was due, so a stall delays every call that falls in it and
cannot hide by slowing the sender. It waits in `select`, since event loops time only whole milliseconds.
"""

import select
import socket
import time
from contextlib import ExitStack

import httptools

from benchmarks.load import BenchmarkFailed, Post

_PATIENCE_SECONDS = 30


class _Connection:
    def __init__(self, link: socket.socket) -> None:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.link, self.fileno = link, link.fileno
        self._parser = httptools.HttpResponseParser(self)
        self._status = 0

    def on_message_complete(self) -> None:
        self._status = self._parser.get_status_code()

    def read(self) -> bool:
        """Whether the reply is now whole."""
        if not (data := self.link.recv(65536)):
            raise ConnectionError("the connection was closed")
        self._parser.feed_data(data)
        status, self._status = self._status, 0
        if status not in (0, 200):
            raise ConnectionError(f"a call was answered with {status}")
        return status == 200


def run_paced(post: Post, *, rate: int, connections: int, seconds: int) -> list[float]:
    """The latency of each call, in seconds."""
    head = (
        f"POST {post.target} HTTP/1.1\r\nHost: 127.0.0.1:{post.port}\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(post.body)}\r\n\r\n"
    )
    try:
        with ExitStack() as stack:
            links = (socket.create_connection(("127.0.0.1", post.port)) for _ in range(connections))
            idle = [_Connection(stack.enter_context(link)) for link in links]
            return _pace(head.encode() + post.body, idle, rate, seconds)
    except OSError as error:
        raise BenchmarkFailed(f"At {post.url}, {error}.") from None


def _pace(request: bytes, idle: list[_Connection], rate: int, seconds: int) -> list[float]:
    total, sent = rate * seconds, 0
    due_times: dict[_Connection, float] = {}
    latencies: list[float] = []
    start = time.perf_counter() + 0.05  # lets the server accept the connections first
    while len(latencies) < total:
        now, due = time.perf_counter(), start + sent / rate
        if now > start + seconds + _PATIENCE_SECONDS:
            raise TimeoutError(f"only {len(latencies)} of {total} calls were answered in time")
        can_send = idle and sent < total
        if can_send and now >= due:
            connection = idle.pop()
            connection.link.sendall(request)
            due_times[connection] = due
            sent += 1
            continue
        for connection in select.select(list(due_times), [], [], due - now if can_send else 1)[0]:
            if connection.read():
                latencies.append(time.perf_counter() - due_times.pop(connection))
                idle.append(connection)
    return latencies
