"""Whether one string or number is in the words, or is a valid conversion of something that is."""

from __future__ import annotations

import re
from decimal import Decimal
from functools import cached_property

from agent_reach.control_plane.routing.llm import dates
from agent_reach.control_plane.routing.llm.words import FILLER, Words, folded, scripts_of, stems_of, tokens_of
from agent_reach.model.agent import Schema

MAX_CODE_LETTERS = 5
MAX_DESCRIPTION_CHARACTERS = 1000

_PLACEHOLDERS = stems_of(
    "unknown unspecified undefined none null nil n na not no missing provided specified given available tbd "
    "todo placeholder example sample dummy string value default current user insert enter required name id "
    "number x xx xxx xxxx 未 知 无 提 供 指 定"
)
_STOCK_NAMES = stems_of("doe foo example sample placeholder")
_IDENTIFIERS = stems_of("id uuid key token password secret email phone url uri path account username")
_CODES = stems_of("code iso symbol ticker abbreviation currency language locale country state airport iata")
# Values that a model is expected to write, and not to copy.
_COMPOSED = stems_of(
    "sql code script command cmd expression regex pattern message body content text prompt title subject "
    "summary description query question reason comment note"
)
_ADDRESS = re.compile(r"(?<![\w.+-])[\w.+-]+@[\w.-]+\w|(?<=://)[^\s\"'<>]+", re.ASCII)
_BELOW_ZERO = re.compile(
    r"[-−]\s?[\d.]|\d°? ?[sw]\b|\b(?:minus|negative|below|south|west|los[st]|de(?:creas|bit)|reduc"
    r"|lower|down|ago|subtract|last|back)|零下|[负减降亏南西前]"
)
_CURRENCIES = {
    "usd": r"\$|dollar|美[元金]",
    "eur": "€|euro|欧元",
    "gbp": "£|pound|英镑",
    "jpy": "yen|日元",
    "cny": "yuan|rmb|人民币",
}
_UNIT_FACTORS = {
    r"\b(?:sec|min|hour|hr|day|week|month|year)|\d ?[smhd]\b|秒|分钟|小时|天|周|月|年": (
        "7 12 24 30 60 365 1000 1440 3600 60000 86400 604800 3600000 86400000"
    ),
    r"[%$€£¥]|\b(?:percent|dollar|euro|cent|usd|eur)|[元块]|百分之": "100",
    r"(?<![a-z])(?:[kmgt]i?b|k[mg]|[cm]m|ml|kilo\w+|lit[er]+s?|met[er]+s?)\b|公[里斤]|米": (
        "100 1000 1024 1000000 1048576 1073741824"
    ),
}


class ParameterTraits:
    """What a parameter's name and schema say about the values that it takes."""

    def __init__(self, name: str, schema: Schema) -> None:
        self.schema, self.name_stems = schema, stems_of(name)
        self.is_identifier = bool(self.name_stems & _IDENTIFIERS or "pattern" in schema)
        self.is_composed = bool(self.name_stems & _COMPOSED) and not self.is_identifier

    @cached_property
    def described(self) -> set[str]:
        text = f"{self.schema.get('description', '')} {self.schema.get('examples', '')}"
        return stems_of(text[:MAX_DESCRIPTION_CHARACTERS])


def is_placeholder(value: str, parameter: ParameterTraits, words: Words) -> bool:
    """Such as "", "unknown", "<city>" and "my order". A caller may still mean "unknown"."""
    stems = stems_of(value)
    if not value.strip() or (stems & parameter.name_stems and stems <= parameter.name_stems | FILLER):
        return True
    if value[0] + value[-1] in ("<>", "{}", "[]") and stems <= parameter.name_stems | _PLACEHOLDERS | FILLER:
        return value not in words.query
    known = parameter.name_stems | _PLACEHOLDERS | FILLER
    return bool(stems & _PLACEHOLDERS) and stems <= known and not words.hold(value)


def number_is_given(value: int | Decimal, parameter: ParameterTraits, words: Words) -> bool:
    number = Decimal(value).copy_abs()
    if value < 0 and not _BELOW_ZERO.search(words.text):
        return False
    if number in words.numbers:
        return True
    if parameter.is_identifier or (number and not Decimal("1e-9") < number < 10**15):
        return False
    for unit, factors in _UNIT_FACTORS.items():
        if re.search(unit, words.text):
            given = words.numbers | {Decimal(1)}  # as in "an hour"
            if any({number * factor, number / factor} & given for factor in map(int, factors.split())):
                return True
    return (
        (number == 1 and bool({"a", "an", "me"} & words.stems))
        or (number == 0 and bool({"no", "without", "free", "off", "mut", "不", "无"} & words.stems))
        or ("month" in parameter.name_stems and number in dates.months_in(words))
        or dates.year_is_given(int(number), words)
        or dates.timestamp_is_given(float(number), words)
    )


def string_is_given(value: str, parameter: ParameterTraits, words: Words) -> bool:
    if words.hold(value):
        return not (parameter.is_identifier and _is_cut_short(value, words))
    if re.search(_CURRENCIES.get(value.casefold(), "(?!)"), words.text):
        return True
    if value in (".", "./"):
        return bool(re.search(r"\b(?:current|this|working|here)\b|当前|这个", words.text))
    if dates.is_moment(value):
        return dates.moment_is_given(value, words)
    if not all(words.hold(address.removeprefix("www.")) for address in _ADDRESS.findall(value)):
        return False
    stems = stems_of(value) - {"http", "www"}
    letters = {stem for stem in stems if not stem.isdecimal()}
    if parameter.is_composed and (stems - FILLER) & words.stems:
        return True
    if not all(number_is_given(Decimal(digits), parameter, words) for digits in stems - letters):
        return False
    if parameter.is_identifier:
        return bool(stems) and letters <= words.stems
    if not letters:
        return bool(stems)
    # A place may gain its region, as in "Berkeley, CA". A list of names may not gain a name.
    head, _, region = value.partition(",")
    if region and region.count(",") < 2 and (words.hold(head) or _is_abbreviated(head, words)):
        return True
    meaningful = letters - FILLER or letters
    if 2 * len(meaningful & words.stems) > len(meaningful) or _is_abbreviated(value, words):
        return True
    if _is_code(value, parameter, words):
        return True
    is_example = stems_of(head) <= parameter.described or bool(stems & _STOCK_NAMES)
    return not is_example and bool(words.scripts - scripts_of(value))  # a translation cannot be checked


def _is_cut_short(value: str, words: Words) -> bool:
    """Whether the words have only a longer name that starts with it, as "todo.txt.bak" for "todo.txt"."""
    endings = re.findall(rf"{re.escape(folded(value))}([-._][a-z\d])?", words.text)
    return bool(endings) and all(endings)


def _is_abbreviated(value: str, words: Words) -> bool:
    """Whether the words have "NYC" or "NY" for "New York", or all of a name but its last word."""
    tokens = tokens_of(value)
    if len(tokens) < 2:
        return False
    initials = "".join(token[0] for token in tokens)
    short = {folded(name) for name in words.names} | (set(words.tokens) - FILLER)
    return bool({initials, f"{initials}c"} & short) or (len(tokens) > 2 and words.hold(" ".join(tokens[:-1])))


def _is_code(value: str, parameter: ParameterTraits, words: Words) -> bool:
    """Such as "fr" for French, or "AAPL" for Apple. The words must name something that it could encode."""
    code = "".join(tokens_of(value))
    if len(code) > MAX_CODE_LETTERS or not (parameter.name_stems | parameter.described) & _CODES:
        return False
    if any(token.startswith(code[:2]) for token in words.tokens if len(token) > 3):
        return True
    return bool(words.names or re.search(r"[$€£¥]|dollar|pound|yen|yuan|[^\x00-\u2e7f]", words.text))
