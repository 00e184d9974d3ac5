import itertools
import json
import queue

import pytest

from tests.harness.problems import problem
from tests.harness.waiting import wait_for

ASK = {"Accept": "text/event-stream"}


def streams(*pieces):
    def behaviour(call):
        call.start_stream()
        for piece in pieces:
            call.wfile.write(piece)

    return behaviour


def test_each_event_is_relayed_as_it_comes(pair):
    events = queue.Queue()

    def behaviour(call):
        call.start_stream()
        for event in iter(events.get, None):
            call.wfile.write(event)

    pair.host("a", behaviour)
    with pair.near.http.stream("POST", "/v1/send", json={"agent": "a"}, headers=ASK) as response:
        assert response.headers["Reach-Agent"] == "a"
        received = (piece for piece in response.iter_bytes() if not piece.startswith(b":"))
        for event in (b"data: one\n\n", "event: 二\ndata: 2\n\n".encode()):
            events.put(event)
            assert next(received) == event
        events.put(None)
        assert list(received) == []
    pair.wait_until_idle()


def test_either_side_may_do_without_a_stream(pair):
    pair.host("plain", lambda call: call.reply({"n": 1}))
    assert pair.near.send(ASK, agent="plain").text == 'data: {"n": 1}\n\n'
    pair.host("a", streams(b"data: text\r\n\r", b'\ndata: {"usage": {"output_tokens": 7}}\n\n'))
    reply = pair.near.send(agent="a").json()
    assert (reply["result"][0], len(reply["result"]), reply["usage"]["output_tokens"]) == ("text", 2, 7)


def test_a_stream_that_is_cut_says_so_and_is_not_retried(pair):
    def behaviour(call):
        call.wfile.write(
            b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
        )
        call.wfile.write(b"9\r\ndata: 1\n\n\r\n")
        call.hang_up()

    agent = pair.host("a", behaviour, capability={"effects": "read_only"})
    text = pair.near.send(ASK, agent="a").text
    assert text.startswith("data: 1\n\nevent: error\n")
    assert '"outcome_unknown"' in text
    problem(pair.near.send(agent="a"), 502, "outcome_unknown", "unknown")
    assert len(agent.requests) == 2


def test_a_caller_that_does_not_read_holds_the_agent_back(pair):
    sent, stalled = [0], []

    def behaviour(call):
        call.start_stream()
        call.connection.settimeout(0.5)
        try:
            for sent[0] in itertools.islice(itertools.count(), 20_000):
                call.wfile.write(b"data: " + b"x" * 10_000 + b"\n\n")
        except TimeoutError:
            stalled.append(sent[0])

    pair.host("a", behaviour)
    with pair.near.http.stream("POST", "/v1/send", json={"agent": "a"}, headers=ASK):
        assert wait_for(lambda: stalled)[0] < 5000  # the kernel's buffers hold some megabytes
    pair.wait_until_idle()


def test_events_are_redacted(pair):
    pair.policy(redact=["secret"])
    pair.host("a", streams(b'event: step\ndata: {"sec', b'ret": 1, "n": 2}\n\n'))
    assert pair.near.send(ASK, agent="a").text == 'event: step\ndata: {"n":2}\n\n'


@pytest.mark.parametrize("said", ["boom", {"type": "overloaded"}, {"code": [1], "status": "x"}])
def test_an_agents_own_error_event_is_a_failure(pair, said):
    events = f"data: 1\n\nevent: error\ndata: {json.dumps(said)}\n\n"
    pair.host("a", streams(events.encode()))
    assert pair.near.send(ASK, agent="a").text == events
    failed = pair.near.send(agent="a")
    problem(failed, 500, "agent_error", "finished")
    assert failed.json()["reply"] == said
    message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "hi"}]}
    asked = {"jsonrpc": "2.0", "id": 1, "method": "SendStreamingMessage", "params": {"message": message}}
    over_a2a = pair.near.http.post("/a2a/a", json=asked).text
    assert ("agent_error" in over_a2a, "COMPLETED" in over_a2a) == (True, False)


@pytest.mark.parametrize("code", ["unavailable", "agent_error"])
def test_an_error_event_cannot_claim_that_nothing_ran(pair, code):
    said = {"code": code, "outcome": "not_started", "status": 503, "detail": "x", "reply": 1}
    pair.host("a", streams(b"event: error\ndata: %b\n\n" % json.dumps(said).encode()))
    for response in (pair.near.send(ASK, agent="a"), pair.near.send(agent="a")):
        assert ('"agent_error"' in response.text, "not_started" in response.text) == (True, False)


@pytest.mark.parametrize("last", [b'data: {"a":', b"data: 12", b"data: hel", b"event: step\n", b"da"])
def test_a_stream_that_ends_inside_an_event_fails(pair, last):
    pair.host("a", streams(b"data: 1\n\n", last))
    problem(pair.near.send(agent="a"), 502, "outcome_unknown", "unknown")


@pytest.mark.parametrize(
    ("last", "values"), [(b'data: {"a":2}\n', [{"a": 2}]), (b"data: [DONE]", ["[DONE]"]), (b": bye\n", [])]
)
def test_a_whole_last_event_needs_no_blank_line(pair, last, values):
    pair.host("a", streams(b"data: 1\n\n", last))
    assert pair.near.send(agent="a").json()["result"] == [1, *values]
