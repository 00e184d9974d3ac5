"""One checker for each guarantee. Each reads a history, and yields a sentence for every violation."""

from collections import Counter, defaultdict
from statistics import median

from tests.system.robustness.history import UNSAFE

# For a busy machine. It is no measure of speed: a call that is forgotten overruns any such allowance.
LATE_SECONDS = 5
MAX_GROWTH = 0.05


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
    """Time for which the caller's own host was frozen is not held against the mesh."""
    freezes = [fault for fault in history.faults if fault.kind.startswith("freeze")]
    for call in history.calls:
        late = call.ended - call.started - call.timeout
        if late > LATE_SECONDS:
            own = (freeze for freeze in freezes if freeze.target == call.via)
            late -= sum(max(min(f.ended, call.ended) - max(f.started, call.started), 0) for f in own)
        if late > LATE_SECONDS or call.outcome == "no_answer":
            yield f"{call} had no answer {late:.1f} s after its deadline"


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


def memory_levels_off(history):
    """For long runs only: no process grows by over 5% in half the run, and still at that pace at its end."""
    for name, samples in history.memory.items():
        second, third, last = (memory_in(samples, quarter) for quarter in (2, 3, 4))
        if last > second * (1 + MAX_GROWTH) and last > third * (1 + MAX_GROWTH / 2):
            yield f"{name} held {second:.1f}, {third:.1f} and {last:.1f} MB in the last three quarters"


def no_call_failed(history):
    """For outages and rolling restarts only, which callers must not notice."""
    for call in history.calls:
        if call.outcome != "ok":
            yield f"{call} failed"


def memory_in(samples, quarter):
    """The median of a whole quarter, since a sidecar's memory rises and falls between garbage collections."""
    return median(samples[len(samples) * (quarter - 1) // 4 : len(samples) * quarter // 4 + 1])


AT_REST = (no_acknowledged_registration_is_lost, routes_converge, all_counters_return_to_zero)
ALWAYS = (
    no_unsafe_call_ran_twice,
    no_call_reported_not_started_ran,
    every_result_came_from_its_own_work,
    no_repeat_is_taken_for_other_work,
    no_call_is_left_hanging,
    no_server_logged_a_traceback,
    *AT_REST,
)


def violations(history, checkers=ALWAYS):
    """By the name of each checker that fails."""
    return {checker.__name__: found for checker in checkers if (found := list(checker(history)))}
