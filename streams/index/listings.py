"""Reads from the index that span banks: a tenant's lists, its documents, and each partition's totals."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache, lru_cache
from itertools import product
from typing import Any, TypeVar

import msgspec

from keepworth.processors.fold.dispatch import document_name
from keepworth.schemas.api.status import PartitionStatus
from keepworth.schemas.bank_keys import bank_key
from keepworth.schemas.stored.evidence import Review
from keepworth.schemas.stored.restores import RESTORE_NAME, RESTORE_SHELF, WHOLE_STORE
from keepworth.schemas.stored.rows import (
    BankRow,
    Day,
    DeadLetterRow,
    DocumentRow,
    LatestRefusedEdits,
    ReusedTask,
    Totals,
)
from keepworth.schemas.stored.tables import DOCUMENTS, R, Table
from keepworth.streams.index.base import Index
from keepworth.streams.index.layout import STATUS_GROUP, TOTALS_GROUP, point_id, tenant_group

T = TypeVar("T")
PAGE_POINTS = 2_000

decoder: Any = cache(msgspec.json.Decoder)


def walk(index: Index, group: str, kind: type[T]) -> Iterator[T]:
    """Everything in a group, in no promised order."""
    after: str | None = None
    while True:
        bodies, after = index.scroll(group, PAGE_POINTS, after)
        yield from map(decoder(kind).decode, bodies)
        if after is None:
            return


def statuses(index: Index) -> dict[int, PartitionStatus]:
    return {status.partition: status for status in walk(index, STATUS_GROUP, PartitionStatus)}


def totals(index: Index) -> Iterator[Totals]:
    """One for each tenant in each partition."""
    return walk(index, TOTALS_GROUP, Totals)


def banks(index: Index, tenant: str) -> Iterator[BankRow]:
    return walk(index, tenant_group(tenant, "banks"), BankRow)


def letters(index: Index, tenant: str) -> Iterator[DeadLetterRow]:
    return walk(index, tenant_group(tenant, "letters"), DeadLetterRow)


def refused_edits(index: Index, tenant: str) -> Iterator[LatestRefusedEdits]:
    return walk(index, tenant_group(tenant, "refused-edits"), LatestRefusedEdits)


def reused_tasks(index: Index, tenant: str) -> Iterator[ReusedTask]:
    return walk(index, tenant_group(tenant, "reused-tasks"), ReusedTask)


def reviews(index: Index, tenant: str) -> Iterator[Review]:
    return walk(index, tenant_group(tenant, "reviews"), Review)


def documents(index: Index, tenant: str, shelf: str) -> Iterator[DocumentRow]:
    filed = walk(index, tenant_group(tenant, f"documents.{shelf}"), DocumentRow)
    return (document for document in filed if document.body is not None)


def document_point(tenant: str, shelf: str, name: str) -> str:
    return point_id(DOCUMENTS.key(bank_key(tenant, ""), document_name(shelf, name)))


def document(index: Index, tenant: str, shelf: str, name: str) -> dict[str, Any] | None:
    point = document_point(tenant, shelf, name)
    found = index.fetch([point]).get(point)
    return decoder(DocumentRow).decode(found[1]).body if found else None


@lru_cache(maxsize=4096)
def restore_marks(tenant: str) -> tuple[str, ...]:
    """The points that mark a restore as under way: the tenant's own, and the whole store's."""
    return tuple(document_point(owner, RESTORE_SHELF, RESTORE_NAME) for owner in (tenant, WHOLE_STORE))


def marked_backup(fetched: Mapping[str, tuple[int, str]], tenant: str) -> str | None:
    marks = (
        decoder(DocumentRow).decode(fetched[at][1]).body for at in restore_marks(tenant) if at in fetched
    )
    return next((str(mark["backup"]) for mark in marks if mark and mark.get("backup")), None)


def unfinished_restore(index: Index, tenant: str) -> str | None:
    """The hash of the backup that is being loaded into this tenant, or into the whole store."""
    return marked_backup(index.fetch(restore_marks(tenant)), tenant)


def days(index: Index, keys: Iterable[bytes], partitions: int) -> list[Day]:
    """Every partition's row for each of these keys."""
    points = [point_id(key + number.to_bytes(4)) for key, number in product(keys, range(partitions))]
    return [decoder(Day).decode(body) for _, body in index.fetch(points).values()]


def rows_by_key(index: Index, table: Table[R], keys: Iterable[bytes]) -> dict[bytes, R]:
    """The rows that exist, of any bank and any epoch."""
    points = {point_id(key): key for key in keys}
    found = index.fetch(list(points)) if points else {}
    return {points[point]: decoder(table.row).decode(body) for point, (_, body) in found.items()}
