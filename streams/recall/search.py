"""The searches behind one recall, and the few rows that are worth fetching after them."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from heapq import nlargest
from typing import Any

import msgspec
from msgspec.structs import replace

from keepworth.processors.recall.candidates import Filters
from keepworth.processors.recall.dates import HALF_LIFE
from keepworth.processors.recall.main_points import main_points
from keepworth.processors.recall.query import Query
from keepworth.processors.recall.scoring import Row, Scale, SearchMatch, SearchResults
from keepworth.schemas.stored.rows import CURRENT, Memory, TurnRow
from keepworth.schemas.stored.tables import EVIDENCE, MEMORIES, TURNS, Table
from keepworth.streams.index import filter_terms, layout
from keepworth.streams.index.bank_reader import BankReader
from keepworth.streams.index.base import Dense, Listing, Search, Span, Sparse, text_hash
from keepworth.streams.recall.calibration import EmbedderCalibration

_SEEDS = 28
_TERM_SETS = 5
_LISTED_PER_SEED, _MIN_LISTED = 2, 72
_SOURCES_PER_MEMORY = 2
_MAX_HOPS = 6
_MAX_SEARCH_ROUNDS = 6
_MAX_PROFILE_MEMORIES = 4_000
# Rough weights for choosing the seeds, before any row has been read.
_SEED_WORDS_WEIGHT, _SEED_ROLE_WEIGHT = 0.6, 0.2
_decode_turn, _decode_memory = msgspec.json.Decoder(TurnRow).decode, msgspec.json.Decoder(Memory).decode
_decode_passage = msgspec.json.Decoder(layout.Passage).decode


def first_seeds(query: Query, k: int) -> int:
    """The searches cannot tell speakers apart, so a query that names one must look past the others' rows."""
    return max(2 * k, 2 * _SEEDS if query.speakers else _SEEDS)


class Searcher:
    """Searches return ids alone. Only the best few, the seeds, are fetched, and then what lies around them.

    `exhausted` says that more seeds would find nothing new.
    """

    def __init__(
        self,
        reader: BankReader,
        filters: Filters,
        as_of: datetime | None,
        seeds: int,
        now: datetime | None = None,
    ) -> None:
        self.exhausted = True
        self._reader, self._filters, self._as_of, self._seeds = reader, filters, as_of, seeds
        self._groups = layout.search_groups(reader.key, reader.row.epoch)
        self._matches: dict[str, SearchMatch] = defaultdict(SearchMatch)
        self._rows: dict[str, Row] = {}
        self._points: dict[str, str] = {}
        self._fetched: set[str] = set()
        self._repeated: tuple[str, ...] = ()
        self._conditions = filter_terms.conditions_of(filters.where or {})
        self._moment = as_of or now or datetime.now(UTC)
        self._ended: list[str] = []
        self._expired: set[str] = set()
        self._without_span: Span | None = None

    def find(self, query: Query, vector: Dense, calibration: EmbedderCalibration) -> SearchResults:
        seeds: list[Row] = []
        for _ in range(_MAX_SEARCH_ROUNDS):
            scale, chosen = self._search(query, vector, calibration)
            seeds += (fresh := [row for row in self._fetch(chosen) if row.id not in self._expired])
            if not any([self._skip_repeats(fresh), self._skip_ended()]):
                break
        if query.asks_profile:
            seeds += self._fetch(self._main_points(query, vector))
        self._surround(seeds)
        if self._reader.lacks_rows and self._reader.outcome_stats:
            self._reader.expect(EVIDENCE, self._points)
        matches = {name: self._matches[at] for name, at in self._points.items() if at in self._matches}
        return SearchResults(query, scale, self._rows, matches, self._expired)

    def _skip_repeats(self, seeds: list[Row]) -> bool:
        """If copies of a few texts took most of the seeds, leave those texts out of the next search.

        A memory in its turn's very words is usual, and no such copy: there are two seeds for each hit.
        """
        copies = Counter((type(row), row.text) for row in seeds)
        if self.exhausted or 2 * len(copies) > len(seeds):
            return False
        self._repeated += tuple(text_hash(text) for (_, text), count in copies.items() if count > 1)
        return bool(copies)

    def _skip_ended(self) -> bool:
        """If expired memories or earlier versions took seeds, leave all such out of the next search.

        Most searches meet none, and so do not pay for the condition.
        """
        if self._without_span or not self._ended:
            return False
        self._without_span = filter_terms.ended_by(self._moment)
        for point in self._ended:
            self._matches.pop(point, None)
        return True

    def _search(
        self, query: Query, vector: Dense, calibration: EmbedderCalibration
    ) -> tuple[Scale, list[str]]:
        """Scores what the searches list, and returns the seeds among it."""
        bank, limit = self._reader.row, max(_MIN_LISTED, _LISTED_PER_SEED * self._seeds)
        about_user = not (query.speakers or query.asks_assistant)
        dense = self._meaning_searches(query, vector, limit, about_user)
        searches = [*dense.values(), *self._keyword_searches(query, limit)]
        listings = self._reader.index.search(searches)
        by_meaning = dict(zip(dense, listings, strict=False))

        self._matches = defaultdict(SearchMatch, {at: self._matches[at] for at in self._fetched})
        self._add_keywords(listings[len(dense) :])
        wanted = [point for listed in by_meaning.values() for point, _ in listed if layout.is_passage(point)]
        passages = self._reader.index.fetch(wanted) if wanted else {}
        points = {
            name: self._add_cosines(listed, passages, calibration) for name, listed in by_meaning.items()
        }

        def best(cosines: Iterable[float]) -> float:
            return max([0.0, *map(calibration.rescale, cosines)])

        own = [listed for name in ("memories", "user") if (listed := by_meaning.get(name))]
        full = [listed for listed in own if len(listed) == limit]
        if not full and (replies := by_meaning.get("assistant")) and len(replies) == dense["assistant"].limit:
            full = [replies]  # All the user's rows were listed, so any that was not is the assistant's.
        scale = Scale(
            unlisted=best(listed[-1][1] for listed in full),
            best_user=best(listed[0][1] for listed in own),
            best_whole=best(_best_whole(listed) for listed in by_meaning.values() if listed),
            best_keywords=max((match.keywords for match in self._matches.values()), default=0.0),
            turns=bank.turns,
            rows=bank.turns + bank.memories,
        )
        all_listed = all(len(listed) < each.limit for listed, each in zip(listings, searches, strict=True))
        self.exhausted = all_listed and len(self._matches) <= self._seeds
        strongest = self._strongest(scale, points.get("assistant", []) if about_user else [])
        # The nearest memories and the rows of the period named are fetched however they compare.
        return scale, [*strongest, *points["memories"][: self._seeds // 4], *points.get("period", [])]

    def _meaning_searches(
        self, query: Query, vector: Dense, limit: int, about_user: bool
    ) -> dict[str, Search]:
        """One for each kind of row, so that the assistant's long replies cannot crowd out the others."""
        groups = self._groups
        searches = {"memories": self._within(vector, groups.memories, limit)}
        if self._reader.row.turns:
            searches["user"] = self._within(vector, groups.user, limit)
            searches["assistant"] = self._within(
                vector, groups.assistant, _fewer(limit) if about_user else limit
            )
        if period := query.period:
            start, end = period.start, period.end + HALF_LIFE
            searches["period"] = self._within(vector, groups.rows, self._seeds // 3, start, end)
        return searches

    def _keyword_searches(self, query: Query, limit: int) -> list[Search]:
        """One for all the terms, then one for each set of them, which tells which terms a row has."""

        def search(terms: list[int], most: int) -> Search:
            return self._within(Sparse(terms, [query.terms[term] for term in terms]), self._groups.rows, most)

        terms = list(query.terms)
        searches = [search(terms, limit)] if terms else []
        if len(terms) > 1 and (self._reader.row.turns or query.keywords_only):
            sets = range(min(len(terms), _TERM_SETS))
            most = limit if query.keywords_only else _fewer(limit)
            searches += [replace(search(terms[at::_TERM_SETS], most), bodies=False) for at in sets]
        return searches

    def _within(
        self,
        vector: Dense | Sparse,
        groups: list[str],
        limit: int,
        start: datetime | None = None,
        end: datetime | None = None,
    ) -> Search:
        starts = [time.timestamp() for time in (start, self._filters.since) if time]
        ends = [time.timestamp() for time in (end, self._filters.until, self._as_of) if time]
        since, until = max(starts, default=None), min(ends, default=None)
        return Search(
            vector, groups, limit, since, until, self._repeated, self._conditions, self._without_span
        )

    def _add_keywords(self, listings: list[Listing]) -> None:
        matches = self._matches
        for term_set, listed in enumerate(listings[1:] or listings):
            for point, score in listed:
                match = matches[point]
                match.keywords += score - match.parts.get(term_set, 0.0)
                match.parts[term_set] = score
        for point, score in listings[0] if listings else ():
            matches[point].keywords = score

    def _add_cosines(
        self, listed: Listing, stored: dict[str, tuple[int, str]], calibration: EmbedderCalibration
    ) -> list[str]:
        """Gives each row the best cosine among its own and its passages'. Returns the rows' points."""
        points = []
        for listed_point, cosine in listed:
            point, start = listed_point, None
            if listed_point in stored:
                point, start = _decode_passage(stored[listed_point][1])
            elif layout.is_passage(listed_point):  # It was deleted since the search.
                continue
            match = self._matches[point]
            if match.cosine is None:
                match.cosine = calibration.rescale(cosine)
            if match.passage is None:
                match.passage = start
            points.append(point)
        return points

    def _strongest(self, scale: Scale, replies: list[str]) -> list[str]:
        per_keyword, unlisted = _SEED_WORDS_WEIGHT / scale.words_unit, scale.unlisted
        strengths = {
            point: max(match.cosine or 0.0, unlisted) + per_keyword * match.keywords
            for point, match in self._matches.items()
            if point not in self._fetched
        }
        for point in strengths.keys() & replies:
            strengths[point] -= _SEED_ROLE_WEIGHT * scale.contest
        return nlargest(self._seeds, strengths, strengths.__getitem__)

    def _main_points(self, query: Query, vector: Dense) -> list[str]:
        """They are listed by a search, so that memories which cannot be hits take up no room."""
        search = Search(vector, self._groups.memories, _MAX_PROFILE_MEMORIES, conditions=self._conditions)
        search.until = self._as_of.timestamp() if self._as_of else None
        search.without_span = filter_terms.ended_by(self._moment)
        (listed,) = self._reader.index.search([search])
        stored = self._reader.at(MEMORIES, (point for point, _ in listed)).values()
        memories = [then for memory in stored if isinstance(then := self._as_it_stood(memory), Memory)]
        chosen = main_points(memories, query)
        self.exhausted &= len(chosen) <= self._seeds
        return [self._reader.point_id(MEMORIES, memory.id) for memory in chosen[: self._seeds]]

    def _surround(self, seeds: list[Row]) -> None:
        """Fetch the turns around the seeds, then whatever decides if a row is shown, and how labelled."""
        said = [
            name for row in seeds if isinstance(row, Memory) for name in row.sources[-_SOURCES_PER_MEMORY:]
        ]
        strong = [row for row in seeds[: self._seeds // 2] if isinstance(row, TurnRow)]
        beside = [name for turn in strong for name in (turn.previous, turn.next)]
        fresh = seeds + self._fetch(self._points_of([*said, *beside]))
        replies = [self._rows.get(turn.next or "") for turn in strong[: self._seeds // 4]]
        wanted = self._points_of(reply.next for reply in replies if isinstance(reply, TurnRow))
        for _ in range(_MAX_HOPS):
            for row in fresh:
                wanted += self._needed_by(row)
            fresh, wanted = self._fetch(wanted), []
        for turn in self._rows.values():
            if isinstance(turn, TurnRow):  # A neighbour lends its scores without being fetched.
                self._points_of([turn.previous, turn.next])

    def _needed_by(self, row: Row) -> list[str]:
        if isinstance(row, Memory):
            return self._points_of([row.replaced_by], MEMORIES)
        asked = [row.previous] if row.role == "assistant" else []
        return self._points_of(asked) + self._points_of(row.memories, MEMORIES)

    def _points_of(self, names: Iterable[str | None], table: Table[Any] = TURNS) -> list[str]:
        points = []
        for name in filter(None, names):
            if name not in self._points:
                self._points[name] = self._reader.point_id(table, name)
            points.append(self._points[name])
        return points

    def _fetch(self, points: list[str]) -> list[Row]:
        """The rows not fetched before, in the order asked for, as they stood at `as_of`."""
        new = [point for point in dict.fromkeys(points) if point not in self._fetched]
        self._fetched.update(new)
        stored = self._reader.index.fetch(new) if new else {}
        rows = []
        for point in new:
            epoch, body = stored.get(point, (None, ""))
            if epoch != self._reader.row.epoch:
                continue
            if self._has_ended(latest := _decode(body)):
                self._ended.append(point)
            if row := self._as_it_stood(latest):
                if isinstance(row, Memory) and row.status in CURRENT and self._has_ended(latest):
                    self._expired.add(row.id)
                self._rows[row.id], self._points[row.id] = row, point
                rows.append(row)
        return rows

    def _as_it_stood(self, row: Row) -> Row | None:
        if isinstance(row, TurnRow):
            return row if row.spoken and (self._as_of is None or row.time <= self._as_of) else None
        return row.as_of(self._as_of) if self._as_of else row

    def _has_ended(self, row: Row) -> bool:
        return isinstance(row, Memory) and filter_terms.has_ended(row, self._moment)


def _best_whole(listed: Listing) -> float:
    """The best cosine that is not a passage's, or else the most that such a one could be."""
    return next((cosine for point, cosine in listed if not layout.is_passage(point)), listed[-1][1])


def _fewer(limit: int) -> int:
    """Each id listed takes time, so the searches that matter less list fewer."""
    return limit * 2 // 3


def _decode(body: str) -> Row:
    """Keywords are searched over all the groups, for one measure of rarity, so a point may be either."""
    try:
        return _decode_turn(body)
    except msgspec.ValidationError:
        return _decode_memory(body)
