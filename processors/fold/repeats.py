"""Which of a bank's memories and turns say a withdrawn fact again."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from keepworth.processors.fold.state import BankState
from keepworth.processors.text.facts import Fact, same_words
from keepworth.schemas.stored.rows import Memory, TurnRow
from keepworth.schemas.stored.tables import MEMORIES, TURNS


def search(
    bank: BankState, claims: Sequence[Memory], corrected: Memory | None, request: TurnRow | None
) -> Iterator[str]:
    """The ids of the memories and turns that say any of the claims again. It reads all of the bank's."""
    facts = [Fact(claim.text, corrected.text if corrected else None) for claim in claims]
    cause, own = claims[0], {name for claim in claims for name in (claim.id, *claim.sources)}
    own |= {corrected.id} if corrected else set()
    for memory in bank.scan(MEMORIES):
        if memory.withdrawn or memory.id in own or (request and memory.last_word > request.time):
            continue
        if _same_subject(cause, memory) and any(
            f.may_be_in(memory.text) and f.is_stated_in(memory.text) for f in facts
        ):
            yield memory.id

    turns = [
        t
        for t in bank.scan(TURNS)
        if t.spoken and t.id not in own and any(f.may_be_in(t.text) for f in facts)
    ]
    others = []
    for turn in (turn for turn in turns if turn.role == "user"):
        later = request is not None and (turn.number > request.number or turn.time > request.time)
        # Hiding a turn that the policy has not read, or has kept something from, loses more than the fact.
        spare = turn.number < bank.row.cursor and not turn.memories
        said = (f.is_stated_in(turn.text) or (spare and f.is_referred_to_in(turn.text)) for f in facts)
        if not later and _same_speaker(cause, turn) and any(said):
            yield turn.id
        else:
            others.append(turn.text)
    replies = [turn for turn in turns if turn.role == "assistant"]
    yield from {name for fact in facts for name in _echoes(fact, cause.time, replies, others)}


def _echoes(fact: Fact, since: datetime, replies: list[TurnRow], others: list[str]) -> Iterator[str]:
    """The replies that repeat a fact. One word can give it away only in a reply made after it was said."""
    earlier, later = [turn for turn in replies if turn.time < since], [t for t in replies if t.time >= since]
    own = fact.own_keys(others)
    rare = fact.rare_keys(own, (turn.text for turn in earlier), (turn.text for turn in later))
    yield from (turn.id for turn in earlier if fact.is_echoed_in(turn.text))
    yield from (turn.id for turn in later if fact.is_echoed_in(turn.text, own, rare))


def is_late_repeat(bank: BankState, memory: Memory, turn: TurnRow) -> bool:
    corrected = bank.get(MEMORIES, memory.version_of) if memory.version_of else None
    fact = Fact(memory.text, corrected.text if corrected else None)
    if turn.role == "user":
        return _same_speaker(memory, turn) and fact.is_request(turn.text)
    return turn.role == "assistant" and fact.is_echoed_in(turn.text, fact.own_keys([]))


def is_copy(turn: TurnRow, original: TurnRow) -> bool:
    return (turn.role, turn.speaker) == (original.role, original.speaker) and same_words(
        turn.text, original.text
    )


def _same_speaker(memory: Memory, other: Memory | TurnRow) -> bool:
    return None in (memory.speaker, other.speaker) or memory.speaker == other.speaker


def _same_subject(memory: Memory, other: Memory) -> bool:
    """The same words under labels that their writers set apart, such as two plans, are two facts."""
    ours, theirs = (each.metadata or {} if each.own_metadata else {} for each in (memory, other))
    return _same_speaker(memory, other) and all(
        ours[key] == theirs[key] for key in ours.keys() & theirs.keys()
    )
