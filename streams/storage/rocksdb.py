"""What the journal and the tables need from RocksDB."""

import os
import threading
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import islice
from pathlib import Path

import rocksdict

from keepworth.schemas.errors import ConflictError, DamagedError, KeepworthError, UnavailableError
from keepworth.streams.storage.damage import DurableCount, note_damage
from keepworth.streams.storage.disk_space import FOR_ROWS, FOR_VECTORS, require_room

Write = tuple[bytes, bytes | None]
RESTART_REMEDY = "Restart Keepworth, and it is built again from the journal."
# Each write replaces the key that numbers the last one, and the first also leaves number 0. So if a stretch
# of writes is lost, as with the end of a MANIFEST, other numbers than 0 and the latest are found.
_NUMBER, _FIRST_ROW = b"\0", b"\1"
_AUDITED_ROWS = 2_000
_SIGNS_OF_DAMAGE = ("Corruption", "NotFound", "No such file", "does not exist", "Not implemented")
_BLOCK_CACHE = rocksdict.Cache(48 << 20)  # One for the process, however many partitions it owns.


class _Threads:
    """All stores share RocksDB's background threads. A forked child lacks them, and would wait for ever."""

    def __init__(self) -> None:
        self.users: set[Path] = set()
        self.started = self.lost = False

    def before_fork(self) -> None:
        """End the threads if no store is open. The next store to open, in either process, starts new ones."""
        if self.started and not self.users:
            pools, self.started = rocksdict.Env(), False
            pools.set_low_priority_background_threads(0)
            pools.set_high_priority_background_threads(0)
            time.sleep(0.05)  # RocksDB has no way to wait for them.

    def in_child(self) -> None:
        self.lost = bool(self.users)


_threads = _Threads()
os.register_at_fork(before=_threads.before_fork, after_in_child=_threads.in_child)


class Rocks:
    """A store of bytes whose writes are atomic batches. Once it has found damage it takes no more.

    A write is durable after `sync`. A store that is `synced` after each write may lose none of its log.
    Opening a damaged store for writing can delete its files, so `require_sound` comes first.
    """

    def __init__(
        self, path: Path, *, synced: bool, read_only: bool = False, remedy: str = RESTART_REMEDY
    ) -> None:
        if _threads.lost:
            raise ConflictError(
                "This process was forked while a data folder was open, so it cannot open one; "
                "close that first, or start processes with `spawn`."
            )
        self.path, self._read_only, self._remedy = path, read_only, remedy
        self._damage: str | None = None
        self._audited, self._manifest = _FIRST_ROW, ("", 0)
        self._writing, self._syncing = threading.Lock(), threading.Lock()
        access = rocksdict.AccessType.read_only(False) if read_only else rocksdict.AccessType.read_write()
        _threads.started = True
        with self._reported():
            self._db = rocksdict.Rdict(str(path), _options(synced), access_type=access)
            cursor = self._db.iter()
            cursor.seek_for_prev(_FIRST_ROW)
            cursor.status()
            self._written = self._synced = int.from_bytes(cursor.key()) if cursor.valid() else 0
        if not read_only:
            self._durable = DurableCount(path)
            self._durable.record(self._written)
            _threads.users.add(path)

    def get(self, key: bytes) -> bytes | None:
        try:
            return self._db.get(key)
        except Exception as error:
            raise self._failure(error) from error

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        with self._reported():
            return self._db.get(keys)  # type: ignore[return-value, arg-type]

    def scan(self, prefix: bytes, start: bytes = b"") -> Generator[tuple[bytes, bytes], None, None]:
        try:
            cursor = self._db.iter()
            cursor.seek(start or prefix or _FIRST_ROW)
            while cursor.valid() and (key := cursor.key()).startswith(prefix):
                yield key, cursor.value()
                cursor.next()
            cursor.status()
        except Exception as error:
            raise self._failure(error) from error

    def write(self, writes: Iterable[Write]) -> None:
        """Apply all of the puts and deletions (a value of None), or none of them."""
        if self._damage:
            raise self._damaged(self._damage)
        require_room(self.path, FOR_ROWS)
        batch = rocksdict.WriteBatch(raw_mode=True)
        put, delete = batch.put, batch.delete
        for key, value in writes:
            if value is None:
                delete(key)
            else:
                put(key, value)
        with self._writing, self._reported():
            last = _NUMBER + self._written.to_bytes(8)
            if self._written:
                delete(last)
            else:
                put(last, b"")
            put(_NUMBER + (self._written + 1).to_bytes(8), b"")
            self._db.write(batch)
            self._written += 1

    def sync(self) -> None:
        """Callers that wait together share one sync. Unlike a write with `sync` set, it releases the GIL."""
        wanted = self._written
        with self._syncing, self._reported():
            if self._synced < wanted:
                written = self._written
                self._db.flush_wal(True)
                self._durable.record(written)
                self._synced = written

    def flush(self) -> None:
        """Move recent writes from memory to a file."""
        with self._reported():
            self._db.flush()

    def scrub(self, first: bytes | None = None, last: bytes | None = None) -> None:
        """Rewrite the files of a key range, so that deleted values leave the disk."""
        options = rocksdict.CompactOptions()
        options.set_bottommost_level_compaction(rocksdict.BottommostLevelCompaction.force())
        self.flush()
        with self._reported():
            files = self._db.live_files()
        # Old files go only once the new ones are written.
        rewritten = [
            f for f in files if f["end_key"] >= (first or b"") and (not last or f["start_key"] <= last)
        ]
        require_room(self.path, FOR_VECTORS + sum(file["size"] for file in rewritten), "a purge")
        with self._reported():
            self._db.compact_range(first, last, options)

    def copy_to(self, path: Path) -> None:
        """Make a new folder that opens as this store stands now. Its large files are hard links."""
        with self._reported():
            rocksdict.Checkpoint(self._db).create_checkpoint(str(path))

    def audit(self) -> None:
        """Check that the files are still there, and the checksums of the next rows."""
        if self._damage:
            raise self._damaged(self._damage)
        with self._reported():
            self._require_files()
            self._audited = self._read_rows(self._audited, _AUDITED_ROWS) or _FIRST_ROW

    def require_whole(self, *, thorough: bool) -> None:
        """Raise if any durable write is missing. `thorough` also reads every row, and so every checksum."""
        if self._written < (durable := DurableCount.read(self.path)):
            raise self._damaged(f"it holds {self._written:,} of the {durable:,} writes that it had stored")
        numbers = [int.from_bytes(key) for key, _ in islice(self.scan(_NUMBER), 3)]
        if numbers not in ([], [0, self._written]):
            raise self._damaged("some of its earlier writes are missing")
        if not numbers and any(self.path.glob("*.sst")) and next(self.scan(b""), None) is None:
            raise self._damaged("its MANIFEST names none of its data files")
        if thorough:
            with self._reported():
                self._read_rows(_FIRST_ROW, None)

    def close(self) -> None:
        if not self._read_only:
            _threads.users.discard(self.path)
            self._durable.close()
        with self._reported():
            while not self._closed():
                time.sleep(0.01)

    def _closed(self) -> bool:
        """rocksdict refuses while another thread is in a call, such as a compaction, and keeps its lock."""
        try:
            self._db.close()
        except RuntimeError as error:
            if "borrowed" not in str(error):
                raise
            return False
        return True

    def _read_rows(self, start: bytes, limit: int | None) -> bytes | None:
        """Returns the key at which to go on. The cache is spared, and would hide the files' state."""
        uncached = rocksdict.ReadOptions()
        uncached.fill_cache(False)  # type: ignore[call-arg]
        cursor = self._db.iter(uncached)
        cursor.seek(start)
        for _ in islice(iter(cursor.valid, False), limit):
            cursor.next()
        cursor.status()
        return cursor.key() if cursor.valid() else None

    def _require_files(self) -> None:
        """RocksDB goes on using a file that was cut or deleted, and would only miss it at the next start."""
        name = (self.path / "CURRENT").read_text(errors="replace").strip()
        size = (self.path / name).stat().st_size
        if name == self._manifest[0] and size < self._manifest[1]:
            raise self._damaged(f"{name} was cut")
        self._manifest = name, size
        for file in self._db.live_files():
            with suppress(FileNotFoundError):
                if (self.path / file["name"].lstrip("/")).stat().st_size == file["size"]:
                    continue
            if any(file["name"] == live["name"] for live in self._db.live_files()):  # Not just compacted.
                raise self._damaged(f"{file['name'].lstrip('/')} was cut or deleted")

    @contextmanager
    def _reported(self) -> Iterator[None]:
        try:
            yield
        except KeepworthError:
            raise
        except Exception as error:
            raise self._failure(error) from error

    def _failure(self, error: Exception) -> KeepworthError:
        """rocksdict raises nothing more specific than `Exception`."""
        if any(sign in str(error) for sign in _SIGNS_OF_DAMAGE):
            return self._damaged(" ".join(str(error).split()))
        return UnavailableError(f"RocksDB failed in {self.path}: {error}")

    def _damaged(self, reason: str) -> DamagedError:
        self._damage = reason
        if not self._read_only:
            note_damage(self.path)
        return DamagedError(f"{self.path} is damaged ({reason}). {self._remedy}", reason)


@contextmanager
def reading(path: Path, *, synced: bool = False, remedy: str = RESTART_REMEDY) -> Iterator[Rocks | None]:
    """A store that is not open, with no change to its files; or None if nothing was ever written to it."""
    if DurableCount.read(path) or any(f.stat().st_size for f in [*path.glob("*.sst"), *path.glob("*.log")]):
        with closing(Rocks(path, synced=synced, read_only=True, remedy=remedy)) as rocks:
            yield rocks
    else:
        yield None


def require_sound(path: Path, *, thorough: bool) -> None:
    with reading(path) as rocks:
        if rocks:
            rocks.require_whole(thorough=thorough)


def _options(synced: bool) -> rocksdict.Options:
    blocks = rocksdict.BlockBasedOptions()
    blocks.set_bloom_filter(10, False)  # Most reads ask whether an id is new, and it is.
    blocks.set_block_cache(_BLOCK_CACHE)
    blocks.set_cache_index_and_filter_blocks(False)
    options = rocksdict.Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_block_based_table_factory(blocks)
    options.set_compression_type(rocksdict.DBCompressionType.lz4())
    options.set_write_buffer_size(16 << 20)
    options.set_memtable_prefix_bloom_ratio(0.1)
    options.set_memtable_whole_key_filtering(True)
    options.set_keep_log_file_num(2)
    if synced:  # By default, RocksDB drops all that follows a damaged record in its log.
        options.set_wal_recovery_mode(rocksdict.DBRecoveryMode.tolerate_corrupted_tail_records())
    return options
