"""The loads that a pair of proxies is put under, and the figures that one turn of each gives."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from statistics import quantiles

from benchmarks.load import Post
from benchmarks.paced import run_paced
from benchmarks.paths import ProxyPair
from benchmarks.processes import cpu_seconds, resident_megabytes
from benchmarks.streams import EVENTS_A_SECOND, STREAMS, cost_an_event
from benchmarks.workload import CAPABILITY, LARGE_RECORDS, LARGE_TEXT, SMALL, UNCHECKED
from benchmarks.wrk import run_wrk

CONNECTIONS = 32
RATE = 2000
LIGHT_RATE = 300  # low enough for every span to be exported
THROUGHPUT = f"calls/s on {CONNECTIONS} connections"

Figures = dict[str, float]


@dataclass(frozen=True)
class Case:
    payload: bytes
    measure: Callable[[Post, ProxyPair, int], Figures]
    capability: str = CAPABILITY

    def take_turn(self, pair: ProxyPair, seconds: int) -> Figures:
        return self.measure(pair.post(self.payload, self.capability), pair, seconds)


def _saturate(post: Post, pair: ProxyPair, seconds: int) -> Figures:
    caller, target, rate = _cpu_a_call(post, pair, CONNECTIONS, seconds)
    return {
        f"CPU a call on {CONNECTIONS} connections (µs)": (caller + target) * 1e6,
        "  on the caller's side": caller * 1e6,
        "  on the target's side": target * 1e6,
        THROUGHPUT: rate,
        "resident memory, larger proxy (MB)": max(map(resident_megabytes, pair.pids)),
    }


def _one_connection(post: Post, _pair: ProxyPair, seconds: int) -> Figures:
    return {"median latency, 1 connection (µs)": run_wrk(post, connections=1, seconds=seconds).median_us}


def _fixed_rate(post: Post, pair: ProxyPair, seconds: int, rate: int = RATE) -> Figures:
    """At this rate calls come one at a time, so the CPU figure has no gain from batching in it."""
    before = sum(map(cpu_seconds, pair.pids))
    latencies = run_paced(post, rate=rate, connections=CONNECTIONS, seconds=seconds)
    used = sum(map(cpu_seconds, pair.pids)) - before
    return {
        f"p99 at {rate:,} calls/s (µs)": quantiles(latencies, n=100)[98] * 1e6,
        f"CPU a call at {rate:,} calls/s (µs)": used / len(latencies) * 1e6,
    }


def _large(payload: bytes, kind: str) -> Case:
    def measure(post: Post, pair: ProxyPair, seconds: int) -> Figures:
        caller, target, _ = _cpu_a_call(post, pair, 1, seconds)
        return {f"CPU a call, 1 MB of {kind} (µs)": (caller + target) * 1e6}

    return Case(payload, measure)


def _streams(post: Post, pair: ProxyPair, seconds: int) -> Figures:
    used = cost_an_event(post, lambda: sum(map(cpu_seconds, pair.pids)), seconds)
    return {f"CPU a streamed event, {STREAMS} streams of {EVENTS_A_SECOND} a second (µs)": used * 1e6}


def _cpu_a_call(post: Post, pair: ProxyPair, connections: int, seconds: int) -> tuple[float, float, float]:
    """Seconds on the caller's side and on the target's, then calls a second."""
    before = [cpu_seconds(pid) for pid in pair.pids]
    summary = run_wrk(post, connections=connections, seconds=seconds)
    caller, target = (cpu_seconds(pid) - start for pid, start in zip(pair.pids, before, strict=True))
    return caller / summary.calls, target / summary.calls, summary.calls / summary.seconds


CASES = {
    "cpu": Case(SMALL, _saturate),
    "latency": Case(SMALL, _one_connection),
    "p99": Case(SMALL, _fixed_rate),
    "light": Case(SMALL, partial(_fixed_rate, rate=LIGHT_RATE)),
    "large-text": _large(LARGE_TEXT, "text"),
    "large-records": _large(LARGE_RECORDS, "records"),
    "large-unchecked": replace(_large(LARGE_RECORDS, "records, with no schema"), capability=UNCHECKED),
    "stream": Case(SMALL, _streams),
}
