"""Finds the JSON values in prose, in one pass. Nothing is ever taken from inside a value."""

from __future__ import annotations

import re
from typing import NamedTuple

from agent_reach.model.limits import MAX_JSON_DEPTH

_TAG = r"(?i:think|thinking|thought|thoughts|reasoning|reflection|scratchpad|analysis)"
_SCALAR = r'(?:-?\d[\d.eE+-]*+|true|false|null|"(?:[^"\\\n]|\\.)*+")'
# A bracket counts only if what follows could be data, which leaves out `{name}` and `[a link]`.
_MARK = re.compile(
    rf"""
    (?=[<`~{{\[])(?:
      <(?P<opening>{_TAG})(?:\s[^<>]{{0,200}})?>
    | </(?P<closing>{_TAG})>
    | (?P<fence>`{{3,}}+|~{{3,}}+)(?:[a-zA-Z]*+\s++(?P<scalar>{_SCALAR})\s*+(?P=fence))?
    | \{{(?=\s*+(?:["'{{}}/\\\#“]|\w++\s*+:|\.\.\.|\Z))
    | \[(?=\s*+(?:["'{{\[\]\\“]|/[/*]
        |(?:-?\d[\d.eE+-]*+|true|false|null)\s*+[,\]]|[\w.+-]*+\s*+(?:,\s*+["{{\[]|\Z)))
    )""",
    re.VERBOSE,
)
_TO_NEXT_BRACKET = re.compile(r'(?:[^"\[\]{}]++|"(?:[^"\\]++|\\.)*+")*+[\[\]{}]', re.DOTALL)
_ANY_TAG = re.compile(rf"</?{_TAG}[\s>]")
_NOTHING_MORE = re.compile(r"[ \t]*+\w*+\s*+\Z")
_NEXT_MEMBER = re.compile(r'\s*+,\s*+"[^"\n]{0,200}"\s*+:')


class ParseError(Exception):
    """Why no result can be taken from a reply."""


class Span(NamedTuple):
    text: str  # its brackets balance, but it may not be JSON
    fenced: bool


def scan(text: str) -> tuple[set[Span], str]:
    """The candidate values outside reasoning tags, and the text after the last such tag."""
    spans: set[Span] = set()
    at = answer_from = _end_of_unopened_reasoning(text)
    fenced = False
    while mark := _MARK.search(text, at):
        at = mark.end()
        if mark["opening"]:
            closing = re.compile(f"</{mark['opening'].lower()}>", re.IGNORECASE).search(text, at)
            if not closing:
                raise ParseError("it is cut off in its reasoning. Raise the agent's limit on output")
            at = answer_from = closing.end()
        elif mark["closing"]:
            spans, answer_from, fenced = set(), at, False
        elif mark["scalar"]:
            spans.add(Span(mark["scalar"], True))
        elif mark["fence"]:
            fenced = not fenced
            if fenced and _NOTHING_MORE.match(text, at):
                raise ParseError("it is cut off where a code fence opens. Raise the agent's limit on output")
        else:
            at = _end_of_value(text, at)
            if _NEXT_MEMBER.match(text, at):
                raise ParseError("it holds part of a larger JSON object")
            spans.add(Span(text[mark.start() : at], fenced))
    return spans, text[answer_from:].strip()


def _end_of_unopened_reasoning(text: str) -> int:
    """Some models get the opening tag in their prompt. A tag beside a line break is outside any string."""
    tag = _ANY_TAG.search(text)
    if tag and tag[0].startswith("</"):
        before, after = text[tag.start() - 1 : tag.start()], text[tag.end() : tag.end() + 1]
        if before == "\n" or after in ("\r", "\n"):
            return tag.end()
    return 0


def _end_of_value(text: str, at: int) -> int:
    depth = 1
    while depth:
        bracket = _TO_NEXT_BRACKET.match(text, at)
        if not bracket:
            raise ParseError("its JSON is cut off. Raise the agent's limit on output")
        at = bracket.end()
        depth += 1 if text[at - 1] in "[{" else -1
        if depth > MAX_JSON_DEPTH:
            raise ParseError(f"it is nested past the depth limit of {MAX_JSON_DEPTH}")
    return at
