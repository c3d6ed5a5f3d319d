"""The tenant's banks."""

from datetime import UTC, datetime
from heapq import nsmallest
from typing import TYPE_CHECKING

from msgspec import Struct

from keepworth.calls import Call, Limit, Offset, Route
from keepworth.processors.display.listing import finder
from keepworth.schemas.api.status import Caller
from keepworth.schemas.errors import NotFoundError
from keepworth.schemas.events import Label, Name
from keepworth.schemas.stored.rows import BankRow
from keepworth.streams.index import listings

if TYPE_CHECKING:
    from keepworth.streams.hosts.node import Node


class BankSummary(Struct):
    bank: str
    turns: int
    pending_turns: int
    memories: int
    retrievals: int
    outcomes: int
    active_at: datetime


class Banks(Struct):
    total: int
    banks: list[BankSummary]


class ListBanks(Call[Banks], kw_only=True):
    """The tenant's banks whose names contain `search`, the most recently active first.

    Case, accents and spaces at the ends do not count. A bank of exactly that name leads the list.
    """

    route = Route("GET", "/v1/banks", "read")
    search: Label = ""
    limit: Limit = 100
    offset: Offset = 0

    def run(self, node: "Node", caller: Caller) -> Banks:
        found, whole = finder(self.search), self.search.strip()
        rows = [row for row in listings.banks(node.index, caller.tenant) if found(row.name)]
        page = nsmallest(self.offset + self.limit, rows, key=lambda r: (r.name != whole, -r.received, r.name))
        return Banks(len(rows), [_summary(row) for row in page[self.offset :]])


class GetBank(Call[BankSummary], kw_only=True):
    """One bank's counts."""

    route = Route("GET", "/v1/banks/{bank}", "read")
    bank: Name

    def run(self, node: "Node", caller: Caller) -> BankSummary:
        row = node.reader(caller.tenant, self.bank).row
        if not row.name:
            raise NotFoundError("There is no such bank.")
        return _summary(row)


def _summary(row: BankRow) -> BankSummary:
    pending, active_at = row.turns - row.cursor, datetime.fromtimestamp(row.received, UTC)
    turns = row.turns - row.cases  # A playbook's cases are stored as turns, but nobody said them.
    return BankSummary(row.name, turns, pending, row.memories, row.retrievals, row.outcomes, active_at)
