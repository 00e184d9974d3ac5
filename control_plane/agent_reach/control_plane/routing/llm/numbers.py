"""Finds the numbers in a text: in digits, in English words and in Chinese."""

from __future__ import annotations

import re
from collections.abc import Iterator
from decimal import Decimal

_UNITS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
)
_ORDINALS = (
    "zeroth first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth "
    "fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_VALUES = {
    **{word: n for words in (_UNITS, _ORDINALS) for n, word in enumerate(words.split())},
    **{word: 20 + 10 * n for n, word in enumerate(_TENS.split())},
    **{character: n for n, character in enumerate("零一二三四五六七八九")},
    "thirtieth": 30,
    "两": 2,
    "〇": 0,
}
_SCALES = {
    "dozen": 12,
    "hundred": 100,
    "thousand": 10**3,
    "million": 10**6,
    "billion": 10**9,
    "十": 10,
    "百": 100,
    "千": 10**3,
    "万": 10**4,
    "亿": 10**8,
}
_SUFFIXES = _SCALES | {"k": 10**3, "m": 10**6, "b": 10**9, "bn": 10**9}
_IMPLIED = {
    **dict.fromkeys(("single", "once", "alone", "myself", "solo"), "1"),
    **dict.fromkeys(("couple", "pair", "both", "twice", "double", "俩"), "2"),
    "half": "0.5",
    "半": "0.5",
    "quarter": "0.25",
}
_DIGITS = re.compile(r"(\d{1,3}(?:,\d{3}){1,12}(?:\.\d{1,40})?|\d{0,80}\.?\d{1,80})\s?([a-z]+|[十百千万亿])?")
_TOKEN = re.compile(r"[a-z]+|[^\s-]")
_MAX_SPELLED = 16  # words in one number


def numbers_in(text: str) -> set[Decimal]:
    """Without their signs. `text` is in lower case. "1,500" could be 1500, or 1 and 500, so it gives all."""
    found = {Decimal(run) for run in re.findall(r"\d+", text)}
    found |= {Decimal(f"{whole}.{part}") for whole, part in re.findall(r"(?<!\d)(\d+),(\d\d?)\b", text)}
    for digits, suffix in _DIGITS.findall(text):
        number = Decimal(digits.replace(",", ""))
        found |= {number, number * _SUFFIXES[suffix] if suffix in _SUFFIXES else number}
    tokens = _TOKEN.findall(text)
    found |= {Decimal(_IMPLIED[token]) for token in tokens if token in _IMPLIED}
    return found | set(map(Decimal, _spelled(tokens)))


def _spelled(tokens: list[str]) -> Iterator[int]:
    run: list[str] = []
    for token in [*tokens, ""]:
        if token in _VALUES or token in _SCALES:
            run.append(token)
        elif run and not (token == "and" and run[-1] in _SCALES):
            run = run[:_MAX_SPELLED]
            if any(word in _SCALES for word in run) or _VALUES[run[0]] >= 20:
                yield _value_of(run)
            else:  # "two three" is two numbers, or the digits of one
                yield from (_VALUES[word] for word in run)
                yield int("".join(str(_VALUES[word]) for word in run))
            run = []


def _value_of(run: list[str]) -> int:
    terms: list[int] = []
    for word in run:
        if word in _VALUES:
            terms.append(_VALUES[word])
            continue
        smaller = 0
        while terms and terms[-1] < _SCALES[word]:
            smaller += terms.pop()
        terms.append((smaller or 1) * _SCALES[word])
    return sum(terms)
