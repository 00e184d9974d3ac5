"""Measures routing through a real mesh's HTTP API, beside semantic-router in process.

Each set is a folder of JSON Lines: capabilities.jsonl (name, description, examples), dev.jsonl (query, and
capability or null) and, if there is any, feedback.jsonl (like dev.jsonl).

For a quick look: make bench-routing DATA=folder ARGS="--sets clinc150 --queries 200"
"""

import argparse
import os
import platform
import signal
import sys
from pathlib import Path
from statistics import mean

from benchmarks.load import BenchmarkFailed
from benchmarks.routing import ours, peer
from benchmarks.routing.data import LabelledSet, Outcome
from benchmarks.table import print_table

Figures = dict[str, float | None]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.routing",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("data", type=Path, help="the folder that holds the sets (DATA, for make)")
    add("--sets", nargs="+", help="which of them to run (default: all)")
    add("--queries", type=int, help="ask a seeded sample of at most this many from each set")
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


def figures(labelled: LabelledSet, mine: list[Outcome], theirs: list[Outcome]) -> dict[str, Figures]:
    """One set's row of each table, by the table's title."""
    sides = {"Agent-Reach": mine} | ({"semantic-router": theirs} if theirs else {})
    return {
        "Right, with refusal off (%)": {
            f"{side}{stage}": labelled.right(outcome)
            for number, stage in enumerate(("", ", after feedback"))
            for side, outcomes in sides.items()
            for outcome in outcomes[number : number + 1]
        },
        "Agent-Reach under min_score: auto, before feedback (%)": {
            "routed right": labelled.right(mine[0], refusing=True),
            "wrongly refused": labelled.refused(mine[0], answerable=True),
            "out of scope, refused": labelled.refused(mine[0], answerable=False),
        },
        "Median time for a query and resident memory, before feedback": {
            **{f"{side} (ms)": outcomes[0].milliseconds for side, outcomes in sides.items()},
            **{f"{side} (MB)": outcomes[0].megabytes for side, outcomes in sides.items()},
        },
    }


def print_figures(title: str, rows: dict[str, Figures]) -> None:
    columns = dict.fromkeys(column for row in rows.values() for column in row)
    known = {column: [f for row in rows.values() if (f := row.get(column)) is not None] for column in columns}
    rows = rows | {"mean": {column: mean(values) for column, values in known.items() if values}}
    cells = {
        name: {column: "" if row.get(column) is None else f"{row[column]:,.1f}" for column in columns}
        for name, row in rows.items()
    }
    print_table(title, cells)


def main() -> None:
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    print(f"{os.cpu_count()} cores, {platform.platform()}, Python {platform.python_version()}", flush=True)
    tables: dict[str, dict[str, Figures]] = {}
    try:
        for name in options.sets:
            print(f"Routing {name}...", file=sys.stderr)
            labelled = LabelledSet.read(options.data / name, options.queries)
            labelled = labelled.mislabelled(options.wrong_feedback / 100)
            mine, theirs = list(ours.outcomes(labelled)), [] if options.no_peer else peer.outcomes(labelled)
            for title, row in figures(labelled, mine, theirs).items():
                tables.setdefault(title, {})[name] = row
                known = (f"{column} {figure:,.1f}" for column, figure in row.items() if figure is not None)
                print(f"  {'; '.join(known)}", file=sys.stderr)  # a later set may fail
    except BenchmarkFailed as error:
        sys.exit(f"The benchmark failed. {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    for title, rows in tables.items():
        print_figures(title, rows)


if __name__ == "__main__":  # the peer's process imports this module again
    main()
