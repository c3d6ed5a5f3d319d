"""Following files as they grow and are rotated. A thread for each turns it into records."""

import io
import os
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from keepworth.streams.importers.files.discover import STDIN, file_records, name_of_file, open_raw
from keepworth.streams.importers.files.text_window import Counted
from keepworth.streams.importers.options import Options
from keepworth.streams.importers.records import NeedsFlagError, Record
from keepworth.streams.stages.runner import spawn

_POLL_S = 0.2
_SCAN_S = 1.0
_QUEUED_RECORDS = 200
# A writer may go on with a rotated file until it is told to open the new one.
_ROTATION_S = 1.0
# A file this quiet is let go, so that a folder of old logs holds no threads. A change has it read again.
_QUIET_S = 86_400
_ANCHOR_BYTES = 64


class _Tail(io.RawIOBase):
    """A file that ends only when it is replaced or truncated, or has been quiet for long."""

    def __init__(
        self, path: Path, file: io.FileIO, caught_up: threading.Event, stop: threading.Event
    ) -> None:
        self._path, self._file, self._caught_up, self._stop = path, file, caught_up, stop
        self._anchor = b""  # The last bytes read.
        self.truncated = False

    def readinto(self, buffer: Any) -> int:
        last_at_path = time.monotonic()
        while not self._stop.is_set():
            start = self._file.tell() - len(self._anchor)
            # A file that was truncated may have grown past our place again, so its size proves nothing.
            self.truncated = os.pread(self._file.fileno(), len(self._anchor), start) != self._anchor
            if self.truncated:
                break
            if size := self._file.readinto(buffer):
                self._anchor = (self._anchor + bytes(buffer[:size][-_ANCHOR_BYTES:]))[-_ANCHOR_BYTES:]
                return size
            self._caught_up.set()
            status = os.fstat(self._file.fileno())
            with suppress(OSError):
                if os.path.samestat(status, self._path.stat()):
                    last_at_path = time.monotonic()
            if time.monotonic() - last_at_path > _ROTATION_S or time.time() - status.st_mtime > _QUIET_S:
                break
            self._stop.wait(_POLL_S)
        return 0


class FileFollower:
    """`listing` gives the files that there are now. `failures` collects those that cannot be read."""

    def __init__(self, listing: Callable[[], list[Path]], options: Options) -> None:
        self.failures: deque[tuple[str, Exception]] = deque()
        self._listing, self._options = listing, options
        self._records: queue.Queue[Record] = queue.Queue(_QUEUED_RECORDS)
        self._stop = threading.Event()
        self._threads: dict[Path, threading.Thread] = {}
        self._open: dict[Path, tuple[int, ...]] = {}  # A renamed file is still read under its old name.
        self._finished: set[tuple[int, ...]] = set()

    def batches(self) -> Iterator[list[Record]]:
        watcher = spawn("follow", self._watch)
        try:
            while watcher.is_alive() or not self._records.empty():
                batch = []
                with suppress(queue.Empty):
                    batch.append(self._records.get(timeout=_SCAN_S))
                    while len(batch) < 10 * _QUEUED_RECORDS:
                        batch.append(self._records.get_nowait())
                yield batch
            yield []
        finally:
            self._stop.set()

    def _watch(self) -> None:
        while not self._stop.is_set():
            files = self._listing()
            for path in files:
                self._start(path)
            if files and all(map(_is_pipe, files)) and not any(t.is_alive() for t in self._threads.values()):
                return
            self._stop.wait(_SCAN_S)

    def _start(self, path: Path) -> None:
        thread = self._threads.get(path)
        if thread and (thread.is_alive() or _is_pipe(path)):
            return
        if _is_pipe(path) or self._has_unread(path):
            caught_up = threading.Event()
            self._threads[path] = spawn("tail", lambda: self._read(path, caught_up))
            if not _is_pipe(path):
                caught_up.wait()  # Older files go first.

    def _has_unread(self, path: Path) -> bool:
        try:
            status = path.stat()
        except OSError:  # Between a rotation and the next write.
            return False
        state = _state(status)
        being_packed = _is_packed(path) and 0 <= time.time() - status.st_mtime < _ROTATION_S
        return not (being_packed or state[:2] in list(self._open.values()) or state in self._finished)

    def _read(self, path: Path, caught_up: threading.Event) -> None:
        try:
            with open_raw(path) as file:
                self._open[path] = _state(os.fstat(file.fileno()))[:2]
                tail = _Tail(path, file, caught_up, self._stop)
                whole = _is_pipe(path) or _is_packed(path)
                for record in file_records(path, Counted(file if whole else tail), self._options):
                    self._put(record)
                status = os.fstat(file.fileno())
                if not tail.truncated and (whole or file.tell() >= status.st_size):
                    self._finished.add(_state(status))
        except (NeedsFlagError, OSError) as error:
            self.failures.append((name_of_file(path), error))
            with suppress(OSError):
                self._finished.add(_state(path.stat()))
        finally:
            self._open.pop(path, None)
            caught_up.set()

    def _put(self, record: Record) -> None:
        while not self._stop.is_set():
            with suppress(queue.Full):
                return self._records.put(record, timeout=_POLL_S)
        return None


def _is_pipe(path: Path) -> bool:
    return path == STDIN or path.is_fifo()


def _is_packed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _state(status: os.stat_result) -> tuple[int, ...]:
    """The same after a rename, and different after a write."""
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
