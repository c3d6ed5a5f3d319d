"""Finding items: by key, in order of arrival, or by meaning."""

import json
from collections.abc import Iterable, Iterator
from datetime import datetime

from keepworth.processors.display.item_filters import Test
from keepworth.schemas.stored.items import Namespace, item_id
from keepworth.schemas.stored.rows import Memory
from keepworth.schemas.stored.tables import MEMORIES
from keepworth.streams.index import layout, listings
from keepworth.streams.index.bank_reader import BankReader
from keepworth.streams.index.base import Dense, Index, Search

_SPARE, _FIRST_SEARCH = 8, 512  # An index reserves room for a search's limit, however few points it has.


def namespaces(index: Index, tenant: str, prefix: str) -> list[str]:
    """The banks at or under a prefix that have had items, the oldest first."""
    rows = listings.walk(index, layout.namespace_group(tenant, prefix), Namespace)
    return [row.bank for row in sorted(rows, key=lambda row: (row.created, row.bank))]


class Items:
    """One bank's items that hold at a moment, and pass the test if there is one."""

    def __init__(self, reader: BankReader, now: datetime, test: Test | None = None) -> None:
        self.bank = reader.row.name
        self._reader, self._now, self._test = reader, now, test

    def keyed(self, key: str) -> Memory | None:
        return next(self._passing(filter(None, [self._reader.get(MEMORIES, item_id(key))])), None)

    def exist(self) -> bool:
        return any(self._passing(self._reader.all(MEMORIES)))

    def in_order(self) -> list[Memory]:
        return sorted(self._passing(self._reader.all(MEMORIES)), key=lambda memory: (memory.time, memory.id))

    def nearest(self, vector: Dense, count: int) -> list[tuple[float, Memory]]:
        """At least the best `count`, and all that tie with the last of those, so that pages never overlap."""
        reader, limit = self._reader, min(count + _SPARE, _FIRST_SEARCH)
        while True:
            (listed,) = reader.index.search([Search(vector, [reader.group(MEMORIES)], limit)])
            cosines = dict(listed)
            rows = self._passing(reader.at(MEMORIES, cosines).values())
            found = [(cosines[reader.point_id(MEMORIES, memory.id)], memory) for memory in rows]
            if len(listed) < limit or sum(cosine > listed[-1][1] for cosine, _ in found) >= count:
                return found
            limit *= 8

    def _passing(self, memories: Iterable[Memory]) -> Iterator[Memory]:
        for memory in memories:
            held = not (memory.withdrawn or (memory.expires and memory.expires <= self._now))
            if memory.item and held and (self._test is None or self._test(json.loads(memory.item.value))):
                yield memory
