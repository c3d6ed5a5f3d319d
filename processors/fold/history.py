"""A memory's status and its ties to turns and other memories: the steps that every kind of change shares."""

from collections.abc import Iterable, Iterator
from datetime import datetime

from keepworth.processors.fold.state import BankState
from keepworth.processors.governance import standing
from keepworth.schemas import limits
from keepworth.schemas.events import Metadata, Scalar
from keepworth.schemas.stored.rows import CURRENT, Change, Memory, MemoryStatus, TurnRow
from keepworth.schemas.stored.tables import MEMORIES, TURNS
from keepworth.schemas.where import listed, typed

KEPT_CHANGES = 50
KEPT_ANCESTORS = 50
MERGED = "merged"


def insert(bank: BankState, memory: Memory) -> Memory:
    """Add a row, in place of any that a deletion left under its id."""
    deleted = bank.get(MEMORIES, memory.id)
    memory.revision = deleted.revision + 1 if deleted else 1
    _count(bank, memory.status in CURRENT)
    return bank.put(MEMORIES, memory.id, memory)


def set_status(
    bank: BankState,
    memory: Memory,
    status: MemoryStatus,
    time: datetime,
    reason: str,
    *,
    quoted: bool = False,
) -> None:
    """A `quoted` reason is in a policy's words, so a deletion may have to take it away."""
    _count(bank, (status in CURRENT) - (memory.status in CURRENT))
    if status == "active" and is_part(memory):
        link_sources(bank, memory, memory.sources)
    memory.status = status
    memory.until = None if status in ("active", "unconfirmed") else time
    if status == "active":
        memory.replaced_by = memory.hidden_by = None
    note(bank, memory, Change(time, status, reason, quoted))
    standing.on_status(bank, memory.id, time, current=status in CURRENT)


def note(bank: BankState, memory: Memory, change: Change) -> None:
    memory.changes = [*memory.changes[1 - KEPT_CHANGES :], change]
    memory.revision += 1
    bank.put(MEMORIES, memory.id, memory)


def withdraw(
    bank: BankState,
    memory: Memory,
    status: MemoryStatus,
    time: datetime,
    reason: str,
    *,
    quoted: bool = False,
) -> None:
    """Hide a memory with its turns, and whatever it was merged from or into, which says the same."""
    doomed, bank.row.has_hidden = [memory], True
    while doomed:
        memory = doomed.pop()
        whole = merged_into(bank, memory)
        if whole and not whole.withdrawn and status == "forgotten":
            doomed.append(whole)
        set_status(bank, memory, status, time, reason, quoted=quoted)
        for turn in turns_named(bank, memory.sources):
            hide(bank, turn)
        doomed += [part for part in predecessors(bank, memory) if was_merged(part)]


def hide(bank: BankState, turn: TurnRow) -> None:
    """Hide a turn, and the assistant's reply, which tends to repeat it."""
    for each in with_reply(bank, turn):
        set_hidden(bank, each, hidden=True)


def set_hidden(bank: BankState, turn: TurnRow, *, hidden: bool) -> None:
    """A policy's reason tends to quote its turn, so hiding that takes it out of the histories that show."""
    turn.hidden, turn.revision = hidden, turn.revision + (hidden != turn.hidden)
    bank.put(TURNS, turn.id, turn)
    bank.row.has_hidden = True
    for memory in memories_named(bank, turn.explains if hidden else ()):
        if not memory.withdrawn:
            memory.changes = unquoted(memory.changes)
            bank.put(MEMORIES, memory.id, memory)


def reinstate(bank: BankState, old: Memory, successor: Memory | None, time: datetime, reason: str) -> None:
    """What had displaced a memory is gone, so it holds again, unless that had a `successor` of its own."""
    if successor and successor is not old:
        old.replaced_by, successor.replaces = successor.id, [*successor.replaces[-KEPT_ANCESTORS:], old.id]
        bank.put(MEMORIES, successor.id, successor)
        bank.put(MEMORIES, old.id, old)
    elif not old.withdrawn:
        set_status(bank, old, "active", time, reason)


def with_reply(bank: BankState, turn: TurnRow) -> list[TurnRow]:
    reply = bank.get(TURNS, turn.next) if turn.role == "user" and turn.next else None
    return [turn, reply] if reply and reply.role == "assistant" else [turn]


def point_key(bank: BankState, turn: TurnRow, lesson: Memory | None) -> None:
    """Have a case's key find this lesson, or none."""
    if turn.case is None:
        return
    if turn.case.lesson and (old := find(bank, turn.case.lesson)):
        old.keys -= 1
        bank.put(MEMORIES, old.id, old)
    if lesson := None if turn.removed else lesson:
        lesson.keys += 1
        bank.put(MEMORIES, lesson.id, lesson)
    turn.case.lesson = lesson.id if lesson else ""
    bank.put(TURNS, turn.id, turn)


def was_merged(memory: Memory) -> bool:
    return memory.status == "replaced" and is_part(memory)


def is_part(memory: Memory) -> bool:
    """Whether it was merged into another, even if both have been forgotten or corrected since."""
    return prior_change(memory).reason == MERGED


def prior_change(memory: Memory) -> Change:
    """Its latest change but for being forgotten or corrected."""
    changes = (c for c in reversed(memory.changes) if c.status not in ("forgotten", "corrected"))
    return next(changes, Change(memory.time, "active", ""))


def merged_into(bank: BankState, memory: Memory) -> Memory | None:
    return bank.get(MEMORIES, memory.replaced_by or "") if was_merged(memory) else None


def predecessors(bank: BankState, memory: Memory) -> list[Memory]:
    """The memories that gave way to this one, and still do."""
    return [old for old in memories_named(bank, memory.replaces) if old.replaced_by == memory.id]


def same_claim(bank: BankState, memory: Memory) -> list[Memory]:
    """The memory, and all that it was merged from or into."""
    found = [memory]
    for each in found:
        wholes = memories_named(bank, [each.replaced_by or ""]) if is_part(each) else ()
        others = (*wholes, *filter(is_part, predecessors(bank, each)))
        found += [other for other in others if all(other is not known for known in found)]
    return found


def link_sources(bank: BankState, memory: Memory, names: Iterable[str]) -> None:
    """Have these turns name the memory. While it is merged, its turns name the whole."""
    for turn in turns_named(bank, names):
        if memory.id not in turn.memories:
            turn.memories.append(memory.id)
            bank.put(TURNS, turn.id, turn)


def unquoted(changes: Iterable[Change]) -> list[Change]:
    return [Change(c.time, c.status, "a policy decided so") if c.quoted else c for c in changes]


def inherit_afresh(bank: BankState, memory: Memory) -> None:
    """After it lost sources. Those of its earlier versions count too."""
    if not memory.own_metadata:
        sources = [name for each in (*memories_named(bank, memory.versions), memory) for name in each.sources]
        memory.metadata = None
        inherit_metadata(memory, turns_named(bank, sources))
        bank.put(MEMORIES, memory.id, memory)


def inherit_metadata(memory: Memory, turns: Iterable[TurnRow]) -> None:
    """Where its turns disagree on a key, a memory gets all their values, so a filter on any finds it."""
    if memory.own_metadata:
        return
    merged: Metadata = dict(memory.metadata or {})
    for turn in turns:
        for key, value in (turn.metadata or {}).items():
            if key not in merged:
                merged |= {key: value} if len(merged) < limits.METADATA_KEYS else {}
            elif len(values := _distinct(merged[key], value)) > len(_distinct(merged[key])):
                merged[key] = values[: limits.METADATA_VALUES]
    memory.metadata = merged or None


def find(bank: BankState, name: str | None) -> Memory | None:
    """The memory, if it exists and was not deleted."""
    memory = bank.get(MEMORIES, name or "")
    return memory if memory and memory.status != "deleted" else None


def memories_named(bank: BankState, names: Iterable[str]) -> Iterator[Memory]:
    return (memory for name in list(names) if (memory := find(bank, name)))


def turns_named(bank: BankState, names: Iterable[str]) -> Iterator[TurnRow]:
    return (turn for name in list(names) if (turn := bank.get(TURNS, name)))


def _distinct(*values: Scalar | list[Scalar]) -> list[Scalar]:
    return list({typed(each): each for value in values for each in listed(value)}.values())


def _count(bank: BankState, gained: int) -> None:
    bank.row.memories += gained
    bank.count("memories", gained)
