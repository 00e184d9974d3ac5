"""A2A 1.0 holds every number of a data part as a double. This finds what that changes in JSON text."""

from __future__ import annotations

import re
from decimal import Decimal

import msgspec
from msgspec import Raw

_MAX_EXACT_DOUBLE = 2**53
# A pattern that starts with fixed bytes is searched many times faster, so all digits are first made 0.
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789E", b"000000000e")
_EXPONENT = re.compile(rb'0e\+?00?(?![\w"-])')
_ZERO_FRACTION = re.compile(rb"\.0++(?:[\s,\]}]|\Z)")
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')
_LONG_INTEGER = re.compile(rb"(?<![\d.])\d{16,}+(?![.eE])")


def rounds(data: bytes | Raw) -> bool:
    """Whether the JSON has an integer past 2^53."""
    if b"0" * 16 not in (text := bytes(data)).translate(_DIGITS_TO_ZERO):
        return False
    return any(
        len(n) > 16 or int(n) > _MAX_EXACT_DOUBLE for n in _LONG_INTEGER.findall(_STRING.sub(b"", text))
    )


def with_integers(json: bytes) -> bytes:
    """A2A's libraries write 7 as 7.0. Every other number keeps its digits."""
    if not (_ZERO_FRACTION.search(json) or _EXPONENT.search(json.translate(_DIGITS_TO_ZERO))):
        return json
    try:
        return msgspec.json.encode(_read_with_integers(json))
    except (ValueError, RecursionError, ArithmeticError):
        return json  # the next parser reports the error


def _whole_or_as_written(number: str) -> int | Raw:
    value = float(number)
    if value.is_integer() and abs(value) < _MAX_EXACT_DOUBLE and Decimal(number) == int(value):
        return int(value)
    return Raw(number)


_read_with_integers = msgspec.json.Decoder(float_hook=_whole_or_as_written).decode
