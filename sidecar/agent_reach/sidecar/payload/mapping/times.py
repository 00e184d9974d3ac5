"""Turns an ISO 8601 date or time into a timestamp whose zone is stated."""

from __future__ import annotations

import re
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal
from zoneinfo import ZoneInfo

_ISO = re.compile(
    r"(\d{4}-\d\d-\d\d)(?:[Tt ](\d\d:\d\d(?::\d\d)?)"
    r"((?<=:\d\d:\d\d)\.\d{1,12})? ?([Zz]|[+-]\d\d(?::?[0-5]\d)?)?)?",
    re.ASCII,
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EXAMPLES = "Send one such as 2025-06-11 or 2025-06-11T09:30:00+02:00"


def zone_named(name: str) -> tzinfo:
    try:
        if name not in ("localtime", "posixrules"):  # files that differ between machines
            return UTC if name == "UTC" else ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        pass
    raise ValueError(f"{name!r:.80} is not a time zone. Use an IANA name, such as Europe/Berlin or UTC")


def as_date_time(text: str, zone: str) -> str:
    """In RFC 3339. Raises `ValueError`, which says what to send."""
    moment, fraction = _read(text, zone)
    written = moment.isoformat()
    return written[:19] + fraction + written[19:].replace("+00:00", "Z")


def as_unix_time(text: str, zone: str, per_second: int) -> str:
    """As a JSON number, with a fraction only if it needs one."""
    moment, fraction = _read(text, zone)
    seconds = (moment - _EPOCH) // timedelta(seconds=1) + Decimal("0" + fraction)
    return f"{(seconds * per_second).normalize():f}"


def _read(text: str, zone_name: str) -> tuple[datetime, str]:
    """The whole second, and its fraction as it was written."""
    found = _ISO.fullmatch(text)
    if not found:
        raise ValueError(f"only a date written year first, in ISO 8601, has one meaning. {_EXAMPLES}")
    day, time, fraction, offset = found.groups("")
    zone = zone_named(zone_name)
    try:
        given = datetime.fromisoformat(f"{day}T{time or '00:00'}{offset.upper()}")
        if offset:
            return given, fraction
        local = given.replace(tzinfo=zone)
        # Through UTC, so that a day whose midnight is skipped starts at its first moment.
        moment = local.astimezone(UTC).astimezone(zone)
    except (ValueError, OverflowError):
        raise ValueError(f"there is no such date or time. {_EXAMPLES}") from None
    if moment.date() != given.date() or (time and local.utcoffset() != local.replace(fold=1).utcoffset()):
        raise ValueError(
            f"the clocks of {zone_name} skip or repeat that time. Add its offset, such as +02:00"
        )
    # Before standard time, offsets had seconds, which RFC 3339 cannot write.
    return moment.astimezone(UTC) if len(f"{moment:%z}") > 5 else moment, fraction
