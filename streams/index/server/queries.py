"""Searches and reads by id as Qdrant queries."""

from collections.abc import Sequence
from typing import Any

from qdrant_client import models

from keepworth.streams.index.base import DENSE, SPARSE, AnyOf, Listing, Point, Search, Span, Sparse

STORED = ["shelf", "epoch", "body"]
_FILTERED = ["time", "embedded", "tags", "ordinals"]


def any_of(field: str, values: Sequence[str]) -> models.FieldCondition:
    return models.FieldCondition(key=field, match=models.MatchAny(any=list(values)))


def within(field: str, **bounds: float | None) -> models.FieldCondition:
    return models.FieldCondition(key=field, range=models.Range(**bounds))


def by_id(ids: Sequence[str], linked: Sequence[str], limit: int) -> models.QueryRequest:
    wanted: list[Any] = [models.HasIdCondition(has_id=[*ids])]
    wanted += [any_of("links", linked)] if linked else []
    return models.QueryRequest(filter=models.Filter(should=wanted), limit=limit, with_payload=STORED)


def page_of(search: Search, offset: int, most: int, *, bodies: bool = False) -> models.QueryRequest:
    if isinstance(search.vector, Sparse):
        query: Any = models.SparseVector(indices=search.vector.indices, values=search.vector.values)
        corpus = models.IdfCorpusParams(corpus=models.Filter(must=[any_of("shelf", search.groups)]))
        using, params = SPARSE, models.SearchParams(idf=corpus)
    else:
        query, using, params = search.vector.tolist(), DENSE, None
    return models.QueryRequest(
        query=query,
        using=using,
        filter=_filter(search),
        params=params,
        offset=offset,
        limit=min(most, search.limit - offset),
        with_payload=STORED if bodies else False,
    )


def sharing_a_vector(searches: Sequence[Search], most: int) -> list[list[Search]]:
    """Sets that can each be one query of at most so many results, in the order of their first searches."""
    sets: list[list[Search]] = []
    for search in searches:
        for others in sets:
            same = not isinstance(search.vector, Sparse) and others[0].vector is search.vector
            if same and search.limit + sum(other.limit for other in others) <= most:
                others.append(search)
                break
        else:
            sets.append([search])
    return sets


def query_of(searches: Sequence[Search], most: int) -> models.QueryRequest:
    """For one of those sets. Several searches give the union of their results; `listing_of` splits it."""
    if len(searches) == 1:
        return page_of(searches[0], 0, most, bodies=searches[0].bodies)
    parts = [page_of(search, 0, most) for search in searches]
    return models.QueryRequest(
        prefetch=[models.Prefetch(query=p.query, using=DENSE, filter=p.filter, limit=p.limit) for p in parts],
        query=parts[0].query,
        using=DENSE,
        limit=sum(search.limit for search in searches),
        with_payload=STORED + _FILTERED,
    )


def listing_of(search: Search, found: Sequence[models.ScoredPoint], *, united: bool) -> Listing:
    own = (point for point in found if not united or search.admits(_as_point(point.payload or {})))
    return [(str(point.id), point.score) for point in own][: search.limit]


def _as_point(payload: dict[str, Any]) -> Point:
    """Times are whole microseconds, and the server may be off by the last bit as it parses a float."""
    point = Point("", payload["shelf"], 0, "", time=round(payload["time"], 6), embedded=payload["embedded"])
    point.tags = payload.get("tags", ())
    point.ordinals = [round(ordinal, 6) for ordinal in payload.get("ordinals", ())]
    return point


def _filter(search: Search) -> models.Filter:
    conditions: list[Any] = [any_of("shelf", search.groups), *map(_condition, search.conditions)]
    if search.since is not None or search.until is not None:
        conditions.append(within("time", gte=search.since, lte=search.until))
    unwanted: list[Any] = [any_of("embedded", search.without)] if search.without else []
    if search.without_span:
        unwanted.append(_in_span(search.without_span))
    return models.Filter(must=conditions, must_not=unwanted or None)


def _in_span(span: Span) -> models.FieldCondition:
    return within("ordinals", gte=span.first, lte=span.last)


def _condition(wanted: AnyOf) -> models.Filter | models.FieldCondition:
    if wanted.spans:
        return models.Filter(should=[*map(_in_span, wanted.spans)])
    return any_of("tags", wanted.tags)
