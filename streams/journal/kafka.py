"""The journal as a compacted topic.

An event's key is its bank's key and a part that is unique, so compaction removes only what a purge has
rewritten (`kafka.rewrites`). The first record says how many partitions the journal began with: any added
later stay unused, because a bank's events must never move.
"""

import os
import re
import time
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import count
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory

from keepworth.schemas.bank_keys import partition_of
from keepworth.schemas.errors import ConflictError, UnavailableError
from keepworth.schemas.events import FORMAT, Barrier, Event, encode_event
from keepworth.streams.journal.base import Record
from keepworth.streams.journal.rewrite_index import RewriteIndex
from keepworth.streams.kafka.admin import Cluster
from keepworth.streams.kafka.batch_consumer import BatchConsumer
from keepworth.streams.kafka.config import Part
from keepworth.streams.kafka.producer import Outgoing, Sender
from keepworth.streams.kafka.rewrites import RewrittenPartition, is_event, rewrite_record
from keepworth.streams.storage.rocksdb import Rocks

RECHECK_S, CHECK_WAIT_S = 2.0, 0.5
BRIEF_WAIT_S = 0.9
MAX_SILENCE_S = 300
_BARRIER = encode_event(Barrier(v=FORMAT))
_ORIGIN = re.compile(rb"keepworth/(\d+)/partitions/(\d+)/.*", re.DOTALL)


class KafkaJournal:
    """`writer` is a random id in this object's records, which tells our rewrites from a former owner's."""

    def __init__(self, cluster: Cluster) -> None:
        settings = cluster.settings
        self.cluster = cluster
        self.topic = f"{settings.kafka_prefix}.journal"
        self.heartbeat_s = min(MAX_SILENCE_S, settings.kafka_compaction_s)
        found = cluster.ensure_compacted(self.topic)
        self.identity = found.id
        self._checked_at, self._replaced = time.monotonic(), False
        self.writer, self._serials = os.urandom(10), count()
        self.written: dict[int, int] = {}  # How far its latest write to each partition reached.
        self._followed: dict[int, RewrittenPartition] = {}
        with ExitStack() as resources:
            self._sender = resources.enter_context(closing(Sender(settings, cluster.wait_s)))
            self.reader = resources.enter_context(closing(BatchConsumer(settings)))
            self.partitions = self._original_partitions(found.partitions)
            self._resources = resources.pop_all()

    def append(self, events: Sequence[Event]) -> None:
        self.written |= self.send(self._records(events))

    def append_briefly(self, events: Sequence[Event]) -> None:
        """For a recall: it raises within a second, though the events may still be stored after that."""
        self._require_same_topic(ask=False)
        self._sender.send(self._records(events), BRIEF_WAIT_S)

    def barrier(self) -> list[int]:
        """Barriers share a key, so compaction keeps only the latest, which covers the others."""
        reached = self.send([(self.topic, n, b"barrier", _BARRIER) for n in range(self.partitions)])
        return [reached[number] for number in range(self.partitions)]

    def end(self, partition: int) -> int:
        part = Part(self.topic, partition)
        return self.ends([part])[part]

    def ends(self, parts: Collection[Part]) -> dict[Part, int]:
        self._require_same_topic()
        return self.cluster.ends(parts)

    def read(self, partition: int, after: int, until: int) -> Generator[tuple[list[Record], int], None, None]:
        if after < until:
            with self._rewritten(partition, after) as rewritten:
                rewritten.look_ahead()
                with closing(rewritten.read(after, until)) as batches:
                    yield from ((contents.records, reached) for contents, reached in batches)

    def fetch(self, partition: int, positions: Sequence[int]) -> Iterator[Record]:
        return ((position, value) for position, _, value in self._keyed(partition, positions))

    def rewrite(self, partition: int, records: Mapping[int, bytes | None]) -> None:
        part = Part(self.topic, partition)
        keys = [(position, key) for position, key, _ in self._keyed(partition, sorted(records))]
        self.send([rewrite_record(part, at, key, records[at], self.writer) for at, key in keys])

    def original(self, partition: int, position: int) -> bytes | None:
        """The event first written at a position, unless compaction has taken it."""
        values = [message.value() for message in self.reader.fetch(Part(self.topic, partition), [position])]
        return next(filter(is_event, values), None)

    def follow(self, partition: int, index: RewriteIndex) -> RewrittenPartition:
        """For its owner. Until `unfollow`, reads use this index and make none of their own."""
        self._followed[partition] = self._view(partition, index)
        return self._followed[partition]

    def unfollow(self, partition: int) -> None:
        self._followed.pop(partition, None)

    def scrub(self, partition: int, positions: range) -> None:
        """The bytes go when the broker compacts the segments."""
        self.heartbeat([partition])

    def heartbeat(self, partitions: Iterable[int]) -> None:
        """Kafka never compacts the active segment, and closes an old one only when something is written."""
        self.send([(self.topic, number, b"heartbeat", None) for number in partitions])

    def send(self, records: Sequence[Outgoing]) -> dict[int, int]:
        self._require_same_topic()
        return self._sender.send(records)

    def close(self) -> None:
        self._resources.close()

    def _records(self, events: Sequence[Event]) -> list[Outgoing]:
        records: list[Outgoing] = []
        for event, serial in zip(events, self._serials, strict=False):
            bank = event.key
            key = bank + self.writer + serial.to_bytes(6)
            records.append((self.topic, partition_of(bank, self.partitions), key, encode_event(event)))
        return sorted(records, key=itemgetter(1))  # A partition's records then travel in one request.

    def _keyed(self, partition: int, positions: Sequence[int]) -> Iterator[tuple[int, bytes, bytes]]:
        if positions:
            with self._rewritten(partition, positions[0] - 1) as rewritten:
                yield from rewritten.fetch(positions)

    @contextmanager
    def _rewritten(self, partition: int, after: int) -> Iterator[RewrittenPartition]:
        """A view that is right for the records past `after`."""
        if followed := self._followed.get(partition):
            yield followed
            return
        with (
            TemporaryDirectory(prefix="keepworth-rewrites-") as scratch,
            closing(Rocks(Path(scratch), synced=False)) as rocks,
        ):
            yield self._view(partition, RewriteIndex(rocks, after))

    def _view(self, partition: int, index: RewriteIndex) -> RewrittenPartition:
        return RewrittenPartition(
            self.reader, Part(self.topic, partition), index, partial(self.end, partition)
        )

    def _require_same_topic(self, *, ask: bool = True) -> None:
        """A check that gets no answer is left for later, since the partition's own leader may well be up.

        With every broker down it raises instead, which is sooner than a write would.
        """
        cut_off = self._sender.cut_off
        if ask and (cut_off or time.monotonic() - self._checked_at >= RECHECK_S):
            self._checked_at = time.monotonic()
            try:
                found = self.cluster.describe(self.topic, RECHECK_S if cut_off else CHECK_WAIT_S)
                self._replaced, self._sender.cut_off = found is None or found.id != self.identity, False
            except UnavailableError:
                if cut_off:
                    raise
        if self._replaced:
            raise ConflictError(f"The topic {self.topic} was deleted while in use; restart Keepworth.")

    def _original_partitions(self, now: int) -> int:
        if self.end(0) == 0:
            key = b"keepworth/%d/partitions/%d/%s" % (FORMAT, now, self.writer)
            self.send([(self.topic, 0, key, _BARRIER)])
        first = Part(self.topic, 0)
        whole = self.cluster.starts([first])[first] == 0
        messages = [m for batch, _ in self.reader.read(first, 0, 1) for m in batch] if whole else []
        origin = _ORIGIN.fullmatch(messages[0].key() or b"") if messages else None
        if origin is None:
            raise ConflictError(
                f"The topic {self.topic} has lost its first records, or is not a Keepworth journal; "
                "restore it, or choose another kafka_prefix."
            )
        if int(origin[1]) > FORMAT:
            raise ConflictError(f"The topic {self.topic} is from a newer Keepworth; upgrade this one.")
        settings, partitions = self.cluster.settings, int(origin[2])
        if "partitions" in settings.model_fields_set and settings.partitions != partitions:
            raise ConflictError(
                f"The journal has partitions={partitions} (now {settings.partitions}); set that back, "
                "or `keepworth export` it and `keepworth ingest` that under another kafka_prefix."
            )
        return partitions
