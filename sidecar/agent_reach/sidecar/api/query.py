"""Reads a URL's query string."""

from urllib.parse import parse_qsl

from agent_reach.errors import InvalidRequest


def query_parameters(target: bytes, *allowed: str) -> dict[str, str]:
    """An unknown parameter is refused, since ignoring a filter would give a wrong answer."""
    parameters = dict(parse_qsl(target.partition(b"?")[2].decode(errors="replace")))
    for name in parameters.keys() - set(allowed):
        raise InvalidRequest(
            f"Unknown query parameter `{name[:100]}`. The parameters are: {', '.join(allowed)}."
        )
    return parameters
