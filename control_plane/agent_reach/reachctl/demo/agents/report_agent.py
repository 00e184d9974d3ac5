"""Summarises a report by picking the sentence that has most in common with the others."""

import re
from collections import Counter

from agent_reach import AgentNode
from agent_reach.reachctl.demo.agents.sentences import sentences


def terms(sentence: str) -> set[str]:
    """Longer English words, and pairs of Chinese characters."""
    return {*re.findall("[a-z]{4,}", sentence.lower()), *re.findall("(?=([一-鿿]{2}))", sentence)}


def main() -> None:
    node = AgentNode(name="report_agent")

    @node.capability(
        name="summarise_report",
        description="Summarise a long report or research paper into its key findings",
        examples=["condense this annual report", "把这篇长篇研究报告提炼成摘要"],
        effects="read_only",
    )
    def summarise(text: str) -> dict[str, list[str]]:
        every = sentences(text)
        used_in = Counter(term for sentence in every for term in terms(sentence))
        ranked = sorted(every, key=lambda sentence: -sum(used_in[term] - 1 for term in terms(sentence)))
        return {"findings": ranked[: max(1, len(every) // 5)]}

    node.start()
