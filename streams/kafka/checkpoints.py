"""Checkpoints: copies of each partition's tables in Kafka, so that a new owner folds only what came after.

A checkpoint is RocksDB's own files at one commit, so it has the outbox and the unfinished purges too.

1. The chunks that the topic lacks are written.
2. The manifest is written. From here a restore finds this checkpoint, and until here the one before.
3. Every other key gets a tombstone, whoever wrote it.

A purge takes these steps after it has scrubbed the files and before it counts as complete. The owner also
takes them whenever another has written to the topic, such as a former owner that was frozen. A checkpoint
that lacks a chunk is never restored, so the worst that two writers can cause is a fold from the start.
"""

import shutil
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import msgspec

from keepworth.schemas.errors import DamagedError, UnavailableError
from keepworth.streams import metrics
from keepworth.streams.failures import log
from keepworth.streams.journal.kafka import KafkaJournal
from keepworth.streams.kafka.checkpoint_topic import (
    CHUNK_BYTES,
    MANIFEST,
    CheckpointLog,
    Chunk,
    Manifest,
    chunk_key,
)
from keepworth.streams.kafka.config import Part
from keepworth.streams.storage.files import sync_path
from keepworth.streams.storage.scratch import discard
from keepworth.streams.tables.owned import OwnedPartitions, unless_closed
from keepworth.streams.tables.partition import Partition, stored_position

CHECK_EVERY_S = 2.0
EVERY_RECORDS = 20_000
FAR_BEHIND_RECORDS = 100_000
# What was replaced fills the brokers' disks until it is compacted, so a partition's uploads are paced.
UPLOAD_BYTES_PER_S = 1 << 20
BURST_S = MAX_PAUSE_S = 600.0


@dataclass
class _Saved:
    """What an owner knows of one partition's checkpoint. `chunks` has the keys of files that never change."""

    topic_id: str
    log: CheckpointLog
    position: int = 0
    time: float | None = None
    paused_until: float = float("-inf")
    chunks: dict[str, list[bytes]] = field(default_factory=dict)


def topic_name(journal: KafkaJournal) -> str:
    return f"{journal.cluster.settings.kafka_prefix}.checkpoints"


class CheckpointStage:
    """With no `stamp` it keeps no checkpoints, and only removes those that others have left."""

    name = "checkpoint"

    def __init__(self, partitions: OwnedPartitions, journal: KafkaJournal, stamp: dict[str, Any] | None):
        self._partitions, self._journal, self.stamp = partitions, journal, stamp
        self._topic = topic_name(journal)
        self._saved: WeakKeyDictionary[Partition, _Saved] = WeakKeyDictionary()
        self._saving = threading.Lock()
        self._ensure_topic()

    def step(self) -> bool:
        """Always says that it is idle. Its writes also let Kafka close and compact the topic's segments.

        Files that await a purge are left to it: they may hold text that an earlier owner has already purged.
        """
        topic_id = self._ensure_topic()
        clean = {Part(self._topic, p.number): p for p in self._partitions.ready() if not p.awaits_purge}
        for part, end in self._journal.cluster.ends(clean).items():
            partition = clean[part]
            with self._saving, unless_closed(partition):
                saved = self._saved_of(partition, topic_id)
                if end > saved.log.position or self._is_due(partition, saved):
                    self._save(partition, saved)
        return False

    def replace(self, partition: Partition) -> None:
        """Leave nothing in the topic, but for compaction, that the partition's files no longer hold."""
        with self._saving:
            self._save(partition, self._saved_of(partition, self._ensure_topic()))

    def restore(self, number: int) -> None:
        """Before a partition is opened: put its checkpoint in the place of tables that are far behind it."""
        folder, draft = self._partitions.folder / str(number), self._partitions.folder / "restoring"
        source = CheckpointLog(self._journal, Part(self._topic, number))
        self._ensure_topic()
        manifest = source.manifest() if self.stamp else None
        if manifest is None or manifest.stamp != self.stamp:
            return
        if folder.exists() and manifest.position - stored_position(folder) < FAR_BEHIND_RECORDS:
            return
        shutil.rmtree(draft, ignore_errors=True)
        try:
            if _download(source, manifest, draft) and _opens_at(draft, manifest.position):
                discard(folder, self._partitions.folder.parent)
                draft.rename(folder)
                metrics.CHECKPOINTS.labels("restored").inc()
            else:
                metrics.CHECKPOINTS.labels("broken").inc()
                log.warning("The checkpoint of partition %d is not whole, so the journal is folded.", number)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _ensure_topic(self) -> str:
        """It holds nothing that the journal does not, so one that was deleted is simply made again."""
        return self._journal.cluster.ensure_compacted(self._topic, self._journal.partitions).id

    def _saved_of(self, partition: Partition, topic_id: str) -> _Saved:
        saved = self._saved.get(partition)
        if saved is None or saved.topic_id != topic_id:
            part = Part(self._topic, partition.number)
            saved = self._saved[partition] = _Saved(topic_id, CheckpointLog(self._journal, part))
        return saved

    def _is_due(self, partition: Partition, saved: _Saved) -> bool:
        now = time.monotonic()
        if now < saved.paused_until:
            return False
        if saved.time is None or now - saved.time >= self._journal.heartbeat_s:
            return True
        return bool(self.stamp) and partition.head.position - saved.position >= EVERY_RECORDS

    def _save(self, partition: Partition, saved: _Saved) -> None:
        """While uploads are paused it withdraws the checkpoint, but keeps the chunks for the next."""
        topic = saved.log
        topic.catch_up()
        with partition.copied() as (folder, position):
            files = {path.name: _chunk_keys(path, saved) for path in folder.iterdir()} if self.stamp else {}
            saved.chunks = {name: keys for name, keys in files.items() if name.endswith(".sst")}
            if self.stamp and time.monotonic() >= saved.paused_until:
                for name, keys in files.items():
                    _upload(folder / name, keys, saved)
                chunks = {name: [Chunk(key, topic.live[key]) for key in keys] for name, keys in files.items()}
                topic.put(MANIFEST, msgspec.msgpack.encode(Manifest(self.stamp, position, chunks)))
                saved.position = position
                metrics.CHECKPOINTS.labels("saved").inc()
            else:
                metrics.CHECKPOINTS.labels("withdrawn").inc(MANIFEST in topic.live)
                topic.remove([MANIFEST])
        topic.remove(topic.live.keys() - {MANIFEST, *(key for keys in files.values() for key in keys)})
        saved.time = time.monotonic()


def _chunk_keys(path: Path, saved: _Saved) -> list[bytes]:
    return saved.chunks.get(path.name) or [chunk_key(data) for data in _chunks(path)]


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while data := file.read(CHUNK_BYTES):
            yield data


def _upload(path: Path, keys: list[bytes], saved: _Saved) -> None:
    if all(key in saved.log.live for key in keys):
        return
    for key, data in zip(keys, _chunks(path), strict=True):
        if key not in saved.log.live:
            saved.log.put(key, data)
            now = time.monotonic()
            paid_at = max(saved.paused_until, now - BURST_S) + len(data) / UPLOAD_BYTES_PER_S
            saved.paused_until = min(paid_at, now + MAX_PAUSE_S)


def _download(source: CheckpointLog, manifest: Manifest, folder: Path) -> bool:
    """Returns whether every chunk was there."""
    folder.mkdir()
    paths = {folder / Path(name).name: chunks for name, chunks in manifest.files.items()}
    places: dict[bytes, list[tuple[Path, int]]] = defaultdict(list)
    for path, chunks in paths.items():
        path.touch()
        for number, chunk in enumerate(chunks):
            places[chunk.key].append((path, number * CHUNK_BYTES))
    for key, data in source.chunks([chunk for chunks in paths.values() for chunk in chunks]):
        for path, start in places.pop(key, ()):
            with path.open("r+b") as file:
                file.seek(start)
                file.write(data)
    for path in paths:  # RocksDB takes its files to be durable.
        sync_path(path)
    return not places


def _opens_at(folder: Path, position: int) -> bool:
    try:
        return stored_position(folder) == position
    except (UnavailableError, DamagedError):  # As when a newer RocksDB wrote it.
        return False
