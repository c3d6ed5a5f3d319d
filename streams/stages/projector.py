"""The projector: three stages that copy changed rows from each partition's outbox to the index.

`TextProjector` embeds turns and memories, which is slow. `CounterProjector` copies all that needs no
embedding, such as whatever was just forgotten. `IndexSync` clears the outbox once the index is durable.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from keepworth.schemas.api.status import HEARTBEAT_S
from keepworth.schemas.stored.tables import BANKS, bank_of
from keepworth.streams.index import listings
from keepworth.streams.index.base import Index
from keepworth.streams.index.points import current_points
from keepworth.streams.index.progress import Progress
from keepworth.streams.models.embedder import Embedder
from keepworth.streams.tables.owned import OwnedPartitions, unless_closed
from keepworth.streams.tables.partition import Partition, Snapshot

SYNC_EVERY_S = 5.0
_COUNTERS_PER_WRITE = 256  # A write holds up recall, so it must be short.
_DEEP_BACKLOG_RECORDS, _COSTLY_ROWS, _IMPORT_LULL_S = 4_000, 2_500, 1.0


class _Projector:
    def __init__(self, partitions: OwnedPartitions, index: Index, embedder: Embedder) -> None:
        self._partitions, self._index, self._embedder = partitions, index, embedder
        self._writing = threading.Lock()

    def finish_write(self) -> None:
        """Wait for the write in progress, which may hold rows that have since been erased."""
        with self._writing:
            pass

    def _project(self, partition: Partition, keys: Sequence[bytes]) -> bool:
        """False if a long turn is only partly embedded so far."""
        with self._writing:
            version = partition.head.position  # Before the rows are read, like that of the points.
            points, gone, complete = current_points(partition, keys, self._index, self._embedder)
            if points:
                self._index.upsert(points)
            if gone:
                self._index.delete(gone, version)
        return complete


class TextProjector(_Projector):
    """Tenants take turns, a slice each, so that one's import delays another by a slice and no more."""

    name = "text"

    def __init__(self, partitions: OwnedPartitions, index: Index, embedder: Embedder) -> None:
        super().__init__(partitions, index, embedder)
        self._queue: deque[tuple[str, Partition]] = deque()
        self._served: dict[str, int] = {}  # The partition that each tenant of the latest pass had.

    def step(self) -> bool:
        if not self._queue:
            self._plan_pass()
        if not self._queue:
            return False
        tenant, partition = self._queue.popleft()
        with unless_closed(partition):
            entries = partition.outbox.text.take(tenant)
            # Recall searches only what a bank's row says that it has, and the counters may be pausing.
            banks = {BANKS.key(bank_of(key)) for key in entries.keys}
            if self._project(partition, [*entries.keys, *banks]):
                partition.outbox.text.done(tenant, entries)
        return True

    def _plan_pass(self) -> None:
        """One slice for each waiting tenant, newcomers first, from the next of its partitions."""
        waiting: dict[str, list[Partition]] = {}
        for partition in self._partitions.ready():
            for tenant in partition.outbox.text.behind():
                waiting.setdefault(tenant, []).append(partition)
        for tenant in sorted(waiting, key=self._served.__contains__):
            later = (each for each in waiting[tenant] if each.number > self._served.get(tenant, -1))
            self._queue.append((tenant, next(later, waiting[tenant][0])))
        self._served = {tenant: partition.number for tenant, partition in self._queue}


@dataclass
class _CounterLane:
    """The snapshot that the index has `reached`, and the one that it is being brought to."""

    reached: Snapshot
    target: Snapshot | None = None
    stepped_at: float = 0.0
    copied: int = 0


class CounterProjector(_Projector):
    """It also publishes each partition's status, which is what callers wait on."""

    name = "counters"

    def __init__(
        self,
        partitions: OwnedPartitions,
        index: Index,
        embedder: Embedder,
        progress: Progress,
        *,
        has_model: bool,
    ) -> None:
        super().__init__(partitions, index, embedder)
        self._progress, self._has_model = progress, has_model
        self._lanes: WeakKeyDictionary[Partition, _CounterLane] = WeakKeyDictionary()

    def step(self) -> bool:
        worked = False
        for partition in self._partitions.ready():
            lane = self._lanes.setdefault(partition, _CounterLane(Snapshot()))
            if not _may_wait(partition, lane):
                with unless_closed(partition):
                    worked |= self._advance(partition, lane)
                    self._progress.publish(replace(partition.status(lane.reached), has_model=self._has_model))
                lane.stepped_at = time.monotonic()
        return worked

    def _advance(self, partition: Partition, lane: _CounterLane) -> bool:
        if partition.head == lane.reached.head:
            return False
        target = lane.target = lane.target or partition.snapshot()
        entries, finished = partition.outbox.counters.take(target.head.commits)
        for start in range(0, len(entries.keys), _COUNTERS_PER_WRITE):
            self._project(partition, entries.keys[start : start + _COUNTERS_PER_WRITE])
        partition.outbox.counters.done(entries)
        lane.copied = len(entries.keys)
        if finished:
            lane.reached, lane.target = target, None
        return True


def _may_wait(partition: Partition, lane: _CounterLane) -> bool:
    """While the fold drains a backlog the same rows change again and again, so they are copied less often."""
    if max(partition.withdrawn_position, partition.awaited_position) > lane.reached.head.position:
        return False
    # An import that is paced by the fold leaves little behind, but its batches are as large as a backlog's.
    size, age_s = partition.last_batch[0], time.monotonic() - partition.last_batch[1]
    importing = lane.copied >= _COSTLY_ROWS and age_s < _IMPORT_LULL_S
    depth = max(partition.behind, size * importing) / _DEEP_BACKLOG_RECORDS
    pause_s = HEARTBEAT_S if depth >= 1 else depth  # Under a second for a shallow backlog.
    return time.monotonic() - lane.stepped_at < pause_s


class IndexSync:
    """The index may lose unsynced writes in a crash, so until this step the outbox can repeat them.

    `record_progress` notes elsewhere how far the index has come, so that a later loss of those writes shows.
    """

    name = "sync"

    def __init__(
        self, partitions: OwnedPartitions, index: Index, record_progress: Callable[[], None]
    ) -> None:
        self._partitions, self._index, self._record_progress = partitions, index, record_progress

    def step(self) -> bool:
        """Always says that it is idle, since a sync is costly and the next should wait for its interval."""
        copied = {partition: partition.outbox.copied() for partition in self._partitions.ready()}
        if any(copied.values()):
            reached = {number: status.position for number, status in listings.statuses(self._index).items()}
            self._index.sync()
            self._record_progress()
            for partition, names in copied.items():
                with unless_closed(partition):
                    partition.outbox.clear(names, reached.get(partition.number, 0))
        return False
