"""What passes between the stages of reading: records, parsed records and dead letters."""

import json
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct, ValidationError
from xxhash import xxh3_128_hexdigest

from keepworth.processors.intake.admit import UNREADABLE
from keepworth.schemas import limits
from keepworth.schemas.errors import InvalidError, decoding_problem

Event = dict[str, Any]
NOT_UTF8 = "The text is not valid UTF-8; save the file as UTF-8."
_TOO_DEEP = "The record is nested too deeply."


class NeedsFlagError(InvalidError):
    """The input may be sound, but it takes a flag to read it. The message names the flag."""


class Record(Struct, gc=False):
    """One JSON value or table row, or the error that stands for it. `file` tells one reading from another."""

    file: int
    source: str
    value: Any


class ParsedRecord(Struct, kw_only=True):
    """What a record holds, before it has a bank and ids.

    If only part of a turn's `text` is its speaker's own words, those are in `said`. Ids follow from `text`.
    """

    shape: str
    bank: str | None = None
    conversation: str | None = None
    task: str | None = None
    time: datetime | None = None
    turns: list[Event] = []  # A conversation's history, with its tool turns uncut.
    after: str | None = None  # What that history continues, if it does not begin at the start.
    events: list[Event] = []  # Events that are no part of a history.
    occasion: str | None = None  # The log's own id for them, which tells them from equal ones.
    feedback: str | None = None  # For the outcomes among them.
    trace: str | None = None
    links: list[str] = []  # The span, trace and session through which records share a bank, nearest first.
    request_user: str | None = None  # The `user` sent to the model's API: the bank if no link gives one.
    step: Literal["question", "call", "tool", "answer"] | None = None  # Its part in a trace.
    whole: bool = False  # The trace's other steps came in the same record.
    skipped: list[str] = []  # A reason for each thing that was passed over.
    error: Exception | None = None


class NeedsFlag(dict[str, Any]):
    """A dead letter that a flag would have prevented."""


def dead_letter(error: BaseException, source: str, address: Event | None = None, raw: Any = None) -> Event:
    """Its id comes from its content, so that a second import files nothing new.

    `raw` is kept only under a sound `address` of tenant and bank, so that erasing the bank reaches it.
    """
    letter = NeedsFlag() if isinstance(error, NeedsFlagError) else {}
    letter |= {"type": "dead", "reason": reason_for(error), "source": source}
    names = {key: name for key in ("tenant", "bank") if (name := (address or {}).get(key))}
    if "bank" in names and all(map(_is_name, names.values())):
        letter |= names | {"raw": _raw(raw)}
    letter["id"] = "dead-" + xxh3_128_hexdigest(repr(letter).encode())[:24]
    return letter


def reason_for(error: BaseException) -> str:
    if isinstance(error, UnicodeError):
        return NOT_UTF8
    return _TOO_DEEP if isinstance(error, RecursionError) else sendable(_sentence(error))


def _sentence(error: BaseException) -> str:
    text = decoding_problem(error) if isinstance(error, ValidationError) else str(error)
    return f"{text[:500].rstrip('.')}."


def source_name(name: str) -> str:
    """A file's name as a dead letter can hold it, with room for the line."""
    return sendable(name)[40 - limits.NAME_CHARS :]


def sendable(text: str) -> str:
    """Text without the lone surrogates that stand for bytes which were not UTF-8."""
    return text.encode(errors="replace").decode()


def _is_name(name: Any) -> bool:
    return isinstance(name, str) and len(name) <= limits.NAME_CHARS and name == sendable(name)


def _raw(value: Any) -> str:
    try:
        raw = json.dumps(value, ensure_ascii=False, default=datetime.isoformat)
    except UNREADABLE:
        return ""
    return sendable(raw) if len(raw) <= limits.EVENT_BYTES // 8 else ""
