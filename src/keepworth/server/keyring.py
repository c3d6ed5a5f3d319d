"""A server's copy of the API keys, so that no request waits for a store."""

import threading
from collections import deque
from collections.abc import Iterable

import msgspec

from keepworth.calls.api_keys import stored_keys
from keepworth.schemas.bank_keys import bank_key, partition_of
from keepworth.schemas.errors import UnavailableError
from keepworth.schemas.events import Document
from keepworth.schemas.stored.api_keys import KEYRING_SHELF, KEYRING_TENANT, KeyInfo, StoredKey
from keepworth.streams.index.base import Index
from keepworth.streams.index.progress import Progress
from keepworth.streams.journal.base import Journal, Record, decode_record

# How many calls of `read_journal` the index may lag by before the journal is read in its place.
_MAX_LAG_POLLS = 3
_MAX_RECORDS_AT_START = 100_000  # A longer stretch is read in the background.
_TENANT_JSON = msgspec.json.encode(KEYRING_TENANT)


class Keyring:
    """The index gives the keys up to its position, and the journal gives those after it.

    What was learnt is never unlearnt, so no state of the index brings a revoked key back or hides that keys
    exist. Safe to call from any thread.
    """

    def __init__(self, journal: Journal, index: Index, progress: Progress) -> None:
        self._journal, self._index, self._progress = journal, index, progress
        self._partition = partition_of(bank_key(KEYRING_TENANT, ""), journal.partitions)
        self._keys: dict[str, KeyInfo] = {}
        self._learning = threading.Lock()
        self._position, self._index_failed = 0, False
        self._end_at_start = journal.end(self._partition)
        self._ends = deque([self._end_at_start], _MAX_LAG_POLLS)
        self.read_index()
        if self._end_at_start - self._position <= _MAX_RECORDS_AT_START:
            self.read_journal()

    @property
    def is_current(self) -> bool:
        """Whether it knows of every key that was made or revoked before the server started."""
        return self._position >= self._end_at_start

    @property
    def was_used(self) -> bool:
        return bool(self._keys)

    def find(self, digest: str) -> KeyInfo | None:
        info = self._keys.get(digest)
        return None if info is None or info.revoked else info

    def read_index(self) -> None:
        try:
            position = self._progress.statuses()[self._partition].position
            self._learn(stored_keys(self._index), position)
            self._index_failed = False
        except UnavailableError:
            self._index_failed = True

    def read_journal(self) -> None:
        due, end = self._ends[0], self._journal.end(self._partition)
        self._ends.append(end)
        if self._index_failed or self._position < due:
            for records, reached in self._journal.read(self._partition, self._position, end):
                self._learn(self._keys_among(records), reached)

    def _keys_among(self, records: Iterable[Record]) -> list[StoredKey]:
        events = (decode_record(value, self._partition, at) for at, value in records if _TENANT_JSON in value)
        return [
            msgspec.convert(event.body, StoredKey)
            for event in events
            if isinstance(event, Document)
            and (event.tenant, event.shelf) == (KEYRING_TENANT, KEYRING_SHELF)
            and event.body
        ]

    def _learn(self, keys: Iterable[StoredKey], position: int) -> None:
        with self._learning:
            for key in keys:
                if key.info.revoked or key.digest not in self._keys:
                    self._keys[key.digest] = key.info
            self._position = max(self._position, position)
