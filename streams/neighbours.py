"""A bank's memories by meaning, from the index. It may lag the tables by a moment."""

from collections.abc import Sequence

import numpy as np

from keepworth.processors.lifecycle import NEIGHBOURS
from keepworth.schemas.events import Edit
from keepworth.schemas.rows import CURRENT, Memory
from keepworth.schemas.tables import MEMORIES
from keepworth.streams.embedder import Embedder
from keepworth.streams.index import Dense, Search
from keepworth.streams.shelves import BankReader


def nearest(reader: BankReader, embedder: Embedder, texts: Sequence[str], most: int) -> list[list[str]]:
    """For each text, the ids of the current memories closest to it, the closest first."""
    shelves = [reader.shelf(MEMORIES)]
    found = reader.index.search([Search(vector, shelves, 2 * most) for vector in embedder.embed(texts)])
    points = {point for hits in found for point, _ in hits}
    stored = reader.at(MEMORIES, points) if points else {}
    current = {point: memory.id for point, memory in stored.items() if memory.status in CURRENT}
    return [[current[point] for point, _ in hits if point in current][:most] for hits in found]


def name_similar(edits: Sequence[Edit], reader: BankReader, embedder: Embedder) -> None:
    """Record each new memory's neighbours, from whose worth the fold gives it a start."""
    if writing := [edit for edit in edits if edit.text]:
        found = nearest(reader, embedder, [edit.text for edit in writing], NEIGHBOURS)
        for edit, names in zip(writing, found, strict=True):
            edit.similar = names


class Vectors:
    """Memories' vectors for one round. Only those that the projector has not reached are computed."""

    def __init__(self, reader: BankReader, embedder: Embedder) -> None:
        self._reader, self._embedder = reader, embedder
        self._known: dict[str, Dense] = {}

    def similarities(self, memory: Memory, others: Sequence[Memory]) -> list[float]:
        self._load([item for item in (memory, *others) if item.id not in self._known])
        return [float(self._known[other.id] @ self._known[memory.id]) for other in others]

    def _load(self, memories: Sequence[Memory]) -> None:
        points = {self._reader.point_id(MEMORIES, memory.id): memory for memory in memories}
        for point, (_, vector) in (self._reader.index.vectors(list(points)) if points else {}).items():
            self._known[points.pop(point).id] = np.array(vector, dtype=np.float32)
        if points:
            fresh = self._embedder.embed([memory.text for memory in points.values()])
            self._known.update(zip((memory.id for memory in points.values()), fresh, strict=True))
