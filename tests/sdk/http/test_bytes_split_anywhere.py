"""However the network cuts the bytes, the same messages come out."""

import asyncio
from itertools import pairwise
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_reach.errors import TooLarge
from agent_reach.http.client import Connection, Pool
from agent_reach.http.events import KEEP_ALIVE, Event, EventSplitter, parse_events
from agent_reach.http.message import Response
from agent_reach.http.server import HttpServer
from agent_reach.http.server_connection import ServerConnection
from agent_reach.model.limits import MAX_BODY

seeded = settings(derandomize=True, deadline=None, max_examples=120, database=None)
header_sets = st.dictionaries(
    st.text("abc", min_size=1, max_size=4).map(lambda name: b"x-" + name.encode()),
    st.text("a:é,", max_size=6).map(str.encode),
    max_size=3,
)
messages = st.tuples(header_sets, st.lists(st.binary(min_size=1, max_size=30), max_size=3), st.booleans())


def cut(data, wire):
    if data.draw(st.booleans()):
        return [wire[at : at + 1] for at in range(len(wire))]
    places = sorted({0, len(wire), *data.draw(st.lists(st.integers(0, len(wire))))})
    return [wire[start:end] for start, end in pairwise(places)]


def on_wire(start, headers, pieces, chunked):
    head = start + b"".join(b"%b: %b\r\n" % (name.upper(), value) for name, value in headers.items())
    if chunked:
        chunks = b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in pieces)
        return head + b"Transfer-Encoding: chunked\r\n\r\n%b0\r\nX-Trailer: 1\r\n\r\n" % chunks
    return head + b"Content-Length: %d\r\n\r\n%b" % (sum(map(len, pieces)), b"".join(pieces))


def own(headers):
    return {name: value for name, value in headers.items() if name.startswith(b"x-")}


def attach(connection):
    transport = mock.Mock(**{"is_closing.return_value": False, "get_write_buffer_size.return_value": 0})
    connection.connection_made(transport)
    return connection


async def serve_reads(reads):
    """The requests that a server's handler gets, and the bytes that the server writes."""
    seen = []

    async def handler(request):
        seen.append((request.target, own(request.headers), request.body))
        return Response(200)

    server = HttpServer(handler)
    server.loop = asyncio.get_running_loop()
    connection = attach(ServerConnection(server))
    for read in reads:
        connection.data_received(read)
        await asyncio.sleep(0)
    for _ in range(30):
        await asyncio.sleep(0)
    return seen, [call.args[0] for call in connection.transport.write.call_args_list]


@seeded
@given(st.lists(st.tuples(messages, st.booleans()), min_size=1, max_size=3), st.data())
def test_requests(requests, data):
    wire = b"".join(
        on_wire(
            b"POST /path?%d HTTP/1.1\r\n%b" % (n, b"Connection: Upgrade\r\nUpgrade: h2c\r\n" * offer),
            *message,
        )
        for n, (message, offer) in enumerate(requests)
    )
    seen, _ = asyncio.run(serve_reads(cut(data, wire)))
    assert seen == [(b"/path?%d" % n, m[0], b"".join(m[1])) for n, (m, _) in enumerate(requests)]


@seeded
@given(messages, st.integers(0, 200), st.binary(min_size=1, max_size=4), st.data())
def test_a_damaged_request_gets_no_internal_error(message, place, damage, data):
    wire = on_wire(b"POST / HTTP/1.1\r\n", *message)
    place %= len(wire)
    _, written = asyncio.run(serve_reads(cut(data, wire[:place] + damage + wire[place + 1 :])))
    assert {reply[:12] for reply in written} <= {b"HTTP/1.1 200", b"HTTP/1.1 400"}


@seeded
@given(st.lists(messages, min_size=1, max_size=3), st.data())
def test_replies(replies, data):
    async def run():
        connection = attach(Connection(Pool("http://127.0.0.1"), asyncio.get_running_loop()))
        for headers, pieces, chunked in replies:
            exchange = asyncio.create_task(connection.exchange(b"GET / HTTP/1.1\r\n"))
            await asyncio.sleep(0)
            for read in cut(data, on_wire(b"HTTP/1.1 201 Created\r\n", headers, pieces, chunked)):
                connection.data_received(read)
            received = await exchange
            assert (received.status, own(received.headers), received.body) == (201, headers, b"".join(pieces))

    asyncio.run(run())


@seeded
@given(
    st.lists(st.builds(Event, st.text("a :\n好").map(str.encode), st.sampled_from([b"", b"note"]))),
    st.sampled_from([b"\n", b"\r\n", b"\r"]),
    st.sampled_from([b"", "\ufeff".encode()]),
    st.data(),
)
def test_events(events, line_end, mark, data):
    wire, splitter = KEEP_ALIVE.join(event.encode() for event in events), EventSplitter()
    reads = cut(data, mark + wire.replace(b"\n", line_end))
    assert [event for read in reads for event in parse_events(splitter.feed(read))] == events


def test_an_event_that_never_ends_is_refused():
    splitter = EventSplitter()
    assert splitter.feed(b"x" * MAX_BODY) == b""
    with pytest.raises(TooLarge):
        splitter.feed(b"x")
