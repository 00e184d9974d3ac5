"""Reads examples from a model's answer. It checks their form; the index judges their meaning."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator

from agent_reach.control_plane.routing.examples.prompt import SAMPLE_ANSWER

MIN_EXAMPLES = 2  # a lone line is more often an apology than an example
MAX_EXAMPLES = 8
MAX_IN_ONE_LANGUAGE = 5
MIN_LENGTH, MAX_LENGTH = 3, 200
MAX_ANSWER = 16_000
MAX_DEPTH = 4

_THINKING_END = re.compile(r"</(?:think|thinking|reasoning)>", re.IGNORECASE)
_THINKING_START = re.compile(r"<(?:think|thinking|reasoning)>", re.IGNORECASE)
_JSON_START = re.compile(r'\[\s*["{\[]|\{\s*"')
_FENCED = re.compile(r"```[^\n]*\n(.*?)(?:```|\Z)", re.DOTALL)
_QUOTED_ITEM = re.compile(r'[\[,\n]\s*("(?:[^"\\\n]|\\.)*")(?=\s*[,\]\n])')
_BULLET = re.compile(r"(?:[-*•]\s+|[(\uff08]?\d{1,2}(?:[)\uff09、]|[.:\uff0e](?!\d))\s*)+")
_LANGUAGE_LABEL = re.compile(r"(?:english|chinese|en|zh|英文|中文)\s*[:\uff1a]\s*", re.IGNORECASE)
_HEADING = re.compile(
    r"#.*|.*[:\uff1a]\**|\**(?:english|(?:simplified )?chinese|英文|中文)\**", re.IGNORECASE
)
_MARKUP = re.compile(r"```|<\|.*\|>|</\w+>|^<|^[\[\]{}]")
_HAN = re.compile(r"[\u3400-\u9fff]")
_QUOTES = {'"': '"', "'": "'", "“": "”", "「": "」", "`": "`", "*": "*"}
# The members of an object that hold a request, where others hold its language or number.
_TEXT_KEYS = ("query", "request", "text", "example")


def read_examples(answer: str, *, not_these: Iterable[str] = ()) -> list[str]:
    """Empty if the answer is of no use. `not_these` are the capability's own texts, which add nothing."""
    answer = _THINKING_START.split(_THINKING_END.split(answer)[-1])[0][:MAX_ANSWER]
    seen = set(map(_normalised, not_these))
    by_language: tuple[list[str], list[str]] = [], []
    for text in map(_cleaned, _candidates(answer)):
        if _is_example(text) and (key := _normalised(text)) not in seen:
            seen.add(key)
            by_language[bool(_HAN.search(text))].append(text)
    if not seen.isdisjoint(map(_normalised, SAMPLE_ANSWER)):
        return []  # a model that copies one line of the sample bases the others on it too
    english, chinese = (texts[:MAX_IN_ONE_LANGUAGE] for texts in by_language)
    while len(english) + len(chinese) > MAX_EXAMPLES:
        max(english, chinese, key=len).pop()
    return english + chinese if len(english) + len(chinese) >= MIN_EXAMPLES else []


def _candidates(answer: str) -> Iterable[str]:
    if blocks := _FENCED.findall(answer):
        answer = "\n".join(blocks)
    lines = [line.strip() for line in answer.splitlines()]
    listed = [line for line in lines if _BULLET.match(line)]
    # Where there is a list, the other lines are the model's remarks, and JSON is part of an item.
    if len(listed) >= MIN_EXAMPLES:
        return listed
    return _from_json(answer) if _JSON_START.search(answer) else lines


def _from_json(answer: str) -> Iterator[str]:
    position = 0
    while start := _JSON_START.search(answer, position):
        try:
            value, position = json.JSONDecoder().raw_decode(answer, start.start())
        except (ValueError, RecursionError):
            yield from _whole_items(answer[start.start() :])
            return
        yield from _strings_in(value, 0)


def _whole_items(broken: str) -> Iterator[str]:
    """Of an array with a stray comma, or that stops short."""
    for quoted in _QUOTED_ITEM.findall(broken):
        try:
            yield json.loads(quoted)
        except ValueError:
            continue


def _strings_in(value: object, depth: int) -> Iterator[str]:
    """Only what is in an array counts, so an error object or a copy of the tool gives nothing."""
    if depth > MAX_DEPTH:
        return
    if isinstance(value, list):
        for item in value:
            if isinstance(item, dict):
                item = next((item[key] for key in _TEXT_KEYS if key in item), None)
            yield from [item] if isinstance(item, str) else _strings_in(item, depth + 1)
    elif isinstance(value, dict):
        for key, member in value.items():
            if key != "parameters":
                yield from _strings_in(member, depth + 1)


def _cleaned(text: str) -> str:
    text = " ".join(text.split())
    for prefix in (_BULLET, _LANGUAGE_LABEL):
        if found := prefix.match(text):
            text = text[found.end() :]
    while len(text) > 1 and _QUOTES.get(text[0]) == text[-1]:
        text = text[1:-1].strip()
    return text


def _is_example(text: str) -> bool:
    return (
        MIN_LENGTH <= len(text) <= MAX_LENGTH
        and text.isprintable()
        and (" " in text or not text.isascii())  # else it is a name or a URL
        and "\ufffd" not in text
        and any(map(str.isalpha, text))
        and not (_HEADING.fullmatch(text) or _MARKUP.search(text))
    )


def _normalised(text: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold()))
