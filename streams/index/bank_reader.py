"""One bank's rows, read from the index."""

from collections.abc import Iterable, Iterator
from typing import Any, Self

from keepworth.schemas.errors import ConflictError
from keepworth.schemas.stored.evidence import BankOutcomeStats
from keepworth.schemas.stored.restores import UNFINISHED
from keepworth.schemas.stored.rows import BankRow
from keepworth.schemas.stored.tables import BANKS, OUTCOME_STATS, R, Table
from keepworth.streams.index.base import Index
from keepworth.streams.index.layout import bank_group, point_id
from keepworth.streams.index.listings import decoder, marked_backup, restore_marks, walk


class BankReader:
    """One bank as the index has it. Points from before an erasure are invisible, even if they remain."""

    def __init__(self, index: Index, tenant: str, key: bytes) -> None:
        self.index = index
        self.key = key
        bank, stats = self.point_id(BANKS, ""), self.point_id(OUTCOME_STATS, "")
        found = index.fetch([bank, stats, *restore_marks(tenant)])  # Together, which spares requests.
        self._restoring = marked_backup(found, tenant)
        self.row: BankRow = decoder(BankRow).decode(found[bank][1]) if bank in found else BankRow(tenant)
        self._stats = found.get(stats)

    def whole(self) -> Self:
        """For a caller's reads, which are refused during a restore. The stages' go on."""
        if self._restoring:
            raise ConflictError(UNFINISHED)
        return self

    @property
    def outcome_stats(self) -> BankOutcomeStats | None:
        """As they were when `row` was read."""
        epoch, body = self._stats or (None, "")
        return decoder(BankOutcomeStats).decode(body) if epoch == self.row.epoch else None

    @property
    def lacks_rows(self) -> bool:
        """True in a rehearsal that has asked for what is yet to be read."""
        return False

    def expect(self, table: Table[Any], names: Iterable[str]) -> None:
        """These rows may be asked for, so a reader for which requests are costly gets them with others."""

    def point_id(self, table: Table[Any], name: str) -> str:
        return point_id(table.key(self.key, name))

    def group(self, table: Table[Any]) -> str:
        return bank_group(self.key, self.row.epoch, table)

    def at(self, table: Table[R], points: Iterable[str]) -> dict[str, R]:
        """Rows by point id, as a search returns them."""
        decode, found = decoder(table.row).decode, self.index.fetch(list(points))
        return {point: decode(body) for point, (epoch, body) in found.items() if epoch == self.row.epoch}

    def named(self, table: Table[R], names: Iterable[str]) -> dict[str, R]:
        """Rows by name, in the order asked for, leaving out those that do not exist."""
        points = {self.point_id(table, name): name for name in names}
        found = self.at(table, points) if points else {}
        return {name: found[point] for point, name in points.items() if point in found}

    def get(self, table: Table[R], name: str = "") -> R | None:
        return self.named(table, [name]).get(name)

    def all(self, table: Table[R]) -> Iterator[R]:
        return walk(self.index, self.group(table), table.row)
