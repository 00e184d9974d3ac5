"""Dotted paths to a field of a JSON document, such as `lines.0.qty`."""

from collections.abc import Iterable

Path = tuple[str, ...]

_MAX_SHOWN = 300


def parse_path(dotted: str) -> Path:
    return tuple(dotted.split("."))


def format_path(steps: Iterable[str | int]) -> str:
    """For an error message. The names are the caller's, so they may be huge, or hold lone surrogates."""
    return ".".join(map(str, steps)).encode(errors="replace").decode()[:_MAX_SHOWN]
