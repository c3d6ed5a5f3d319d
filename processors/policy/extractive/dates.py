"""Relative dates, worked out on the speaker's calendar. The words of each language come from dateparser."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from functools import cache
from typing import NamedTuple

from dateutil.relativedelta import relativedelta

UNDATED_PLAN_DAYS = 14
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_NUMBERS = ("a", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_MEANING = re.compile(r"(in )?(\d|\\1) (day|week|month|year)(?: ago)?")
_MORE_ENGLISH = {"0 day ago": ["tonight", "this evening", "this afternoon"], "0 week ago": ["this weekend"]}
_ISO = re.compile(r"\b(\d{4})-(\d\d)-(\d\d)\b")
_ORDINAL = re.compile(r"\bthe (\d\d?)(?:st|nd|rd|th)\b", re.IGNORECASE)
_UNSPACED = ("ja", "ko", "th", "zh")


class Dated(NamedTuple):
    """`last_day` is the end of the latest period that the text names, if it names any."""

    text: str
    last_day: date | None


class _Mention(NamedTuple):
    start: int
    end: int
    label: str
    last_day: date


class _Words(NamedTuple):
    """A relative pattern comes with its direction, count and unit. Weekdays and months are in calendar order.

    `any_relative` spares most texts a search for each pattern.
    """

    relative: list[tuple[re.Pattern[str], int, str, str]]
    any_relative: re.Pattern[str]
    weekdays: list[re.Pattern[str]]
    months: list[re.Pattern[str]]


def dated(text: str, language: str, said: datetime, *, upcoming: bool) -> Dated:
    """Adds the date after each relative expression: "tomorrow (2026-03-10)". `said` is the speaker's time.

    Weekdays and dates without a year count only in an `upcoming` plan. Elsewhere they tend to recur.
    """
    today, words = said.date(), _words(language)
    found: list[_Mention] = []
    with suppress(ValueError, OverflowError):  # No calendar has that date.
        if words.any_relative.search(text):
            found += _relative(text, words, today, upcoming, language)
        if upcoming:
            found += list(_written(text, words, today)) or ([] if found else _weekdays(text, words, today))
    mentions: list[_Mention] = []
    for mention in sorted(found, key=lambda each: (each.start, -each.end)):
        mentions += [mention] if not mentions or mention.start >= mentions[-1].end else []
    for mention in reversed(mentions):
        if mention.label and mention.label not in text:
            text = f"{text[: mention.end]} ({mention.label}){text[mention.end :]}"
    return Dated(text, max((mention.last_day for mention in mentions), default=None))


def expiry(last_day: date | None, said: datetime) -> datetime:
    """The speaker's midnight after a plan's last day."""
    day = last_day or said.date() + timedelta(days=UNDATED_PLAN_DAYS)
    return datetime.combine(max(day, said.date()) + timedelta(days=1), time(), said.tzinfo)


def _relative(text: str, words: _Words, today: date, upcoming: bool, language: str) -> Iterator[_Mention]:
    # Where one word is both "yesterday" and "tomorrow", as in Hindi, the one that comes first is taken.
    for pattern, sign, count, unit in sorted(words.relative, key=lambda each: (each[1] > 0) != upcoming):
        # "Today" often means "these days", and in several languages "tomorrow" is also "morning".
        doubtful = count == "0" or ((sign, unit) == (1, "day") and language != "en")
        for found in pattern.finditer(text) if upcoming or not doubtful else ():
            number = found[1].lower() if pattern.groups else count
            steps = sign * (_NUMBERS.index(number) + 1 if number in _NUMBERS else int(number))
            yield _Mention(*found.span(), *_period(today, steps, unit))


def _period(today: date, steps: int, unit: str) -> tuple[str, date]:
    if unit == "day":
        return str(day := today + timedelta(days=steps)), day
    if unit == "week":
        monday = today + timedelta(weeks=steps, days=-today.weekday())
        return f"week of {monday}", monday + timedelta(days=6)
    if unit == "month":
        return f"{(day := today + relativedelta(months=steps, day=31)):%Y-%m}", day
    return str(today.year + steps), date(today.year + steps, 12, 31)


def _written(text: str, words: _Words, today: date) -> Iterator[_Mention]:
    """They need no label: the date on which they were said gives the year."""
    days = [(found, date(*map(int, found.groups()))) for found in _ISO.finditer(text)]
    for month, pattern in enumerate(words.months, 1):
        for found in pattern.finditer(text):
            number = found["before"] or found["after"]
            if number or len(found["name"]) > 3:  # "May" is also a verb.
                day = date(int(found["year"] or today.year), month, 1) + relativedelta(day=int(number or 31))
                days.append((found, day + relativedelta(years=int(day < today and not found["year"]))))
    for found in () if days else _ORDINAL.finditer(text):
        number = int(found[1])
        days.append((found, today + relativedelta(months=int(number < today.day), day=number)))
    return (_Mention(*found.span(), "", day) for found, day in days)


def _weekdays(text: str, words: _Words, today: date) -> Iterator[_Mention]:
    for weekday, pattern in enumerate(words.weekdays):
        for found in pattern.finditer(text):
            day = today + timedelta(days=(weekday - today.weekday() - 1) % 7 + 1)
            # People differ on "next Friday" while this week's is still to come, so it gets the later end.
            unclear = text[: found.start()].lower().endswith("next ") and weekday > today.weekday()
            yield _Mention(*found.span(), "" if unclear else str(day), day + timedelta(weeks=unclear))


@cache
def _words(language: str) -> _Words:
    from dateparser.languages.loader import default_loader  # Slow to import.

    info, spaced = default_loader.get_locale(language).info, language not in _UNSPACED

    def whole(pattern: str) -> re.Pattern[str]:
        return re.compile(rf"(?<!\w)(?:{pattern})(?![\w'’])" if spaced else pattern, re.IGNORECASE)

    def inflected(names: list[str]) -> str:
        """The full names with any ending, as in "пятницу" and "木曜"."""
        full = [name for name in names if len(name) >= min(5, max(map(len, names)))]
        if language == "en":
            return "|".join(full)
        ending = r"\w{0,3}" if spaced else ""
        return "|".join(re.escape(name) + ("?" if len(name) > 2 else "") + ending for name in full)

    number = rf"(\d{{1,3}}|{'|'.join(_NUMBERS)})" if language == "en" else r"(\d{1,3})"
    phrases = [(meaning, map(re.escape, each)) for meaning, each in info.get("relative-type", {}).items()]
    phrases += [(meaning, map(re.escape, each)) for meaning, each in _MORE_ENGLISH.items()]
    sources = [(meaning, "|".join(sorted(each, key=len, reverse=True))) for meaning, each in phrases]
    for meaning, patterns in info.get("relative-type-regex", {}).items():
        sources += [
            (meaning, re.sub(r"\(\\d[^)]*\)", lambda _: number, each)) for each in patterns if " " in each
        ]
    relative = [
        (source, 1 if means[1] else -1, means[2], means[3])
        for meaning, source in sources
        if (means := _MEANING.fullmatch(meaning)) and re.compile(source).groups == (means[2] == r"\1")
    ]
    months = [
        whole(
            rf"(?:(?P<before>\d\d?)(?:st|nd|rd|th|\.)? (?:of |de )?)?(?<!\d)"
            rf"(?P<name>{'|'.join(map(re.escape, sorted(info[month], key=len, reverse=True)))})"
            r"(?: ?(?P<after>\d\d?)(?!\d|:)(?:st|nd|rd|th)?)?(?:,? (?P<year>20\d\d))?"
        )
        for month in _MONTHS
    ]
    any_relative = whole("|".join(source for source, *_ in relative))
    compiled = [(whole(source), sign, count, unit) for source, sign, count, unit in relative]
    return _Words(compiled, any_relative, [whole(inflected(info[day])) for day in _WEEKDAYS], months)
