"""Intake's side of a worker: the public topics and users' chat logs into the journal.

A position moves only after the journal has acknowledged. A crash before its commit admits the same records
again, with the same ids, and the fold applies them once.
"""

import time
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from hashlib import blake2b
from typing import Any

import msgspec
from confluent_kafka import Message

from keepworth.processors.intake.admit import Arrival
from keepworth.schemas.api.status import Caller
from keepworth.schemas.errors import InvalidError, UnavailableError
from keepworth.schemas.events import Event
from keepworth.schemas.settings.kafka import KafkaSettings
from keepworth.streams.importers import Options, read_record
from keepworth.streams.journal.kafka import KafkaJournal
from keepworth.streams.kafka.assignment import Batch, Reading
from keepworth.streams.kafka.config import Part
from keepworth.streams.kafka.intake_topics import IntakeTopics
from keepworth.streams.kafka.public_topics import admit_public, as_text, unwrapped
from keepworth.streams.stages.intake import IntakeStage

REVIEW_S = 5.0
# A public record may name any tenant. One that names none is the default's, whoever opened this node.
_PUBLIC_CALLER = Caller()


class IntakeSource:
    def __init__(
        self, settings: KafkaSettings, intake: IntakeStage, journal: KafkaJournal, topics: IntakeTopics
    ) -> None:
        self._intake, self._journal, self._topics = intake, journal, topics
        self._log_caller = Caller(settings.kafka_log_tenant, "write")
        self._options = _log_options(settings.kafka_log_fields)
        self._positions: dict[Part, int] = {}
        self._topic_ids: dict[Part, str] = {}
        self._committed: dict[Part, int] = {}
        self._reviewed_at = time.monotonic()

    def takes(self, part: Part) -> bool:
        return part.topic in self._topics.by_name

    def open(self, part: Part) -> None:
        topic = self._topics.refresh(part.topic)
        position = self._topics.positions([part]).get(part)
        if position is None or position > self._topics.cluster.ends([part])[part]:
            position = self._topics.cluster.starts([part])[part]
        self._positions[part], self._topic_ids[part] = position, topic.id
        self._committed.pop(part, None)

    def drop(self, part: Part) -> None:
        del self._positions[part], self._topic_ids[part]

    def position(self, part: Part) -> int:
        return self._positions[part]

    def sweep(self, parts: Collection[Part]) -> dict[Part, int]:
        if time.monotonic() - self._reviewed_at >= REVIEW_S:
            for name in {part.topic for part in parts}:
                self._topics.refresh(name)
            self._committed = {}  # A former owner may have committed an older position since.
            self._reviewed_at = time.monotonic()
        ends = self._topics.cluster.ends(parts)
        for part in [part for part in parts if self._is_stale(part, ends[part])]:
            self.open(part)
            del ends[part]
        self.commit()
        return ends

    def read(self, part: Part, after: int, until: int) -> Reading:
        if self._topics.refresh(part.topic).id != self._topic_ids[part]:
            raise UnavailableError(
                f"The topic {part.topic} was created again, and will be read from its start."
            )
        if (start := min(until, self._topics.cluster.starts([part])[part])) > after:
            yield _Expired(start - after), start
        yield from self._journal.reader.read(part, max(after, start), until)

    def unpack(self, part: Part, messages: list[Message], reached: int) -> list[tuple[list[Message], int]]:
        return [(messages, reached)]

    def apply(self, batches: Sequence[Batch]) -> None:
        if not batches:
            return
        now = datetime.now(UTC)
        events: list[Event] = []
        for part, records, reached, _ in batches:
            if isinstance(records, _Expired):
                reason = f"Kafka's retention deleted {records.count:,} records before any worker read them."
                arrival = Arrival(self._caller(part), now)
                events.append(
                    self._intake.checks.refuse(b"", arrival, reason, _place(part) + str(reached - 1))
                )
            else:
                events += self._events(part, records, now)
        self._intake.await_room(len(events))
        self._journal.append(events)
        self._positions.update({batch.part: batch.reached for batch in batches})
        self.commit()

    def commit(self) -> None:
        if moved := dict(self._positions.items() - self._committed.items()):
            self._topics.commit(moved, self._topic_ids)
            self._committed = dict(self._positions)

    def _caller(self, part: Part) -> Caller:
        return _PUBLIC_CALLER if part.topic in self._topics.kinds else self._log_caller

    def _events(self, part: Part, messages: list[Message], now: datetime) -> Iterator[Event]:
        intake, kind, caller = self._intake.checks, self._topics.kinds.get(part.topic), self._caller(part)
        # Offsets start again in a topic that is created again, so default ids include the topic's id.
        name = f"kafka-{blake2b(self._topic_ids[part].encode(), digest_size=6).hexdigest()}-{part.number}"
        place, now_ms = _place(part), now.timestamp() * 1000
        for message in messages:
            offset, value, (_, time_ms) = message.offset(), message.value(), message.timestamp()
            written = datetime.fromtimestamp(time_ms / 1000, UTC) if 0 < time_ms < now_ms else None
            arrival, source = Arrival(caller, now, written), f"{place}{offset}"
            if kind:
                raw = unwrapped(value or b"", _headers(message), kind)
                yield admit_public(intake, raw, arrival, f"{name}-{offset}", source)
            elif value:  # A user's own topic may be compacted, and then has tombstones.
                key = as_text(message.key())
                options = msgspec.structs.replace(self._options, default_bank=key) if key else self._options
                for number, fields in enumerate(read_record(value, source, options)):
                    raw = msgspec.json.encode(fields)
                    yield admit_public(intake, raw, arrival, f"{name}-{offset}-{number}", source)

    def _is_stale(self, part: Part, end: int) -> bool:
        """Whether the position is one in a topic that was since created again, or cut back."""
        return self._topics.by_name[part.topic].id != self._topic_ids[part] or self._positions[part] > end


class _Expired(msgspec.Struct):
    """Stands for the records up to a position that are no longer in the topic."""

    count: int


def _place(part: Part) -> str:
    return f"{part.topic}, partition {part.number}, offset "


def _headers(message: Message) -> Any:
    try:
        return message.headers()
    except (UnicodeError, SystemError):  # A header's name that is not UTF-8 must not stop intake.
        return None


def _log_options(fields: dict[str, str]) -> Options:
    try:
        return msgspec.convert(fields, Options)
    except msgspec.ValidationError as error:
        raise InvalidError(f"The setting kafka_log_fields is wrong: {str(error).rstrip('.')}.") from None
