"""Follows the partitions that a worker owns, so that each record is applied once and in order.

Our own position decides what comes next. One tail reads all the partitions that keep up. One that does not (a
new owner, a backlog, an error) is read by itself until it has caught up.
"""

import time
from collections.abc import Collection, Generator, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from confluent_kafka import Message

from keepworth.streams.kafka.batch_consumer import Tail
from keepworth.streams.kafka.config import Part

SWEEP_S, BUSY_SWEEP_S = 1.0, 3.0
OPEN_READS = 3

Reading = Generator[tuple[Any, int], None, None]


class Batch(NamedTuple):
    """`records` are in the source's own form. `behind` counts those known to lie past `reached`."""

    part: Part
    records: Any
    reached: int
    behind: int = 0


class Source(Protocol):
    """Some topics, and what is done with their records. It is called from the follower's thread alone."""

    def takes(self, part: Part) -> bool:
        """Whether an assigned partition is one to follow. This alone may be called from any thread."""

    def open(self, part: Part) -> None: ...

    def drop(self, part: Part) -> None: ...

    def position(self, part: Part) -> int: ...

    def sweep(self, parts: Collection[Part]) -> dict[Part, int]:
        """Called at intervals with the partitions owned. Returns where they end.

        A partition whose position has had to start again is left out, so that a read in progress is dropped.
        """

    def read(self, part: Part, after: int, until: int) -> Reading:
        """Batches of records from the batch reader, each with the position that it reaches."""

    def unpack(self, part: Part, messages: list[Message], reached: int) -> Iterable[tuple[Any, int]]:
        """All the messages from the position up to `reached`, in the form that `read` gives."""

    def apply(self, batches: Sequence[Batch]) -> None:
        """Advance each position to `reached`. A batch may be empty."""


class _Feed:
    """`due` is how far the reader should get us, `until` where `reading` stops, `ended` the last end seen."""

    def __init__(self) -> None:
        self.due = 0
        self.ended: int | None = None
        self.reading: Reading | None = None
        self.until = 0

    def stop_reading(self) -> None:
        reading, self.reading = self.reading, None
        if reading:
            reading.close()


class Follower:
    """Intake's or the fold's stage on Kafka. A step with nothing to do waits a moment for a record."""

    def __init__(self, name: str, source: Source, tail: Tail) -> None:
        self.name = name
        self._source, self._tail = source, tail
        self._assigned: frozenset[Part] | None = None
        self._feeds: dict[Part, _Feed] = {}
        self._swept_at = 0.0
        self._reopening = self._busy = False

    def assign(self, parts: Collection[Part]) -> None:
        """From any thread. The next step opens and drops partitions to match."""
        self._assigned = frozenset(filter(self._source.takes, parts))

    def reopen(self) -> None:
        """From any thread. The next step drops every partition, and opens it again."""
        self._reopening = True

    @property
    def in_place(self) -> bool:
        """Whether there is an assignment, and every partition of it is open."""
        return self._assigned == frozenset(self._feeds.copy())

    def step(self) -> bool:
        """Follow the assignment, and apply a batch of new records and of each of a few backlogs."""
        opened = self.take_up()
        if self._feeds and time.monotonic() - self._swept_at >= (BUSY_SWEEP_S if self._busy else SWEEP_S):
            self._sweep()
        positions = {part: self._source.position(part) for part in self._feeds}
        lags = {part: lag for part, at in positions.items() if (lag := self._feeds[part].due - at) > 0}
        self._tail.follow({part: at for part, at in positions.items() if part not in lags})
        try:
            batches = [*self._live(wait=not (lags or opened)), *self._read(lags)]
            self._source.apply(batches)
        except BaseException:
            self.stop_reading()  # A read in progress is now past the position.
            raise
        self._busy = bool(batches)
        return self._busy or opened

    def take_up(self) -> bool:
        """Open and drop partitions to match the assignment. Returns whether one was opened."""
        if self._reopening:
            self._follow_assignment(frozenset())
            self._reopening = False
        return self._assigned is not None and self._follow_assignment(self._assigned)

    def stop_reading(self) -> None:
        for feed in self._feeds.values():
            feed.stop_reading()

    def _follow_assignment(self, assigned: frozenset[Part]) -> bool:
        for part in self._feeds.keys() - assigned:
            self._feeds.pop(part).stop_reading()
            self._source.drop(part)
        gained = sorted(assigned - self._feeds.keys())
        for part in gained:
            self._source.open(part)
            self._feeds[part], self._swept_at = _Feed(), 0.0
        return bool(gained)

    def _sweep(self) -> None:
        """The tail has until the next sweep to deliver what the broker holds at this one."""
        ends = self._source.sweep(self._feeds.keys())
        for part in self._feeds.keys() - ends.keys():
            self._feeds[part].stop_reading()
            self._feeds[part] = _Feed()
        for part, end in ends.items():
            feed = self._feeds[part]
            due = max(feed.due, end if feed.ended is None else feed.ended)
            feed.due, feed.ended = min(due, end), end
        self._swept_at = time.monotonic()

    def _live(self, *, wait: bool) -> list[Batch]:
        return [
            Batch(part, records, stop, reached - stop + behind)
            for part, (messages, reached, behind) in self._tail.poll(wait=wait).items()
            for records, stop in self._source.unpack(part, messages, reached)
        ]

    def _read(self, lags: dict[Part, int]) -> list[Batch]:
        """One batch from each of a few partitions: those being read, and then the least behind."""
        batches = []
        for part in sorted(lags, key=lambda part: (not self._feeds[part].reading, lags[part]))[:OPEN_READS]:
            feed = self._feeds[part]
            if feed.reading is None:
                feed.reading = self._source.read(part, self._source.position(part), feed.due)
                feed.until = feed.due
            records, reached = next(feed.reading)
            if reached == feed.until:
                feed.stop_reading()
            batches.append(Batch(part, records, reached, feed.due - reached))
        return batches
