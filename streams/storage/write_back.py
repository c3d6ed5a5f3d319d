"""A RocksDB whose hottest values are changed in memory, and written once for many changes."""

import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from keepworth.schemas.errors import KeepworthError
from keepworth.streams.storage.rocksdb import Rocks, Write

HELD_BYTES = 24 << 20
_ENTRY_BYTES = 200  # A key, and what Python adds.


class WriteBackRocks(Rocks):
    """Deferred values go out with the next write, so a crash loses only the latest changes, as it may anyway.

    `scan` does not see them.
    """

    def __init__(self, path: Path) -> None:
        self._held: dict[bytes, bytes] = {}
        self._deferred: dict[bytes, bytes] = {}
        self._held_bytes = 0
        self._changing = threading.RLock()
        super().__init__(path, synced=False)

    def get(self, key: bytes) -> bytes | None:
        return self._held.get(key) or super().get(key)

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        values = list(map(self._held.get, keys))
        if missing := [key for key, value in zip(keys, values, strict=True) if value is None]:
            stored = iter(super().get_many(missing))
            return [next(stored) if value is None else value for value in values]
        return values

    def defer(self, values: dict[bytes, bytes]) -> None:
        """Reads see the values at once."""
        with self._changing:
            if self._held_bytes > HELD_BYTES:
                self.write(())
                self._held, self._held_bytes = {}, 0
            self._held_bytes += sum(
                _ENTRY_BYTES + len(v) for key, v in values.items() if key not in self._held
            )
            self._held |= values
            self._deferred |= values

    def write(self, writes: Iterable[Write]) -> None:
        with self._changing:
            writes = list(writes)
            if writes or self._deferred:
                super().write([*sorted(self._deferred.items()), *writes])  # RocksDB inserts runs faster.
            self._deferred = {}
            for key, _ in writes:
                self._held.pop(key, None)

    def sync(self) -> None:
        self.write(())
        super().sync()

    def flush(self) -> None:
        self.write(())
        super().flush()

    def close(self) -> None:
        with suppress(KeepworthError):  # What was not synced may be lost.
            self.write(())
        super().close()
