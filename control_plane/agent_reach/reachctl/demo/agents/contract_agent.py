"""Flags the clauses of a contract that often cost money."""

import re

from agent_reach import AgentNode
from agent_reach.reachctl.demo.agents.sentences import sentences

RISKY = r"renews? automatically|penalt|unlimited|without notice|自动续|违约金|无限责任|单方"


def main() -> None:
    node = AgentNode(name="contract_agent")

    @node.capability(
        name="summarise_risks",
        description="Summarise the legal risks in a contract's clauses",
        examples=["check this agreement for unfair terms", "审查合同条款里的法律风险"],
        effects="read_only",
    )
    def summarise(text: str) -> dict[str, list[str]]:
        return {"risks": [clause for clause in sentences(text) if re.search(RISKY, clause, re.IGNORECASE)]}

    node.start()
