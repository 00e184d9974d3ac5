"""Checks a date or a time of day against the words. It catches inventions, not slips of arithmetic."""

from __future__ import annotations

import contextlib
import datetime
import re

from agent_reach.control_plane.routing.llm.words import Words

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
_MONTH = re.compile(
    r"\b(jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|(?:nov|dec)(?:ember)?)(?![a-z])"
)
_MOMENT = re.compile(
    r"(?:(\d{4}|\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d?))?[T ]?"
    r"(?:(\d\d?):(\d\d)(?::\d\d(?:\.\d+)?)? ?(?:[AaPp][Mm]|Z|UTC|[+-]\d\d:?\d\d)?)?"
)
_QUARTER = re.compile(r"(?<![a-z])q([1-4])(?!\d)|([1-4一二三四])季度")
_NAMED_DAYS = {
    r"\b(?:today|tonight|now|current(?:ly)?|this (?:morning|afternoon|evening))\b|今[天晚早日]|现在": 0,
    r"\btomorrow\b|明[天晚早日]": 1,
    r"\bday after tomorrow\b|后天": 2,
    r"\byesterday\b|\blast night\b|昨[天晚日]": -1,
    r"\bday before yesterday\b|前天": -2,
}
# Other relative expressions, and how many days away each of them can reach.
_SPANS = {
    r"\b(?:hours?|minutes?|days?|nights?)\b|小时|分钟|(?<![今明后昨前])[天晚](?!气)": 1,
    r"\b(?:(?:mon|tues|wednes|thurs|fri|satur|sun)day|week(?:s|end)?|fortnight)\b|周|星期|礼拜": 7,
    r"\bmonths?\b|[个上下本]月|月[底初末]": 31,
    r"\b(?:years?|quarter|christmas|easter|thanksgiving)\b|[今明去]年|季度|[春秋庆诞]节|元旦|国庆": 366,
}
_RELATIVE_TIME = re.compile(
    r"\b(?:now|noon|midday|midnight|morning|afternoon|evening|tonight|hours?|minutes?|half|quarter)\b"
    r"|[上中下]午|[早晚]上|现在|小时|分钟|点[半一三]"
)


def is_moment(value: str) -> bool:
    return bool(_parts(value))


def names_time(name: str) -> bool:
    return bool(re.fullmatch(rf"{_MONTH.pattern}|\w+day|[ap]m|utc", name.casefold()))


def mentions_time(words: Words) -> bool:
    patterns = [
        *_NAMED_DAYS,
        *_SPANS,
        _MONTH.pattern,
        _RELATIVE_TIME.pattern,
        r"\d[-/.:]\d|[月号日点]|\b\d{4}\b",
    ]
    return any(re.search(pattern, words.text) for pattern in patterns)


def states_date(words: Words) -> bool:
    """Whether the words name a particular day other than today."""
    others = [pattern for pattern, days in _NAMED_DAYS.items() if days]
    in_full = (
        rf"\d[-/.]\d\d?[-/.]\d|月\d+[号日]|{_MONTH.pattern}\.? \d|\d(?:st|nd|rd|th)? (?:of )?{_MONTH.pattern}"
    )
    return any(re.search(pattern, words.text) for pattern in [*others, in_full])


def moment_is_given(value: str, words: Words) -> bool:
    """`value` is one that `is_moment`."""
    first, second, third, hour, minute = _parts(value)
    if first and not any(_date_is_given(date, words) for date in _readings(first, second, third)):
        return False
    whole_day = first and (int(hour or 0), int(minute or 0)) in ((0, 0), (23, 59))
    return bool(whole_day) or _time_is_given(int(hour), int(minute), words)


def timestamp_is_given(seconds: float, words: Words) -> bool:
    """For a Unix time, in seconds or milliseconds."""
    if not 1e8 < seconds < 1e13:
        return False
    moment = datetime.datetime.fromtimestamp(seconds / 1000 if seconds > 1e11 else seconds, datetime.UTC)
    return _date_is_given(moment.date(), words)


def year_is_given(year: int, words: Words) -> bool:
    return abs(year - words.today.year) <= 1 and bool(re.search(r"\byear\b|[今明去]年", words.text))


def months_in(words: Words) -> set[int]:
    return {_MONTHS.split().index(name[:3]) + 1 for name in _MONTH.findall(words.text)}


def _parts(value: str) -> tuple[str, ...]:
    found = _MOMENT.fullmatch(value.strip())
    return found.groups("") if found and any(found.groups()) else ()


def _readings(first: str, second: str, third: str) -> list[datetime.date]:
    orders = [(first, second, third)] if len(first) == 4 else [(third, first, second), (third, second, first)]
    dates = []
    for order in orders:
        with contextlib.suppress(ValueError):
            dates.append(datetime.date(*map(int, order)))
    return dates


def _date_is_given(date: datetime.date, words: Words) -> bool:
    away, numbers = (date - words.today).days, words.numbers
    if any(away == days and re.search(pattern, words.text) for pattern, days in _NAMED_DAYS.items()):
        return True
    count = max((number for number in numbers if number < 400), default=1)
    if any(abs(away) <= days * (count + 1) and re.search(span, words.text) for span, days in _SPANS.items()):
        return True
    years = {number for number in numbers if 1900 <= number <= 2200}
    year_fits = date.year in years or date.year % 100 in numbers or (not years and abs(away) <= 366)
    ends_month = date.day == 1 or (date.day >= 28 and date.year < 9999 and (date + date.resolution).day == 1)
    if quarter := _QUARTER.search(words.text):
        last_month = 3 * (1 + "1234一二三四".index(quarter[1] or quarter[2]) % 4)
        if year_fits and ends_month and date.month == last_month - 2 * (date.day == 1):
            return True
    named_months = months_in(words)
    if date.month in (named_months or numbers):
        return year_fits and (date.day in numbers or ends_month)
    if date.year in years and (date.month, date.day) in ((1, 1), (12, 31)):
        return True
    is_day_of_month = re.search(r"\d(?:st|nd|rd|th)\b|[号日]", words.text) and not named_months
    return bool(is_day_of_month) and date.day in numbers and abs(away) <= 62


def _time_is_given(hour: int, minute: int, words: Words) -> bool:
    hours = {hour, hour % 12 or 12, hour % 12 + 12}
    stated = not words.numbers.isdisjoint(hours) and (not minute or minute in words.numbers)
    return stated or bool(_RELATIVE_TIME.search(words.text))
