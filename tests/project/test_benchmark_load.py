"""The benchmark's load generators count what the server saw, and give no figure for a failing one."""

import itertools
import time

import pytest

from benchmarks.load import BenchmarkFailed, Post
from benchmarks.paced import run_paced
from benchmarks.wrk import run_wrk
from tests.harness.http_agent import HttpAgent, echo

GENERATORS = {
    "wrk": lambda post: run_wrk(post, connections=1, seconds=1).calls,
    "paced": lambda post: len(run_paced(post, rate=50, connections=2, seconds=1)),
}


def post_to(agent):
    return Post(agent.server_port, "/invoke", b'{"n": 1}')


@pytest.mark.parametrize("generator", GENERATORS)
def test_the_calls_counted_are_the_calls_made(generator):
    with HttpAgent() as agent:
        calls = GENERATORS[generator](post_to(agent))

    assert len(agent.requests) - calls in (0, 1)  # wrk leaves its last call unanswered
    assert {request.body for request in agent.requests} == {b'{"n": 1}'}


@pytest.mark.parametrize("generator", GENERATORS)
def test_one_reply_that_is_not_200_fails_the_run(generator):
    statuses = itertools.chain([200, 202], itertools.repeat(200))

    with HttpAgent(lambda call: call.reply({}, next(statuses))) as agent, pytest.raises(BenchmarkFailed):
        GENERATORS[generator](post_to(agent))


def test_a_stall_counts_against_every_call_that_was_due_in_it():
    stalls = iter([0.5])

    def stall_once(call):
        time.sleep(next(stalls, 0))
        echo(call)

    with HttpAgent(stall_once) as agent:
        latencies = run_paced(post_to(agent), rate=20, connections=1, seconds=1)

    assert all(latency >= 0.5 - number / 20 for number, latency in enumerate(latencies))
