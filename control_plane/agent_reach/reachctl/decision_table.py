"""Shows who was chosen for a request, and why the others lost."""

from agent_reach.model.call import Candidate, Decision
from agent_reach.reachctl.output import plain, print_table


def print_candidates(decision: Decision, *, limit: int, indent: int = 0) -> None:
    shown = decision.candidates[:limit]
    several_namespaces = len({candidate.namespace for candidate in shown}) > 1

    def row(candidate: Candidate) -> list[object]:
        agent = f"{candidate.namespace}/{candidate.agent}" if several_namespaces else candidate.agent
        style = "" if candidate.rejected_reason else "green"
        cells = (f"{candidate.score:.2f}", agent, candidate.capability, candidate.rejected_reason or "chosen")
        return [plain(cell, style) for cell in cells]

    print_table(["SCORE", "AGENT", "CAPABILITY", "VERDICT"], map(row, shown), indent=indent)
