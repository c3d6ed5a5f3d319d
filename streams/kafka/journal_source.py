"""The fold's side of a worker: journal partitions into local tables."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from confluent_kafka import Message

from keepworth.schemas.errors import ConflictError
from keepworth.streams.index.progress import Progress
from keepworth.streams.journal.kafka import KafkaJournal
from keepworth.streams.kafka.assignment import Batch, Reading
from keepworth.streams.kafka.config import Part
from keepworth.streams.kafka.rewrites import Contents, RewrittenPartition
from keepworth.streams.storage.format_check import REBUILD
from keepworth.streams.storage.scratch import discard
from keepworth.streams.tables.owned import OwnedPartitions
from keepworth.streams.tables.partition import Partition


class JournalSource:
    """`restore` may put a checkpoint in a partition's folder before it is opened."""

    def __init__(
        self,
        partitions: OwnedPartitions,
        journal: KafkaJournal,
        progress: Progress,
        restore: Callable[[int], None],
    ) -> None:
        self._restore = restore
        self._partitions, self._journal, self._progress = partitions, journal, progress
        self._followed: dict[Part, RewrittenPartition] = {}
        self._tidied = False
        self._heartbeat_at = time.monotonic()

    def takes(self, part: Part) -> bool:
        """Partitions that were added to the topic later stay unused."""
        return part.topic == self._journal.topic and part.number < self._journal.partitions

    def open(self, part: Part) -> None:
        self._restore(part.number)
        published = self._progress.statuses()[part.number].position
        end = self._journal.end(part.number)

        def check(partition: Partition) -> None:
            require_within(part, max(partition.head.position, published), end)
            if not partition.matches(lambda position: self._journal.original(part.number, position)):
                raise _rewound(part)
            self._followed[part] = self._journal.follow(part.number, partition.rewrites)

        self._partitions.open(part.number, end, check)

    def drop(self, part: Part) -> None:
        """No erasure would reach the tables of a partition that is not ours, so they cannot be kept."""
        del self._followed[part]
        self._partitions.release(part.number)
        self._journal.unfollow(part.number)
        self._discard(self._partitions.folder / str(part.number))

    def position(self, part: Part) -> int:
        return self._partitions[part.number].head.position

    def sweep(self, parts: Collection[Part]) -> dict[Part, int]:
        if not self._tidied:  # Some partitions may have gone elsewhere while we were down.
            ours = {str(part.number) for part in parts}
            for path in list(self._partitions.folder.iterdir()):
                if path.is_dir() and path.name not in ours:
                    self._discard(path)
            self._tidied = True
        if time.monotonic() - self._heartbeat_at > self._journal.heartbeat_s:
            self._journal.heartbeat(part.number for part in parts)
            self._heartbeat_at = time.monotonic()
        ends = self._journal.ends(parts)
        for part, end in ends.items():
            require_within(part, self.position(part), end)
        return ends

    def read(self, part: Part, after: int, until: int) -> Reading:
        return self._followed[part].read(after, until)

    def unpack(self, part: Part, messages: list[Message], reached: int) -> Iterator[tuple[Contents, int]]:
        return self._followed[part].unpack(messages, self.position(part), reached)

    def apply(self, batches: Sequence[Batch]) -> None:
        """A former owner that wakes in mid-purge may write back text that was deleted since it stopped."""
        for part, (records, rewrites), reached, behind in batches:
            suspect = [each for each in rewrites if each.writer != self._journal.writer and not each.removes]
            self._partitions[part.number].apply(records, reached, behind, suspect)

    def _discard(self, folder: Path) -> None:
        discard(folder, self._partitions.folder.parent)


def require_within(part: Part, position: int, end: int) -> None:
    if position > end:
        raise _rewound(part)


def _rewound(part: Part) -> ConflictError:
    return ConflictError(
        f"Partition {part.number} of {part.topic} has lost records that were already folded, as after "
        f"a restore from backup; stop the workers and run `{REBUILD}`."
    )
