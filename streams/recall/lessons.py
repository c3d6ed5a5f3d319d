"""Lessons by their keys: the queries of the tasks that taught them."""

from collections import defaultdict
from datetime import UTC, datetime
from math import exp, log

from keepworth.processors.recall.candidates import Filters, ScoredRow
from keepworth.schemas.stored.rows import CURRENT, CaseRow, Memory
from keepworth.schemas.stored.tables import EVIDENCE, MEMORIES, TURNS
from keepworth.streams.index import filter_terms, layout
from keepworth.streams.index.bank_reader import BankReader
from keepworth.streams.index.base import Dense, Search
from keepworth.streams.recall.calibration import EmbedderCalibration

_MIN_KEYS, _KEYS_PER_HIT = 32, 4
# A lesson's keys vote, as a soft maximum of their cosines. The second constant offsets part of what a lesson
# gains by merely having many.
_SOFTNESS, _PER_LOG_KEYS = 0.1, 0.04


def find_lessons(
    reader: BankReader,
    vector: Dense,
    calibration: EmbedderCalibration,
    asking: str,
    k: int,
    filters: Filters,
    as_of: datetime | None,
) -> tuple[list[ScoredRow], dict[str, list[str]]]:
    """The lessons, and the keys that found each, nearest first. Only `asking` gets its unconfirmed ones."""
    if not reader.row.cases:
        return [], {}
    group, _ = layout.case_groups(reader.key, reader.row.epoch)
    until = as_of.timestamp() if as_of else None
    search = Search(vector, [group], max(_MIN_KEYS, _KEYS_PER_HIT * k), until=until)
    (listed,) = reader.index.search([search])
    rows = reader.at(TURNS, (point for point, _ in listed))
    keys: dict[str, list[tuple[str, CaseRow, float]]] = defaultdict(list)
    for point, cosine in listed:
        if (key := rows.get(point)) and key.case and key.case.lesson:
            keys[key.case.lesson].append((key.id, key.case, calibration.rescale(cosine)))
    found = []
    reader.expect(EVIDENCE, keys)
    for name, stored in reader.named(MEMORIES, keys).items():
        lesson = stored.as_of(as_of) if as_of else stored
        own = any(case.source == asking for _, case, _ in keys[name])
        if lesson and _holds(lesson, own, as_of or datetime.now(UTC)) and filters.admit(lesson, []):
            found.append(_scored(lesson, [cosine for _, _, cosine in keys[name]]))
    return found, {name: [key for key, _, _ in some] for name, some in keys.items()}


def _holds(lesson: Memory, own: bool, moment: datetime) -> bool:
    served = lesson.status in CURRENT or (own and lesson.status == "unconfirmed")
    return served and not filter_terms.has_ended(lesson, moment)


def _scored(lesson: Memory, cosines: list[float]) -> ScoredRow:
    votes = _SOFTNESS * log(sum(exp((cosine - cosines[0]) / _SOFTNESS) for cosine in cosines))
    signals = {"meaning": cosines[0], "keys": votes - _PER_LOG_KEYS * log(max(lesson.keys, len(cosines)))}
    return ScoredRow(lesson, signals, "outdated" if lesson.status == "outdated" else "current")
