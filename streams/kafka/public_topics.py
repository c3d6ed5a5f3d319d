"""The public topics: their names, and what a record in one of them means."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

import msgspec

from keepworth.processors.intake.admit import Arrival, Intake
from keepworth.schemas import limits
from keepworth.schemas.errors import ForbiddenError
from keepworth.schemas.events import Dead, Event, PublicEvent, Turn, type_of
from keepworth.streams.kafka.admin import Cluster, Topic

Headers = Sequence[tuple[str, Any]] | None
KINDS: tuple[str, ...] = tuple(kind.__struct_config__.tag for kind in get_args(PublicEvent))
_DAY_MS = 86_400_000


class _TopLevel(msgspec.Struct):
    """The fields that say what a record is. One that the record lacks is empty."""

    type: msgspec.Raw = msgspec.Raw()
    specversion: msgspec.Raw = msgspec.Raw()


_decode_top_level = msgspec.json.Decoder(_TopLevel).decode


def public_topics(cluster: Cluster) -> dict[str, Topic]:
    """The topic for each kind of event, created if need be."""
    settings = cluster.settings
    retention_ms = int(settings.kafka_retention_days * _DAY_MS)
    # Retention removes whole segments, so they must close well before it ends.
    segment_ms = max(1000, min(_DAY_MS, retention_ms // 4))
    config = {"cleanup.policy": "delete", "retention.ms": retention_ms, "segment.ms": segment_ms}
    return {kind: cluster.ensure(f"{settings.kafka_prefix}.{kind}s", config) for kind in KINDS}


def admit_public(intake: Intake, raw: bytes, arrival: Arrival, default_id: str, source: str) -> Event:
    """Whoever can write to a public topic may report what happened, but not correct, erase or restore."""
    event = _admitted(intake, raw, arrival, default_id, source)
    event.new_id = False
    return event


def _admitted(intake: Intake, raw: bytes, arrival: Arrival, default_id: str, source: str) -> Event:
    try:
        event = intake.admit(raw, arrival, default_id, source)
    except ForbiddenError as error:
        return intake.refuse(raw, arrival, str(error), source)
    if not isinstance(event, PublicEvent | Dead):
        reason = f"Kafka's public topics take turns, retrievals and outcomes, not `{type_of(event)}` events."
        return intake.refuse(raw, arrival, reason, source)
    event.received, event.awaited = arrival.now.timestamp(), False
    event.exported = False
    if isinstance(event, Turn):
        event.verdict = None
    return event


def unwrapped(value: bytes, headers: Headers, kind: str) -> bytes:
    """The event in a record: plain, or a CloudEvent in either mode. `kind` is its topic's type of event.

    What cannot be read is returned as it is, for intake to refuse with the reason.
    """
    attributes = {name[3:]: as_text(text) for name, text in headers or () if name.startswith("ce_")}
    if len(value) > limits.EVENT_BYTES:
        return value
    try:
        top = _decode_top_level(value)
        if top.type and not (top.specversion or attributes):
            return value
        fields = msgspec.json.decode(value, type=dict)
        if "specversion" in fields and "specversion" not in attributes:
            attributes, fields = fields, _data(fields)
        defaults = _defaults(attributes) if "specversion" in attributes else {}
        return msgspec.json.encode({"type": kind, **defaults, **fields})
    except (ValueError, RecursionError):
        return value


def _data(envelope: Mapping[str, Any]) -> dict[str, Any]:
    if "data_base64" in envelope:
        return msgspec.json.decode(msgspec.convert(envelope["data_base64"], bytes), type=dict[str, Any])
    return msgspec.convert(envelope.get("data"), dict[str, Any])


def _defaults(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """A CloudEvent's id is unique only within its source."""
    kind = str(attributes.get("type")).rpartition(".")[2]
    defaults = {
        "type": kind if kind in KINDS else None,
        "id": attributes.get("id") and f"{attributes.get('source', '')}#{attributes['id']}",
        "time": attributes.get("time"),
        "bank": attributes.get("subject"),
    }
    return {name: value for name, value in defaults.items() if value}


def as_text(value: bytes | None) -> str:
    """A key or header may name a bank, so bytes that are not UTF-8 are escaped and stay distinct."""
    return (value or b"").decode(errors="backslashreplace")
