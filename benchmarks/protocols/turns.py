"""Times ways of making a call, one call at a time. They take turns, so a busy spell falls on all of them."""

import http.client
import itertools
import json
import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import median
from typing import NamedTuple

import psutil

from benchmarks.load import BenchmarkFailed
from benchmarks.processes import cpu_seconds
from benchmarks.table import print_table
from benchmarks.workload import SMALL, order

MARK = json.loads(SMALL)["customer"]["name"]
STREAM = {"accept": "text/event-stream"}
_WARM_UP_SECONDS = 0.03


class Way(NamedTuple):
    call: Callable[[bytes], bytes]  # from an order to a reply that repeats it
    pids: Sequence[int] = ()  # what stands between caller and agent, whose CPU is counted


class Client(http.client.HTTPConnection):
    def __init__(self, port: int) -> None:
        super().__init__("127.0.0.1", port, timeout=120)

    def ask(self, target: str, body: bytes | None = None, headers: dict[str, str] | None = None) -> bytes:
        headers = {"content-type": "application/json"} | (headers or {})
        try:
            self.request("POST" if body else "GET", target, body, headers)
            response = self.getresponse()
        except ConnectionError:  # it idled out while others had their turns
            self.close()
            self.request("POST" if body else "GET", target, body, headers)
            response = self.getresponse()
        return response.read()


def envelope(payload: bytes, **fields: str) -> bytes:
    """A body for /v1/send."""
    return b'%b, "payload": %b}' % (json.dumps(fields).encode()[:-1], payload)


def events_of(payload: bytes) -> list[bytes]:
    """What an agent streams in answer: as many bytes again, in events of 100."""
    return [json.dumps({"name": MARK, "text": "x" * 61}).encode()] * (len(payload) // 100)


def compare(title: str, ways: dict[str, Way], options: Namespace) -> None:
    ways = {name: way for name, way in ways.items() if options.rows in name}
    payloads = {size: _order(size * 1000, options.content) for size in options.sizes}
    latencies: dict[tuple[str, int], list[float]] = defaultdict(list)
    cpu: dict[tuple[str, int], float] = defaultdict(float)
    for _, (name, way), size in itertools.product(range(options.rounds), ways.items(), payloads):
        if not latencies[name, size]:
            _repeat(name, way, payloads[size], _WARM_UP_SECONDS)
        before = _cpu(way.pids)
        latencies[name, size] += _repeat(name, way, payloads[size], options.seconds / len(payloads))
        cpu[name, size] += _cpu(way.pids) - before
    rows: dict[str, dict[str, str]] = defaultdict(dict)
    for (name, size), times in latencies.items():
        rows[name][f"{size:,} KB: CPU"] = (
            f"{cpu[name, size] / len(times) * 1e3:,.2f}" if ways[name].pids else ""
        )
        rows[name][f"{size:,} KB: median"] = f"{median(times) * 1e3:,.2f}"
    if rows:
        print_table(f"{title}: ms a call, of {options.content}, {options.rounds} × {options.seconds} s", rows)


def _repeat(name: str, way: Way, payload: bytes, seconds: float) -> list[float]:
    latencies, end = [], time.perf_counter() + seconds
    while (began := time.perf_counter()) < end:
        reply = way.call(payload)
        latencies.append(time.perf_counter() - began)
        # Protobuf holds records in a quarter of JSON's bytes.
        if MARK.encode() not in reply or len(reply) < len(payload) / 5 or b'"outcome"' in reply:
            raise BenchmarkFailed(f"{name} did not give the agent's answer: {reply[-500:]!r}")
    return latencies


def _cpu(pids: Sequence[int]) -> float:
    """With that of the workers to which a sidecar hands its largest documents."""
    ended = [psutil.Process(pid).cpu_times() for pid in pids]
    return sum(map(cpu_seconds, pids)) + sum(each.children_user + each.children_system for each in ended)


def _order(size: int, content: str) -> bytes:
    english = order(size, lines=(size - 200) // 53 if content == "records" else 8)
    if content != "chinese":
        return english
    document = json.loads(english)
    document["note"] = ("请把包裹放在门口。" * size)[: len(document["note"]) // 3]
    return json.dumps(document, ensure_ascii=False).encode()
