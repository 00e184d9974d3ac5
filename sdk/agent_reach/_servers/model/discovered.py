"""Builds an agent's `description` from a service's own metadata."""

MAX_DESCRIPTION = 1000  # characters; MCP instructions and OpenAPI introductions run to pages


def description_from(*candidates: object) -> str:
    """The first that is text and not blank, on one line and within `MAX_DESCRIPTION`."""
    text = next((c.strip() for c in candidates if isinstance(c, str) and c.strip()), "")
    line = " ".join(text[: 4 * MAX_DESCRIPTION].split())
    return line if len(line) <= MAX_DESCRIPTION else line[: MAX_DESCRIPTION - 1].rstrip() + "…"
