"""Each checker fails on a history that breaks its guarantee, and no other checker does."""

import pytest
from msgspec.structs import replace

from tests.system.robustness import checkers
from tests.system.robustness.history import Call, Change, Execution, Fault, History

EVERY_CHECKER = (*checkers.ALWAYS, checkers.memory_levels_off)
PAID = Call("w1", "t1", "pay", True, "edge", timeout=2, started=0, ended=1, outcome="ok", receipt="r1")
RUN = Execution("w1", "t1", "pay", "host0", "r1")
LATE = replace(PAID, ended=10)


def sound_history():
    """It has all that looks wrong and is not."""
    return History(
        calls=[
            PAID,
            replace(PAID, trace="replayed"),
            replace(PAID, trace="refused repeat", outcome="not_started"),
            replace(PAID, work="ran", outcome="unknown"),
            replace(PAID, work="did not run", outcome="unknown"),
            replace(LATE, via="host1"),
        ],
        executions=[RUN, replace(RUN, work="ran"), *[replace(RUN, work="w2", capability="quote")] * 2],
        changes=[
            Change("stays", present=True, acknowledged=True),
            Change("left", present=True, acknowledged=True),
            Change("left", present=False, acknowledged=True),
            Change("may have left", present=True, acknowledged=True),
            Change("may have left", present=False, acknowledged=False),
        ],
        faults=[Fault("freeze_sidecar", "host1", 0, 8), Fault("partition_sidecar", "host0", 0, 8)],
        routes={"edge": {"stays": "healthy"}, "host0": {"stays": "healthy"}},
        counters={"edge": {"queued_calls": 0}},
        memory={
            "warms up, with one spike": [40 + n for n in range(20)] + [60] * 77 + [90, 60, 60],
            "fills its caches late": [60] * 55 + [64] * 45,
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
    ("no_call_is_left_hanging", lambda h: h.calls.append(LATE)),
    ("no_call_is_left_hanging", lambda h: h.calls.append(replace(LATE, via="host0"))),
    ("no_call_is_left_hanging", lambda h: h.calls.append(replace(LATE, via="host1", started=9, ended=19))),
    ("no_call_is_left_hanging", lambda h: h.calls.append(replace(PAID, outcome="no_answer"))),
    ("no_acknowledged_registration_is_lost", lambda h: h.changes.append(Change("new", True, True))),
    ("no_acknowledged_registration_is_lost", lambda h: h.changes.append(Change("stays", False, True))),
    ("routes_converge", lambda h: h.routes["edge"].update(stale="healthy")),
    ("routes_converge", lambda h: [routes.update(stays="suspect") for routes in h.routes.values()]),
    ("all_counters_return_to_zero", lambda h: h.counters["edge"].update(queued_calls=1)),
    ("no_server_logged_a_traceback", lambda h: h.tracebacks.update(control0="Traceback")),
    ("memory_levels_off", lambda h: h.memory.update(edge=[60 + n / 14 for n in range(100)])),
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
