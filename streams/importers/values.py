"""Names, numbers and times, as logs and spreadsheets spell them."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any

from dateutil import parser

from keepworth.schemas.errors import InvalidError
from keepworth.schemas.times import EPOCH, at_offset, zoned
from keepworth.streams.importers.records import NeedsFlagError

_NOTHING = frozenset(("", "null", "NULL", "None", "nan", "NaN", "NA", "N/A", "#N/A", "\\N", "undefined"))
_TRUTHS = {"true": 1.0, "false": 0.0}
_WHOLE = re.compile(r"\d+\.0")
_ROUNDED = re.compile(r"\d(?:[.,]\d+)?E\+\d+")
_DECIMAL_COMMA = re.compile(r"-?(?:0,\d+|\d+,(?:\d\d?|\d{4,}))")
_COMPACT_DATE = re.compile(r"(?:19|20)\d{6}(?:\d{6})?")
_YEAR_FIRST = re.compile(r"\d{4}\D")
# dateutil reads "GMT+1" as POSIX does, an hour behind; JavaScript and people mean an hour ahead.
_OFFSET_FRILLS = re.compile(r"(?:GMT|UTC)(?=[+-]\d)| \([A-Za-z ]+\)$")
_UNIX_SECONDS = (10**8, 10**10)  # From 1973 to 2286, a range in which the size shows the unit.


def label_of(value: Any) -> Any:
    """A numeric id as text. Anything else is left as it is."""
    if type(value) is int or (type(value) is float and value.is_integer() and abs(value) < 2**53):
        return str(int(value))
    return value


def name_of(value: Any) -> str | None:
    """An id, or None where the log spells out that it has none: anonymous users must not share a bank."""
    name = label_of(value.get("id") if isinstance(value, dict) else value)
    if name is None:
        return None
    if not isinstance(name, str):
        raise InvalidError(f"An id is text or a whole number; got a {type(name).__name__}.")
    name = name.strip()
    if name[:1].isdigit():
        if _ROUNDED.fullmatch(name):
            raise InvalidError(f"The id {name[:40]} was rounded by a spreadsheet; save that column as text.")
        return name[:-2] if _WHOLE.fullmatch(name) else name
    return None if name in _NOTHING else name


def is_nothing(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value.strip() in _NOTHING)


def number_of(value: Any) -> float | None:
    """A finite number, with true as 1 and false as 0. "1,234" could be two numbers, so it is none."""
    if isinstance(value, str):
        text = value.strip().lower()
        value = _TRUTHS.get(text, text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text)
    try:
        return number if math.isfinite(number := float(value)) else None
    except (TypeError, ValueError, OverflowError):
        return None


def time_of(value: Any, dates: str | None = None) -> datetime | None:
    if type(value) is int and _UNIX_SECONDS[0] <= value < _UNIX_SECONDS[1]:
        return datetime.fromtimestamp(value, UTC)
    if is_nothing(value):
        return None
    text = str(value).strip()
    if len(text) <= 80 and (moment := _moment(text, dates)):
        offset = moment.utcoffset() or timedelta()
        return at_offset(zoned(moment).astimezone(UTC), int(offset.total_seconds() / 60))
    raise InvalidError(
        f"{text[:40]!r} is not a full date; write it as 2026-03-01T09:00:00Z, or in seconds since 1970."
    )


def _moment(text: str, dates: str | None) -> datetime | None:
    if text[4:5] == "-" and text[10:11] in "T ":
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    if (number := number_of(text)) is None or _COMPACT_DATE.fullmatch(text):
        return _spelled(_OFFSET_FRILLS.sub("", text), dates)
    for per_second in (1, 10**3, 10**6, 10**9):
        if _UNIX_SECONDS[0] <= number / per_second < _UNIX_SECONDS[1]:
            exact = int(text) if text.isdecimal() else number
            return EPOCH + timedelta(microseconds=exact * 10**6 // per_second)
    return None


@lru_cache(maxsize=1024)
def _spelled(text: str, dates: str | None) -> datetime | None:
    if _YEAR_FIRST.match(text) or text.isdecimal():
        dates = "month-first"
    orders = (dates == "day-first",) if dates else (False, True)
    try:  # A part of the date that is missing shows as a difference between two defaults.
        first, second, *others = (
            parser.parse(text, default=default, dayfirst=order, tzinfos=_zone)
            for order in orders
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
        )
    except (parser.ParserError, ArithmeticError):
        return None
    if first == second and others and others[0] != first:
        raise NeedsFlagError(f"The date {text!r} reads two ways; pass --dates day-first or month-first.")
    return first if first == second else None


def _zone(name: str | None, offset_s: int | None) -> int | None:
    if name and offset_s is None:
        raise InvalidError(f"The time zone {name} is not exact; write its offset, such as +01:00.")
    return offset_s
