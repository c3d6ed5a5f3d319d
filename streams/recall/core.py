"""Reads a bank's core from the index."""

from collections.abc import Collection
from datetime import UTC, datetime

from keepworth.processors.recall.candidates import Filters
from keepworth.processors.recall.core import choose_core, is_trusted
from keepworth.schemas.stored.rows import CURRENT, Memory
from keepworth.schemas.stored.tables import EVIDENCE, MEMORIES, TURNS
from keepworth.streams.index import filter_terms
from keepworth.streams.index.bank_reader import BankReader
from keepworth.streams.index.base import AnyOf, Dense, Search
from keepworth.streams.index.core_tag import CORE_TAG

_LISTED = 24


def find_core(
    reader: BankReader,
    vector: Dense | None,
    filters: Filters,
    as_of: datetime | None,
    withheld: Collection[str],
) -> list[Memory]:
    """Without the query's `vector`, only the pinned memories. The caller's filters hold here too."""
    moment, listed = as_of or datetime.now(UTC), []
    if vector is not None and reader.row.memories:
        conditions = [AnyOf(tags=[CORE_TAG]), *filter_terms.conditions_of(filters.where or {})]
        search = Search(vector, [reader.group(MEMORIES)], _LISTED, conditions=conditions)
        listed = [point for point, _ in reader.index.search([search])[0]]
    pins = [reader.point_id(MEMORIES, name) for name in reversed(reader.row.pinned)]
    if not (listed or pins):
        return []
    reader.expect(EVIDENCE, reader.row.pinned)
    stored = reader.at(MEMORIES, [*pins, *listed])
    evidence = reader.named(EVIDENCE, [memory.id for memory in stored.values()])

    def admitted(points: list[str]) -> list[Memory]:
        rows = (row.as_of(as_of) if as_of else row for point in points if (row := stored.get(point)))
        return [
            row
            for row in rows
            if row
            and row.status in CURRENT
            and not filter_terms.has_ended(row, moment)
            and row.id not in withheld
            and is_trusted(row, evidence.get(row.id))
            and filters.admit(
                row, list(reader.named(TURNS, row.sources[-8:]).values()) if filters.conversation else []
            )
        ]

    return choose_core(
        [row for row in admitted(pins) if row.id in evidence and evidence[row.id].pinned], admitted(listed)
    )
