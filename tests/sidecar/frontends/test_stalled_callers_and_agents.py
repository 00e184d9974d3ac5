"""A caller or an agent that stalls or closes one side leaves no slot taken."""

import contextlib
import json
import socket
import threading

import pytest

from agent_reach._servers.daemon.address import Address
from tests.harness.problems import problem
from tests.harness.waiting import wait_for

CALL = b"POST /v1/call/a/work HTTP/1.1\r\nhost: localhost\r\ncontent-length: 2\r\n\r\n{}"
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: 100000\r\n\r\n"
READ_ONLY = {"effects": "read_only"}


def sent(sidecar, request):
    caller = socket.create_connection(Address.parse(sidecar.url.removeprefix("http://")), 20)
    caller.sendall(request)
    return caller


def test_a_caller_that_closes_its_sending_side_gets_the_result(pair):
    told = threading.Event()
    pair.host("a", lambda call: told.wait(20) and call.reply({"n": 1}), capability=READ_ONLY)
    with sent(pair.near, CALL) as caller, caller.makefile("rb") as reader:
        caller.shutdown(socket.SHUT_WR)
        first = reader.read(1)
        told.set()
        head, _, body = (first + reader.read()).partition(b"\r\n\r\n")
    assert (head.splitlines()[0], json.loads(body)) == (b"HTTP/1.1 200 OK", {"n": 1})
    pair.wait_until_idle()


def test_a_caller_that_leaves_still_cancels_its_call(pair):
    closed = []
    agent = pair.host("a", lambda call: closed.append(call.rfile.read()), capability=READ_ONLY)
    with sent(pair.near, CALL):
        wait_for(lambda: agent.requests)
    wait_for(lambda: closed, what="the agent to be hung up on")
    pair.wait_until_idle()


def test_a_caller_that_never_reads_keeps_no_slot_from_others(pair):
    pair.policy(concurrency={"max_inflight": 1})
    agent = pair.host("a", lambda call: call.reply(b"1" * (12 << 20) if call.body == b"{}" else b"2"))
    with sent(pair.near, CALL * 20):
        wait_for(lambda: agent.requests)
        assert pair.near.send(agent="a", payload=2).json()["result"] == 2
        assert len(agent.requests) == 2
    pair.wait_until_idle()


@pytest.mark.parametrize("said", [b"", HEAD[:20], HEAD + b"["])
def test_an_agent_that_closes_its_sending_side_is_hung_up_on(pair, said):
    closed = []

    def half_closes(call):
        call.close_connection = True
        call.wfile.write(said)
        call.connection.shutdown(socket.SHUT_WR)
        with contextlib.suppress(ConnectionError):
            call.rfile.read()
        closed.append(True)

    pair.host("a", half_closes)
    problem(pair.near.send(agent="a"), 502, "outcome_unknown", "unknown")
    wait_for(lambda: closed)
    pair.wait_until_idle()


def test_an_agent_that_trickles_its_reply_gets_no_more_time(pair):
    closed = threading.Event()

    def trickles(call):
        try:
            call.wfile.write(HEAD)
            while not closed.wait(0.01):
                call.wfile.write(b" ")
        finally:
            closed.set()

    agent = pair.host("a", trickles, capability=READ_ONLY)
    # Long enough to reach the agent on a busy machine, and far too short for the whole reply.
    assert pair.near.send(agent="a", timeout=2).json()["code"] == "deadline_exceeded"
    assert len(agent.requests) == 1
    assert closed.wait(20)
    pair.wait_until_idle()
