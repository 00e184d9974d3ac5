"""One checker for each guarantee. Each reads a history, and yields a sentence for every violation."""

from collections import Counter, defaultdict
from itertools import pairwise
from statistics import median

from tests.system.robustness.history import UNSAFE

# For a request to reach its sidecar, and again for the answer to come back. The first is for any call, on
# a machine with more busy processes than cores. The second is for the median call that ran out of time.
MAX_TRANSIT_SECONDS = 0.5
MAX_MEDIAN_TRANSIT_SECONDS = 0.05
MIN_CALLS_FOR_A_MEDIAN = 50

# A sidecar does not cut two waits short at a call's deadline. A keyed call waits up to 1 s for a control
# plane and 2 s for its answer. A nested call waits `connect` for a link to its chain's account, and as
# long again for the answer. Only a fault on that path can make either slow.
MAX_STORE_WAIT_SECONDS = 3
MAX_ACCOUNT_WAIT_SECONDS = 2
RECOVERY_SECONDS = 15  # after a repair, for elections and for reconnections that have backed off

MAX_GROWTH_PER_CALL = {"objects": 0.05, "heap_bytes": 20}
# A sidecar keeps the calls of a broken link for two minutes, and its records of failures fill slowly.
MAX_GROWTH_PER_CALL_UNDER_FAULTS = {"objects": 0.5, "heap_bytes": 100}


def no_unsafe_call_ran_twice(history):
    runs = Counter(run.work for run in history.executions if run.capability in UNSAFE)
    for work, count in runs.items():
        if count > 1:
            yield f"{work} ran {count} times"


def no_call_reported_not_started_ran(history):
    ran = {(run.work, run.trace) for run in history.executions}
    for call in history.calls:
        if call.outcome in ("not_started", "not_sent") and (call.work, call.trace) in ran:
            yield f"{call} ran"


def every_result_came_from_its_own_work(history):
    receipts = defaultdict(set)
    for run in history.executions:
        receipts[run.work].add(run.receipt)
    for call in history.calls:
        if call.outcome == "ok" and call.receipt not in receipts[call.work]:
            yield f"{call} has a receipt that no run of it gave"


def no_repeat_is_taken_for_other_work(history):
    """The traffic repeats a key only with the same payload."""
    for call in history.calls:
        if call.code == "key_reused":
            yield f"{call} was refused"


def no_call_is_left_hanging(history):
    for call, late in lateness(history, MAX_TRANSIT_SECONDS):
        if late > 0 or call.outcome == "no_answer":
            yield f"{call} had no answer {call.ended - call.started - call.timeout:.2f} s after its deadline"


def timeouts_are_prompt(history):
    """A busy machine delays a few answers, but a slow timer delays most."""
    calls = lateness(history, MAX_MEDIAN_TRANSIT_SECONDS)
    late = [late for call, late in calls if call.code == "deadline_exceeded"]
    if len(late) >= MIN_CALLS_FOR_A_MEDIAN and median(late) > 0:
        yield f"the median of {len(late)} timeouts came {median(late):.2f} s later than allowed"


def no_acknowledged_registration_is_lost(history):
    """Nor is a removal undone. After a change that was not acknowledged, either state is right."""
    for last in {change.agent_id: change for change in history.changes}.values():
        for sidecar, routes in history.routes.items():
            if last.acknowledged and (last.agent_id in routes) != last.present:
                yield f"{last.agent_id} is {'missing from' if last.present else 'still at'} {sidecar}"


def routes_converge(history):
    """Once all is repaired, every sidecar lists the same instances, all healthy."""
    for agent_id in sorted(set().union(*history.routes.values())):
        views = {sidecar: routes.get(agent_id) for sidecar, routes in history.routes.items()}
        if set(views.values()) != {"healthy"}:
            yield f"{agent_id} is seen as {views}"


def all_counters_return_to_zero(history):
    for sidecar, counters in history.counters.items():
        for name, count in counters.items():
            if count:
                yield f"{sidecar} is left with {name} = {count}"


def no_server_logged_a_traceback(history):
    for server, traceback in history.tracebacks.items():
        yield f"{server}: {traceback}"


def no_memory_is_leaked(history):
    """A leak grows in every round of calls. A bounded cache stops, and a table grows in rare steps."""
    limits = MAX_GROWTH_PER_CALL_UNDER_FAULTS if history.faults else MAX_GROWTH_PER_CALL
    for server, readings in history.memory.items():
        for unit, limit in limits.items():
            if (least := min(growth_per_call(readings, unit))) > limit:
                yield f"{server} gained {unit} in every round, at least {least:.2f} for each call"


def no_call_failed(history):
    """For outages and rolling restarts only, which callers must not notice."""
    for call in history.calls:
        if call.outcome != "ok":
            yield f"{call} failed"


def growth_per_call(readings, unit):
    return [(getattr(b, unit) - getattr(a, unit)) / (b.calls - a.calls) for a, b in pairwise(readings)]


def lateness(history, transit):
    """Each call, with the seconds by which it overran its timeout and `transit` each way.

    Transit leaves out the time in which the client stalled, or the harness had stopped its own sidecar.
    """
    stopped = defaultdict(list)
    for fault in history.faults:
        if fault.kind in ("freeze_sidecar", "kill_sidecar"):
            stopped[fault.target].append((fault.started, fault.ended))
    for call in history.calls:
        allowed = call.timeout
        if call.keyed and _met_fault(call, history.faults, "control", "etcd"):
            allowed = max(allowed, MAX_STORE_WAIT_SECONDS)
        if call.nested and _met_fault(call, history.faults, "sidecar"):
            allowed = max(allowed, MAX_ACCOUNT_WAIT_SECONDS)
        pauses = sorted([*call.stalls, *stopped[call.via]])
        arrived = _after_running(transit, call.started, pauses)
        yield call, call.ended - _after_running(transit, arrived + allowed, pauses)


def _met_fault(call, faults, *parts):
    """Whether a fault whose kind names one of these parts of the mesh was in force during the call."""
    return any(
        any(part in fault.kind for part in parts)
        for fault in faults
        if fault.started < call.ended and call.started < fault.ended + RECOVERY_SECONDS
    )


def _after_running(seconds, now, pauses):
    """The time at which `seconds` have passed outside the pauses, which are sorted and may overlap."""
    for started, ended in pauses:
        if started > now + seconds:
            break
        seconds -= max(started - now, 0)
        now = max(now, ended)
    return now + seconds


AT_REST = (no_acknowledged_registration_is_lost, routes_converge, all_counters_return_to_zero)
ALWAYS = (
    no_unsafe_call_ran_twice,
    no_call_reported_not_started_ran,
    every_result_came_from_its_own_work,
    no_repeat_is_taken_for_other_work,
    no_call_is_left_hanging,
    timeouts_are_prompt,
    no_server_logged_a_traceback,
    *AT_REST,
)


def violations(history, checkers=ALWAYS):
    """By the name of each checker that fails."""
    return {checker.__name__: found for checker in checkers if (found := list(checker(history)))}
