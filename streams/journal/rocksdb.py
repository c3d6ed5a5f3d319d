"""The embedded journal: one partition in RocksDB, synced before every acknowledgement."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby, islice, takewhile
from pathlib import Path
from uuid import uuid4

from keepworth.schemas.events import FORMAT, Barrier, Delete, Erase, Event, Retract, encode_event
from keepworth.streams.journal.base import Record
from keepworth.streams.storage.disk_space import FOR_DELETIONS, FOR_EVENTS, require_room
from keepworth.streams.storage.rocksdb import Rocks, Write, reading

BATCH_RECORDS = 5_000
BATCH_BYTES = 8 << 20
_FETCHED_AT_ONCE = 64
JOURNAL_REMEDY = (
    "Keep this folder, and restore a backup into a new one, or copy what can still be read with "
    "`keepworth salvage NEW_FOLDER`."
)
_RECORD, _END, _IDENTITY = b"r", b"end", b"identity"


class RocksJournal:
    """A key is the position and then the bank's key. Readers see a record only once it is durable."""

    partitions = 1

    def __init__(self, path: Path, on_append: Callable[[Sequence[Event]], None] = lambda _: None) -> None:
        self._on_append = on_append
        self._rocks = Rocks(path, synced=True, remedy=JOURNAL_REMEDY)
        self.audit = self._rocks.audit
        self._end = self._written = int.from_bytes(self._rocks.get(_END) or b"")
        self._lock = threading.Lock()
        if self._rocks.get(_IDENTITY) is None:
            self._store([(_IDENTITY, uuid4().hex.encode())])
        self.identity = (self._rocks.get(_IDENTITY) or b"").decode()

    def append(self, events: Sequence[Event]) -> None:
        deleting = all(isinstance(event, Delete | Erase | Retract) for event in events)
        require_room(self._rocks.path.parent, FOR_DELETIONS if deleting else FOR_EVENTS)
        self._append(events)

    def barrier(self) -> list[int]:
        return [self._append([Barrier(v=FORMAT)])]

    def end(self, partition: int) -> int:
        return self._end

    def read(self, partition: int, after: int, until: int) -> Iterator[tuple[list[Record], int]]:
        while after < until:
            batch, after = self._batch(after, until)
            yield batch, after

    def fetch(self, partition: int, positions: Sequence[int]) -> Iterator[Record]:
        return ((position_of(key), value) for key, value in self._stored(positions))

    def rewrite(self, partition: int, records: Mapping[int, bytes | None]) -> None:
        self._store([(key, records[position_of(key)]) for key, _ in self._stored(sorted(records))])

    def scrub(self, partition: int, positions: range) -> None:
        self._rocks.scrub(key_at(positions.start), key_at(positions.stop))

    def insert(self, stored: Iterator[tuple[bytes, bytes]]) -> None:
        """For a salvage: take another journal's keys and values, in order."""
        while some := list(islice(stored, 1_000)):
            self._end = self._written = max(self._end, position_of(some[-1][0]))
            self._store([*some, (_END, self._end.to_bytes(8))])

    def close(self) -> None:
        self._rocks.close()

    def _store(self, writes: list[Write]) -> None:
        self._rocks.write(writes)
        self._rocks.sync()

    def _stored(self, positions: Sequence[int]) -> Iterator[tuple[bytes, bytes]]:
        """A run of consecutive positions shares a cursor."""
        for _, run in groupby(enumerate(positions), lambda each: each[1] - each[0]):
            wanted = [position for _, position in run]
            for start in range(0, len(wanted), _FETCHED_AT_ONCE):
                yield from self._between(wanted[start], wanted[start : start + _FETCHED_AT_ONCE][-1])

    def _between(self, first: int, last: int) -> list[tuple[bytes, bytes]]:
        stored = self._rocks.scan(_RECORD, key_at(first))
        return list(takewhile(lambda record: position_of(record[0]) <= last, stored))

    def _append(self, events: Sequence[Event]) -> int:
        encoded = [(event.key, encode_event(event)) for event in events]
        with self._lock:
            writes: list[Write] = [
                (key_at(position) + bank, value)
                for position, (bank, value) in enumerate(encoded, self._written + 1)
            ]
            end = self._written + len(encoded)
            self._rocks.write([*writes, (_END, end.to_bytes(8))])
            self._written = end
        self._rocks.sync()  # Outside the lock, so that concurrent appends share it.
        with self._lock:
            self._end = max(self._end, end)
        self._on_append(events)
        return end

    def _batch(self, after: int, until: int) -> tuple[list[Record], int]:
        """Each batch has its own cursor: one left open would keep purged files on disk."""
        batch: list[Record] = []
        size = 0
        for key, value in self._rocks.scan(_RECORD, key_at(after + 1)):
            if (position := position_of(key)) > until:
                break
            batch.append((position, value))
            size += len(value)
            if len(batch) == BATCH_RECORDS or size >= BATCH_BYTES:
                return batch, position
        return batch, until


def stored_end(path: Path, *, thorough: bool) -> int:
    """Where a journal that is not open ends. It raises if the journal is damaged, and changes nothing."""
    with reading(path, synced=True, remedy=f"Nothing was changed. {JOURNAL_REMEDY}") as rocks:
        if rocks is None:
            return 0
        rocks.require_whole(thorough=thorough)
        return int.from_bytes(rocks.get(_END) or b"")


def key_at(position: int) -> bytes:
    return _RECORD + position.to_bytes(8)


def position_of(key: bytes) -> int:
    return int.from_bytes(key[1:9])
