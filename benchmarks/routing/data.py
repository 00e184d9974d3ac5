"""A set of labelled queries, and what a router made of them."""

import json
import random
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Outcome:
    picks: list[str | None]
    """Each query's best capability, with refusal off."""
    refused: list[bool]
    milliseconds: float
    """The median for a query."""
    megabytes: float


@dataclass(frozen=True)
class LabelledSet:
    capabilities: list[dict[str, Any]]
    queries: list[dict[str, Any]]
    feedback: list[dict[str, Any]]

    @classmethod
    def read(cls, folder: Path, most_queries: int | None) -> "LabelledSet":
        capabilities, queries, feedback = (
            _lines(folder / f"{name}.jsonl") for name in ("capabilities", "dev", "feedback")
        )
        random.Random(0).shuffle(queries)
        return cls(capabilities, queries[:most_queries], feedback)

    def mislabelled(self, share: float) -> "LabelledSet":
        """With that share of the feedback pointing at some other capability."""
        chance, feedback = random.Random(0), list(self.feedback)
        for number in chance.sample(range(len(feedback)), round(share * len(feedback))):
            others = [c["name"] for c in self.capabilities if c["name"] != feedback[number]["capability"]]
            feedback[number] = feedback[number] | {"capability": chance.choice(others)}
        return replace(self, feedback=feedback)

    def right(self, outcome: Outcome, *, refusing: bool = False) -> float | None:
        """The percentage of queries with an answer that got it."""
        rows = zip(self.queries, outcome.picks, outcome.refused, strict=True)
        return _percent(
            [pick == q["capability"] and not (refusing and no) for q, pick, no in rows if q["capability"]]
        )

    def refused(self, outcome: Outcome, *, answerable: bool) -> float | None:
        rows = zip(self.queries, outcome.refused, strict=True)
        return _percent([no for query, no in rows if bool(query["capability"]) == answerable])


def _percent(flags: list[bool]) -> float | None:
    return 100 * sum(flags) / len(flags) if flags else None


def _lines(path: Path) -> list[dict[str, Any]]:
    lines = path.read_text("utf-8-sig").split("\n") if path.exists() else []
    return [json.loads(line) for line in lines if line.strip()]
