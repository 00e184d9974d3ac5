"""Shows who was chosen for a request, and why the others lost."""

from agent_reach.model.call import Candidate, Decision
from agent_reach.reachctl.output import as_json, plain, print_table


def print_decision(decision: Decision, *, limit: int) -> None:
    """The candidates, what their scores are made of, and the notes."""
    shown = decision.candidates[:limit]
    print_candidates(decision, limit=limit)
    if names := sorted({name for candidate in shown for name in candidate.parts}):
        print()
        rows = [
            [
                f"{_agent_of(candidate, shown)}/{candidate.capability}",
                _number(candidate.similarity),
                *(_number(candidate.parts.get(name)) for name in names),
            ]
            for candidate in shown
        ]
        print_table(["PARTS OF THE SCORE", "SIMILARITY", *map(str.upper, names)], rows, wrap=False)
    notes = list(decision.notes)
    if shown and decision.threshold is not None:
        notes.insert(0, f"A capability fits from a similarity of {decision.threshold:.2f}.")
    if decision.selected and not decision.confident:
        notes.append("This was a close call. An example or `reachctl feedback` would settle it.")
    if decision.payload is not None:
        held = ", once that is confirmed" if decision.needs_confirmation else ""
        notes.append(f"It would get {as_json(decision.payload, indent=0)}{held}.")
    if notes:
        print()
        print_table([], [[note] for note in notes])


def print_candidates(decision: Decision, *, limit: int, indent: int = 0) -> None:
    shown = decision.candidates[:limit]

    def row(candidate: Candidate) -> list[object]:
        agent, verdict = _agent_of(candidate, shown), candidate.rejected_reason or "chosen"
        style = "" if candidate.rejected_reason else "green"
        return [
            plain(cell, style) for cell in (f"{candidate.score:.2f}", agent, candidate.capability, verdict)
        ]

    print_table(["SCORE", "AGENT", "CAPABILITY", "VERDICT"], map(row, shown), indent=indent)


def _agent_of(candidate: Candidate, shown: list[Candidate]) -> str:
    several_namespaces = any(other.namespace != candidate.namespace for other in shown)
    return f"{candidate.namespace}/{candidate.agent}" if several_namespaces else candidate.agent


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:z.2f}"
