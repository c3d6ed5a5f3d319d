"""The outbox: the keys of rows that the index has yet to get. It is stored in the same write as those rows.

An entry's value is a run of row keys. Its name puts it in one of two lanes:

    counters   "oc" + commit (8 bytes) + serial (4)                        one queue, in the order of commits
    text       "oq" + table (1) + bank (16) + commit + serial + cost (2)   a queue for each table of each bank

A turn or memory that was withdrawn goes in both: the first hides it at once, and the second keeps its writes
in order. What a person has just changed gets a queue of its own, with "!" for its table, which starts at the
front of the tenant's. Entries stay until the index has been synced.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from keepworth.schemas.bank_keys import KEY_BYTES
from keepworth.schemas.stored.tables import ROW_KEY_BYTES, TABLES, bank_of
from keepworth.streams.storage.rocksdb import Rocks, Write, reading

# Embedding takes time in proportion to length, so a row's cost is its size. A slice takes about 0.1 s.
TEXT_SLICE_BYTES = 4_000
_DELETION_BYTES = 32
_COUNTERS, _TEXT, _SYNCED = b"oc", b"oq", b"os"
_URGENT = _TEXT + b"!"
_QUEUE_BYTES = len(_TEXT) + 1 + KEY_BYTES
_COUNTERS_PER_ENTRY = 2_048
_MAX_COUNTERS_TAKEN, _MAX_ENTRIES_TAKEN = 250_000, 20_000
_COUNTER_TABLES, _TEXT_TABLES = (
    {letter for letter, table in TABLES.items() if table.lane == lane} for lane in ("counters", "text")
)


class Entries(NamedTuple):
    """Some entries' names, and the distinct row keys in them."""

    names: list[bytes]
    keys: list[bytes]


class Positions(NamedTuple):
    """How far a tenant has come: its text is in the index, and none of its turns is pending, up to these."""

    indexed: int = 0
    settled: int = 0


class Outbox:
    def __init__(self, rocks: Rocks, tenant_of: Callable[[bytes], str]) -> None:
        self._rocks = rocks
        self._copied: set[bytes] = set()
        self.counters = CounterLane(rocks, self._copied.update)
        self.text = TextLane(rocks, self._copied.update)
        self.text.add((name for name, _ in rocks.scan(_TEXT)), tenant_of, lambda _: Positions())

    def copied(self) -> set[bytes]:
        """The entries whose rows have been written to the index."""
        return self._copied.copy()

    def clear(self, names: set[bytes], synced_position: int = 0) -> None:
        """The index is durable with these entries' rows, and with a status at `synced_position`."""
        if names:
            self._rocks.write([*((name, None) for name in names), (_SYNCED, synced_position.to_bytes(8))])
            self._copied -= names


def stored_synced_position(tables: Path) -> int:
    """For tables that are not open. An index that is behind this lacks rows, and will not be sent them."""
    with reading(tables) as rocks:
        return int.from_bytes((rocks and rocks.get(_SYNCED)) or b"")


def counter_entries(commit: int, rows: Sequence[Write], withdrawn: Collection[bytes]) -> list[Write]:
    keys = [*withdrawn, *(key for key, _ in rows if key[0] in _COUNTER_TABLES)]
    return [
        (_COUNTERS + commit.to_bytes(8) + at.to_bytes(4), b"".join(keys[at : at + _COUNTERS_PER_ENTRY]))
        for at in range(0, len(keys), _COUNTERS_PER_ENTRY)
    ]


def text_entries(commit: int, rows: Sequence[Write], urgent: Collection[bytes] = ()) -> list[Write]:
    queues: dict[bytes, list[Write]] = {}
    for row in rows:
        if row[0][0] in _TEXT_TABLES:
            lane = _URGENT if row[0] in urgent else _TEXT + row[0][:1]
            queues.setdefault(lane + bank_of(row[0]), []).append(row)
    runs = ((queue, keys, cost) for queue, some in queues.items() for keys, cost in _slices(some))
    return [
        (queue + commit.to_bytes(8) + number.to_bytes(4) + min(cost, 0xFFFF).to_bytes(2), keys)
        for number, (queue, keys, cost) in enumerate(runs)
    ]


class CounterLane:
    """For one reader."""

    def __init__(self, rocks: Rocks, on_copied: Callable[[list[bytes]], None]) -> None:
        self._rocks, self._on_copied = rocks, on_copied
        self._start = _COUNTERS

    def take(self, last_commit: int) -> tuple[Entries, bool]:
        """The next entries up to a commit, and whether they reach it. Each key is named once."""
        end = _COUNTERS + (last_commit + 1).to_bytes(8)
        names: list[bytes] = []
        keys: dict[bytes, None] = {}
        with closing(self._rocks.scan(_COUNTERS, self._start)) as entries:
            for name, packed in entries:
                if name >= end:
                    break
                if len(keys) >= _MAX_COUNTERS_TAKEN or len(names) >= _MAX_ENTRIES_TAKEN:
                    return Entries(names, list(keys)), False
                names.append(name)
                keys.update(dict.fromkeys(_unpack(packed)))
        return Entries(names, list(keys)), True

    def done(self, entries: Entries) -> None:
        if entries.names:
            self._start = entries.names[-1] + b"\0"
            self._on_copied(entries.names)


@dataclass(slots=True)
class _Queue:
    start: bytes
    entries: int = 0


@dataclass(slots=True)
class _Commit:
    before: Positions
    entries: int = 0


@dataclass(slots=True)
class _Backlog:
    """One tenant's entries, counted by queue in the order of service, and by commit in the order made."""

    queues: OrderedDict[bytes, _Queue] = field(default_factory=OrderedDict)
    commits: OrderedDict[int, _Commit] = field(default_factory=OrderedDict)


class TextLane:
    """For one reader. The entries stay on disk; memory holds where each queue goes on."""

    def __init__(self, rocks: Rocks, on_copied: Callable[[list[bytes]], None]) -> None:
        self.rows_copied = 0
        self._rocks, self._on_copied = rocks, on_copied
        self._tenants: dict[str, _Backlog] = {}
        self._lock = threading.Lock()

    def __bool__(self) -> bool:
        """Whether any entry waits."""
        return bool(self._tenants)

    def add(
        self, names: Iterable[bytes], tenant_of: Callable[[bytes], str], before: Callable[[str], Positions]
    ) -> None:
        """Note stored entries. `before` says how far a tenant has come when these are its oldest."""
        with self._lock:
            for name in names:
                tenant = tenant_of(name[len(_TEXT) + 1 : _QUEUE_BYTES])
                backlog = self._tenants.get(tenant) or self._tenants.setdefault(tenant, _Backlog())
                queue = backlog.queues.setdefault(name[:_QUEUE_BYTES], _Queue(name))
                queue.entries += 1
                if queue.entries == 1 and name.startswith(_URGENT):
                    backlog.queues.move_to_end(name[:_QUEUE_BYTES], last=False)
                if (commit := _commit_of(name)) not in backlog.commits:
                    backlog.commits[commit] = _Commit(before(tenant))
                backlog.commits[commit].entries += 1

    def behind(self) -> Mapping[str, Positions]:
        """The tenants that have entries, and how far each has come."""
        with self._lock:
            return {
                tenant: next(iter(each.commits.values())).before for tenant, each in self._tenants.items()
            }

    def take(self, tenant: str) -> Entries:
        """One slice of the tenant's entries, from the queues that have waited longest."""
        names: list[bytes] = []
        keys: dict[bytes, None] = {}
        cost = 0
        with self._lock, closing(self._waiting(tenant)) as entries:
            for name, packed in entries:
                cost += int.from_bytes(name[-2:])
                if names and cost > TEXT_SLICE_BYTES:
                    break
                names.append(name)
                keys.update(dict.fromkeys(_unpack(packed)))
        return Entries(names, list(keys))

    def done(self, tenant: str, entries: Entries) -> None:
        with self._lock:
            backlog = self._tenants[tenant]
            for name in entries.names:
                queue, commit = backlog.queues.pop(name[:_QUEUE_BYTES]), backlog.commits[_commit_of(name)]
                if queue.entries > 1:
                    backlog.queues[name[:_QUEUE_BYTES]] = _Queue(name + b"\0", queue.entries - 1)
                commit.entries -= 1
                if not commit.entries:
                    del backlog.commits[_commit_of(name)]
            if not backlog.queues:
                del self._tenants[tenant]
        self.rows_copied += len(entries.keys)
        self._on_copied(entries.names)

    def _waiting(self, tenant: str) -> Generator[tuple[bytes, bytes], None, None]:
        for prefix, queue in self._tenants[tenant].queues.items():
            with closing(self._rocks.scan(prefix, queue.start)) as entries:
                yield from islice(entries, queue.entries)


def _slices(rows: Iterable[Write]) -> Iterator[tuple[bytes, int]]:
    """Runs of packed keys, each with its cost."""
    keys, total = b"", 0
    for key, value in rows:
        cost = len(value) if value else _DELETION_BYTES
        if keys and total + cost > TEXT_SLICE_BYTES:
            yield keys, total
            keys, total = b"", 0
        keys, total = keys + key, total + cost
    yield keys, total


def _unpack(packed: bytes) -> Iterator[bytes]:
    return (packed[start : start + ROW_KEY_BYTES] for start in range(0, len(packed), ROW_KEY_BYTES))


def _commit_of(name: bytes) -> int:
    return int.from_bytes(name[_QUEUE_BYTES : _QUEUE_BYTES + 8])
