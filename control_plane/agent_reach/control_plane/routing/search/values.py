"""Counts the values that a request seems to give: numbers, names, quotations and the like."""

import re

_VALUE = re.compile(
    r"""(?<!\w)'[^']+'(?!\w)|"[^"]+"|“[^”]+”|「[^」]+」|《[^》]+》  # a quotation
    |[A-Za-z]*(?:\d|\w[_@/.]\w)[\w@/.:-]*  # a number, an id, a path or an address
    |(?<=[^.!?]\s)[A-Z][A-Za-z]+(?:\s[A-Z][A-Za-z]+)*  # a name within a sentence
    """,
    re.VERBOSE | re.ASCII,
)


def count_values(text: str) -> int:
    return len(_VALUE.findall(text))
