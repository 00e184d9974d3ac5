import asyncio
import tracemalloc
from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import msgpack
from msgspec.structs import replace

from agent_reach._servers.model.chain_tree import chain_tree
from agent_reach._servers.model.identity import SidecarIdentity
from agent_reach._servers.model.insight import CallFilter
from agent_reach._servers.model.policy import Policy
from agent_reach._servers.model.record import CallRecord, Routed
from agent_reach._servers.model.reports import Flow, Load
from agent_reach.control_plane.insight.insight import Insight
from agent_reach.control_plane.insight.report_authz import may_report, with_visible_candidates
from agent_reach.control_plane.insight.totals import TrafficSum
from agent_reach.model.call import Candidate, Decision
from agent_reach.reachctl.views.chain import print_chain
from agent_reach.sidecar.routing.table import RouteTable
from agent_reach.sidecar.telemetry.minutes import Minutes
from agent_reach.sidecar.telemetry.recent import RecentCalls
from agent_reach.v1.insight_pb2 import Answer

CALL = CallRecord("outbound", 100, 0.01, "t", "shop", "web", "shop", "orders", "run", "ok", 200, "finished")
SHOP = SidecarIdentity("s", "shop")


def call(**fields):
    return replace(CALL, **fields)


def flows(minutes, window):
    return [flow for batch in minutes.within(window)[0] for flow in msgpack.decode(batch, type=list[Flow])]


def test_failed_and_slow_calls_outlive_a_flood_in_bounded_memory():
    recent = RecentCalls()
    place = recent.find("", CallFilter()).place
    recent.add([call(trace_id="failed", code="unavailable"), call(trace_id="slow", seconds=3), CALL])
    flood = [call(trace_id="x" * 32)] * 250
    tracemalloc.start()
    for _ in range(200):
        recent.add(flood)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()

    kept = [len(recent.find("", CallFilter(trace_id=id_)).records) for id_ in ("failed", "slow", "t")]
    assert kept == [1, 1, 0]
    assert held < 2 << 20
    assert recent.find("", CallFilter(), place).incomplete
    assert not recent.find("", CallFilter(failed=True), place).incomplete


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(["ok", "internal", "read"]), st.integers(1, 9))))
def test_a_reader_gets_each_call_once_whatever_the_clock_does(steps):
    now, sent, read = 5, [], []
    recent = RecentCalls(lambda: now)
    place = recent.find("", CallFilter()).place
    for step, now in [*steps, ("read", 1)]:  # noqa: B007
        if step == "read":
            records, place, _ = recent.find("", CallFilter(limit=1), place)
            read += [record.trace_id for record in records]
        else:
            sent.append(str(len(sent)))
            recent.add([call(trace_id=sent[-1], code=step)])
    assert sorted(read) == sorted(sent)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.lists(st.integers(0, 30), max_size=5), max_size=5), st.integers(0, 6))
def test_the_newest_calls_of_all_sidecars_are_listed(starts_by_sidecar, limit):
    async def ask(_question):
        return {
            SidecarIdentity(f"s{number}", "shop").spiffe_id: Answer(
                batches=[msgpack.encode([call(started=start) for start in starts])]
            )
            for number, starts in enumerate(starts_by_sidecar)
        }, 0

    insight = Insight(SimpleNamespace(ask=ask), SimpleNamespace(policy=Policy(), sidecars={}))
    calls = asyncio.run(insight.page("", CallFilter(limit=limit))).calls
    newest = sorted((start for starts in starts_by_sidecar for start in starts), reverse=True)[:limit]
    assert [record.started for record in calls] == newest


def test_totals_are_kept_by_minute_for_an_hour():
    now = 0
    minutes = Minutes(RouteTable(), lambda: now)
    for now in range(6000, 13200, 30):  # noqa: B007
        minutes.add([call(input_tokens=5), call(code="unavailable", status=503), call(side="inbound")])
    total = TrafficSum(Policy(), "")
    total.add(SHOP, flows(minutes, 120), Load([], []))

    [orders] = total.traffic(120, []).agents
    assert [(m.start, m.calls, m.failures, m.tokens) for m in orders.minutes] == [
        (start, 4, 2, 10) for start in (13020, 13080, 13140)
    ]
    assert (len(flows(minutes, 3600)), minutes.within(3600)[1]) == (61, False)
    now += 4000
    assert flows(minutes, 3600) == []


def test_totals_that_no_longer_fit_are_owned_up_to():
    now = 0
    minutes, batch = Minutes(RouteTable(), lambda: now), [call(agent=f"{n:0200}") for n in range(300)]
    for now in range(6000, 8400, 60):  # noqa: B007
        minutes.add(batch)

    batches, incomplete = minutes.within(3600)
    assert (incomplete, minutes.within(300)[1]) == (True, False)
    assert sum(map(len, batches)) < 2.2 * (1 << 20)


def test_a_sidecar_may_report_only_within_its_scope():
    pinned = SidecarIdentity("p", "shop", "orders")
    assert may_report(SHOP, call(namespace="bank"))
    assert not may_report(SHOP, call(caller_namespace="shopping"))
    assert not may_report(SHOP, call(side="inbound", namespace="bank"))
    assert [may_report(pinned, call(caller=name)) for name in ("", "orders", "web")] == [True, True, False]

    minutes, total = Minutes(RouteTable()), TrafficSum(Policy(), "")
    minutes.add([call(caller_namespace="bank", namespace="bank")])
    total.add(SHOP, flows(minutes, 60), Load([("bank", "vault", 1, 1)], [("bank", "vault", "v")]))
    assert total.traffic(60, []).agents == []


def test_a_decision_names_no_agent_that_the_viewer_may_not_use():
    vault = Candidate(agent="vault", capability="count", namespace="bank", score=0.9)
    ours = replace(vault, agent="orders", namespace="shop", rejected_reason="too close to vault")
    record = call(routed=Routed(0, Decision(selected=vault, candidates=[vault, ours], notes=["vault won"])))

    shown = msgpack.encode(with_visible_candidates(record, Policy(), "shop").routed)
    assert (b"orders" in shown, b"vault" in shown) == (True, False)
    assert with_visible_candidates(record, Policy(), "") == record


def test_the_slow_hop_is_the_one_with_most_time_of_its_own(capsys):
    [root] = chain_tree(
        [
            call(task_id="b", parent_task_id="a", started=101, seconds=6, agent="slow\x1b[2J[b]"),
            call(task_id="c", parent_task_id="a", started=103, seconds=5),
            call(task_id="c", side="inbound", started=103, seconds=5, queue_seconds=2),
            call(task_id="a", seconds=10),
        ]
    )
    assert [(h.self_seconds, h.slowest) for h in (root, *root.children)] == [
        (3, False),
        (6, True),
        (5, False),
    ]

    print_chain([root])
    tree = capsys.readouterr().out
    assert "[b] run  ok  6.00s  ◀ slowest" in tree
    assert ("queued 2.00s" in tree, "\x1b" in tree) == (True, False)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(["", *"abcd"]), st.sampled_from([None, *"abcde"])), max_size=8))
def test_every_call_is_in_the_tree_once_whatever_its_parent(links):
    def count(hops):
        return sum(1 + count(hop.children) for hop in hops)

    assert count(chain_tree(call(task_id=task, parent_task_id=parent) for task, parent in links)) == len(
        links
    )
