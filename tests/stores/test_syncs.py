"""Appends to the embedded journal that wait together share a sync, and none counts before its own."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Semaphore

import pytest

from keepworth.schemas.errors import UnavailableError
from keepworth.schemas.events import Turn
from keepworth.streams.journal.rocksdb import RocksJournal
from tests.support.kafka import eventually


class SlowDisk:
    """A RocksDB whose syncs each wait for a permit."""

    def __init__(self, db):
        self._db, self.permits, self.syncs, self.error = db, Semaphore(0), 0, None

    def __getattr__(self, name):
        return getattr(self._db, name)

    def flush_wal(self, sync):
        self.syncs += 1
        assert sync and self.permits.acquire(timeout=30)
        if self.error:
            raise self.error
        self._db.flush_wal(sync)


@pytest.fixture
def journal(tmp_path):
    with closing(RocksJournal(tmp_path)) as opened:
        opened.disk = opened._rocks._db = SlowDisk(opened._rocks._db)
        yield opened


def turn(number):
    return [Turn(tenant="t", bank=f"bank-{number}", id=str(number), text="Hello.")]


def test_appends_during_a_sync_wait_for_the_next_and_share_it(journal):
    disk = journal.disk
    with ThreadPoolExecutor(9) as pool:
        first = pool.submit(journal.append, turn(0))
        eventually(lambda: disk.syncs == 1, "the first sync")
        later = [pool.submit(journal.append, turn(number)) for number in range(1, 9)]
        eventually(lambda: journal._written == 9, "the writes")
        assert journal.end(0) == 0 and not first.done()

        disk.permits.release()
        first.result()
        eventually(lambda: disk.syncs == 2, "the second sync")
        assert journal.end(0) == 1 and not any(each.done() for each in later)
        disk.permits.release()
    assert [each.result() for each in later] == [None] * 8
    assert disk.syncs == 2
    assert [at for batch, _ in journal.read(0, 0, journal.end(0)) for at, _ in batch] == [*range(1, 10)]


def test_an_append_whose_sync_fails_is_neither_acknowledged_nor_read(journal):
    journal.disk.error = Exception("IO error: While fdatasync: Input/output error")
    journal.disk.permits.release()
    with pytest.raises(UnavailableError, match="Input/output error"):
        journal.append(turn(0))
    assert journal.end(0) == 0
