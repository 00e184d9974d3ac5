"""Times ways of making a call, one call at a time. They take turns, so a busy spell falls on all of them."""

import time
from argparse import Namespace
from collections.abc import Callable, Sequence
from statistics import median
from typing import NamedTuple

from benchmarks.load import BenchmarkFailed
from benchmarks.processes import cpu_seconds
from benchmarks.table import print_table

_WARM_UP = 20


class Way(NamedTuple):
    call: Callable[[], object]
    pids: Sequence[int] = ()  # what stands between caller and agent, whose CPU is counted


def compare(title: str, ways: dict[str, Way], answer: str, options: Namespace) -> dict[str, float]:
    """Prints the table, and returns each way's CPU seconds a call. Every reply must hold `answer`."""
    latencies: dict[str, list[float]] = {name: [] for name in ways}
    cpu = dict.fromkeys(ways, 0.0)
    for _ in range(options.rounds):
        for name, (call, pids) in ways.items():
            for _ in range(_WARM_UP):
                call()
            before, end = sum(map(cpu_seconds, pids)), time.perf_counter() + options.seconds
            while (began := time.perf_counter()) < end:
                reply = call()
                latencies[name].append(time.perf_counter() - began)
                if answer not in str(reply):
                    raise BenchmarkFailed(f"{name} did not give the agent's answer: {reply!r:.500}")
            cpu[name] += sum(map(cpu_seconds, pids)) - before
    cpu = {name: seconds / len(latencies[name]) for name, seconds in cpu.items()}
    rows = {
        name: {
            "CPU added (µs)": f"{cpu[name] * 1e6:,.0f}",
            "median (µs)": f"{median(latencies[name]) * 1e6:,.0f}",
        }
        for name in ways
    }
    print_table(f"{title}, 1 KB, one call at a time: {options.rounds} × {options.seconds} s", rows)
    return cpu
