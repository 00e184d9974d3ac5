"""A capability as the index sees it, and the texts that stand for it."""

from dataclasses import dataclass

from agent_reach.control_plane.routing.text import in_words


@dataclass(frozen=True)
class Entry:
    """One capability of one agent name; replicas are already merged."""

    namespace: str
    agent: str
    capability: str
    description: str
    examples: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    feedback: tuple[str, ...] = ()
    """Queries that callers said belong to it."""


def texts_of(entry: Entry) -> list[str]:
    """Every text whose vector the index needs: the description without and with the name, then examples."""
    named = f"{in_words(entry.capability)}: {entry.description}"
    return [entry.description, named, *sorted({*entry.examples, *entry.feedback})]
