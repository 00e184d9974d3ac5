"""A JSON POST through two sidecars under default settings, beside two Envoys, in one run.

Every path gets the same body from the same load generator, and ends at the same backend, which echoes it.
The sidecars also check the body against a schema; Envoy does not read it. CPU is the user and system time
of the two proxies, without the control plane's. Load generator, proxies and backend share the machine's
cores, so throughput says less than CPU does.

After a warm-up the paths take short turns, each round begun by another, so that noise falls on all alike.
A figure is the median of its rounds. A ratio is to whichever Envoy did better in that row. Any reply but
200 fails the run.
"""

import sys
from argparse import Namespace
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks.cases import CASES, THROUGHPUT, Figures
from benchmarks.envoy import VERSION
from benchmarks.paths import ENVOY_PATHS, SIDECAR_PATHS, TITLES, ProxyPair, proxy_pairs
from benchmarks.table import print_table
from tests.harness.otlp import Receiver


def run(folder: Path, options: Namespace) -> None:
    samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with ExitStack() as stack:
        receiver = stack.enter_context(Receiver(options.traces, keep=False)) if options.traces else None
        # Sent soon, so that a turn pays for its own spans.
        environment = receiver and receiver.environment | {"OTEL_BSP_SCHEDULE_DELAY": "200"}
        pairs = stack.enter_context(proxy_pairs(folder, options.paths, environment))
        for pair in pairs:
            print(f"{TITLES[pair.name]}: port {pair.port}, process ids {pair.pids}", file=sys.stderr)
        for name in options.cases:
            print(f"Measuring {name}", file=sys.stderr)
            case = CASES[name]
            for pair in pairs:
                pair.check_echo(case.payload)
                case.take_turn(pair, 1)
            for pair in _turns(pairs, options.rounds):
                for figure, value in case.take_turn(pair, options.seconds).items():
                    samples[figure][pair.name].append(value)
    if receiver:
        _report_spans(receiver, folder)

    title = f"1 KB unless stated, mTLS, Envoy {VERSION}: medians of {options.rounds} × {options.seconds} s"
    rows = {
        figure: _row(figure, {path: median(values) for path, values in by_path.items()})
        for figure, by_path in samples.items()
    }
    print_table(title, rows)


def _report_spans(receiver: Receiver, folder: Path) -> None:
    """A sidecar that drops spans looks cheaper than it is."""
    logs = "".join(file.read_text() for file in folder.glob("sidecar*.log"))
    dropped = "Queue full" in logs or "faster than their spans" in logs
    verdict = "Some were dropped, so the figures are too low." if dropped else "None was dropped."
    print(f"{receiver.count:,} spans were received over {receiver.protocol}. {verdict}")


def _turns(pairs: list[ProxyPair], rounds: int) -> list[ProxyPair]:
    return [pairs[(first + step) % len(pairs)] for first in range(rounds) for step in range(len(pairs))]


def _row(figure: str, medians: Figures) -> dict[str, str]:
    cells = {TITLES[path]: f"{value:,.0f}" for path, value in medians.items()}
    if envoys := [value for path, value in medians.items() if path in ENVOY_PATHS]:
        best = max(envoys) if figure == THROUGHPUT else min(envoys)
        cells |= {
            f"{path} ÷ Envoy": f"{medians[path] / best:.2f}×" for path in SIDECAR_PATHS if path in medians
        }
    return cells
