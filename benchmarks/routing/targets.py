"""The figures that routing is held to, for the public sets that docs/reference/accuracy.md names."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import mean
from typing import NamedTuple

from benchmarks.routing.figures import Figures

_WITH_FEEDBACK = ("clinc150", "massive-zh", "massive-zh2en", "toole")
_SIX = (*_WITH_FEEDBACK, "clinc150-mixed", "seal-tools")
GAIN = "gain from written examples"


class Goal(NamedTuple):
    label: str
    sets: Sequence[str]
    figure: str
    limit: float
    at_most: bool = False

    def value(self, results: Mapping[str, Figures]) -> float | None:
        """The mean over its sets, if all of them gave the figure."""
        values = [results[name][self.figure] for name in self.sets if self.figure in results.get(name, {})]
        return mean(values) if len(values) == len(self.sets) else None

    def is_met_by(self, value: float) -> bool:
        return value <= self.limit if self.at_most else value >= self.limit


def goals(sets: Sequence[str]) -> Iterator[Goal]:
    for name, figure, limit in (
        ("mcp-tools", "first", 57),
        ("mcp-tools", "in five", 85),
        ("bfcl-live", "first", 92),
        ("bfcl-live", "out of scope, refused", 48),
        ("clinc150", "routed right", 84),
        ("clinc150", "out of scope, refused", 85),
    ):
        yield Goal(name, [name], figure, limit)
    yield Goal("bfcl-live", ["bfcl-live"], "wrongly refused", 5, at_most=True)
    yield Goal("mean of six sets", _SIX, "first", 76)
    yield Goal("mean of four sets", _WITH_FEEDBACK, "after feedback", 86)
    yield Goal("toole and massive-zh2en", ["toole", "massive-zh2en"], GAIN, 10)
    for name in sets:
        yield Goal(name, [name], "right when confident", 85)
