"""The link's two ends, joined by queues that a test can cut at any point."""

import asyncio
import collections
import time

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_reach._servers.model.identity import SidecarIdentity
from agent_reach.sidecar.base.timers import Timers
from agent_reach.sidecar.link.client import ClientEnd, LinkLost
from agent_reach.sidecar.link.messages import Call, Credit, Data, Reply, ToClient, ToServer
from agent_reach.sidecar.link.server import ServerEnd
from agent_reach.sidecar.link.wire import Wire

seeded = settings(derandomize=True, deadline=None, max_examples=300)


class UnsafeWork:
    def __init__(self):
        self.runs, self.may_start, self.may_finish = 0, asyncio.Event(), asyncio.Event()

    async def serve(self, _peer, _call, execution):
        await self.may_start.wait()
        execution.sent = execution.outlives_caller = True
        self.runs += 1
        await self.may_finish.wait()
        execution.finish(Reply(body=b"done"))


class Pipe:
    def __init__(self, service, links, peer="caller"):
        self.up, self.down = collections.deque(), collections.deque()
        self.caller = ClientEnd(lambda *sent: self.up.append(sent[:2]), Timers(), None)
        send = lambda *sent: self.down.append(sent[:2])  # noqa: E731
        self.callee = ServerEnd(SidecarIdentity(peer, ""), send, self.callee_notices, service, links)
        self.deliver_down()

    def deliver_up(self):
        while self.up and self.callee.open:
            self.callee.receive(*self.up.popleft())

    def deliver_down(self):
        while self.down and self.caller.usable:
            self.caller.receive(*self.down.popleft())

    def caller_notices(self):
        self.caller.lost()

    def callee_notices(self):
        if self.callee.open:
            self.callee.lost()


def a_call():
    return Call("m", "pay", b"", b"", "", "", "", False, 5, None, "t", "01", "l", 8)


STEPS = ["deliver_up", "deliver_down", "caller_notices", "callee_notices", "start", "finish", "turn", "turn"]


@seeded
@given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 2)), max_size=30))
def test_however_links_break_the_caller_learns_the_truth(steps):
    async def play():
        work, links = UnsafeWork(), {}
        pipes = [Pipe(work, links)]

        async def call():
            message, again = a_call(), None
            while True:
                if not pipes[-1].caller.usable:
                    pipes.append(Pipe(work, links))
                try:
                    return await pipes[-1].caller.request(again or message, 0, time.monotonic() + 60)
                except LinkLost as lost:
                    again = again or lost.query

        calling = asyncio.create_task(call())
        for step, age in steps:
            if step == "turn":
                await asyncio.sleep(0)
            elif step in ("start", "finish"):
                getattr(work, f"may_{step}").set()
            else:
                getattr(pipes[max(len(pipes) - 1 - age, 0)], step)()
        work.may_start.set()
        work.may_finish.set()
        for _ in range(20):
            for pipe in reversed(pipes):  # what was held up on an old link arrives last
                pipe.deliver_up()
                pipe.deliver_down()
                if not pipe.callee.open:
                    pipe.caller_notices()
            await asyncio.sleep(0)
        assert (calling.result().outcome, work.runs) in (("finished", 1), ("not_started", 0))

    asyncio.run(play())


async def test_only_the_same_sidecar_and_the_same_process_can_answer_for_a_call():
    work, links = UnsafeWork(), {}
    first = Pipe(work, links)
    calling = asyncio.create_task(first.caller.request(a_call(), 0, time.monotonic() + 60))
    await asyncio.sleep(0)
    first.caller_notices()
    (lost,) = await asyncio.gather(calling, return_exceptions=True)
    for pipe in (Pipe(work, {}), Pipe(work, links, peer="stranger")):
        asking = asyncio.create_task(pipe.caller.request(lost.query, 0, time.monotonic() + 60))
        await asyncio.sleep(0)
        pipe.deliver_up()
        pipe.deliver_down()
        assert (await asking).outcome == "unknown"
    assert first.callee.open


class Socket:
    """Both the transport under a wire and the end above it."""

    def __init__(self, kind):
        self.written, self.received, self.dropped = b"", [], False
        self.wire = Wire(msgspec.msgpack.Decoder(list[tuple[int, kind]]), lambda _: self)
        self.wire.connection_made(self)

    def write(self, data):
        self.written += data

    def receive(self, call_id, message):
        self.received.append((call_id, message))

    def lost(self):
        self.dropped = True

    def abort(self):
        pass

    def is_closing(self):
        return False

    def get_extra_info(self, _):
        return None


@seeded
@given(st.lists(st.lists(st.binary(max_size=300), max_size=4), max_size=5), st.integers(1, 400))
def test_batches_survive_being_cut_anywhere(batches, read_size):
    async def play():
        sender, receiver = Socket(ToServer), Socket(ToClient)
        for batch in batches:
            for events in batch:
                sender.wire.send(7, Data(events), len(events))
            sender.wire.flush()
        for start in range(0, len(sender.written), read_size):
            receiver.wire.data_received(sender.written[start : start + read_size])
        assert receiver.received == [(7, Data(events)) for batch in batches for events in batch]

    asyncio.run(play())


@seeded
@given(st.binary(max_size=40))
def test_a_batch_that_cannot_be_read_drops_the_link_and_nothing_more(noise):
    async def play():
        socket, good = Socket(ToServer), msgspec.msgpack.encode([(1, Credit(1))])
        bad = b"\x91\xc1" + noise
        socket.wire.data_received(b"".join(len(batch).to_bytes(4) + batch for batch in (good, bad, good)))
        assert (socket.received, socket.dropped) == ([(1, Credit(1))], True)

    asyncio.run(play())
