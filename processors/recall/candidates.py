"""The candidates for a place among the hits: each thing once, and the newer before the older."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from heapq import nlargest

from msgspec import Struct
from msgspec.structs import replace

from keepworth.processors.recall.main_points import main_points
from keepworth.processors.recall.scoring import Row, SearchResults, Signals, signals_of, total
from keepworth.processors.text.keywords import keywords
from keepworth.schemas.api.recall import HitStatus, Kind
from keepworth.schemas.stored.rows import CURRENT, Memory, TurnRow
from keepworth.schemas.where import Where, matches

PROFILE_SIGNAL = "profile"
# The relevance of the profile's first main point, and how much lower each next one is.
_FIRST_POINT, _POINT_STEP = 0.7, 0.995
# A memory stands in for its turn unless the turn's other words add this share of its cosine to its score.
_TURN_MARGIN = 0.3
_FROM_AROUND = ("nearby words", "nearby", "answers", "reply", "tells when")
_JUST_ABOVE = 0.001
_NEAR_TIE = 0.12
_MAX_REPLACEMENTS, _LEADERS = 50, 3
_SHORT_CHARS, _ANSWER_CHARS = 160, 40
_CHANGE = re.compile(
    r"\b(?:instead|now|nowadays|these days|currently|again|actually|any ?more|no longer|switched|swapped|"
    r"replaced|upgraded|downgraded|moved|changed|became|promoted|quit|stopped|(?:gave|given) up|sold|"
    r"cancell?ed|left|retired|turns out|(?:my|a) new)\b",
    re.I,
)
_ADDITION = re.compile(r"\b(?:also|too|as well|another|second|still|besides)\b", re.I)


class Filters(Struct, kw_only=True, frozen=True):
    kind: Kind | None = None
    speaker: str | None = None
    conversation: str | None = None
    section: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    where: Where | None = None
    where_if_given: Where | None = None

    def for_shared_bank(self) -> "Filters":
        """Conversations and speakers are the asking bank's, and a lesson has no metadata to filter by."""
        return replace(self, speaker=None, conversation=None, where=None, where_if_given=self.where)

    def admit(self, row: Row, turns: Sequence[TurnRow]) -> bool:
        """`turns` is the row itself or its sources: a memory belongs to every time and place it was said."""
        kind, section = ("memory", row.section) if isinstance(row, Memory) else ("turn", None)
        return (
            self.kind in (None, kind)
            and self.section in (None, section)
            and self.speaker in (None, row.speaker)
            and (self.conversation is None or any(turn.conversation == self.conversation for turn in turns))
            and (not (self.since or self.until) or any(self._within(said.time) for said in (row, *turns)))
            and (not self.where or matches(row.metadata, self.where))
            and (not self.where_if_given or _matches_if_given(row, self.where_if_given))
        )

    def _within(self, time: datetime) -> bool:
        return (self.since or time) <= time <= (self.until or time)


def _matches_if_given(row: Row, where: Where) -> bool:
    return matches(row.metadata, {key: test for key, test in where.items() if key in (row.metadata or ())})


class ScoredRow(Struct):
    """`newer` is the memory that took its place, and `behind` the memories that a turn states or answers."""

    row: Row
    signals: Signals
    status: HitStatus = "current"
    newer: str | None = None
    behind: Sequence[str] = ()
    total: float = 0.0

    def __post_init__(self) -> None:
        self.total = total(self.signals)

    def rescore(self, signals: Signals) -> None:
        """The one way to change `signals`, which keeps `total` in step."""
        self.signals, self.total = signals, total(signals)


def candidates(found: SearchResults, filters: Filters) -> list[ScoredRow]:
    """Best first."""
    scored = {each.row.id: each for row in found.rows.values() if (each := _scored(row, found, filters))}
    _drop_repeats(scored, found)
    _raise_newer(scored, found, filters)
    _favour_later(nlargest(_LEADERS, scored.values(), key=lambda each: each.total))
    if found.query.asks_profile:
        memories = (each.row for each in scored.values() if isinstance(each.row, Memory))
        for place, memory in enumerate(main_points(memories, found.query)):
            scored[memory.id].rescore({PROFILE_SIGNAL: _FIRST_POINT * _POINT_STEP**place})
    return sorted(scored.values(), key=lambda each: (each.total, each.row.time, each.row.id), reverse=True)


def best_of_each(found: Iterable[ScoredRow]) -> list[ScoredRow]:
    """Best first. A row that was found in two ways keeps its better score."""
    best: dict[str, ScoredRow] = {}
    for each in sorted(found, key=lambda each: -each.total):
        best.setdefault(each.row.id, each)
    return list(best.values())


def newer_first(order: Iterable[ScoredRow]) -> list[ScoredRow]:
    """The same order, except that no statement comes before the one that took its place."""
    waiting = {each.row.id: each for each in order}
    result = []
    for name in list(waiting):
        if each := waiting.pop(name, None):
            result += [waiting.pop(each.newer), each] if each.newer in waiting else [each]
    return result


def _scored(row: Row, found: SearchResults, filters: Filters) -> ScoredRow | None:
    if isinstance(row, TurnRow):
        if row.withdrawn or not row.text.strip() or not filters.admit(row, [row]):
            return None
        asked = found.turn(row.previous) if row.role == "assistant" else None
        answered = asked.memories if asked and asked.role == "user" else []
        behind = [*row.memories, *answered]
        turn = ScoredRow(row, signals_of(row, [row], found), behind=behind)
        if behind:
            _mark(turn, _stated(row, answered, found), found)
        return turn
    sources = [_retold(source, found) for name in row.sources if (source := found.turn(name))]
    if row.status not in CURRENT or row.id in found.expired or not filters.admit(row, sources):
        return None
    memory = ScoredRow(row, signals_of(row, sources[-3:], found))
    _mark(memory, [row], found)
    return memory


def _retold(turn: TurnRow, found: SearchResults) -> TurnRow:
    """A source whose text is gone is judged by its memories' words, never by its placeholder."""
    if not turn.removed:
        return turn
    memories = filter(None, map(found.memory, turn.memories))
    return replace(turn, text=" ".join(memory.text for memory in memories if not memory.withdrawn))


def _stated(turn: TurnRow, answered: Sequence[str], found: SearchResults) -> Iterator[Memory]:
    """The memories that cite a turn, and the old ones that the assistant's reply repeats."""
    yield from filter(None, map(found.memory, turn.memories))
    for memory in filter(None, map(found.memory, answered)):
        if memory.status != "active":
            words = set(keywords(memory.text))
            if 2 * len(words.intersection(keywords(turn.text[:2000]))) >= len(words):
                yield memory


def _mark(candidate: ScoredRow, memories: Iterable[Memory], found: SearchResults) -> None:
    for memory in memories:
        if memory.status in ("outdated", "replaced") and candidate.status != "superseded":
            candidate.status = "outdated" if memory.status == "outdated" else "superseded"
            candidate.newer = _latest(memory, found)
        elif memory.id in found.expired and candidate.status == "current":
            candidate.status = "expired"


def _latest(memory: Memory, found: SearchResults) -> str | None:
    for _ in range(_MAX_REPLACEMENTS):
        following = found.memory(memory.replaced_by)
        if following is None or following.status == "active":
            return following.id if following else None
        memory = following
    return None


def _drop_repeats(scored: dict[str, ScoredRow], found: SearchResults) -> None:
    """A turn and a memory of it share one place, and so do turns that say the very same."""
    said: set[tuple[str, str | None, str]] = set()
    turns = [(each, each.row) for each in scored.values() if isinstance(each.row, TurnRow)]
    for turn, row in sorted(turns, key=lambda pair: (pair[0].total, pair[1].time), reverse=True):
        memories = [scored[name] for name in row.memories if name in scored]
        if (memories and _gives_way(turn, row, memories, found)) or (row.role, row.speaker, row.text) in said:
            del scored[row.id]
        else:
            for memory in memories:
                if memory.row.text in row.text:
                    del scored[memory.row.id]
        said.add((row.role, row.speaker, row.text))


def _gives_way(turn: ScoredRow, row: TurnRow, memories: Sequence[ScoredRow], found: SearchResults) -> bool:
    """Whether a turn's best memory takes its place. Whichever has the place gets the better score."""
    best = max(memories, key=lambda memory: memory.total)
    lead = turn.total - turn.signals.get("long", 0.0) - best.total
    close = lead <= _TURN_MARGIN * abs(turn.signals["meaning"]) or _shared_out(row, memories, found)
    gives_way = close and ("reaction" in turn.signals or not _cuts_an_answer(row, memories, found))
    winner, other = (best, turn) if gives_way else (turn, best)
    if other.total > winner.total:
        winner.rescore(other.signals)
    for memory in memories:
        if gives_way and memory is not best:  # Only one of them gains from the turns around.
            memory.rescore(
                {name: value for name, value in memory.signals.items() if name not in _FROM_AROUND}
            )
    return gives_way


def _cuts_an_answer(turn: TurnRow, memories: Sequence[ScoredRow], found: SearchResults) -> bool:
    """Whether a turn's memories quote only what follows a short answer, as in "Ana. She runs the desk."."""
    starts = [turn.text.find(memory.row.text) for memory in memories]
    return 0 < min(starts) <= _ANSWER_CHARS and not found.query.speakers and found.answers_a_question(turn)


def _shared_out(turn: TurnRow, memories: Sequence[ScoredRow], found: SearchResults) -> bool:
    """Whether a turn matches better only because it has the words of several of its memories."""
    together = {part for memory in memories for part in found.match(memory.row.id).parts}
    return len(memories) > 1 and bool(together) and together.issuperset(found.match(turn.id).parts)


def _raise_newer(scored: dict[str, ScoredRow], found: SearchResults, filters: Filters) -> None:
    """Whoever asks in the words of an old fact needs the new one, which may share none of them.

    A mark between long statements is often wrong, so it takes a place only above one of the best matches.
    """
    for place, old in enumerate(sorted(scored.values(), key=lambda each: -each.total)):
        if memory := found.memory(old.newer):
            if place >= _LEADERS and old.status == "outdated" and _is_chat(old, memory, found):
                continue
            said = (scored[name] for name in reversed(memory.sources) if name in scored)
            if newer := scored.get(memory.id) or next(said, None) or _scored(memory, found, filters):
                scored[newer.row.id], old.newer = newer, newer.row.id
                if newer is not old and (missing := old.total + _JUST_ABOVE - newer.total) > 0:
                    newer.rescore(newer.signals | {"replaces": newer.signals.get("replaces", 0.0) + missing})


def _is_chat(old: ScoredRow, newer: Memory, found: SearchResults) -> bool:
    """A turn is measured by the memories behind it."""
    stated = [each.text for each in map(found.memory, old.behind) if each and each.status == "outdated"]
    return min(map(len, stated or [old.row.text])) + len(newer.text) > _SHORT_CHARS


def _favour_later(leaders: Sequence[ScoredRow]) -> None:
    """In a near tie, a later statement that tells of a change leads, even if no policy linked the two."""
    for each in leaders[1:]:
        best, behind = leaders[0].row, leaders[0].total - each.total
        later = (
            each.status == "current" and each.row.speaker == best.speaker and _said(each.row) > _said(best)
        )
        if later and behind <= _NEAR_TIE and _tells_of_change(best.text, each.row.text):
            each.rescore(each.signals | {"later": behind + _JUST_ABOVE})
            return


def _tells_of_change(earlier: str, later: str) -> bool:
    short = max(len(earlier), len(later)) <= _SHORT_CHARS
    return short and bool(_CHANGE.search(later)) and not _ADDITION.search(later)


def _said(row: Row) -> datetime:
    return row.confirmed if isinstance(row, Memory) else row.time
