"""An index in memory for a rollout's bank, so that no user's text reaches a file. Its searches are exact."""

from collections import Counter
from collections.abc import Collection, Sequence
from math import log

import numpy as np
from msgspec.structs import replace

from keepworth.streams.index.base import Dense, Point, Search, Sparse


class ScratchIndex:
    def __init__(self) -> None:
        self._points: dict[str, Point] = {}
        self._dense: dict[str, Dense] = {}  # As arrays, which take an eighth of a list's memory.

    def upsert(self, points: Sequence[Point]) -> None:
        self.delete([point.id for point in points])
        for point in points:
            self._points[point.id] = replace(point, dense=None)
            if point.dense is not None:
                self._dense[point.id] = np.array(point.dense, dtype=np.float32)

    def delete(self, ids: Sequence[str], version: int | None = None) -> None:
        for name in ids:
            self._points.pop(name, None)
            self._dense.pop(name, None)

    def erase(self, bank: str, epoch: int) -> None:
        self.delete([p.id for p in self._points.values() if p.bank == bank and p.epoch < epoch])

    def fetch(self, ids: Sequence[str]) -> dict[str, tuple[int, str]]:
        return {name: (point.epoch, point.body) for name in ids if (point := self._points.get(name))}

    def vectors(self, ids: Sequence[str]) -> dict[str, tuple[str, list[float]]]:
        return {n: (self._points[n].embedded, self._dense[n].tolist()) for n in ids if n in self._dense}

    def search(self, searches: Sequence[Search]) -> list[list[tuple[str, float]]]:
        return [self._search(each) for each in searches]

    def scroll(self, group: str, limit: int, after: str | None = None) -> tuple[list[str], str | None]:
        names = sorted(n for n, point in self._points.items() if point.group == group and n >= (after or ""))
        return [self._points[name].body for name in names[:limit]], next(iter(names[limit:]), None)

    def scrub(self, banks: Collection[str]) -> None:
        """It has no files."""

    def sync(self) -> None:
        """It has no files."""

    def close(self) -> None:
        """It has no files."""

    def _search(self, search: Search) -> list[tuple[str, float]]:
        points = [self._points[name] for name in self._dense if self._points[name].group in search.groups]
        if isinstance(search.vector, Sparse):
            scores = _keyword_scores(search.vector, points)
        else:
            scores = {point.id: float(self._dense[point.id] @ search.vector) for point in points}
        found = [(name, score) for name, score in scores.items() if search.admits(self._points[name])]
        return sorted(found, key=lambda each: -each[1])[: search.limit]


def _keyword_scores(query: Sparse, points: Sequence[Point]) -> dict[str, float]:
    """The dot product, with Qdrant's IDF."""
    asked = dict(zip(query.indices, query.values, strict=True))
    shared = {
        point.id: {t: v for t, v in zip(point.sparse.indices, point.sparse.values, strict=True) if t in asked}
        for point in points
        if point.sparse
    }
    uses = Counter(term for terms in shared.values() for term in terms)
    weights = {t: asked[t] * log(1 + (len(shared) - n + 0.5) / (n + 0.5)) for t, n in uses.items()}
    return {name: sum(weights[t] * v for t, v in terms.items()) for name, terms in shared.items() if terms}
