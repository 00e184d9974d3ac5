"""Measures one scenario, or else the first four:

  calls, memory                   sidecars beside Envoy; a sidecar's memory
  registry, overload              how fast the mesh learns of agents; what a hung agent does to others
  rest, grpc, queues, a2a, mcp    each protocol beside a direct call
  libraries                       the official MCP and A2A libraries beside our wire types
  sdk, operator                   the SDK beside httpx and FastAPI; reachctl and the console
  fleet, routes                   1,000 sidecars; 50,000 capabilities

For a quick look at one case: make bench ARGS="calls --paths call --cases cpu --rounds 1"
"""

import argparse
import importlib
import os
import platform
import signal
import sys
import tempfile
from pathlib import Path

import pytest

from benchmarks.cases import CASES
from benchmarks.load import BenchmarkFailed
from benchmarks.paths import TITLES
from tests.harness.otlp import OTLP_PROTOCOLS

USUAL = ("calls", "memory", "registry", "overload")
PROTOCOLS = ("rest", "grpc", "queues", "a2a", "mcp", "libraries")
CLIENTS = ("sdk", "operator")
SCALES = ("fleet", "routes")


def positive(text: str) -> int:
    if not 0 < int(text) <= 600:
        raise argparse.ArgumentTypeError("must be from 1 to 600")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("scenario", nargs="?", choices=USUAL + PROTOCOLS + CLIENTS + SCALES)
    add("--paths", nargs="+", choices=TITLES, default=list(TITLES), help="what carries the calls")
    add("--cases", nargs="+", choices=CASES, default=list(CASES), help="which loads to send")
    add("--rounds", type=positive, default=5, help="turns that each path gets in each case (default: 5)")
    add("--seconds", type=positive, default=2, help="the length of a turn (default: 2)")
    add("--traces", choices=OTLP_PROTOCOLS, help="in `calls`, the sidecars export every span this way")
    sizes = (1, 100, 1000, 10_000)
    add("--sizes", nargs="+", type=int, choices=sizes, default=sizes[:3], help="a protocol's payloads, in KB")
    add("--content", choices=("text", "chinese", "records"), default="text", help="what fills them")
    add("--rows", default="", help="only a protocol's rows with this in their name")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    # So that the servers are stopped on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(f"{os.cpu_count()} cores, {platform.platform()}, Python {platform.python_version()}", flush=True)
    try:
        for name in [options.scenario] if options.scenario else USUAL:
            scenario = importlib.import_module(f"benchmarks.{'protocols.' * (name in PROTOCOLS)}{name}")
            with tempfile.TemporaryDirectory(prefix="reach-bench-") as folder:
                scenario.run(Path(folder), options)
    except (BenchmarkFailed, pytest.skip.Exception) as error:  # the harness skips when a program is missing
        sys.exit(f"The benchmark failed. {error}")
    except KeyboardInterrupt:
        sys.exit(130)


main()
