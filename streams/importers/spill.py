"""What an import must remember, in bounded memory. The overflow goes to temporary files that have no name."""

import pickle
import sqlite3
from collections.abc import Iterator
from tempfile import SpooledTemporaryFile
from typing import Any

import msgspec
from xxhash import xxh3_128_digest

from keepworth.schemas.errors import UnavailableError

_HELD_BYTES = 24 << 20
_BATCH_BYTES = 2 << 20
_ENTRY_BYTES = 160
_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode


def digest_of(*parts: Any) -> bytes:
    return xxh3_128_digest(_encode(parts))


class SpillMap:
    """A map from digests to plain values. Unless it `spills`, it forgets the oldest when it is full."""

    def __init__(self, *, spills: bool = True, held_bytes: int = _HELD_BYTES) -> None:
        self._spills, self._held_bytes, self._size = spills, held_bytes, 0
        self._recent: dict[bytes, bytes] = {}
        self._older: dict[bytes, bytes] = {}
        self._disk: sqlite3.Connection | None = None

    def get(self, key: bytes) -> Any:
        value = self._recent.get(key) or self._older.get(key)
        if value is None and self._disk:
            row = self._disk.execute("SELECT value FROM notes WHERE key = ?", (key,)).fetchone()
            value = row and row[0]
        return value and _decode(value)

    def put(self, key: bytes, value: Any) -> None:
        packed, replaced = _encode(value), self._recent.get(key)
        self._size += len(packed) + (-len(replaced) if replaced else _ENTRY_BYTES)
        self._recent[key] = packed
        if self._size > self._held_bytes:
            if self._spills:
                self._spill()
            self._recent, self._older, self._size = {}, self._recent, 0

    def close(self) -> None:
        if self._disk:
            self._disk.close()

    def _spill(self) -> None:
        try:
            if self._disk is None:
                self._disk = sqlite3.connect("")
                self._disk.execute("PRAGMA journal_mode = OFF")
                self._disk.execute("CREATE TABLE notes (key BLOB PRIMARY KEY, value BLOB) WITHOUT ROWID")
            with self._disk:
                self._disk.executemany("REPLACE INTO notes VALUES (?, ?)", sorted(self._recent.items()))
        except sqlite3.OperationalError as error:
            raise UnavailableError(f"The temporary folder cannot take the import's notes: {error}.") from None


class SpillQueue:
    """Parsed records that wait for a later record, in order."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_HELD_BYTES)  # noqa: SIM115 (`drain` closes it)
        self._count = 0

    def add(self, item: Any) -> None:
        pickle.dump(item, self._file)
        self._count += 1

    def drain(self) -> Iterator[list[Any]]:
        """The items, as many at a time as are safe to hold."""
        with self._file:
            batch, start = [], self._file.seek(0)
            for _ in range(self._count):
                batch.append(pickle.load(self._file))
                if self._file.tell() - start > _BATCH_BYTES:
                    yield batch
                    batch, start = [], self._file.tell()
            yield batch

    def close(self) -> None:
        self._file.close()
