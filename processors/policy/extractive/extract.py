"""Lasting statements as edits: a repeat joins its memory, and a likely change marks the older statement.

Statements are taken one at a time against a copy of the bank that is kept as the fold will keep it, so the
result does not depend on where the chunks fall, unless a speaker has more memories than are in reach.
"""

from collections.abc import Callable, Iterable, Sequence
from heapq import nlargest

from msgspec.structs import replace

from keepworth.processors.policy.extractive.changes import SIGN_OF_CHANGE, chance_of_replacing, claims
from keepworth.processors.policy.extractive.classifier import Classifier
from keepworth.processors.policy.extractive.dates import dated, expiry
from keepworth.processors.policy.extractive.statements import Statement
from keepworth.processors.policy.extractive.wording import wording
from keepworth.processors.policy.memory_ids import MemoryIds, held_then
from keepworth.schemas.events import Edit
from keepworth.schemas.stored.rows import CURRENT, Memory, TurnRow

# The cosines between a memory and others, by the classifier's encoder.
Similarities = Callable[[Memory, Sequence[Memory]], list[float]]
_IN_REACH, _LATEST_COMPARED, _MAX_MARKED = 1_000, 100, 3
_JUDGED, _JUDGED_FOR_NEWS = 2, 6
# The likeliest rival is marked from the first chance, and further ones from the second.
_MARKED_FROM, _ALSO_MARKED_FROM = 0.35, 0.9


def extract(
    bank: bytes,
    said: Iterable[tuple[TurnRow, Statement]],
    memories: Sequence[Memory],
    alike: Similarities,
    classifier: Classifier,
) -> list[Edit]:
    by_speaker: dict[str | None, list[Memory]] = {}
    for memory in memories:
        by_speaker.setdefault(memory.speaker, []).append(memory)
    ids = MemoryIds(bank, memories)
    ledgers: dict[str | None, _Ledger] = {}
    edits = []
    for turn, statement in said:
        if turn.speaker not in ledgers:
            ledgers[turn.speaker] = _Ledger(ids, by_speaker.get(turn.speaker, []), alike, classifier)
        if edit := ledgers[turn.speaker].take(turn, statement):
            edits.append(edit)
    return edits


class _Ledger:
    """One speaker's memories, keyed so that two wordings of one statement meet."""

    def __init__(self, ids: MemoryIds, memories: list[Memory], alike: Similarities, classifier: Classifier):
        self._ids, self._alike, self._classifier = ids, alike, classifier
        ordered = sorted(
            _in_reach(memories),
            key=lambda memory: (memory.status in CURRENT, not memory.version_of, memory.id),
        )
        self._known = {wording(each.text).gist: replace(each, sources=each.sources[-8:]) for each in ordered}

    def take(self, turn: TurnRow, statement: Statement) -> Edit | None:
        corrected = self._corrected(turn, statement) if statement.corrects else None
        if corrected:
            statement = self._in_place_of(corrected, turn, statement)
        elif statement.corrects:
            return None
        memory = self._known.get(gist := wording(statement.text).gist)
        if memory is None or (memory.version_of and not held_then(memory, turn.time)):
            name = self._ids.of(turn.speaker, statement.text, turn)
            memory = Memory(name, statement.text, statement.section, turn.time, turn.time, [], turn.speaker)
            self._known[gist] = memory
        elif memory.until and turn.time >= memory.until:
            memory.status, memory.until = "active", None
        memory.confirmed, memory.expires = max(memory.confirmed, turn.time), statement.expires
        memory.sources.append(turn.id)
        rivals = [] if memory.status != "active" else [corrected] if corrected else self._rivals(memory)
        rivals = [rival for rival in rivals if rival is not memory]
        for rival in rivals:
            older, newer = _in_order(memory, rival)
            older.status, older.until = "outdated", newer.confirmed
        named = [rival.id for rival in rivals]
        return Edit(
            "add", memory.text, memory.section, named, [turn.id], id=memory.id, expires=memory.expires
        )

    def _corrected(self, turn: TurnRow, statement: Statement) -> Memory | None:
        """Of the memories from the turn that is put right, the nearest in meaning."""
        theirs = [m for m in self._known.values() if m.status == "active" and statement.corrects in m.sources]
        if len(theirs) < 2:
            return next(iter(theirs), None)
        vector, encode = self._classifier.encode(statement.text), self._classifier.encode
        return max(theirs, key=lambda memory: float(encode(memory.text) @ vector))

    def _in_place_of(self, old: Memory, turn: TurnRow, statement: Statement) -> Statement:
        language = self._classifier.glance(old.text).language
        text, last_day = dated(statement.text, language, turn.local_time, upcoming=bool(old.expires))
        ends = expiry(last_day, turn.local_time) if old.expires and last_day else old.expires
        return Statement(text, old.section, ends)

    def _rivals(self, memory: Memory) -> list[Memory]:
        """The active memories that this one outdates or, if it was backfilled, that outdate it."""
        chances = []
        for other, cosine in self._nearest(memory):
            older, newer = _in_order(memory, other)
            old, new = claims(older.text, newer.text, self._classifier)
            chances.append((round(chance_of_replacing(old, new, cosine, self._classifier), 4), other))
        best = nlargest(_MAX_MARKED, chances, key=lambda pair: pair[0])
        return [
            other
            for at, (chance, other) in enumerate(best)
            if chance >= (_ALSO_MARKED_FROM if at else _MARKED_FROM)
        ]

    def _nearest(self, memory: Memory) -> list[tuple[Memory, float]]:
        """A plan and a lasting fact never replace each other: a trip is no move."""
        others = _latest(
            other
            for other in self._known.values()
            if other is not memory
            and other.status == "active"
            and other.sources[-1:] != memory.sources[-1:]  # A turn does not take back its own words.
            and (bool(other.expires) == bool(memory.expires) or not other.sources)
            and not (other.expires and other.expires <= memory.confirmed)
        )
        stems = wording(memory.text).stems
        related = [
            other
            for other in others[_LATEST_COMPARED:]
            if wording(other.text).stems & stems or other.section == memory.section == "identity"
        ]
        others = others[:_LATEST_COMPARED] + related[:_LATEST_COMPARED]
        pairs = zip(others, self._alike(memory, others), strict=True)
        is_news = self._classifier.read(memory.text).change >= SIGN_OF_CHANGE
        return nlargest(_JUDGED_FOR_NEWS if is_news else _JUDGED, pairs, key=lambda pair: round(pair[1], 4))


def _in_order(memory: Memory, other: Memory) -> tuple[Memory, Memory]:
    return (memory, other) if memory.confirmed < other.confirmed else (other, memory)


def _in_reach(memories: list[Memory]) -> list[Memory]:
    """Bounds the work in a huge bank, sparing the sections that hold what tends to change."""
    ordered = _latest(memories)
    standing = [memory for memory in ordered[_IN_REACH:] if memory.section not in ("facts", "events")]
    return ordered[:_IN_REACH] + standing[:_IN_REACH]


def _latest(memories: Iterable[Memory]) -> list[Memory]:
    return sorted(memories, key=lambda memory: (memory.confirmed, memory.id), reverse=True)
