"""Measures routing through a real mesh's HTTP API, beside semantic-router in process.

Each set is a folder of JSON Lines, in one of three layouts:

  capabilities.jsonl (name, description, examples) and dev.jsonl (query, and capability or null)
  agents.jsonl (agent documents) and dev.jsonl (query, and right: a list of [agent, capability])
  dev.jsonl alone, with a registry a line (capabilities, and cases: query, and capability or null)

The first may also have feedback.jsonl (like dev.jsonl), and written-examples.jsonl (name, examples), which a
scripted model hands to the mesh as its routing.llm.

For a quick look: make bench-routing DATA=folder ARGS="--sets clinc150 --queries 200"
"""

import argparse
import os
import platform
import signal
import sys
from pathlib import Path

from benchmarks.load import BenchmarkFailed
from benchmarks.routing import ours, peer
from benchmarks.routing.data import LabelledSet
from benchmarks.routing.figures import Figures
from benchmarks.routing.targets import GAIN, goals
from benchmarks.table import print_table

_TABLES = {
    "Right, with refusal off (%)": ("first", "in five", "after feedback", "with written examples"),
    "Under min_score: auto, before feedback (%)": (
        "routed right", "wrongly refused", "out of scope, refused", "right when confident", "confident",
    ),
    "Median time for a query and resident memory, before feedback": ("ms", "MB"),
}  # fmt: skip


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.routing",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("data", type=Path, help="the folder that holds the sets (DATA, for make)")
    add("--sets", nargs="+", help="which of them to run (default: all)")
    add("--queries", type=int, help="ask a seeded sample of at most this many lines of each dev.jsonl")
    add("--wrong-feedback", type=int, default=0, metavar="PERCENT", help="mislabel this much of the feedback")
    add("--no-peer", action="store_true", help="leave semantic-router out")
    options = parser.parse_args()
    found = sorted(path.parent.name for path in options.data.glob("*/dev.jsonl"))
    options.sets = options.sets or found
    if not found:
        parser.error(f"no folder in {options.data} has a dev.jsonl; --help describes a set")
    if unknown := set(options.sets) - set(found):
        parser.error(f"there is no set {', '.join(sorted(unknown))}; choose from {', '.join(found)}")
    if options.queries is not None and options.queries < 1:
        parser.error("--queries must be at least 1")
    if not 0 <= options.wrong_feedback <= 100:
        parser.error("--wrong-feedback must be from 0 to 100")
    return options


def shown(figure: float | None) -> str:
    return "" if figure is None else f"{figure:,.1f}"


def print_results(mine: dict[str, Figures], theirs: dict[str, Figures]) -> None:
    def cell(name: str, column: str) -> str:
        peers = theirs.get(name, {}).get(column)
        return shown(mine[name].get(column)) + ("" if peers is None else f" ({shown(peers)})")

    if theirs:
        print("\nsemantic-router's figures are in brackets.")
    for title, columns in _TABLES.items():
        print_table(title, {name: {column: cell(name, column) for column in columns} for name in mine})
    rows = {
        f"{goal.label}: {goal.figure}": {
            "target": f"{'at most' if goal.at_most else 'at least'} {goal.limit}",
            "Agent-Reach": shown(value),
            "met": "yes" if goal.is_met_by(value) else "NO",
            "semantic-router, best": shown(goal.value(theirs)),
        }
        for goal in goals(list(mine))
        if (value := goal.value(mine)) is not None
    }
    if rows:
        print_table("Targets (%)", rows)


def main() -> None:
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    print(f"{os.cpu_count()} cores, {platform.platform()}, Python {platform.python_version()}", flush=True)
    mine: dict[str, Figures] = {}
    theirs: dict[str, Figures] = {}
    try:
        for name in options.sets:
            print(f"Routing {name}...", file=sys.stderr)
            labelled = LabelledSet.read(options.data / name, options.queries)
            labelled = labelled.mislabelled(options.wrong_feedback / 100)
            figures = mine[name] = ours.measure(labelled)
            if labelled.written:
                figures[GAIN] = figures["with written examples"] - figures["first"]
            # Shown now, as a later set may fail.
            print("  " + "; ".join(f"{key} {shown(one)}" for key, one in figures.items()), file=sys.stderr)
            if not options.no_peer:
                theirs[name] = peer.measure(labelled)
    except BenchmarkFailed as error:
        sys.exit(f"The benchmark failed. {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    print_results(mine, theirs)


if __name__ == "__main__":  # the peer's process imports this module again
    main()
