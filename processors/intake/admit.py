"""Intake: the one way into the journal. It validates, redacts and completes an event, or refuses it."""

import json
from datetime import UTC, datetime, timedelta
from hashlib import blake2b

import msgspec
from msgspec import Struct
from xxhash import xxh3_64_intdigest

from keepworth.processors.fold.erasure import MARKER, TOKEN_BYTES
from keepworth.processors.intake.nesting import require_shallow
from keepworth.processors.intake.redact import redact, redact_metadata
from keepworth.processors.intake.success_rate import Baselines
from keepworth.schemas import events, limits
from keepworth.schemas.api.status import Caller, Scope
from keepworth.schemas.errors import ForbiddenError, TooLargeError, decoding_problem
from keepworth.schemas.events import UNDATED, Dead, Event, Label, decode_event, encode_event, type_of
from keepworth.schemas.stored.items import item_id
from keepworth.schemas.stored.tables import encode_row
from keepworth.schemas.times import zoned

_NEEDED_SCOPE: dict[type, Scope] = {
    **dict.fromkeys((events.Turn, events.Retrieval, events.Outcome, Dead), "write"),
    **dict.fromkeys((events.Remember, events.Renew, events.Correct, events.Forget), "write"),
}
_TEXT_FIELDS: dict[type, tuple[str, ...]] = {
    events.Turn: ("text",),
    events.Retrieval: ("query",),
    events.Outcome: ("response", "reference", "feedback"),
    events.Case: ("query", "feedback", "account"),
    events.Remember: ("text",),
    events.Correct: ("text",),
    events.Govern: ("reason",),
    Dead: ("reason", "raw"),
}
BANKLESS = (Dead, events.Dismiss, events.Document, events.Erase, events.Erased)
_PUBLIC = (events.Turn, events.Retrieval, events.Outcome)
UNREADABLE = (ValueError, RecursionError, OverflowError)
_FUTURE = timedelta(seconds=limits.FUTURE_S)


class Arrival(Struct, frozen=True, gc=False):
    """Who sent a batch, and when. `time` is the default for events without one."""

    caller: Caller
    now: datetime
    time: datetime | None = None


class _Address(Struct):
    """What may still be readable in a refused event. A reader of files sets `source` to file and line."""

    tenant: Label = ""
    bank: Label | int = ""
    source: Label = ""


class Intake:
    def __init__(self, baselines: Baselines | None = None) -> None:
        self.baselines = baselines or Baselines()

    def admit(self, raw: bytes, arrival: Arrival, default_id: str, source: str) -> Event:
        """The event, ready for the journal, or the dead letter that stands for it.

        Raises `ForbiddenError` if the caller may not send this event.
        """
        try:
            event = parse(raw, arrival.now)
        except UNREADABLE as error:
            return self.refuse(raw, arrival, decoding_problem(error), source)
        _authorize(event, arrival.caller)
        _complete(event, arrival, default_id)
        if isinstance(event, (events.Retrieval, events.Outcome)) and not event.relayed:
            self.baselines.stamp(event)
        return event

    def refuse(self, raw: bytes, arrival: Arrival, reason: str, source: str) -> Dead:
        """A dead letter, filed under the event's bank if that can be read."""
        try:
            address = msgspec.json.decode(raw, type=_Address)
        except UNREADABLE:
            address = _Address()
        caller = arrival.caller
        letter = Dead(
            tenant=address.tenant if address.tenant and caller.may("operator") else caller.tenant,
            bank=str(address.bank),
            reason=reason[:500],
            source=address.source or source,
            raw=raw.decode(errors="replace") if len(raw) <= limits.EVENT_BYTES // 4 else "",
        )
        content = blake2b(raw + f"{letter.source}{reason}".encode(), digest_size=12)
        _complete(letter, arrival, f"dead-{content.hexdigest()}")
        return letter


def parse(raw: bytes, now: datetime) -> Event:
    """The event, with its time in UTC. Raises one of `UNREADABLE` with the reason for a refusal."""
    require_small(raw)
    require_shallow(raw)
    event = decode_event(raw)
    _check(event, now)
    return event


def require_small(raw: bytes) -> None:
    """Intake adds fields, so an event that it once took may come back from an export a little larger."""
    if len(raw) > limits.EVENT_BYTES and not (len(raw) <= limits.EXPORTED_EVENT_BYTES and _was_admitted(raw)):
        raise TooLargeError(f"The event has {len(raw):,} bytes; the limit is {limits.EVENT_BYTES:,}")


def _was_admitted(raw: bytes) -> bool:
    try:
        require_shallow(raw)
        event = decode_event(raw)
    except UNREADABLE:
        return False
    return bool(event.v and event.received and event.mark)


def _check(event: Event, now: datetime) -> None:
    if not isinstance(event, _PUBLIC):
        _check_change(event)
    if not event.bank and not isinstance(event, BANKLESS):
        raise ValueError("The event names no `bank`")
    if isinstance(event, events.Outcome) and event.teach and len(event.feedback or "") > limits.MEMORY_CHARS:
        raise ValueError(f"With `teach`, the `feedback` has at most {limits.MEMORY_CHARS:,} characters")
    if isinstance(event, events.Turn) and (offset := event.time.utcoffset()):
        event.utc_offset_min = event.utc_offset_min or int(offset.total_seconds() / 60)
    if event.time != UNDATED:
        event.time = zoned(event.time).astimezone(UTC)
        if event.time > now + _FUTURE:
            raise ValueError("The event's `time` is more than a day in the future")


def _check_change(event: Event) -> None:
    if isinstance(event, events.Barrier):
        raise ValueError("A barrier cannot be sent; call flush")
    if isinstance(event, events.Erased) and (event.bank or len(event.tokens) % TOKEN_BYTES):
        raise ValueError("An `erased` event comes from an export, unchanged")
    if isinstance(event, events.Document):
        if event.bank:
            raise ValueError("A document belongs to a tenant, so it cannot name a bank")
        encode_row(event.body)  # JSON has numbers that the tables cannot hold.
    if isinstance(event, events.Erase) and not (event.bank or event.erased):
        raise ValueError("The erasure names no `bank`")
    if isinstance(event, events.Delete) and event.before:
        event.before = zoned(event.before).astimezone(UTC)
    if isinstance(event, events.Remember) and event.expires:
        event.expires = zoned(event.expires).astimezone(UTC)
    if isinstance(event, events.Remember) and event.item:
        _check_item(event, event.item)


def _check_item(event: events.Remember, item: events.Item) -> None:
    """One item that could not be read would fail every search of its namespace."""
    if event.memory != item_id(item.key) and not event.blanked:
        raise ValueError("An item's `memory` follows from its key; put it through /v1/items")
    require_shallow(item.value.encode())
    if not isinstance(json.loads(item.value), dict):
        raise ValueError("An item's `value` is a JSON object, as text")


def _authorize(event: Event, caller: Caller) -> None:
    if caller.scope == "operator":
        return
    if event.tenant and event.tenant != caller.tenant:
        raise ForbiddenError("An event names a tenant other than the API key's.")
    # An opaque key could be any tenant's, so only an operator may bring one.
    opaque = isinstance(event, events.Erase | events.Erased) and event.erased
    needed: Scope = "operator" if opaque else _NEEDED_SCOPE.get(type(event), "admin")
    if not caller.may(needed):
        raise ForbiddenError(f"Sending `{type_of(event)}` events takes the {needed} scope.")


def _complete(event: Event, arrival: Arrival, default_id: str) -> None:
    for field in _TEXT_FIELDS.get(type(event), ()):
        if text := getattr(event, field):
            setattr(event, field, redact(text))
    if isinstance(event, (events.Turn, events.Remember)) and event.metadata:
        event.metadata = redact_metadata(event.metadata)
    if isinstance(event, Dead) and not event.bank:
        event.raw = ""  # Text that belongs to no bank could never be erased.
    now = arrival.now.timestamp()
    # Only a whole store's export may say when an event arrived, since arrival drives expiry.
    received = min(event.received, now) if event.v and arrival.caller.may("admin") else 0.0
    if not received:  # Only an export may bring what a call or a purge has added.
        event.awaited = False
        if isinstance(event, events.Judged):
            event.verdict = None
    event.tenant = event.tenant or arrival.caller.tenant
    event.id, event.new_id = event.id or default_id, event.new_id or not event.id
    if event.time == UNDATED:
        event.time, event.undated = arrival.time or arrival.now, True
    if isinstance(event, events.Erase):
        event.erased, event.bank, event.mark = event.key.hex(), "", MARKER
    else:
        event.mark = _content_hash(event)
    # An export of format 1 keeps its version, since a few kinds of event meant something else then.
    event.v, event.received = event.v if received and event.v else events.FORMAT, received or now


def _content_hash(event: Event) -> int:
    """Tells a retry from a reused id. It omits what intake adds, and the time, which may be a default."""
    bare = msgspec.structs.replace(
        event,
        time=UNDATED,
        undated=False,
        received=0.0,
        mark=0,
        v=0,
        awaited=False,
        exported=False,
        new_id=False,
    )
    if isinstance(bare, events.Retrieval):
        bare.expected = None
    elif isinstance(bare, events.Outcome):
        bare.expected, bare.success, bare.pooled = None, float(bare.success), False
    else:
        for name in events.uncompared_fields(type_of(event), getattr(event, "memory", None)):
            setattr(bare, name, None)
        if isinstance(bare, events.Judged):
            bare.verdict = None
        if isinstance(bare, events.Turn):
            bare.utc_offset_min = 0
        elif isinstance(bare, events.Remember) and bare.section == "facts":  # Format 1 left its default out.
            bare.section = None
    return xxh3_64_intdigest(encode_event(bare)) >> 11  # 53 bits survive any JSON tool.
