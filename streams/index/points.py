"""Stored rows as index points."""

from collections.abc import Iterable
from itertools import islice
from typing import Protocol

import msgspec

from keepworth.processors.text import keywords
from keepworth.processors.text.inserted import as_said
from keepworth.processors.text.passages import is_long, passages
from keepworth.schemas.bank_keys import KEY_BYTES
from keepworth.schemas.stored.rows import BankRow, Memory, TurnRow
from keepworth.schemas.stored.tables import (
    BANKS,
    DAYS,
    EVIDENCE,
    MEMORIES,
    TABLES,
    TOTALS,
    TURNS,
    R,
    Table,
    bank_of,
)
from keepworth.streams.index import filter_terms, layout
from keepworth.streams.index.base import Index, Point, Sparse, text_hash
from keepworth.streams.index.core_tag import core_tags
from keepworth.streams.models.embedder import Embedder
from keepworth.streams.tables.partition import Head

# Bounds the time that one turn can take to embed, at about 120,000 characters. Keywords cover the rest.
MAX_PASSAGES = 256
MAX_PASSAGES_PER_CALL = 12  # So that a very long turn does not keep other tenants waiting.
_TABLE_AND_BANK = 1 + KEY_BYTES
_MAX_LINKS = 4
_encode = msgspec.json.Encoder().encode


class Rows(Protocol):
    """What is read of a partition."""

    @property
    def number(self) -> int: ...

    @property
    def head(self) -> Head: ...

    def value(self, key: bytes, /) -> bytes | None: ...

    def get(self, table: Table[R], bank: bytes, /) -> R | None: ...


def current_points(
    partition: Rows, keys: Iterable[bytes], index: Index, embedder: Embedder
) -> tuple[list[Point], list[str], bool]:
    """The points for these rows as they stand now, the ids of those that are gone, and whether that is all.

    If it is not, write the points and call again: the passages that were left out are embedded next.
    """
    version = partition.head.position
    banks: dict[bytes, BankRow | None] = {}
    points: list[Point] = []
    gone: list[str] = []
    blanked: list[str] = []
    searchable: list[tuple[Point, str]] = []
    groups: dict[bytes, tuple[str, str, int]] = {}
    for key in keys:
        # Most rows are evidence. A bank's all have the same group, bank and epoch, and no text.
        if (like := groups.get(key[:_TABLE_AND_BANK])) and (value := partition.value(key)):
            body = _encode(EVIDENCE.decode(value)).decode()
            points.append(Point(layout.point_id(key), like[0], version, body, like[1], like[2]))
            continue
        table, owner = TABLES[key[0]], bank_of(key)
        # The bank is read before its rows: the other way round, erased text could get the new epoch.
        if owner not in banks:
            banks[owner] = partition.get(BANKS, owner)
        name = layout.point_id(key + partition.number.to_bytes(4) if table in (TOTALS, DAYS) else key)
        value = partition.value(key)
        if value is None:
            gone.append(name)
            continue
        row = table.decode(value)
        bank = row if table is BANKS else banks[owner] or BankRow("")
        row = as_said(row) if isinstance(row, TurnRow) and row.spoken else row
        group = layout.group_of(table, row, owner, bank)
        point = Point(name, group, version, _encode(row).decode(), owner.hex(), bank.epoch)
        points.append(point)
        if isinstance(row, TurnRow | Memory):
            point.withdrawn, point.links = row.withdrawn, _links(row, owner)
        if table is EVIDENCE:
            groups[key[:_TABLE_AND_BANK]] = group, point.bank, point.epoch
        if _searchable(row):
            weights = keywords.document_terms(row.text)
            point.time, point.sparse = row.time.timestamp(), Sparse(list(weights), list(weights.values()))
            point.tags, point.ordinals = filter_terms.tags_of(row), filter_terms.ordinals_of(row)
            point.tags = [*point.tags, *core_tags(row)] if isinstance(row, Memory) else point.tags
            searchable.append((point, row.text))
        if isinstance(row, TurnRow) and row.removed:
            blanked.append(name)
        elif isinstance(row, TurnRow) and row.spoken and is_long(row.text):
            parts = _passages(point, row.text)
            points += [part for part, _ in parts]
            searchable += [] if row.hidden else parts  # Written with no vector, a passage loses its own.
    left_out = _embed(searchable, index, embedder) if searchable else set()
    gone += _stale_passages(blanked, index)
    return [point for point in points if point.id not in left_out], gone, not left_out


def _links(row: TurnRow | Memory, bank: bytes) -> list[str]:
    """A recall that reads any of these is likely to want this row next."""
    if isinstance(row, TurnRow):
        keys = [TURNS.key(bank, name) for name in (row.previous, row.next) if name]
    else:
        keys = [TURNS.key(bank, name) for name in row.sources[-_MAX_LINKS:]]
        keys += [MEMORIES.key(bank, name) for name in row.replaces[:_MAX_LINKS]]
    return list(map(layout.point_id, keys))


def _stale_passages(turns: list[str], index: Index) -> list[str]:
    """A blanked turn no longer says how many passages it had."""
    first = index.fetch([layout.passage_id(turn, 0) for turn in turns]) if turns else {}
    long = [turn for turn in turns if layout.passage_id(turn, 0) in first]
    return [layout.passage_id(turn, number) for turn in long for number in reversed(range(MAX_PASSAGES))]


def _passages(turn: Point, text: str) -> list[tuple[Point, str]]:
    """A point for each passage of a turn, with its text. It is filtered and erased as the turn is."""
    group, found = layout.passage_group(turn.group), []
    for number, (start, end) in enumerate(islice(passages(text), MAX_PASSAGES)):
        name, body = layout.passage_id(turn.id, number), _encode(layout.Passage(turn.id, start)).decode()
        point = Point(name, group, turn.version, body, turn.bank, turn.epoch, turn.time)
        point.tags, point.ordinals, point.withdrawn = turn.tags, turn.ordinals, turn.withdrawn
        found.append((point, text[start:end]))
    return found


def _searchable(row: object) -> bool:
    if isinstance(row, TurnRow):
        # A key is never shown, so hiding it changes nothing: the status of its lesson decides.
        found = not row.removed if row.case else row.spoken and not row.withdrawn
        return found and bool(row.text.strip())
    return isinstance(row, Memory) and row.searchable


def _embed(searchable: list[tuple[Point, str]], index: Index, embedder: Embedder) -> set[str]:
    """Returns the ids of the passages left for later. A point whose text is unchanged keeps its vector."""
    known = index.vectors([point.id for point, _ in searchable])
    missing: list[tuple[Point, str]] = []
    for point, text in searchable:
        point.embedded = text_hash(text)
        embedded, vector = known.get(point.id, ("", None))
        if embedded == point.embedded:
            point.dense = vector
        else:
            missing.append((point, text))
    new_passages = [point.id for point, _ in missing if point.sparse is None]  # Only rows have keywords.
    left_out = set(new_passages[MAX_PASSAGES_PER_CALL:])
    if missing := [(point, text) for point, text in missing if point.id not in left_out]:
        for (point, _), fresh in zip(missing, embedder.embed([text for _, text in missing]), strict=True):
            point.dense = fresh.tolist()
    return left_out
