"""Sets of labelled queries, in the three layouts that `__main__` describes."""

import json
import random
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

Target = tuple[str, str]
"""An agent, and one of its capabilities."""

_ONLY_AGENT = "agent"


class Query(NamedTuple):
    text: str
    right: frozenset[Target]
    """Empty if nothing should be chosen."""


class Registry(NamedTuple):
    agents: list[dict[str, Any]]
    queries: list[Query]


@dataclass(frozen=True)
class LabelledSet:
    registries: list[Registry]
    feedback: list[dict[str, Any]] = field(default_factory=list)
    written: dict[Target, list[str]] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path, max_queries: int | None) -> "LabelledSet":
        lines = _lines(folder / "dev.jsonl")
        random.Random(0).shuffle(lines)
        lines = lines[:max_queries]
        if "cases" in lines[0]:
            return cls([Registry(_one_agent(n["capabilities"]), [*map(_query, n["cases"])]) for n in lines])
        if agents := _lines(folder / "agents.jsonl"):
            return cls([Registry(agents, [*map(_query, lines)])])
        agents = _one_agent(_lines(folder / "capabilities.jsonl"))
        written = {(_ONLY_AGENT, n["name"]): n["examples"] for n in _lines(folder / "written-examples.jsonl")}
        return cls([Registry(agents, [*map(_query, lines)])], _lines(folder / "feedback.jsonl"), written)

    @property
    def queries(self) -> list[Query]:
        return [query for registry in self.registries for query in registry.queries]

    def mislabelled(self, share: float) -> "LabelledSet":
        """With that share of the feedback pointing at some other capability."""
        chance, feedback = random.Random(0), list(self.feedback)
        names = [one["name"] for agent in self.registries[0].agents for one in agent["capabilities"]]
        for number in chance.sample(range(len(feedback)), round(share * len(feedback))):
            others = [name for name in names if name != feedback[number]["capability"]]
            feedback[number] = feedback[number] | {"capability": chance.choice(others)}
        return replace(self, feedback=feedback)


def _one_agent(capabilities: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{"name": _ONLY_AGENT, "capabilities": capabilities}]


def _query(line: dict[str, Any]) -> Query:
    right = line.get("right") or ([(_ONLY_AGENT, line["capability"])] if line.get("capability") else [])
    return Query(line["query"], frozenset((agent, capability) for agent, capability in right))


def _lines(path: Path) -> list[dict[str, Any]]:
    lines = path.read_text("utf-8-sig").split("\n") if path.exists() else []
    return [json.loads(line) for line in lines if line.strip()]
