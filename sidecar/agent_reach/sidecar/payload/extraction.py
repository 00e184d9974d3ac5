"""Takes arguments out of words with no model, where a schema's patterns and enums leave no doubt."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import jsonschema_rs

from agent_reach._servers.model.parameters import Parameters
from agent_reach.model.agent import Schema

MAX_TOKENS = 400  # a longer request is likely to mention values that it does not mean
_MAX_PARAMETERS = 8
_MAX_VALUE_TOKENS = 12

_CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORD = rf"[^\W{_CJK}]+"
# A-1001-B, 3.5 and -4 stay whole, so that a pattern cannot take a part of one for a value.
_TOKEN = re.compile(rf"[{_CJK}]|(?<=[a-zA-Z\d])['’]{_WORD}|[-+]?{_WORD}(?:[-./@:+,]{_WORD})*|\S")
_NEGATION = r"(?:\b(?:not|no|non|never|except|excluding|without)\b|n['’]t|[不非未没别除])"
_CLAUSE = r"[^,.;!?，。；！？]"
# An id is seldom what is negated, as in "don't cancel order A-1001". An option often is: "not in prod".
_NEGATED_ID = re.compile(rf"(?:{_NEGATION}(?: +[a-z]+|[是要有了])?|\b(?:but|than))\s*$", re.IGNORECASE)
_NEGATED_OPTION = re.compile(rf"(?:{_NEGATION}{_CLAUSE}*|\b(?:but|than)\s*)$", re.IGNORECASE)
_MAX_CLAUSE_CHARACTERS = 80


class _Span(NamedTuple):
    start: int
    end: int


def certain_values(words: str, parameters: Parameters) -> dict[str, Any]:
    """The required parameters that have exactly one match in the words, which no other shares."""
    if len(words) > MAX_TOKENS * 20 or len(parameters.required) > _MAX_PARAMETERS:
        return {}
    words = unicodedata.normalize("NFKC", words)
    tokens = list(itertools.islice(_TOKEN.finditer(words), MAX_TOKENS + 1))
    if len(tokens) > MAX_TOKENS:
        return {}
    spans = [
        _Span(first.start(), last.end())
        for position, first in enumerate(tokens)
        for last in reversed(tokens[position : position + _MAX_VALUE_TOKENS])
    ]
    found = {
        name: _matches(words, spans, parameters.properties.get(name, {})) for name in parameters.required
    }
    match_counts = Counter(at for matches in found.values() for span in matches for at in range(*span))

    def is_ambiguous(name: str, span: _Span) -> bool:
        is_shared = any(match_counts[at] > 1 for at in range(*span))
        negation = _NEGATED_OPTION if "enum" in parameters.properties[name] else _NEGATED_ID
        return is_shared or bool(
            negation.search(words, max(span.start - _MAX_CLAUSE_CHARACTERS, 0), span.start)
        )

    return {
        name: next(iter(matches.values()))
        for name, matches in found.items()
        if len(set(matches.values())) == 1 and not any(is_ambiguous(name, span) for span in matches)
    }


def _matches(words: str, spans: list[_Span], schema: Schema) -> dict[_Span, Any]:
    """The spans that match the schema, with their values. `spans` come leftmost and longest first.

    "York" inside "New York" is no second match of an enum. Inside a pattern's match it is one, or a loose
    pattern would take the whole sentence.
    """
    matches, reached, read = {}, 0, _reader(schema)
    for span in spans:
        if span.end > reached and (value := read(words[span.start : span.end])) is not None:
            matches[span], reached = value, span.end if "enum" in schema else 0
    return matches


def _reader(schema: Schema) -> Callable[[str], Any]:
    """Gives the value that a span of the words stands for, or None."""
    if "enum" in schema:
        options = [one for one in schema["enum"] if type(one) in (str, int, float)]
        spellings = Counter(_folded(str(one)) for one in options)
        values = {_folded(str(one)): one for one in options if spellings[_folded(str(one))] == 1}
        return lambda text: values.get(_folded(text))
    if "pattern" in schema:
        try:
            # A linear engine, since the pattern is one tenant's and the words are another's.
            whole = jsonschema_rs.validator_for(
                {"pattern": f"^(?:{schema['pattern']})$"}, pattern_options=jsonschema_rs.RegexOptions()
            )
        except ValueError:
            return lambda _: None
        return lambda text: text if whole.is_valid(text) else None
    return lambda _: None


def _folded(text: str) -> str:
    """`in_progress`, `in-progress` and "In progress" are one value."""
    return " ".join(re.sub(r"(?<=\w)[_-](?=\w)", " ", unicodedata.normalize("NFKC", text).casefold()).split())
