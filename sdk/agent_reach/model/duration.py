"""Lengths of time as people write them."""

from __future__ import annotations

import re

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, None: 1}
_PATTERN = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(ms|s|m|h|d)?\s*")
_MAX_SECONDS = 3650 * 86400


class Duration(float):
    """Seconds, written as `500ms`, `30s`, `2m` or a plain number."""

    __slots__ = ()

    @classmethod
    def parse(cls, value: object) -> Duration:
        seconds = -1.0
        if isinstance(value, str) and (match := _PATTERN.fullmatch(value.lower())):
            seconds = float(match[1]) * _UNITS[match[2]]
        elif isinstance(value, int | float) and not isinstance(value, bool):
            seconds = value
        if not 0.001 <= seconds <= _MAX_SECONDS:
            raise ValueError(f"Expected a positive duration such as 500ms, 30s or 2m, got {value!r:.40}")
        return cls(round(seconds, 3))

    def __str__(self) -> str:
        return f"{self * 1000:.0f}ms" if self < 1 else f"{self:.13g}s"
