"""The banks of a partition that have work waiting for a stage, kept in memory beside the tables."""

from collections.abc import Callable
from heapq import heapify, heappop, heappush

from keepworth.schemas.stored.rows import BankRow


def oldest_turn(row: BankRow) -> int | None:
    return row.pending_position if row.cursor < row.turns else None


def oldest_relay(row: BankRow) -> int | None:
    return row.relay_position if row.relayed < row.relays else None


class PendingBanks:
    """An update or a read costs no more than the logarithm of the banks. The caller does the locking.

    `oldest` gives the journal position of a bank's oldest work, if it has any.
    """

    def __init__(self, oldest: Callable[[BankRow], int | None]) -> None:
        self._oldest = oldest
        self.rows: dict[bytes, BankRow] = {}
        self._changed: dict[bytes, BankRow | None] = {}
        self._tenants: dict[str, _Oldest] = {}

    def __bool__(self) -> bool:
        """Whether a bank waits, or has only just ceased to."""
        return bool(self.rows or self._changed)

    def update(self, key: bytes, row: BankRow) -> None:
        if (position := self._oldest(row)) is not None:
            self.rows[key] = self._changed[key] = row
            self._tenants.setdefault(row.tenant, _Oldest()).put(key, position)
        elif self.rows.pop(key, None):
            self._changed[key] = None
            if not self._tenants[row.tenant].remove(key):
                del self._tenants[row.tenant]

    def take_changes(self) -> dict[bytes, BankRow | None]:
        """The banks that changed since the last call, with None for those that no longer wait."""
        changed, self._changed = self._changed, {}
        return changed

    def evolved_to(self, tenant: str, otherwise: int) -> int:
        """The journal position up to which none of the tenant's turns is pending."""
        oldest = self._tenants.get(tenant)
        return oldest.first() - 1 if oldest else otherwise

    def by_tenant(self) -> dict[str, int]:
        """`evolved_to` for each tenant that has pending turns."""
        return {tenant: oldest.first() - 1 for tenant, oldest in self._tenants.items()}


class _Oldest:
    """The least of some banks' positions. Outdated entries stay in the heap until they surface or pile up."""

    def __init__(self) -> None:
        self._positions: dict[bytes, int] = {}
        self._heap: list[tuple[int, bytes]] = []

    def put(self, key: bytes, position: int) -> None:
        if self._positions.get(key) != position:
            self._positions[key] = position
            heappush(self._heap, (position, key))
        if len(self._heap) > 2 * len(self._positions) + 16:
            self._heap = [(position, key) for key, position in self._positions.items()]
            heapify(self._heap)

    def remove(self, key: bytes) -> int:
        """Returns how many banks are left."""
        del self._positions[key]
        return len(self._positions)

    def first(self) -> int:
        while self._positions.get(self._heap[0][1]) != self._heap[0][0]:
            heappop(self._heap)
        return self._heap[0][0]
