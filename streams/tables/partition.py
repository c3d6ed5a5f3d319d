"""One partition's tables, and the commit order that keeps them exact.

1. The journal acknowledges an event.
2. `apply` folds a batch and stores its rows, its outbox entries and the journal position in one atomic write.
3. The projector copies the outbox's rows to the index, syncs the index, and only then clears the outbox.

A crash between any two steps repeats the later one, and each is idempotent.
"""

import shutil
import threading
import time
from bisect import bisect_left
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import msgspec
from msgspec import Struct

from keepworth.processors.fold import stretches
from keepworth.processors.fold.blanking import Get
from keepworth.processors.fold.state import CACHED_ROWS, State, row_hash
from keepworth.schemas.api.status import PartitionStatus, TenantPositions
from keepworth.schemas.events import Erased
from keepworth.schemas.settings import FoldSettings, fold_fingerprint
from keepworth.schemas.stored.rows import BankRow, Purge
from keepworth.schemas.stored.tables import BANKS, PURGES, STRETCHES, TABLES, VERDICTS, R, Table, bank_of
from keepworth.streams.journal.base import Record, decode_record
from keepworth.streams.journal.rewrite_index import Rewrite, RewriteIndex
from keepworth.streams.storage.format_check import require_stamp
from keepworth.streams.storage.rocksdb import Rocks, Write, reading
from keepworth.streams.tables.batches import Batch, Folded, fingerprint, notable
from keepworth.streams.tables.outbox import Outbox, Positions, counter_entries, text_entries
from keepworth.streams.tables.pending import PendingBanks, oldest_relay, oldest_turn

_HEAD, _GENERATION, _LAST_RECORD = b"head", b"generation", b"witness"
_COPY = "copy"
_BACKLOG_RECORDS = _RECENT_ROWS = 1_000


class Head(Struct, frozen=True):
    """Where the tables stand. `commits` numbers the outbox's entries; `barrier` is the latest flush."""

    position: int = 0
    digest: str = "0"
    barrier: int = 0
    commits: int = 0


class Snapshot(Struct, frozen=True):
    """A head, and for each tenant that then had pending turns or relays, the position before its oldest."""

    head: Head = Head()
    waiting: list[tuple[str, int]] = []


class Partition:
    """Safe to use from any thread. Readers see committed rows only, and never wait for a batch to be folded.

    `end` is where the journal ended when the partition was opened. `behind` counts the records known to lie
    past the head. `withdrawn_position` is the latest at which something was forgotten or erased, and
    `awaited_position` the latest that a call waits for.
    """

    def __init__(self, path: Path, number: int, settings: FoldSettings, end: int = 0) -> None:
        shutil.rmtree(path / _COPY, ignore_errors=True)  # A crash left it, and no purge would reach it.
        require_stamp(path, fold_fingerprint(settings))
        self.number, self._settings, self._end = number, settings, end
        self._rocks = Rocks(path, synced=False)  # The journal is the truth: a lost tail is folded again.
        self._recent: dict[bytes, bytes | None] = {}  # Rows that the projector is about to read.
        self.head = _head_of(self._rocks)
        self.outbox = Outbox(self._rocks, self._tenant_of)
        self.rewrites = RewriteIndex(self._rocks, self.head.position)
        self.behind = self.withdrawn_position = self.awaited_position = 0
        self.last_batch = 0, 0.0  # Its records, and when it was folded.
        self.closed, self.generation, self._in_backlog = False, "", False
        self.purge_lacks_room: Callable[[], bool] = lambda: False
        self._state = State(settings, self._rocks, int(self.head.digest, 16))
        self._writing = threading.Lock()  # Held for a whole batch.
        self._publishing = threading.Lock()  # Held for a moment, while the head and what follows change.
        self._pending, self._relaying = PendingBanks(oldest_turn), PendingBanks(oldest_relay)
        for key, row in self.scan(BANKS):
            self._pending.update(bank_of(key), row)
            self._relaying.update(bank_of(key), row)
        # For each bank that awaits a purge, its tenant and the position up to which it needs none.
        self._unpurged = {bank_of(key): (self._tenant_of(bank_of(key)), 0) for key, _ in self.scan(PURGES)}

    @property
    def caught_up(self) -> bool:
        return self.head.position >= self._end

    @property
    def awaits_purge(self) -> bool:
        return bool(self._unpurged)

    @property
    def has_pending_turns(self) -> bool:
        return bool(self._pending)

    @property
    def has_relays(self) -> bool:
        return bool(self._relaying)

    def apply(
        self, records: Sequence[Record], reached: int, behind: int = 0, suspect: Sequence[Rewrite] = ()
    ) -> None:
        """Fold the records that lie past our position. They must leave no gap up to `reached`.

        The purge will look again at whatever the `suspect` rewrites among them have replaced.
        """
        self.apply_together([Batch(records, reached, behind)], suspect)

    def apply_together(self, batches: Iterable[Batch], suspect: Sequence[Rewrite] = ()) -> None:
        """The same for consecutive batches, in one commit. Each is drawn once the one before is folded."""
        with self._writing:
            if self.closed:
                return
            try:
                self._apply(batches, suspect)
            except BaseException:
                self._state = State(self._settings, self._rocks, int(self.head.digest, 16))
                raise

    def matches(self, record_at: Callable[[int], bytes | None]) -> bool:
        """A journal that was cut back and has grown again holds another record where we folded our last."""
        last = self.value(_LAST_RECORD)
        if last is None:
            return True
        position = int.from_bytes(last[:8])
        value = record_at(position)
        event = None if value is None else decode_record(value, self.number, position)
        return event is None or isinstance(event, Erased) or fingerprint(position, event) == last

    def value(self, key: bytes) -> bytes | None:
        return self._recent.get(key) or self._rocks.get(key)

    def get(self, table: Table[R], bank: bytes, name: str = "") -> R | None:
        value = self.value(table.key(bank, name))
        return None if value is None else table.decode(value)

    def rows_of(self, bank: bytes) -> Get:
        return lambda table, name: self.get(table, bank, name)

    def scan(
        self, table: Table[R], bank: bytes = b"", start: bytes = b""
    ) -> Generator[tuple[bytes, R], None, None]:
        return ((key, table.decode(value)) for key, value in self._rocks.scan(table.letter + bank, start))

    def scanned_digest(self) -> str:
        """The digest from the stored rows themselves, to check the running one against."""
        digest = 0
        for table in TABLES.values():
            for key, value in self._rocks.scan(table.letter) if table.digested else ():
                digest ^= row_hash(key, value)
        return f"{digest:x}"

    def pending_row(self, bank: bytes) -> BankRow | None:
        """The bank's row, if it has pending turns."""
        return self._pending.rows.get(bank)

    def pending_rows(self) -> list[BankRow]:
        with self._publishing:
            return list(self._pending.rows.values())

    def waiting_rows(self) -> list[BankRow]:
        """Those of the banks with pending turns or relays."""
        with self._publishing:
            return [*self._pending.rows.values(), *self._relaying.rows.values()]

    def take_pending_changes(self) -> tuple[int, dict[bytes, BankRow | None]]:
        """For the evolver alone: the latest barrier, and the banks that began, went on or ceased to wait."""
        with self._publishing:
            return self.head.barrier, self._pending.take_changes()

    def take_relay_changes(self) -> tuple[int, dict[bytes, BankRow | None]]:
        """The same for the relay stage."""
        with self._publishing:
            return self.head.barrier, self._relaying.take_changes()

    def snapshot(self) -> Snapshot:
        with self._publishing:
            return Snapshot(
                self.head, [*self._pending.by_tenant().items(), *self._relaying.by_tenant().items()]
            )

    def status(self, counters: Snapshot) -> PartitionStatus:
        """How far each kind of work has come, given the snapshot that the index's counters have reached."""
        position = counters.head.position
        with self._publishing:
            text, unpurged = self.outbox.text.behind(), list(self._unpurged.values())
        indexed = TenantPositions.of(position, ((tenant, at.indexed) for tenant, at in text.items()))
        # A purge that cannot run must not make every flush time out. Receipts go by `purged`.
        purging = [] if self.purge_lacks_room() else unpurged
        unsettled = [*counters.waiting, *purging, *((t, at.settled) for t, at in text.items())]
        settled = TenantPositions.of(position, unsettled)
        return PartitionStatus(
            partition=self.number,
            position=position,
            indexed=indexed.least,
            purged=min([position, *(before for _, before in unpurged)]),
            settled=settled.least,
            digest=counters.head.digest,
            texts=self.outbox.text.rows_copied,
            indexed_by_tenant=indexed,
            settled_by_tenant=settled,
            generation=self.generation,
        )

    def follow_index(self, generation: str) -> None:
        """Queue every row for an index that is not the one these tables were projected to."""
        with self._writing:
            if self.value(_GENERATION) == generation.encode():
                return
            for table in TABLES.values():
                rows = self._rocks.scan(table.letter) if table.lane else iter(())
                while some := list(islice(rows, 5_000)):
                    head = msgspec.structs.replace(self.head, commits=self.head.commits + 1)
                    names = self._store([], some, head)
                    self.outbox.text.add(names, self._tenant_of, lambda _: Positions())
                    self.head = head
            self._rocks.write([(_GENERATION, generation.encode())])

    def scrub(self, banks: Collection[bytes]) -> None:
        """Rewrite the files that may hold deleted rows of these banks."""
        for table in TABLES.values():
            self._rocks.scrub(table.letter + min(banks), table.letter + max(banks) + b"\xff" * 17)

    def audit(self) -> None:
        with self._writing:
            if not self.closed:
                self._rocks.audit()

    @contextmanager
    def copied(self) -> Iterator[tuple[Path, int]]:
        """For one caller at a time: a folder with the tables as they stand, and their position."""
        scratch = self._rocks.path / _COPY
        try:
            with self._writing:
                scratch.mkdir()
                self._rocks.copy_to(scratch / "tables")
                position = self.head.position
            yield scratch / "tables", position
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def drop_verdicts(self, bank: bytes, positions: Iterable[int]) -> None:
        """The events carry them now."""
        self._rocks.write((VERDICTS.key(bank, str(position)), None) for position in positions)

    def finish_purges(self, notes: Sequence[tuple[bytes, Purge]], position: int) -> None:
        """Clear the notes that were read at `position`, unless a later event has renewed them."""
        with self._writing:
            cleared = {key for key, note in notes if self.get(PURGES, bank_of(key)) == note}
            self._rocks.write((key, None) for key in cleared)
            self._state.cache.update(dict.fromkeys(cleared))
            with self._publishing:
                for key, _ in notes:
                    tenant, _ = self._unpurged.pop(bank_of(key))
                    if key not in cleared:
                        self._unpurged[bank_of(key)] = tenant, position

    def close(self) -> None:
        with self._writing:
            self.closed = True
            self._rocks.close()

    def _apply(self, batches: Iterable[Batch], suspect: Sequence[Rewrite]) -> None:
        state, start = self._state, self.head.position
        folded, reached = Folded(self.head.barrier), start
        for batch in batches:
            if batch.reached > reached:
                self.behind = batch.behind
                folded.add(state, self.number, (record for record in batch.records if record[0] > start))
                reached = batch.reached
        if reached == start:
            return
        for rewrite in suspect:
            # No purge of ours has passed a later record, or any of a bank that has yet to appear.
            if rewrite.position <= start and self.get(BANKS, rewrite.bank):
                self._purge_again(rewrite, reached)
        banks, withdrawn, erased = notable(state.changed)
        # A worker owns many partitions, so only one that is in a backlog gets the whole cache.
        was_in_backlog = self._in_backlog
        self._in_backlog = self.behind > (0 if was_in_backlog else _BACKLOG_RECORDS)
        rows = state.drain(CACHED_ROWS if self._in_backlog else CACHED_ROWS // 8)
        head = Head(reached, f"{state.digest:x}", folded.barrier, self.head.commits + 1)
        last = [(_LAST_RECORD, fingerprint(*folded.last))] if folded.last else []
        projected = [row for row in rows if TABLES[row[0][0]].lane]
        recent, self._recent = self._recent, {}  # During the write, no reader may see an older row.
        names = self._store([*rows, *last], projected, head, withdrawn, folded.urgent)
        if len(projected) <= _RECENT_ROWS:
            recent = recent if len(recent) <= _RECENT_ROWS else {}
            recent.update(projected)
            self._recent = recent
        with self._publishing:
            self.outbox.text.add(
                names,
                lambda bank: banks[bank].tenant,
                lambda tenant: Positions(start, self._pending.evolved_to(tenant, start)),
            )
            for bank, row in banks.items():
                self._pending.update(bank, row)
                self._relaying.update(bank, row)
            for bank in erased:
                self._unpurged.setdefault(bank, (banks[bank].tenant, start))
            self.head = head
            if withdrawn or erased:
                self.withdrawn_position = reached
            if folded.awaited:
                self.awaited_position = reached
        self.last_batch = folded.records, time.monotonic()
        if was_in_backlog and not self._in_backlog:  # The next partition's backlog can use the memory.
            self._rocks.flush()

    def _purge_again(self, rewrite: Rewrite, position: int) -> None:
        self._state.position = position
        bank = self._state.bank(self._tenant_of(rewrite.bank), rewrite.bank)

        def last_of(number: int) -> int:
            stretch = bank.get(STRETCHES, str(number))
            return stretch.last if stretch else 0

        stretches.ask_for_purge(bank, [bisect_left(range(bank.row.stretch), rewrite.position, key=last_of)])

    def _store(
        self,
        writes: list[Write],
        changed: Sequence[Write],
        head: Head,
        withdrawn: Collection[bytes] = (),
        urgent: Collection[bytes] = (),
    ) -> list[bytes]:
        """One atomic write, with outbox entries for the changed rows. Returns the text entries' names."""
        counters = counter_entries(head.commits, changed, withdrawn)
        text = text_entries(head.commits, changed, urgent)
        self._rocks.write([*writes, *counters, *text, (_HEAD, msgspec.json.encode(head))])
        return [name for name, _ in text]

    def _tenant_of(self, bank: bytes) -> str:
        row = self.get(BANKS, bank)
        return row.tenant if row else ""


def stored_position(path: Path) -> int:
    """How far the tables in a folder that is not open have come."""
    with reading(path) as rocks:
        return _head_of(rocks).position if rocks else 0


def _head_of(rocks: Rocks) -> Head:
    return msgspec.json.decode(rocks.get(_HEAD) or b"{}", type=Head)
