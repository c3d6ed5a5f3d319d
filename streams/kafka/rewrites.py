"""A journal partition read as if its records had been rewritten in place.

A rewrite is a later record with the original's key, so compaction destroys the original. A header names the
original's position. The value is the new one behind a mark, or null for a removal. With the mark it is not
JSON, so a release that knows no rewrites refuses it.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

from confluent_kafka import Message

from keepworth.schemas.bank_keys import KEY_BYTES
from keepworth.streams.journal.base import Record
from keepworth.streams.journal.rewrite_index import REMOVED, Rewrite, RewriteIndex
from keepworth.streams.kafka.batch_consumer import BATCH_RECORDS, BatchConsumer, position_of
from keepworth.streams.kafka.config import Part
from keepworth.streams.kafka.producer import Outgoing

_HEADER, _MARK = "rewrites", b"="


class Contents(NamedTuple):
    """A batch's events, and the rewrites that lay among them."""

    records: list[Record]
    rewrites: list[Rewrite]


class RewrittenPartition:
    """`end` asks the broker where the partition ends."""

    def __init__(self, reader: BatchConsumer, part: Part, index: RewriteIndex, end: Callable[[], int]):
        self._reader, self._part, self._index, self._end = reader, part, index, end

    def look_ahead(self) -> None:
        """Learn of every rewrite so far. One that compaction took meanwhile has a successor further on."""
        has_gap = True
        while has_gap and (after := self._index.covered) < (end := self._end()):
            records = 0
            for messages, reached in self._reader.read(self._part, after, end):
                self._index.add(_rewrites_among(messages), reached)
                records += len(messages)
            has_gap = records < end - after

    def read(self, after: int, until: int) -> Generator[tuple[Contents, int], None, None]:
        with closing(self._reader.read(self._part, after, until)) as batches:
            for messages, reached in batches:
                yield from self.unpack(messages, after, reached)
                after = reached

    def unpack(self, messages: Sequence[Message], after: int, reached: int) -> Iterator[tuple[Contents, int]]:
        """It looks ahead only at a gap, so an original whose rewrite is not yet known is given as it is."""
        records = [(m.offset() + 1, v) for m in messages if (v := m.value()) and v[:1] != _MARK]  # type: ignore[operator]
        rewrites = _rewrites_among(messages) if len(records) < len(messages) else []
        self._index.add(rewrites, reached)
        if len(messages) < reached - after:
            self.look_ahead()
        for some, stop in self._overlaid(records, after, reached):
            yield Contents(some, [each for each in rewrites if after < each.at <= stop]), stop
            after = stop

    def fetch(self, positions: Sequence[int]) -> Iterator[tuple[int, bytes, bytes]]:
        """The position, key and current value of those that exist."""
        self.look_ahead()
        for start in range(0, len(positions), BATCH_RECORDS):
            some = [p for p in positions[start : start + BATCH_RECORDS] if p <= self._index.covered]
            for position, message in sorted(self._current(some).items()):
                yield position, message.key() or b"", _value(message)

    def _overlaid(self, records: list[Record], after: int, until: int) -> Iterator[tuple[list[Record], int]]:
        """One gap may stand for any number of rewritten records, so a batch can become several."""
        while after < until:
            rewritten = self._index.rewritten(after, until, BATCH_RECORDS)
            stop = rewritten[-1] if len(rewritten) == BATCH_RECORDS else until
            if not rewritten:
                yield records, until
                return
            replaced = set(rewritten)
            kept = [record for record in records if record[0] <= stop and record[0] not in replaced]
            new = [(position, _value(message)) for position, message in self._current(rewritten).items()]
            yield sorted([*kept, *new]), stop
            records, after = [record for record in records if record[0] > stop], stop

    def _current(self, positions: Sequence[int]) -> dict[int, Message]:
        """A record that is not where the index says was rewritten again, or else removed long ago."""
        found: dict[int, Message] = {}
        places = self._index.places(positions)
        while wanted := {position: at for position, at in places.items() if at != REMOVED}:
            there = {position_of(m): m for m in self._reader.fetch(self._part, sorted({*wanted.values()}))}
            for position, at in wanted.items():
                if at in there and (at != position or is_event(there[at].value())):
                    found[position] = there[at]
            if missing := [position for position, at in wanted.items() if at not in there]:
                self.look_ahead()
            places = {p: at for p, at in self._index.places(missing).items() if at != wanted[p]}
        return found


def rewrite_record(part: Part, position: int, key: bytes, value: bytes | None, writer: bytes) -> Outgoing:
    return *part, key, value and _MARK + value, [(_HEADER, position.to_bytes(8) + writer)]


def is_event(value: bytes | None) -> bool:
    return value is not None and value[:1] != _MARK


def _value(message: Message) -> bytes:
    return (message.value() or b"").removeprefix(_MARK)


def _rewrites_among(messages: Sequence[Message]) -> list[Rewrite]:
    return [each for message in messages if not is_event(message.value()) and (each := _rewrite(message))]


def _rewrite(message: Message) -> Rewrite | None:
    """Heartbeats have no header. Nor have the tombstones of format 1, whose events an `erase` covers."""
    headers: Any = message.headers()
    header, key = dict(headers or ()).get(_HEADER), message.key()
    if header is None or key is None:
        return None
    removes = message.value() is None
    return Rewrite(position_of(message), int.from_bytes(header[:8]), removes, key[:KEY_BYTES], header[8:])
