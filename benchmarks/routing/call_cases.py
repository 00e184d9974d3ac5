"""Requests with the calls that they should lead to, and how a call is marked."""

import json
import random
import re
from pathlib import Path
from typing import Any, NamedTuple

_LEFT_OUT = ""  # among the accepted values, this means that the argument may be left out
_IGNORED = re.compile(r"[\s,./\-_*^'\"]")


class Call(NamedTuple):
    capability: str
    arguments: Any


class Case(NamedTuple):
    registry: int
    capabilities: list[dict[str, Any]]
    query: str
    capability: str | None
    """None if no call should be made."""
    accepted: dict[str, list[Any]] | None

    def is_met_by(self, call: Call) -> bool:
        return call.capability == self.capability and _matches(call.arguments, self.accepted)


def read_cases(path: Path, skip: int, count: int) -> list[Case]:
    """A slice of one seeded shuffle, so that two slices share no case. A registry's cases are adjacent."""
    registries = [json.loads(line) for line in path.read_text("utf-8").split("\n") if line.strip()]
    cases = [
        Case(number, registry["capabilities"], case["query"], case["capability"], case["arguments"])
        for number, registry in enumerate(registries)
        for case in registry["cases"]
    ]
    random.Random(0).shuffle(cases)
    return sorted(cases[skip : skip + count], key=lambda case: case.registry)


def _matches(given: Any, expected: Any) -> bool:
    """As on the leaderboard, strings are compared without case, spaces and punctuation."""
    if isinstance(expected, dict):
        if not isinstance(given, dict) or given.keys() - expected.keys():
            return False
        accepted = {name: v if isinstance(v, list) else [v] for name, v in expected.items()}
        return all(
            any(_matches(given[name], value) for value in values)
            if name in given
            else _LEFT_OUT in values or not values
            for name, values in accepted.items()
        )
    if isinstance(expected, list):
        return isinstance(given, list) and len(given) == len(expected) and all(map(_matches, given, expected))
    if isinstance(expected, str) and isinstance(given, str):
        return _IGNORED.sub("", given).casefold() == _IGNORED.sub("", expected).casefold()
    return bool(given == expected) and isinstance(given, bool) == isinstance(expected, bool)
