"""The rows that the fold reads and changes, as a write-back cache over stored bytes."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol, TypeVar

from xxhash import xxh3_128_intdigest

from keepworth.schemas.bank_keys import bank_key
from keepworth.schemas.settings import FoldSettings
from keepworth.schemas.stored.evidence import BankOutcomeStats
from keepworth.schemas.stored.rows import BankRow, Result, Stretch, Totals
from keepworth.schemas.stored.tables import BANKS, TABLES, TOTALS, R, Table, encode_row, name_hash
from keepworth.schemas.stored.trends import TrafficTotals

T = TypeVar("T")
CACHED_ROWS = 50_000


class Stored(Protocol):
    """Rows as they stood before this batch."""

    def get(self, key: bytes, /) -> bytes | None: ...

    def scan(self, prefix: bytes, /) -> Iterator[tuple[bytes, bytes]]: ...


class NothingStored:
    def get(self, key: bytes, /) -> None:
        return None

    def scan(self, prefix: bytes, /) -> Iterator[tuple[bytes, bytes]]:
        return iter(())


def row_hash(key: bytes, value: bytes) -> int:
    """The digest is the XOR of these, so neither order nor partitioning changes it."""
    return xxh3_128_intdigest(key + value)


class State:
    """With nothing stored, and never drained, it is a complete store in memory."""

    def __init__(self, settings: FoldSettings, stored: Stored | None = None, digest: int = 0) -> None:
        self.settings = settings
        self.digest = digest
        self.position = 0  # Of the event being folded. It never reaches the digest.
        self.cache: dict[bytes, Any] = {}
        self.changed: dict[bytes, Any] = {}
        self._stored = NothingStored() if stored is None else stored
        self._hashes: dict[bytes, int] = {}
        self._banks: dict[bytes, BankState] = {}

    def bank(self, tenant: str, key: bytes) -> "BankState":
        """Open a bank for change."""
        bank = self._banks.get(key)
        if bank is None:
            bank = self._banks[key] = BankState(self, tenant, key)
        return bank

    def drop_rows_at_hand(self) -> None:
        """After an erasure, which replaces rows of its bank and sums of its tenant."""
        for bank in self._banks.values():
            bank.stretch, bank.outcome_stats, bank.hour_sums = None, None, {}

    def load(self, table: Table[R], key: bytes) -> R | None:
        value = self._stored.get(key)
        row = self.cache[key] = None if value is None else table.decode(value)
        if value is not None and table.digested:
            self._hashes[key] = row_hash(key, value)
        return row

    def edit(self, table: Table[R], key: bytes, make: Callable[..., R], *arguments: Any) -> R:
        """A row, made if need be, and saved with whatever is then done to it."""
        row: R | None = self.changed.get(key)
        if row is None:
            row = self.cache[key] if key in self.cache else self.load(table, key)
            row = self.cache[key] = self.changed[key] = row or make(*arguments)
        return row

    def scan(self, table: Table[R], bank: bytes) -> Iterator[tuple[bytes, R]]:
        """A bank's rows in no promised order. Reading them does not fill the cache."""
        prefix = table.letter + bank
        changed = {key: row for key, row in self.changed.items() if key.startswith(prefix)}
        for key, value in self._stored.scan(prefix):
            if key not in changed:
                yield key, table.decode(value)
        yield from ((key, row) for key, row in changed.items() if row is not None)

    def remove(self, table: Table[R], key: bytes) -> None:
        if table.digested and key not in self.cache:
            self.load(table, key)
        self.cache[key] = self.changed[key] = None

    def drain(self, cached_rows: int = CACHED_ROWS) -> list[tuple[bytes, bytes | None]]:
        """The changed rows, encoded, with None for a deletion. The caller stores them or drops this state."""
        written: list[tuple[bytes, bytes | None]] = []
        hashes, digest = self._hashes, self.digest
        for key, row in self.changed.items():
            value = None if row is None else encode_row(row)
            written.append((key, value))
            if TABLES[key[0]].digested:
                fresh = 0 if value is None else row_hash(key, value)
                digest ^= hashes.get(key, 0) ^ fresh
                hashes[key] = fresh
        self.digest = digest
        self.changed.clear()
        self._banks.clear()
        if len(self.cache) > cached_rows:
            self.cache.clear()
            hashes.clear()
        return written


class BankState:
    """One bank's rows. Changes to `row` and `totals` are saved; any other changed row must be `put`."""

    __slots__ = (
        "hour_sums",
        "key",
        "outcome_stats",
        "result",
        "row",
        "settings",
        "state",
        "stretch",
        "totals",
    )

    def __init__(self, state: State, tenant: str, key: bytes) -> None:
        self.state = state
        self.settings = state.settings
        self.key = key
        self.result: Result | None = None  # That of the event being folded, if a call waits for it.
        # Nearly every event changes these, so they are kept at hand once they are open for change.
        self.stretch: Stretch | None = None
        self.outcome_stats: BankOutcomeStats | None = None
        self.hour_sums: dict[int, tuple[TrafficTotals, TrafficTotals]] = {}
        self.totals = state.edit(TOTALS, TOTALS.key(bank_key(tenant, "")), Totals, tenant)
        self.row = self.edit(BANKS, "", BankRow, tenant)

    def get(self, table: Table[R], name: str) -> R | None:
        key = table.key(self.key, name)
        cache = self.state.cache
        row: R | None = cache[key] if key in cache else self.state.load(table, key)
        return row

    def edit(self, table: Table[R], name: str, make: Callable[..., R], *arguments: Any) -> R:
        key = table.key(self.key, name)
        return self.state.changed.get(key) or self.state.edit(table, key, make, *arguments)

    def edit_all(
        self, table: Table[R], names: Iterable[str], make: Callable[[str, T], R], start: T
    ) -> list[R]:
        """`edit` for the fold's hottest path, where most rows were already changed in this batch."""
        changed, edit, prefix = self.state.changed.get, self.state.edit, table.letter + self.key
        return [
            changed(key := prefix + name_hash(name.encode())) or edit(table, key, make, name, start)
            for name in names
        ]

    def put(self, table: Table[R], name: str, row: R) -> R:
        """Save a row. In a digested table, `get` it first: the digest needs the old value."""
        key = table.key(self.key, name)
        self.state.cache[key] = self.state.changed[key] = row
        return row

    def setdefault(self, table: Table[R], name: str, row: R) -> R:
        """The row of that name. If there is none, this one is saved and returned."""
        key, state = table.key(self.key, name), self.state
        known: R | None = state.cache[key] if key in state.cache else state.load(table, key)
        if known is None:
            known = state.cache[key] = state.changed[key] = row
        return known

    def delete(self, table: Table[R], name: str) -> None:
        self.state.remove(table, table.key(self.key, name))

    def scan(self, table: Table[R]) -> Iterator[R]:
        return (row for _, row in self.state.scan(table, self.key))

    def count(self, name: str, amount: int = 1) -> None:
        """Add to one of the tenant's totals, which status and metrics report."""
        counts = self.totals.counts
        counts[name] = counts.get(name, 0) + amount
