"""Records that are one event each: Keepworth's own, and the memories of a mem0 export."""

import textwrap
from contextlib import suppress
from datetime import MAXYEAR, UTC, datetime, timedelta
from typing import Any, get_args

import msgspec

from keepworth.processors.intake.spelling import first_of, plain, plain_keys
from keepworth.schemas import events, limits
from keepworth.streams.importers.fields import BANKS, CONVERSATIONS, HISTORIES, Fields, unpacked
from keepworth.streams.importers.records import Event, ParsedRecord
from keepworth.streams.importers.values import is_nothing, label_of, number_of, time_of

SHAPE = "events"
DESTRUCTIVE = ("delete", "erase", "govern", "document")  # A field that is not understood refuses these.
_STAMPS = ("time", "v")
NAMES = {
    str(kind.__struct_config__.tag): {
        plain(name): name for name in kind.__struct_fields__ if name not in _STAMPS
    }
    for kind in get_args(events.Event)
}
_LABELS = ("tenant", "bank", "id", "conversation", "speaker", "task", "context", "memory")
_NUMBERS = ("success", "weight", "score")
_TIMES = ("expires", "before")
_MEM0_SCOPES = {"agentid": "agent_id", "appid": "app_id", "runid": "run_id"}
_MEM0_LABELS = {**_MEM0_SCOPES, "actorid": "actor_id"}
_MEM0_VOICES = {"role": "role", "attributedto": "attributed_to"}


def is_event(fields: Fields) -> bool:
    """A mistyped event is still meant as one, and intake says what is wrong with it."""
    kind = fields.top.get("type")
    return bool(kind) and ("bank" in fields.top or plain(str(kind)) in NAMES)


def is_exported(record: Any) -> bool:
    """An event from a journal is complete, and must pass untouched for the digest to agree."""
    return (
        isinstance(record, dict)
        and bool(record.get("v") and record.get("id"))
        and str(record.get("type")) in NAMES
    )


def read_event(fields: Fields) -> ParsedRecord:
    options, top = fields.options, fields.top
    kind = plain(str(top["type"]))
    event: Event = {"type": kind if kind in NAMES else top["type"]}
    for key, name in NAMES.get(kind, {}).items():
        if (value := top.get(key)) is not None and (value != "" or name == "text"):
            event[name] = time_of(value, options.dates) if name in _TIMES else _tidy(name, value)
    if kind in DESTRUCTIVE:
        known = {*NAMES[kind], *_STAMPS, "type"}
        event |= {
            key: v for key, v in fields.record.items() if plain(key) not in known and v not in (None, "")
        }
    elif kind == "turn":
        if isinstance(role := event.get("role"), str):
            event["role"] = options.role_names.get(plain(role), role)
        if "conversation" not in event and (name := fields.name(options.conversation_field, CONVERSATIONS)):
            event["conversation"] = name
    elif kind == "retrieval" and isinstance(memories := unpacked(event.get("memories")), list):
        event["memories"] = [_retrieved(memory) for memory in memories]
    if bank := event.get("bank") or fields.bank() or options.default_bank:
        event["bank"] = bank
    return ParsedRecord(shape=SHAPE, time=fields.time(), events=[event], feedback=fields.feedback())


def is_mem0(fields: Fields) -> bool:
    """Only its own fields decide, since its metadata may well have a key such as `input`."""
    top = fields.top
    is_request = fields.options.messages_field or not top.keys().isdisjoint((*HISTORIES, "request"))
    return "id" in top and isinstance(top.get("memory"), str) and ("hash" in top or not is_request)


def read_mem0(fields: Fields) -> ParsedRecord:
    """The memory keeps mem0's id, so that retrievals logged against mem0 credit it."""
    top = fields.top
    bank, time = fields.bank((*BANKS, *_MEM0_SCOPES)), fields.time(("updatedat", "createdat"))
    expiry = time_of(top.get("expirationdate"), fields.options.dates)
    if top.get("event") == "DELETE" or (expiry and expiry.date() < datetime.now(UTC).date()):
        return ParsedRecord(shape="mem0", skipped=["memories that mem0 had deleted or let expire"])
    event = {"type": "memory", "id": label_of(top["id"]), "text": top["memory"].strip()}
    if isinstance(categories := top.get("categories"), list) and categories:
        event["section"] = str(categories[0]).replace("_", " ")
    if expiry and expiry.year < MAXYEAR:  # mem0 keeps a memory through its last day.
        event["expires"] = datetime(expiry.year, expiry.month, expiry.day, tzinfo=UTC) + timedelta(days=1)
    own = unpacked(top.get("metadata"))
    given = {name: top[key] for key, name in _MEM0_LABELS.items() if top.get(key)}
    given |= {name: top[key] for key, name in _MEM0_VOICES.items() if top.get(key) not in (None, "", "user")}
    if isinstance(categories, list) and len(categories) > 1:
        given["categories"] = categories
    given |= _flattened(own) if isinstance(own, dict) else {}
    if metadata := _fitting(given):
        event["metadata"] = metadata
    skipped = ["values of mem0 metadata that are past the limits"] * (len(given) - len(metadata))
    return ParsedRecord(shape="mem0", bank=bank, time=time, events=_in_parts(event), skipped=skipped)


def _in_parts(memory: Event) -> list[Event]:
    """A procedural memory sums up a whole run. Its first part keeps the id."""
    if len(memory["text"]) <= limits.MEMORY_CHARS:
        return [memory]
    first, *rest = textwrap.wrap(
        memory["text"], limits.MEMORY_CHARS, replace_whitespace=False, expand_tabs=False
    )
    later = (memory | {"id": f"{memory['id']}-{n}", "text": text} for n, text in enumerate(rest, 2))
    return [memory | {"text": first}, *later]


def _flattened(given: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in given.items():
        flat |= _flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def _fitting(given: dict[str, Any]) -> events.Metadata:
    """mem0 takes any JSON, and a memory is worth more than the labels that do not fit."""
    kept: events.Metadata = {}
    for key, value in given.items():
        if len(kept) < limits.METADATA_KEYS:
            with suppress(ValueError, RecursionError):
                kept |= msgspec.convert({key: value}, events.Metadata)
    return kept


def _tidy(name: str, value: Any) -> Any:
    """What is still wrong after this is left for intake to name."""
    if name in _LABELS:
        return value.strip() if type(value) is str else label_of(value)
    if name in _NUMBERS and type(value) in (str, int, bool):
        return value if (number := number_of(value)) is None else number
    if name == "metadata":
        return unpacked(value)
    if name == "dimensions" and isinstance(dimensions := unpacked(value), dict):
        return {key: _tidy("success", success) for key, success in dimensions.items()}
    return value


def _retrieved(memory: Any) -> Any:
    if not isinstance(memory, dict):
        return {"id": label_of(memory)}
    if type(memory.get("id")) is str and type(memory.get("score")) is float:
        return {"id": memory["id"], "score": memory["score"]}
    fields = plain_keys(memory)
    score = first_of(fields, ("score",))
    return {"id": label_of(fields.get("id")), "score": None if is_nothing(score) else _tidy("score", score)}
