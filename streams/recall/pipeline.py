"""Recall: search, score, rerank, govern, and make hits of one bank's rows. It reads the index alone."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache

from msgspec import Struct, field

from keepworth.processors.lessons.succession import WATCHED_KEYS
from keepworth.processors.recall.candidates import Filters, ScoredRow, best_of_each, candidates, newer_first
from keepworth.processors.recall.excerpts import excerpt
from keepworth.processors.recall.floor import above_floor
from keepworth.processors.recall.query import Query, read_query
from keepworth.processors.recall.scoring import SearchResults, relevance
from keepworth.schemas.api.ranking import Ranked, Ranking
from keepworth.schemas.api.recall import Hit
from keepworth.schemas.bank_keys import bank_key
from keepworth.schemas.settings.governance import GovernanceSettings
from keepworth.schemas.stored.rows import TAUGHT_RELEASE, Memory
from keepworth.streams.index.bank_reader import BankReader
from keepworth.streams.index.base import Dense
from keepworth.streams.models.embedder import EMBEDDED_CHARS, Embedder
from keepworth.streams.models.onnx import OnnxModel
from keepworth.streams.recall.calibration import calibration_of
from keepworth.streams.recall.lessons import find_lessons
from keepworth.streams.recall.ranking import rank_with_evidence
from keepworth.streams.recall.search import Searcher, first_seeds

MAX_SEEDS = 4_096
RERANKED = 30
_RERANKER_WEIGHT = 0.025
_RERANKED_QUERY_CHARS = 400


class RecallRequest(Struct, kw_only=True):
    """`bank` is the one that asks, whichever is searched."""

    bank: str
    query: str
    k: int = 10
    task: str | None = None
    context: str | None = None
    filters: Filters = Filters()
    as_of: datetime | None = None
    max_tokens: int | None = None
    min_relevance: float | None = None
    now: datetime = field(default_factory=lambda: datetime.now(UTC))
    _readings: dict[tuple[str, ...], Query] = {}

    def query_for(self, reader: BankReader) -> Query:
        """It is read once for all the banks with the same speakers."""
        if (speakers := tuple(reader.row.speakers)) not in self._readings:
            self._readings[speakers] = read_query(self.query, speakers, min(self.as_of or self.now, self.now))
        return self._readings[speakers]


def recall(
    reader: BankReader,
    embedder: Embedder,
    reranker: str | None,
    settings: GovernanceSettings,
    wanted: RecallRequest,
    embed: Callable[[str], Dense],
) -> tuple[list[Hit], Ranking]:
    """The hits, and governance's account of them. It looks deeper while filters leave fewer than `k`."""
    query = wanted.query_for(reader)
    if not (query.text and reader.row.name):
        return [], _with_evidence(reader, [], wanted, settings)
    vector, calibration = embed(query.text), calibration_of(embedder)
    lessons, keys = find_lessons(
        reader, vector, calibration, wanted.bank, wanted.k, wanted.filters, wanted.as_of
    )
    seeds = first_seeds(query, wanted.k)
    while True:
        searcher = Searcher(reader, wanted.filters, wanted.as_of, seeds, wanted.now)
        results = searcher.find(query, vector, calibration)
        found = candidates(results, wanted.filters)
        if reranker and found:
            found = _reranked(reranker, wanted.query, found)
        if lessons:
            found = best_of_each([*found, *lessons])
        if wanted.min_relevance is None:
            relevant = above_floor(found, query, results.scale.rows) if calibration.reliable else found
        else:
            relevant = [each for each in found if relevance(each.total) >= wanted.min_relevance]
        ranking = _with_evidence(reader, relevant, wanted, settings)
        filled = len(ranking.ranked) + len(ranking.withheld) >= wanted.k
        # Deeper rows are weaker still, so they are not worth a search once the floor has been reached.
        floor_reached = len(found) >= wanted.k and len(relevant) < len(found)
        if filled or floor_reached or searcher.exhausted or reader.lacks_rows or seeds >= MAX_SEEDS:
            break
        seeds = min(8 * seeds, MAX_SEEDS)
    by_id, ranked = {each.row.id: each for each in relevant}, {item.id: item for item in ranking.ranked}
    hits = [_hit(each, ranked[each.row.id], results) for each in newer_first(by_id[name] for name in ranked)]
    for hit in hits:
        hit.bank = reader.row.name
    if ranking.trace and hits and hits[0].id in keys:
        ranking.trace.keys = keys[hits[0].id][:WATCHED_KEYS]
    return hits, ranking


def _with_evidence(
    reader: BankReader, found: list[ScoredRow], wanted: RecallRequest, settings: GovernanceSettings
) -> Ranking:
    pairs = [(each.row.id, relevance(each.total)) for each in found]
    behind = {each.row.id: each.behind for each in found if each.behind}
    sections = {each.row.id: each.row.section for each in found if isinstance(each.row, Memory)}
    keyed = {each.row.id for each in found if isinstance(each.row, Memory) and each.row.keys}
    asking = bank_key(reader.row.tenant, wanted.bank)
    return rank_with_evidence(
        reader, pairs, wanted.k, wanted.task, wanted.context, settings, behind, sections, asking, keyed
    )


def _reranked(model: str, query: str, found: list[ScoredRow]) -> list[ScoredRow]:
    best = found[:RERANKED]
    texts = [f"{each.row.speaker}: {each.row.text}" if each.row.speaker else each.row.text for each in best]
    pairs = [(query[:_RERANKED_QUERY_CHARS], text[:EMBEDDED_CHARS]) for text in texts]
    logits = _reranker(model).run(pairs)[:, -1]
    # Measured from the worst, so that none falls below the candidates that were not read.
    for each, logit in zip(best, (logits - logits.min()).tolist(), strict=True):
        each.rescore(each.signals | {"reranker": _RERANKER_WEIGHT * logit})
    return newer_first(sorted(found, key=lambda each: -each.total))


@cache
def _reranker(model: str) -> OnnxModel:
    return OnnxModel(model)


def memory_hit(row: Memory, bank: str = "") -> Hit:
    """With no scores."""
    hit = Hit(
        row.id, "memory", row.text, row.local_confirmed, row.sources, 0.0, section=row.section, bank=bank
    )
    hit.status = "outdated" if row.status == "outdated" else "current"
    hit.speaker, hit.metadata = row.speaker, row.metadata or {}
    hit.release, hit.lesson = row.release, bool(row.keys) or row.release == TAUGHT_RELEASE
    return hit


def _hit(candidate: ScoredRow, ranked: Ranked, results: SearchResults) -> Hit:
    row = candidate.row
    if isinstance(row, Memory):
        hit = memory_hit(row)
    else:
        text = excerpt(row.text, results.query, results.match(row.id))
        hit = Hit(row.id, "turn", text, row.local_time, [row.id], ranked.score, role=row.role)
    hit.status, hit.speaker, hit.metadata = candidate.status, row.speaker, row.metadata or {}
    hit.score, hit.relevance, hit.learned, hit.explored = (
        ranked.score,
        ranked.relevance,
        ranked.learned,
        ranked.explored,
    )
    hit.signals = {name: round(value, 3) for name, value in candidate.signals.items() if value}
    return hit
