"""A bank's memories by meaning, from the index. It may lag the tables by a moment."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from keepworth.processors.governance.standing import NEIGHBOURS
from keepworth.schemas.events import Edit
from keepworth.schemas.stored.rows import CURRENT, Memory, TurnRow
from keepworth.schemas.stored.tables import MEMORIES, Table
from keepworth.streams.index.bank_reader import BankReader
from keepworth.streams.index.base import Dense, Search, text_hash
from keepworth.streams.models.embedder import Embedder


def nearest(reader: BankReader, vectors: Iterable[Dense], most: int) -> list[list[str]]:
    """For each vector, the ids of the current memories closest to it, the closest first."""
    groups = [reader.group(MEMORIES)]
    found = reader.index.search([Search(vector, groups, 2 * most) for vector in vectors])
    points = {point for hits in found for point, _ in hits}
    stored = reader.at(MEMORIES, points) if points else {}
    current = {point: memory.id for point, memory in stored.items() if memory.status in CURRENT}
    return [[current[point] for point, _ in hits if point in current][:most] for hits in found]


def name_similar(edits: Sequence[Edit], reader: BankReader, embedder: Embedder) -> None:
    """Record each new memory's neighbours, from whose worth the fold gives it a start."""
    if writing := [edit for edit in edits if edit.text]:
        found = nearest(reader, embedder.embed([edit.text for edit in writing]), NEIGHBOURS)
        for edit, names in zip(writing, found, strict=True):
            edit.similar = names


class Vectors:
    """One table's vectors for one round. They come from the index, if it has this embedder's."""

    def __init__(
        self, reader: BankReader, embedder: Embedder, table: Table[Any] = MEMORIES, *, indexed: bool = True
    ) -> None:
        self._reader, self._embedder, self._table, self._indexed = reader, embedder, table, indexed
        self._known: dict[str, Dense] = {}

    def of(self, rows: Sequence[Memory | TurnRow]) -> list[Dense]:
        self._load([row for row in rows if row.id not in self._known])
        return [self._known[row.id] for row in rows]

    def similarities(self, memory: Memory, others: Sequence[Memory]) -> list[float]:
        """`memory` is taken to be new, so the index is not asked for it."""
        self._known[memory.id] = own = self._embedder.embed([memory.text])[0]
        cosines: list[float] = np.vecdot(np.array(self.of(others)), own).tolist() if others else []
        return cosines

    def _load(self, rows: Sequence[Memory | TurnRow]) -> None:
        points = {self._reader.point_id(self._table, row.id): row for row in rows}
        stored = self._reader.index.vectors(list(points)) if points and self._indexed else {}
        for point, (embedded, vector) in stored.items():
            if embedded == text_hash(points[point].text):  # Otherwise the index has yet to get its new text.
                self._known[points.pop(point).id] = np.array(vector, dtype=np.float32)
        if points:
            fresh = self._embedder.embed([row.text for row in points.values()])
            self._known.update(zip((row.id for row in points.values()), fresh, strict=True))
