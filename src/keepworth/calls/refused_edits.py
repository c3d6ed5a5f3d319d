"""The edits that a policy proposed and the hard rules refused."""

from heapq import nlargest
from operator import attrgetter
from typing import TYPE_CHECKING

from msgspec import Struct

from keepworth.calls import Call, Limit, Offset, Route
from keepworth.schemas.api.status import Caller
from keepworth.schemas.events import Name
from keepworth.schemas.stored.rows import RefusedEdit
from keepworth.schemas.stored.tables import REFUSED_EDITS
from keepworth.streams.index import listings

if TYPE_CHECKING:
    from keepworth.streams.hosts.node import Node


class RefusedEdits(Struct):
    refused_edits: list[RefusedEdit]
    total: int = 0


class ListRefusedEdits(Call[RefusedEdits], kw_only=True):
    """Why a policy's edits were refused: the latest 20 of each bank, or of one, newest first."""

    route = Route("GET", "/v1/refused-edits", "read")
    bank: Name | None = None
    limit: Limit = 100
    offset: Offset = 0

    def run(self, node: "Node", caller: Caller) -> RefusedEdits:
        if self.bank:
            rows = list(node.reader(caller.tenant, self.bank).named(REFUSED_EDITS, [""]).values())
        else:
            rows = list(listings.refused_edits(node.index, caller.tenant))
        edits = [edit for row in rows for edit in reversed(row.latest)]
        newest = nlargest(self.offset + self.limit, edits, key=attrgetter("time"))
        return RefusedEdits(newest[self.offset :], len(edits))
