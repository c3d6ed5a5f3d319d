"""A Qdrant Edge shard: the searchable points' vectors."""

import ctypes
import json
import threading
import time
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from math import sqrt
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import qdrant_edge as edge
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from keepworth.schemas.errors import KeepworthError, UnavailableError
from keepworth.streams.index.base import DENSE, SPARSE, AnyOf, Point, Search, Span, Sparse
from keepworth.streams.storage.disk_space import FOR_ROWS, FOR_VECTORS, free_bytes, require_room
from keepworth.streams.storage.files import sync_path

# A recall reads some 500 ids, and `str(point.id)` is six times slower than cutting one from the repr.
_ID_IN_REPR = slice(len('ScoredPoint(id="'), len('ScoredPoint(id="') + 36)
_FIELDS = {
    "shelf": edge.PayloadSchemaType.Keyword,
    "time": edge.PayloadSchemaType.Float,
    "tags": edge.PayloadSchemaType.Keyword,
    "ordinals": edge.PayloadSchemaType.Float,
}
_EXACT = edge.SearchParams(exact=True)
_DELETED_AT_ONCE = 128  # Edge holds the GIL for the whole of a call.
_WRITE_AHEAD_FROM = 256


class Record(NamedTuple):
    """A point on its way into a shard."""

    group: str
    point: edge.Point


class Fingerprint(NamedTuple):
    """What a point is recognised by, since Edge has no checksums: a hash, and a sum of its dense vector."""

    exact: int
    direction: float

    def matches(self, other: "Fingerprint") -> bool:
        return self.exact == other.exact and abs(self.direction - other.direction) < 1e-5


class Shard:
    """Searches are exact: a bank is small beside the whole index, and its groups are indexed.

    `unsynced` counts the points written or deleted since the last sync.
    """

    def __init__(self, path: Path, shard: edge.EdgeShard) -> None:
        self.path, self._shard = path, shard
        self.unsynced = 0
        self._lock = threading.Lock()
        for name in _FIELDS.keys() - shard.info().payload_schema.keys():
            self._update(edge.UpdateOperation.create_field_index(name, _FIELDS[name]), 1)
        self.sync()

    @classmethod
    def load(cls, path: Path) -> "Shard":
        with reported(path):
            shard = edge.EdgeShard.load(str(path))
        return cls(path, shard)

    @classmethod
    def create(cls, path: Path, dimensions: int) -> "Shard":
        config = edge.EdgeConfig(
            vectors={DENSE: edge.EdgeVectorParams(dimensions, edge.Distance.Cosine)},
            sparse_vectors={SPARSE: edge.EdgeSparseVectorParams(modifier=edge.Modifier.Idf)},
            max_search_threads=1,  # Threads share a search by segment, and a shard has only one.
            wal_enabled=False,  # The outbox repeats whatever a crash loses.
        )
        path.mkdir(parents=True)
        require_room(path, FOR_VECTORS)
        with reported(path):
            shard = edge.EdgeShard.create(str(path), config)
        return cls(path, shard)

    @property
    def dimensions(self) -> int:
        """Edge has no call that tells."""
        return int(json.loads((self.path / "edge_config.json").read_bytes())["vectors"][DENSE]["size"])

    @property
    def points(self) -> int:
        with self._using():
            return self._shard.info().points_count

    def upsert(self, points: Sequence[Point]) -> None:
        self.insert([Record(point.group, _to_edge(point)) for point in points])

    def insert(self, records: Sequence[Record]) -> None:
        self._update(edge.UpdateOperation.upsert_points([record.point for record in records]), len(records))

    def delete(self, ids: Sequence[str]) -> None:
        """The points' bytes stay in the files."""
        for start in range(0, len(ids), _DELETED_AT_ONCE):
            some: list[Any] = [*ids[start : start + _DELETED_AT_ONCE]]
            self._update(edge.UpdateOperation.delete_points(some), len(some))

    def sync(self) -> None:
        """A flush holds up every thread. So it is skipped if it can be, and left little to write if not."""
        if self.unsynced >= _WRITE_AHEAD_FROM:
            with reported(self.path):
                for path in self.path.rglob("*"):
                    with suppress(FileNotFoundError):  # Edge replaces some files by renaming.
                        sync_path(path)
        with self._using():
            if self.unsynced:
                require_room(self.path, FOR_ROWS)
                self._shard.flush()
                self.unsynced = 0

    def records(self, start: str | None, limit: int) -> tuple[list[Record], str | None]:
        """A page of whole points in the order of their ids, and the `start` of the next if there is one."""
        found, following = self._scroll(edge.ScrollRequest(start, limit, with_payload=True, with_vector=True))
        parts = ((record.id, record.vector, record.payload) for record in found)
        records = [
            Record(payload["shelf"], edge.Point(name, vector, payload)) for name, vector, payload in parts
        ]
        return records, str(following) if following else None

    def first_groups(self, limit: int) -> list[str]:
        """The group of each of the first points."""
        found, _ = self._scroll(edge.ScrollRequest(limit=limit, with_payload=["shelf"]))
        return [record.payload["shelf"] for record in found]

    def vectors(self, ids: Sequence[str]) -> dict[str, tuple[str, list[float]]]:
        with self._using():
            records: list[Any] = self._shard.retrieve(list(ids), ["embedded"], [DENSE])
        return {
            str(record.id): (record.payload["embedded"], record.vector[DENSE])
            for record in records
            if record.payload.get("embedded")
        }

    def fingerprints(self, ids: Sequence[str]) -> dict[str, Fingerprint]:
        with self._using():
            records = self._shard.retrieve(list(ids), True, True)
            return {str(record.id): _stored_fingerprint(record) for record in records}

    def search(self, searches: Sequence[Search]) -> list[list[tuple[str, float]]]:
        with self._using():
            found: list[Any] = self._shard.query_batch(edge.QueryBatchRequest([*map(_request, searches)]))
        return [[(repr(point)[_ID_IN_REPR], point.score) for point in points] for points in found]

    def close(self) -> None:
        """Closing or freeing a shard flushes it. With no room for that it is abandoned, as in a crash."""
        with self._using():
            if self.unsynced and free_bytes(self.path) < FOR_ROWS:
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._shard))
            else:
                self._shard.close()

    def dismantle(self) -> None:
        """Free a retired shard part by part, since closing a large one whole would hold the GIL too long."""
        fields = map(edge.UpdateOperation.delete_field_index, _FIELDS)
        for operation in (*fields, *map(edge.UpdateOperation.delete_vector_name, (SPARSE, DENSE))):
            start = time.monotonic()
            self._update(operation, 0)
            time.sleep(time.monotonic() - start)  # The calls that had to wait get as long to finish.

    def _scroll(self, request: edge.ScrollRequest) -> tuple[list[Any], object]:
        with self._using():
            return self._shard.scroll(request)

    def _update(self, operation: edge.UpdateOperation, points: int) -> None:
        require_room(self.path, FOR_VECTORS)
        with self._using():
            self.unsynced += points
            self._shard.update(operation)

    @contextmanager
    def _using(self) -> Iterator[None]:
        with self._lock, reported(self.path):
            yield


@contextmanager
def reported(path: Path) -> Iterator[None]:
    try:
        yield
    except (KeepworthError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # Edge raises nothing more specific, and a panic is not an `Exception`.
        raise UnavailableError(f"The index in {path} failed: {error}") from error


def fingerprint(point: Point) -> Fingerprint:
    terms = (point.sparse.indices, point.sparse.values) if point.sparse else ((), ())
    return _fingerprint(point.search_payload(), point.dense, *terms)


def _fingerprint(
    payload: dict[str, Any], dense: Sequence[float] | None, terms: Sequence[int], weights: Sequence[float]
) -> Fingerprint:
    """Edge sorts the terms, keeps their weights as 32-bit floats, and scales the dense vector."""
    pairs = sorted(zip(terms, weights, strict=True))
    numbers = array("f", [payload.get("time") or 0, *payload.get("ordinals", ()), *(w for _, w in pairs)])
    names = [payload.get("shelf"), payload.get("embedded"), payload.get("tags"), [term for term, _ in pairs]]
    vector = np.frombuffer(array("d", dense or [0.0]))
    direction = vector @ _ramp(len(vector)) / (sqrt(vector @ vector) or 1)
    return Fingerprint(xxh3_64_intdigest(json.dumps(names).encode() + numbers.tobytes()), float(direction))


@cache
def _ramp(size: int) -> NDArray[np.float64]:
    return np.linspace(1, 2, size, dtype=np.float64)


def _stored_fingerprint(record: Any) -> Fingerprint:
    vectors = record.vector or {}
    terms = (vectors[SPARSE].indices, vectors[SPARSE].values) if SPARSE in vectors else ((), ())
    return _fingerprint(record.payload or {}, vectors.get(DENSE), *terms)


def _to_edge(point: Point) -> edge.Point:
    vectors: dict[str, Any] = {}
    if point.dense is not None:
        vectors[DENSE] = point.dense
    if point.sparse is not None:
        vectors[SPARSE] = edge.SparseVector(point.sparse.indices, point.sparse.values)
    return edge.Point(point.id, vectors, point.search_payload())


def _any_of(field: str, values: Sequence[str]) -> edge.FieldCondition:
    return edge.FieldCondition(field, match=edge.MatchAny(list(values)))


def _in_span(span: Span) -> edge.FieldCondition:
    return edge.FieldCondition("ordinals", range=edge.RangeFloat(span.first, lte=span.last))


def _condition(wanted: AnyOf) -> edge.Filter | edge.FieldCondition:
    return (
        edge.Filter(should=[*map(_in_span, wanted.spans)]) if wanted.spans else _any_of("tags", wanted.tags)
    )


def _request(search: Search) -> edge.QueryRequest:
    in_groups, by_rarity = _of_groups(*search.groups)
    if isinstance(search.vector, Sparse):
        query = edge.Query.Nearest(edge.SparseVector(search.vector.indices, search.vector.values), SPARSE)
        params = by_rarity
    else:
        query, params = edge.Query.Nearest(search.vector.tolist(), DENSE), _EXACT
    wanted: list[Any] = [*map(_condition, search.conditions)]
    if search.since is not None or search.until is not None:
        wanted.append(edge.FieldCondition("time", range=edge.RangeFloat(search.since, lte=search.until)))
    unwanted: list[Any] = [_any_of("embedded", search.without)] if search.without else []
    if search.without_span:
        unwanted.append(_in_span(search.without_span))
    where = in_groups
    if wanted or unwanted:
        where = edge.Filter(must=[_any_of("shelf", search.groups), *wanted], must_not=unwanted or None)
    return edge.QueryRequest(search.limit, query=query, filter=where, params=params)


@lru_cache(maxsize=1_024)
def _of_groups(*groups: str) -> tuple[edge.Filter, edge.SearchParams]:
    """A filter for them, and IDF within them. Building these takes about as long as a small bank's search."""
    where = edge.Filter(must=[_any_of("shelf", groups)])
    return where, edge.SearchParams(idf=edge.IdfParams(where))
