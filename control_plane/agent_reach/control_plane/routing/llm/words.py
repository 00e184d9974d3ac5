"""Splits a query into the tokens, stems, numbers and names that arguments are checked against."""

from __future__ import annotations

import datetime
import re
import unicodedata
from functools import cached_property

from agent_reach.control_plane.routing.llm.numbers import numbers_in

_STEM_LETTERS = 6
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"  # Thai, Japanese, Chinese, Korean
_TOKEN = re.compile(rf"\d+|[{_UNSPACED}]|[^\W\d_{_UNSPACED}]+")
_ENDING = re.compile(r"(?<=...)(?:ies|ing|ed|es|s|e|y)$")
_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")
_NAME = re.compile(
    r"(?<=[^\s.!?:])[ ]+([A-Z][A-Za-z]+)"  # a capital inside a sentence
    r"|(?<![A-Za-z])([A-Z]{2,}|[A-Za-z]{1,20}[-_#]?\d+)"
    r"|(?<![A-Za-z])[\"'“‘「]([^\"'”’」\n]{1,60})[\"'”’」](?![A-Za-z])"
)
_QUALIFIER = re.compile(
    r"\b(?:for|from|by|about|named|called|only|except)\s+(?:the\s+)?(\w+)"
    r"|(?!所有|全部|当前|现在|可用)(\w\w)的"
)
_FILLER = (
    "a about all also am an and any are as at be been but by can could d do find for from get give has "
    "have hello help here hey hi how i if in into is it its just kindly know let like list ll look m me my "
    "need now of ok on or our out please re s see show so some t tell thank thanks that the their them there "
    "these they this to u up us ve want was we what when where which who will with would you your "
    "的 了 我 你 请 帮 吗 呢 吧 把 给 一 下 个 是 在 有 要 想 查 看"
)


def folded(text: str) -> str:
    """In lower case, without accents, and with full-width characters made plain."""
    plain = (c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return unicodedata.normalize("NFC", "".join(plain)).casefold().replace("đ", "d")


def tokens_of(text: str) -> list[str]:
    """Runs of letters, runs of digits, and the characters of scripts that have no spaces."""
    return _TOKEN.findall(folded(text))


def stems_of(text: str) -> set[str]:
    tokens = tokens_of(_CAMEL_CASE.sub(" ", text))
    return {token if token.isdecimal() else _ENDING.sub("", token)[:_STEM_LETTERS] for token in tokens}


FILLER = frozenset(stems_of(_FILLER))


def scripts_of(text: str) -> set[str]:
    return {
        unicodedata.name(letter, "").partition(" ")[0] for letter in set(folded(text)) if letter.isalpha()
    }


class Words:
    def __init__(self, query: str, today: datetime.date) -> None:
        self.query, self.today, self.text = query, today, folded(query)
        self.tokens = tokens_of(query)
        self.stems = stems_of(query) | stems_of(self.text)
        self.numbers = numbers_in(self.text)
        self.scripts = scripts_of(query)

    def hold(self, value: str) -> bool:
        """Whether `value` is a run of whole tokens, whatever its case and punctuation."""
        wanted = "".join(tokens_of(value))
        if not wanted:
            return value.strip() in self.query
        joined, boundaries = self._joined
        start = joined.find(wanted)
        while start >= 0 and not (start in boundaries and start + len(wanted) in boundaries):
            start = joined.find(wanted, start + 1)
        return start >= 0

    @cached_property
    def names(self) -> list[str]:
        """What stands out as a value: proper names, identifiers and quotations."""
        return ["".join(groups) for groups in _NAME.findall(self.query)]

    @cached_property
    def qualifiers(self) -> list[str]:
        """What is placed as a limit would be, like "docs" in "for docs"."""
        return ["".join(groups) for groups in _QUALIFIER.findall(self.text)]

    @cached_property
    def _joined(self) -> tuple[str, set[int]]:
        boundaries, end = {0}, 0
        for token in self.tokens:
            boundaries.add(end := end + len(token))
        return "".join(self.tokens), boundaries
