"""Keeps a Qdrant server's index whole: its floors are stored in Kafka, and a damaged one is replaced."""

import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import msgspec

from keepworth.schemas.api.status import PartitionStatus, Problem
from keepworth.schemas.errors import UnavailableError
from keepworth.schemas.settings import FOLD_VERSION, Settings
from keepworth.streams.failures import log
from keepworth.streams.hosts.index_health import CheckedIndex, Condition, Floor, IndexHealth, witnesses_of
from keepworth.streams.index.base import Index, RemoteIndex
from keepworth.streams.index.stamp import require_index_stamp
from keepworth.streams.journal.kafka import KafkaJournal
from keepworth.streams.kafka.config import Part
from keepworth.streams.kafka.group_offsets import GroupOffsets
from keepworth.streams.kafka.intake_topics import IntakeTopics
from keepworth.streams.kafka.journal_source import require_within
from keepworth.streams.kafka.progress import KafkaProgress
from keepworth.streams.models.embedder import Embedder

_decode_note = msgspec.json.Decoder(tuple[str, list[Floor]]).decode


class SharedIndex:
    """The floors are a consumer group's offsets, so a process that starts after a rollback sees it too."""

    def __init__(
        self, settings: Settings, journal: KafkaJournal, index: RemoteIndex, embedder: Embedder
    ) -> None:
        self.health = IndexHealth(index, journal.partitions)
        self.checked = CheckedIndex(index, self.health)
        self._settings, self._journal, self._index, self._embedder = settings, journal, index, embedder
        self._parts = [Part(journal.topic, number) for number in range(journal.partitions)]
        self._offsets = GroupOffsets(journal.cluster, f"{settings.kafka_prefix}.index")
        self._history = f"{journal.identity} {FOLD_VERSION}"  # An upgrade of the fold clears the statuses.
        self._saved: dict[Part, tuple[int, str]] = {}
        self._saving, self._generation = threading.Lock(), ""

    def load_floors(self) -> None:
        """Those past the journal's end are from before it was cut back."""
        committed = self._offsets.committed(self._parts)
        for part, end in self._journal.ends(committed).items():
            position, note = committed[part]
            with suppress(msgspec.DecodeError):  # A tool that resets offsets leaves no note.
                history, floors = _decode_note(note or "")
                if history == self._history and position <= end:
                    self.health.raise_floors(dict(zip(witnesses_of(part.number), floors, strict=True)))

    def save_floors(self, partitions: Iterable[int]) -> None:
        with self._saving:  # Or an older floor could be committed after a newer one.
            noted = {self._parts[number]: self._noted(number) for number in partitions}
            if changed := {part: each for part, each in noted.items() if each != self._saved.get(part)}:
                self._offsets.commit(changed)
                self._saved |= changed

    def heal(self) -> str:
        """For a worker: see that there is an index which can be filled, and return its generation.

        An older copy is dropped, because no write would reach the points that were deleted since.
        """
        from keepworth.streams.index.qdrant_server import drop_server_index

        with suppress(UnavailableError):  # The collection may be missing.
            seen = self.health.look()
            intact = seen.condition in (Condition.WHOLE, Condition.FILLING)
            if intact and seen.origin.generation == self._generation:
                return self._generation
        self._generation = self._stamp()  # It refuses an index that is not ours to drop.
        if self.health.look().condition is Condition.ROLLED_BACK:
            for part, end in self._journal.ends(self._parts).items():
                require_within(part, self.health.floors(part.number)[0].value, end)
            log.warning("The index has lost writes, as after a restore from a copy, so it is dropped.")
            drop_server_index(self._settings)
            self._generation = self._stamp()
        return self._generation

    def clean_up(self, partitions: Iterable[int]) -> None:
        """It falls to the owner of the first partition."""
        if 0 in partitions and self.health.condition is Condition.WHOLE:
            self._index.clean_up(self._settings.kafka_compaction_s)

    def close(self) -> None:
        self._offsets.close()

    def _noted(self, partition: int) -> tuple[int, str]:
        floors = self.health.floors(partition)
        return floors[0].value, msgspec.json.encode([self._history, floors]).decode()

    def _stamp(self) -> str:
        open_shared_index(self._settings, self._embedder).close()
        return require_index_stamp(self._index, self._settings, self._embedder, self._journal)


class SharedProgress(KafkaProgress):
    """A status vouches for the rows before it, so none is written to an index that has lost some."""

    def __init__(
        self,
        journal: KafkaJournal,
        index: Index,
        local_problems: Callable[[], list[Problem]] | None,
        topics: IntakeTopics,
        health: IndexHealth,
    ) -> None:
        super().__init__(journal, index, local_problems, topics)
        self._health = health

    def statuses(self) -> list[PartitionStatus]:
        statuses = super().statuses()
        self._health.note(statuses)
        return statuses

    def problems(self, statuses: Sequence[PartitionStatus], tenant: str | None = None) -> set[str]:
        problems = super().problems(statuses, tenant)
        try:
            self._health.require_whole()
        except UnavailableError as error:
            problems.add(str(error))
        return problems

    def _store(self, status: PartitionStatus) -> None:
        self._health.vouch_for(status)
        super()._store(status)
        self._health.note([status])


def open_shared_index(settings: Settings, embedder: Embedder) -> RemoteIndex:
    """It creates the collection if that is missing."""
    from keepworth.streams.index.qdrant_server import open_server_index

    return open_server_index(settings, embedder.embed(["dimensions"]).shape[1])
