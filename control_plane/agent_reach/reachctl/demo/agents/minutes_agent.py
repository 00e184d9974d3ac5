"""Picks the decisions and the action items out of a meeting's notes."""

import re

from agent_reach import AgentNode
from agent_reach.reachctl.demo.agents.sentences import sentences

CUES = {"decisions": r"\b(agreed|decided)\b|决定|同意", "actions": r"\b(will|must)\b|负责|跟进"}


def main() -> None:
    node = AgentNode(name="minutes_agent")

    @node.capability(
        name="summarise_meeting",
        description="Summarise a meeting into minutes, with decisions and action items",
        examples=["write up the notes from our call", "整理会议纪要和待办事项"],
        effects="read_only",
    )
    def summarise(text: str) -> dict[str, list[str]]:
        return {
            kind: [sentence for sentence in sentences(text) if re.search(cue, sentence, re.IGNORECASE)]
            for kind, cue in CUES.items()
        }

    node.start()
