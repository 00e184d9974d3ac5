"""Each checker fails on a history that breaks its guarantee, and no other checker does."""

import pytest
from msgspec.structs import replace

from tests.system.robustness import checkers
from tests.system.robustness.history import Call, Change, Execution, Fault, History, Memory

EVERY_CHECKER = (*checkers.ALWAYS, checkers.no_memory_is_leaked)
PAID = Call("w1", "t1", "pay", True, "edge", timeout=2, started=0, ended=1, outcome="ok", receipt="r1")
RUN = Execution("w1", "t1", "pay", "host0", "r1")
LATE = replace(PAID, keyed=False, ended=3.1)
TIMED_OUT = replace(LATE, work="timed out", outcome="unknown", code="deadline_exceeded", ended=2.05)
KEYED = replace(PAID, timeout=0.3, ended=3)
NESTED = replace(LATE, nested=True, timeout=0.3, ended=2)


def readings(objects=(0, 0, 0, 0), heap_bytes=(0, 0, 0, 0)):
    """After rounds of 1,000 calls."""
    return [Memory(1000 * n, *held) for n, held in enumerate(zip(objects, heap_bytes, strict=True))]


def adding(call, **changes):
    return lambda history: history.calls.append(replace(call, **changes))


def sound_history():
    """It has all that looks wrong and is not."""
    return History(
        calls=[
            PAID,
            replace(PAID, trace="replayed"),
            replace(PAID, trace="refused repeat", outcome="not_started"),
            replace(PAID, work="ran", outcome="unknown"),
            replace(PAID, work="did not run", outcome="unknown"),
            replace(LATE, ended=2.9),
            replace(LATE, via="host1", ended=10.5),  # its sidecar took it only once thawed
            replace(LATE, stalls=((2.2, 4), (3, 5)), ended=5.4),
            KEYED,
            NESTED,
            *[TIMED_OUT] * 50,
        ],
        executions=[RUN, replace(RUN, work="ran"), *[replace(RUN, work="w2", capability="quote")] * 2],
        changes=[
            Change("stays", present=True, acknowledged=True),
            Change("left", present=True, acknowledged=True),
            Change("left", present=False, acknowledged=True),
            Change("may have left", present=True, acknowledged=True),
            Change("may have left", present=False, acknowledged=False),
        ],
        faults=[
            Fault("freeze_sidecar", "host1", 0, 8),
            Fault("partition_sidecar", "host0", 0, 8),
            Fault("freeze_control", "control0", 0, 8),
        ],
        routes={"edge": {"stays": "healthy"}, "host0": {"stays": "healthy"}},
        counters={"edge": {"queued_calls": 0}},
        memory={
            "fills its caches": readings(heap_bytes=(0, 500_000, 900_000, 910_000)),
            "keeps a broken link's calls": readings(objects=(0, 3000, 1000, 4000)),
        },
    )


DOCTORINGS = [
    ("no_unsafe_call_ran_twice", lambda h: h.executions.append(replace(RUN, host="host1", receipt="r2"))),
    ("no_unsafe_call_ran_twice", lambda h: h.executions.append(replace(RUN, trace="replayed"))),
    ("no_call_reported_not_started_ran", lambda h: h.calls.append(replace(PAID, outcome="not_started"))),
    ("no_call_reported_not_started_ran", lambda h: h.calls.append(replace(PAID, outcome="not_sent"))),
    ("every_result_came_from_its_own_work", lambda h: h.executions.remove(RUN)),
    ("every_result_came_from_its_own_work", lambda h: h.calls.append(replace(PAID, work="another"))),
    ("no_repeat_is_taken_for_other_work", lambda h: h.calls.append(replace(PAID, code="key_reused"))),
    ("no_call_is_left_hanging", adding(LATE)),
    ("no_call_is_left_hanging", adding(LATE, via="host0")),
    ("no_call_is_left_hanging", adding(LATE, via="host1", ended=11.1)),
    ("no_call_is_left_hanging", adding(LATE, via="host1", started=9, ended=12.1)),
    ("no_call_is_left_hanging", adding(LATE, stalls=((1, 2),))),  # while it had only to wait
    ("no_call_is_left_hanging", adding(KEYED, ended=4.1)),
    ("no_call_is_left_hanging", adding(KEYED, started=30, ended=31.4)),
    ("no_call_is_left_hanging", adding(NESTED, ended=3.1)),
    ("no_call_is_left_hanging", adding(NESTED, started=30, ended=31.4)),
    ("no_call_is_left_hanging", adding(PAID, outcome="no_answer")),
    ("timeouts_are_prompt", lambda h: h.calls.extend([replace(TIMED_OUT, ended=2.15)] * 51)),
    ("no_acknowledged_registration_is_lost", lambda h: h.changes.append(Change("new", True, True))),
    ("no_acknowledged_registration_is_lost", lambda h: h.changes.append(Change("stays", False, True))),
    ("routes_converge", lambda h: h.routes["edge"].update(stale="healthy")),
    ("routes_converge", lambda h: [routes.update(stays="suspect") for routes in h.routes.values()]),
    ("all_counters_return_to_zero", lambda h: h.counters["edge"].update(queued_calls=1)),
    ("no_server_logged_a_traceback", lambda h: h.tracebacks.update(control0="Traceback")),
    ("no_memory_is_leaked", lambda h: h.memory.update(edge=readings(objects=range(0, 4000, 1000)))),
    ("no_memory_is_leaked", lambda h: h.memory.update(edge=readings(heap_bytes=range(0, 440_000, 110_000)))),
]


def test_a_sound_history_passes():
    assert checkers.violations(sound_history(), EVERY_CHECKER) == {}


@pytest.mark.parametrize(("checker", "doctor"), DOCTORINGS)
def test_a_broken_guarantee_fails_its_checker_alone(checker, doctor):
    doctor(history := sound_history())
    assert list(checkers.violations(history, EVERY_CHECKER)) == [checker]


def test_every_checker_is_shown_to_fail():
    assert {name for name, _ in DOCTORINGS} == {checker.__name__ for checker in EVERY_CHECKER}


def test_one_failed_call_is_one_too_many_in_an_outage():
    assert not list(checkers.no_call_failed(History(calls=[PAID])))
    assert list(checkers.no_call_failed(History(calls=[PAID, replace(PAID, outcome="not_started")])))
