"""Judges routing decisions against their labels. It does no I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, get_args

from msgspec import Struct

from agent_reach.model.agent import Agent
from agent_reach.model.call import Candidate, Decision, Feedback
from agent_reach.model.names import near_names, within
from agent_reach.reachctl.quality.label_file import Label

_STEPS = 100
_MAX_SUGGESTIONS = 20

TrialOutcome = Literal["right", "wrong", "wrongly_refused", "rightly_refused", "wrongly_routed"]


class Trial(Struct):
    """One query, and what routing made of it."""

    line: int
    query: str
    expected: str | None
    got: str | None
    outcome: TrialOutcome
    refusal: str | None
    similarity: float
    best_is_right: bool


class Confusion(Struct):
    expected: str | None
    got: str | None
    count: int
    example: str


class Point(Struct):
    threshold: float
    accuracy: float | None
    refusal_rate: float | None


class UnknownLabel(Struct):
    label: str
    lines: list[int]
    near: list[str]


class Report(Struct):
    """Shares run from 0 to 1, and are None where there is no query of their kind."""

    answerable: int
    out_of_scope: int
    accuracy: float | None
    accuracy_without_refusal: float | None
    refusal_rate: float | None
    outcomes: dict[str, int]
    ambiguous: int
    threshold: float | None
    confused: list[Confusion]
    curve: list[Point]
    unknown_labels: list[UnknownLabel]
    misses: list[Trial]


def split_by_registry(
    labels: Iterable[Label], agents: Iterable[Agent]
) -> tuple[list[Label], list[UnknownLabel]]:
    """The labels that routing could get right, and those that name nothing registered."""
    offering = defaultdict(set)
    for agent in agents:
        for capability in agent.capabilities:
            offering[capability.name].add((agent.namespace, agent.name))
    known, lines = [], defaultdict(list)
    for label in labels:
        wanted = label.wanted
        if not wanted.capability or any(_may_be(wanted, *at) for at in offering.get(wanted.capability, ())):
            known.append(label)
        else:
            lines[_named(wanted.agent, wanted.capability)].append(label.line)
    return known, [
        UnknownLabel(name, at, near_names(name, offering) if number < _MAX_SUGGESTIONS else [])
        for number, (name, at) in enumerate(lines.items())
    ]


def judge(label: Label, decision: Decision) -> Trial:
    wanted, chosen = label.wanted, decision.selected
    best = chosen or next(iter(decision.candidates), None)
    outcome: TrialOutcome
    if not wanted.capability:
        outcome = "wrongly_routed" if chosen else "rightly_refused"
    else:
        outcome = "right" if _is_right(wanted, chosen) else "wrong" if chosen else "wrongly_refused"
    return Trial(
        line=label.line,
        query=wanted.query,
        expected=_named(wanted.agent, wanted.capability) if wanted.capability else None,
        got=_named(chosen.agent if wanted.agent else None, chosen.capability) if chosen else None,
        outcome=outcome,
        refusal=decision.refusal,
        similarity=(best.similarity or 0) if best else 0,
        best_is_right=_is_right(wanted, best),
    )


def summarise(trials: Sequence[Trial], threshold: float | None, unknown: list[UnknownLabel]) -> Report:
    answerable = [trial for trial in trials if trial.expected]
    out_of_scope = [trial for trial in trials if not trial.expected]
    misses = [trial for trial in trials if trial.outcome not in ("right", "rightly_refused")]
    examples = {(trial.expected, trial.got): trial.query for trial in reversed(misses)}
    pairs = Counter((trial.expected, trial.got) for trial in misses if trial.got)
    outcomes = Counter(trial.outcome for trial in trials)
    return Report(
        answerable=len(answerable),
        out_of_scope=len(out_of_scope),
        accuracy=_share([trial.outcome == "right" for trial in answerable]),
        accuracy_without_refusal=_share([trial.best_is_right for trial in answerable]),
        refusal_rate=_share([trial.got is None for trial in out_of_scope]),
        outcomes={outcome: outcomes[outcome] for outcome in get_args(TrialOutcome)},
        ambiguous=sum(trial.refusal == "ambiguous_route" for trial in answerable),
        threshold=threshold,
        confused=[Confusion(*pair, count, examples[pair]) for pair, count in pairs.most_common()],
        curve=[_point(step / _STEPS, answerable, out_of_scope) for step in range(_STEPS + 1)],
        unknown_labels=unknown,
        misses=misses,
    )


def _point(threshold: float, answerable: Sequence[Trial], out_of_scope: Sequence[Trial]) -> Point:
    def routed(trial: Trial) -> bool:
        return trial.similarity >= threshold and trial.refusal != "ambiguous_route"

    return Point(
        threshold,
        _share([trial.best_is_right and routed(trial) for trial in answerable]),
        _share([not routed(trial) for trial in out_of_scope]),
    )


def _share(held: Sequence[bool]) -> float | None:
    return sum(held) / len(held) if held else None


def _is_right(wanted: Feedback, candidate: Candidate | None) -> bool:
    return (
        candidate is not None
        and candidate.capability == wanted.capability
        and _may_be(wanted, candidate.namespace, candidate.agent)
    )


def _may_be(wanted: Feedback, namespace: str, agent: str) -> bool:
    return wanted.agent in (None, agent) and within(namespace, wanted.namespace or "")


def _named(agent: str | None, capability: str) -> str:
    return f"{agent}/{capability}" if agent else capability
