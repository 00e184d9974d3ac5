import asyncio
import logging
import subprocess
import sys
import threading

from hypothesis import given, settings
from hypothesis import strategies as st

from agent_reach._servers.daemon.backlog import Backlog
from agent_reach._servers.model.record import CallRecord
from agent_reach.sidecar.telemetry.call_log import CallLog, TokenBucket

FLOOD = """
import logging
from agent_reach._servers.daemon.logs import logging_in_background

with logging_in_background():
    for _ in range(8000):
        logging.warning("x" * 200)
"""


def record(code):
    return CallRecord("outbound", 0, 1, "t", "n", "", "n", "a", "pay", code, 200, "finished")


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 100), st.integers(0, 3))))
def test_an_allowance_gives_no_more_than_its_rate_and_burst(steps):
    bucket, now, granted = TokenBucket(10, 0), 0, 0
    for wanted, seconds in steps:
        now += seconds
        taken = bucket.take(wanted, now)
        granted += taken
        assert min(wanted, 10 * seconds) <= taken <= min(wanted, 40)
        assert granted <= 40 + 10 * now


async def test_a_flood_hides_no_failure_and_is_counted_in_one_line(caplog):
    caplog.set_level(logging.INFO, "agent_reach.calls")
    call_log = CallLog(1)
    call_log.add([record("ok")] * 100 + [record("timeout")] * 2)
    call_log.close()
    call_log.close()
    *lines, summary = (line.fields for line in caplog.records)
    assert [line["code"] for line in lines if line["event"] == "RESPONSE"] == ["ok"] * 4 + ["timeout"] * 2
    assert summary == {"left_out": 96, "failed": 0}


async def test_other_work_runs_between_the_calls_of_a_batch(caplog):
    caplog.set_level(logging.INFO, "agent_reach.calls")
    CallLog(50).add([record("ok")] * 3)
    seen = set()
    while 3 not in seen:
        seen.add(sum(line.fields["event"] == "RESPONSE" for line in caplog.records))
        await asyncio.sleep(0)
    assert seen == {0, 1, 2, 3}


def test_a_backlog_keeps_only_so_much_while_its_thread_is_stuck():
    entered, release, handled = threading.Event(), threading.Event(), []

    def handle(items, dropped):
        entered.set()
        release.wait()
        handled.append((items, dropped))

    backlog = Backlog("test", handle, 3)
    backlog.add([0])
    assert entered.wait(20)
    backlog.add([1, 2])
    backlog.add([3, 4, 5])
    release.set()
    backlog.close(20)
    assert handled == [([0], 0), ([1, 2, 3], 2)]


def test_a_standard_error_that_nobody_reads_stalls_nothing():
    with subprocess.Popen([sys.executable, "-c", FLOOD], stderr=subprocess.PIPE) as process:
        assert process.wait(60) == 0
        assert b"xxx" in process.stderr.read()
