"""Prints an evaluation: the figures, the confused pairs and a plot."""

from collections.abc import Sequence

from agent_reach.reachctl.output import counted, print_table
from agent_reach.reachctl.quality.evaluation import Point, Report

_ROWS = 10
_POINTS_PER_COLUMN = 2
_COLUMNS_PER_TICK = 5
_MARGIN = 6


def print_report(report: Report, *, pairs: int) -> None:
    outcomes, rows = report.outcomes, []

    def row(name: str, count: int, total: int, more: str = "") -> None:
        rows.append([name, f"{count / total:6.1%}", f"{count:,} of {total:,}{more}"])

    if total := report.answerable:
        row("Routed right (accuracy)", outcomes["right"], total)
        row("Routed wrong", outcomes["wrong"], total)
        ties = f", with {counted(report.ambiguous, 'near tie', 'near ties')}" if report.ambiguous else ""
        row("Wrongly refused", outcomes["wrongly_refused"], total, ties)
        row("Right with refusal off", round((report.accuracy_without_refusal or 0) * total), total)
    if total := report.out_of_scope:
        row("Out of scope, refused", outcomes["rightly_refused"], total)
        row("Out of scope, routed", outcomes["wrongly_routed"], total)
    print_table([], rows)
    if confused := report.confused[:pairs]:
        print("\nMost confused")
        cells = [(c.count, c.expected or "(nothing)", c.got, _excerpt(c.example)) for c in confused]
        print_table(["COUNT", "EXPECTED", "GOT", "FOR EXAMPLE"], cells)
    legend = ["* routed right"] * bool(report.answerable) + ["o out of scope, refused"] * bool(
        report.out_of_scope
    )
    print(f"\nAgainst routing.min_score:  {'   '.join(legend)}   : now")
    print("\n".join(plot(report.curve, report.threshold)))


def plot(curve: Sequence[Point], threshold: float | None) -> list[str]:
    """Both shares against the threshold, with `@` where they meet."""
    columns = curve[::_POINTS_PER_COLUMN]
    grid = [[" "] * len(columns) for _ in range(_ROWS + 1)]
    if threshold is not None:
        now = min(range(len(columns)), key=lambda x: abs(columns[x].threshold - threshold))
        for cells in grid:
            cells[now] = ":"
    for x, point in enumerate(columns):
        for share, mark in ((point.accuracy, "*"), (point.refusal_rate, "o")):
            if share is not None:
                cells = grid[round(share * _ROWS)]
                cells[x] = "@" if cells[x] == "*" else mark
    lines = [f"{y / _ROWS:4.0%} |{''.join(cells)}".rstrip() for y, cells in enumerate(grid)]
    ticks = "".join(f"{point.threshold:<{_COLUMNS_PER_TICK}.1f}" for point in columns[::_COLUMNS_PER_TICK])
    return [*reversed(lines), "+".rjust(_MARGIN) + "-" * len(columns), " " * (_MARGIN - 1) + ticks.rstrip()]


def _excerpt(query: str) -> str:
    return query if len(query) <= 80 else f"{query[:79]}…"
