"""The shared index, on a Qdrant server. Per-bank IDF needs Qdrant 1.19 or later."""

import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from math import ceil
from typing import Any, NamedTuple, TypeVar
from uuid import uuid4

import msgspec
from qdrant_client import QdrantClient, models
from qdrant_client.common.client_exceptions import QdrantException
from qdrant_client.http.exceptions import ApiException, UnexpectedResponse

from keepworth.schemas.errors import InvalidError, UnavailableError
from keepworth.schemas.settings.kafka import KafkaSettings
from keepworth.streams.index.base import DENSE, SPARSE, Answers, Listing, Point, Search
from keepworth.streams.index.layout import point_id
from keepworth.streams.index.server import queries
from keepworth.streams.index.server.queries import STORED, any_of, within
from keepworth.streams.index.server.rewrite import FileRewrite

T = TypeVar("T")
MIN_VERSION = (1, 19)
# The server refuses a request over 32 MB. This leaves room for wide characters, escapes and vectors.
REQUEST_CHARS = 2_000_000
_TERM_CHARS = 20
_KEYWORD, _INTEGER = models.KeywordIndexType.KEYWORD, models.IntegerIndexType.INTEGER
# Every field that a filter names is indexed, since a server in strict mode refuses any other.
_FIELDS: dict[str, Any] = {
    "shelf": models.KeywordIndexParams(type=_KEYWORD, is_tenant=True),
    "bank": models.KeywordIndexParams(type=_KEYWORD),
    "embedded": models.KeywordIndexParams(type=_KEYWORD, on_disk=True),
    "links": models.KeywordIndexParams(type=_KEYWORD, on_disk=True),
    "epoch": models.IntegerIndexParams(type=_INTEGER, lookup=False, range=True),
    "version": models.IntegerIndexParams(type=_INTEGER, lookup=False, range=True),
    "time": models.FloatIndexParams(type=models.FloatIndexType.FLOAT),
    "tags": models.KeywordIndexParams(type=_KEYWORD),
    "ordinals": models.FloatIndexParams(type=models.FloatIndexType.FLOAT),
}
# Writes go through one replica, so that all replicas judge a condition in the same order.
_ORDERING = models.WriteOrdering.MEDIUM
# Strict mode refuses `exact`, and a search of a collection that allows no graph. This allows a graph for each
# group, but only above a size, in KB, that none reaches. So none is built, and every search is a scan.
_NO_GRAPH = models.HnswConfigDiff(m=0, payload_m=16, full_scan_threshold=2_000_000_000)
_UNLIMITED = 1 << 30
_TOMBSTONES, _TOMBSTONE_S = "tombstones", 7 * 86_400
_SCRUB, _REWRITTEN, _PADDING = map(point_id, (b"scrub", b"rewritten", b"padding"))
_SLOW_REWRITE_S = 3_600
_LINKED_PER_POINT = 8


class _Limits(NamedTuple):
    """The most that the collection's strict mode allows in one request."""

    searches: int = _UNLIMITED
    results: int = _UNLIMITED
    points: int = _UNLIMITED


class _Rewritten(NamedTuple):
    """The latest scrub that a rewrite of the files covers, and when that rewrite began."""

    scrub: str = ""
    began: float = 0.0


class ServerIndex:
    """One collection holds every bank. Searches are exact, as on Edge, so no HNSW graph is built."""

    def __init__(self, client: QdrantClient, collection: str) -> None:
        self._client, self._collection = client, collection
        self._limits = _Limits()
        self._rewriting: tuple[FileRewrite, _Rewritten] | None = None
        self._swept_at = 0.0

    def create(self, dimensions: int) -> None:
        """Make whatever is missing. Any number of nodes may do this at once."""
        with _reported():
            if not self._client.collection_exists(self._collection):
                self._create_collection(dimensions)
            found = self._describe()
            if found.config.hnsw_config.payload_m is None:
                self._client.update_collection(self._collection, hnsw_config=_NO_GRAPH)
            for name, schema in _FIELDS.items():
                if name not in found.payload_schema:
                    self._client.create_payload_index(self._collection, name, schema)

    def exists(self) -> bool:
        with _reported():
            return self._client.collection_exists(self._collection)

    def require_version(self) -> None:
        """An older server ignores what it does not know of a search, and would rank by all banks' words."""
        with _reported():
            version = self._client.info().version
        if tuple(map(int, re.findall(r"\d+", version))) < MIN_VERSION:
            needed = ".".join(map(str, MIN_VERSION))
            raise InvalidError(
                f"The Qdrant server is {version}, and keyword search needs {needed}; upgrade it."
            )

    def drop(self) -> None:
        with _reported():
            self._client.delete_collection(self._collection)

    def upsert(self, points: Sequence[Point]) -> None:
        def write() -> None:
            for run in _requests(points, self._limits.points):
                for result in self._client.batch_update_points(
                    self._collection, _writes(run), ordering=_ORDERING
                ):
                    _require_applied(result)

        self._within_limits(write)

    def delete(self, ids: Sequence[str], version: int | None = None) -> None:
        """A tombstone keeps the version, or a stale worker could write the point again."""
        if version is not None:
            self.upsert(
                [Point(name, _TOMBSTONES, version, "", time=time.time(), withdrawn=True) for name in ids]
            )
        elif ids:
            self._delete(models.HasIdCondition(has_id=[*ids]))

    def erase(self, bank: str, epoch: int) -> None:
        self._delete(any_of("bank", [bank]), within("epoch", lt=epoch))

    def scrub(self, banks: Collection[str]) -> None:
        """The request is kept in the index, so it outlives this worker."""
        self._note(_SCRUB, uuid4().hex)

    def clean_up(self, every_s: float) -> None:
        if (now := time.time()) - self._swept_at >= every_s:
            self._delete(any_of("shelf", [_TOMBSTONES]), within("time", lt=now - _TOMBSTONE_S))
            self._swept_at = now
        with _reported():
            self._rewriting = self._rewriting or self._rewrite_if_due(every_s)
            if self._rewriting is None:
                return
            rewrite, covered = self._rewriting
            if rewrite.advance():
                self._note(_REWRITTEN, msgspec.json.encode(covered).decode())
                self._rewriting = None
            elif now - covered.began > _SLOW_REWRITE_S:
                raise UnavailableError(
                    "The Qdrant server has not rewritten its files in an hour, so they still hold deleted "
                    "text; see that its optimizers run."
                )

    def sync(self) -> None:
        """Each write has waited for the server's write-ahead log already."""

    def fetch(self, ids: Sequence[str]) -> dict[str, tuple[int, str]]:
        return _stored(self._retrieve(ids, STORED, False))

    def vectors(self, ids: Sequence[str]) -> dict[str, tuple[str, list[float]]]:
        return {
            str(record.id): (record.payload["embedded"], record.vector[DENSE])
            for record in self._retrieve(ids, ["embedded"], [DENSE])
            if record.payload and record.payload.get("embedded")
        }

    def search(self, searches: Sequence[Search]) -> list[Listing]:
        return self._within_limits(lambda: self._search(searches))

    def read(self, searches: Sequence[Search], ids: Sequence[str], linked: Sequence[str]) -> Answers:
        return self._within_limits(lambda: self._read(searches, ids, linked))

    def scroll(self, group: str, limit: int, after: str | None = None) -> tuple[list[str], str | None]:
        where = models.Filter(must=[any_of("shelf", [group])])
        records, following = self._within_limits(
            lambda: self._client.scroll(
                self._collection, where, min(limit, self._limits.results), offset=after, with_payload=["body"]
            )
        )
        return [(record.payload or {})["body"] for record in records], str(following) if following else None

    def close(self) -> None:
        self._client.close()

    def _describe(self) -> models.CollectionInfo:
        found = self._client.get_collection(self._collection)
        strict = found.config.strict_mode_config
        if strict and strict.enabled:
            limits = strict.search_max_batchsize, strict.max_query_limit, strict.upsert_max_batchsize
            self._limits = _Limits(*(limit or _UNLIMITED for limit in limits))
        else:
            self._limits = _Limits()
        return found

    def _within_limits(self, ask: Callable[[], T]) -> T:
        """Strict mode can be turned on at any time, so after a refusal its limits are read again."""
        limits = self._limits
        with _reported():
            try:
                return ask()
            except UnexpectedResponse as error:
                if error.status_code != 400:
                    raise
                self._describe()
                if self._limits == limits:
                    raise
            return ask()

    def _search(self, searches: Sequence[Search]) -> list[Listing]:
        """A search for more results than one answer may hold goes on for as long as its pages are full."""
        per_batch, page, _ = self._limits
        found: list[dict[str, float]] = [{} for _ in searches]
        waiting = [(number, 0) for number in range(len(searches))]
        while waiting:
            batch, waiting = waiting[:per_batch], waiting[per_batch:]
            asked = [queries.page_of(searches[n], at, page) for n, at in batch]
            answers = self._client.query_batch_points(self._collection, asked)
            for (number, offset), answer in zip(batch, answers, strict=True):
                found[number] |= {str(point.id): point.score for point in answer.points}
                if len(answer.points) == page and offset + page < searches[number].limit:
                    waiting.append((number, offset + page))
        return [list(scores.items()) for scores in found]

    def _read(self, searches: Sequence[Search], ids: Sequence[str], linked: Sequence[str]) -> Answers:
        """Only an answer that fills its page takes another request."""
        per_batch, page, _ = self._limits
        sets = [[search] for search in searches]
        if len(sets) >= per_batch:
            sets = queries.sharing_a_vector(searches, page)
        sets, most = sets[: max(1, per_batch - 1)], min(page, len(ids) + _LINKED_PER_POINT * len(linked) + 1)
        asked = [*(queries.query_of(each, page) for each in sets), queries.by_id(ids, linked, most)]
        answers = [
            each.points for each in self._client.query_batch_points(self._collection, asked[:per_batch])
        ]
        points = _stored(point for answer in answers for point in answer)
        if len(answers) < len(asked) or len(answers[-1]) == most:
            points |= self.fetch(ids)
        listings: dict[int, Listing] = {}
        for together, answer in zip(sets, answers, strict=False):
            for search in together:
                listed = queries.listing_of(search, answer, united=len(together) > 1)
                listings[id(search)] = (
                    self._search([search])[0] if len(listed) == page < search.limit else listed
                )
        return Answers([listings.get(id(search)) for search in searches], points)

    def _note(self, name: str, body: str) -> None:
        self.upsert([Point(name, "notes", 0, body)])

    def _rewrite_if_due(self, every_s: float) -> tuple[FileRewrite, _Rewritten] | None:
        notes = {name: body for name, (_, body) in self.fetch([_SCRUB, _REWRITTEN]).items()}
        last, now = msgspec.json.decode(notes.get(_REWRITTEN, "[]"), type=_Rewritten), time.time()
        if notes.get(_SCRUB, last.scrub) == last.scrub or 0 <= now - last.began < every_s:
            return None
        rewrite = FileRewrite(self._client, self._collection, lambda text: self._note(_PADDING, text))
        return rewrite, _Rewritten(notes[_SCRUB], now)

    def _delete(self, *conditions: Any) -> None:
        doomed = models.FilterSelector(filter=models.Filter(must=[*conditions]))
        with _reported():
            _require_applied(self._client.delete(self._collection, doomed, ordering=_ORDERING))

    def _create_collection(self, dimensions: int) -> None:
        try:
            self._client.create_collection(
                self._collection,
                {DENSE: models.VectorParams(size=dimensions, distance=models.Distance.COSINE)},
                {SPARSE: models.SparseVectorParams(modifier=models.Modifier.IDF)},
                shard_number=1,  # IDF is counted within a shard, and a bank's points must share one.
                hnsw_config=_NO_GRAPH,
            )
        except UnexpectedResponse:
            if not self._client.collection_exists(self._collection):  # Otherwise another node was first.
                raise

    def _retrieve(self, ids: Sequence[str], fields: list[str], vectors: list[str] | bool) -> list[Any]:
        with _reported():
            return self._client.retrieve(self._collection, ids, fields, vectors) if ids else []


def open_server_index(settings: KafkaSettings, dimensions: int) -> ServerIndex:
    with ExitStack() as failing:
        index = failing.enter_context(closing(connect(settings)))
        index.require_version()
        index.create(dimensions)
        failing.pop_all()
    return index


def drop_server_index(settings: KafkaSettings) -> None:
    """Delete the collection, if there is one. Workers then fill a new one from the journal."""
    with closing(connect(settings)) as index:
        index.drop()


def connect(settings: KafkaSettings) -> ServerIndex:
    key = settings.qdrant_api_key.get_secret_value() if settings.qdrant_api_key else None
    try:
        client = QdrantClient(
            url=settings.qdrant,
            api_key=key,
            timeout=ceil(settings.timeout_s),
            check_compatibility=False,
            cloud_inference=True,  # Only vectors are sent, so the client need not look for texts to embed.
        )
    except ValueError:
        raise InvalidError("KEEPWORTH_QDRANT must be a URL such as http://qdrant:6333.") from None
    return ServerIndex(client, settings.qdrant_collection)


@contextmanager
def _reported() -> Iterator[None]:
    """The server's own words are left out: they may quote the request, and so a user's text."""
    try:
        yield
    except UnexpectedResponse as error:
        remedies = {
            400: "see its log, and the limits of the collection's strict mode",
            401: "check KEEPWORTH_QDRANT_API_KEY",
            403: "check that KEEPWORTH_QDRANT_API_KEY may write",
            404: "its collection is missing, until a worker creates and fills it again",
        }
        remedy = remedies.get(error.status_code or 0, "see its log")
        raise UnavailableError(f"The Qdrant server answered {error.status_code}; {remedy}.") from error
    except (ApiException, QdrantException) as error:
        raise UnavailableError("The Qdrant server at KEEPWORTH_QDRANT is busy or out of reach.") from error


def _stored(records: Iterable[Any]) -> dict[str, tuple[int, str]]:
    return {
        str(record.id): (payload["epoch"], payload["body"])
        for record in records
        if (payload := record.payload) and payload["shelf"] != _TOMBSTONES
    }


def _require_applied(result: models.UpdateResult) -> None:
    """A busy server answers 200 and `wait_timeout` for a write that reads do not show yet."""
    if result.status != models.UpdateStatus.COMPLETED:
        raise UnavailableError("The Qdrant server did not apply a write in time.")


def _requests(points: Sequence[Point], most: int) -> Iterator[list[Point]]:
    """A request has one condition, so its points share a version."""
    run: list[Point] = []
    chars = 0
    for point in points:
        size = len(point.body) + _TERM_CHARS * (len(point.tags) + len(point.ordinals) + 2 * len(point.links))
        if run and (point.version != run[0].version or len(run) >= most or chars + size > REQUEST_CHARS):
            yield run
            run, chars = [], 0
        run.append(point)
        chars += size
    if run:
        yield run


def _writes(run: Sequence[Point]) -> list[models.UpdateOperation]:
    """A point that loses its vector keeps the bytes through every rewrite, unless it is deleted first."""
    not_newer = within("version", lte=run[0].version)
    points = models.PointsList(points=[*map(_to_qdrant, run)], update_filter=models.Filter(must=[not_newer]))
    writes: list[models.UpdateOperation] = [models.UpsertOperation(upsert=points)]
    if withdrawn := [point.id for point in run if point.withdrawn]:
        doomed = models.Filter(must=[models.HasIdCondition(has_id=[*withdrawn]), not_newer])
        writes.insert(0, models.DeleteOperation(delete=models.FilterSelector(filter=doomed)))
    return writes


def _to_qdrant(point: Point) -> models.PointStruct:
    vectors: dict[str, Any] = {}
    if point.dense is not None:
        vectors[DENSE] = point.dense
    if point.sparse is not None:
        vectors[SPARSE] = models.SparseVector(indices=point.sparse.indices, values=point.sparse.values)
    links = {"links": [*point.links]} if point.links else {}
    return models.PointStruct(id=point.id, vector=vectors, payload=point.payload() | links)
