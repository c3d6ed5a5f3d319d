"""Forgetting, whether a person or a policy asks for it, and its undoing.

A fact is hidden along with whatever in the bank repeats it. Each such row names the cause in `hidden_by`,
which is how a restore finds it. Which rows repeat a fact depends on words, so it is kept as a verdict.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import cast

from keepworth.processors.fold import blanking, history, repeats
from keepworth.processors.fold.state import BankState
from keepworth.schemas import limits
from keepworth.schemas.events import Turn, Verdict
from keepworth.schemas.stored.rows import Memory, MemoryStatus, TurnRow
from keepworth.schemas.stored.tables import MEMORIES, TURNS

# The assistant goes on repeating a fact for as long as it is in the context of a running conversation.
WATCHED_TURNS, WATCHED_FACTS = 100, 16
_VERDICT_BYTES = limits.EVENT_BYTES // 2
_RESTORED = "a person restored it"


class Forgetting:
    """The forgetting that one event asks for. `verdict` is the event's own, if a purge has written one.

    `found` has the repeats of each search, and the caller keeps it as the verdict.
    """

    def __init__(self, bank: BankState, verdict: Verdict | None) -> None:
        self.found: list[list[str]] = []
        self._bank, self._recorded = bank, iter(verdict.repeats) if verdict else None
        self._room = _VERDICT_BYTES

    def memory(self, memory: Memory, time: datetime, reason: str) -> None:
        forget(self._bank, memory, time, reason)
        self._hide(memory, self._search(history.same_claim(self._bank, memory)), time)

    def turn(self, turn: TurnRow, time: datetime, reason: str) -> None:
        bank = self._bank
        copies = (each.id for each in bank.scan(TURNS) if repeats.is_copy(each, turn))
        self._hide(turn, self._judged(copies), time)
        hold(bank, turn, turn.id)
        for memory in history.memories_named(bank, turn.memories):
            self.memory(memory, time, reason)

    def requested(self, memory: Memory, request: TurnRow) -> None:
        """Hide a request in a chat, and the repeats of what it had a policy `forget`.

        What the user said after the request stands.
        """
        names = self._search(history.same_claim(self._bank, memory), request=request)
        self._hide(memory, names, request.time, request)
        hold(self._bank, request, memory.id)

    def corrected(self, version: Memory, memory: Memory, time: datetime) -> None:
        """Hide what repeats the text that a correction has just moved to an earlier version."""
        self._hide(version, self._search([version], memory), time)

    def deleted(self, memory: Memory, time: datetime) -> None:
        """Hide the turns that only repeat it. Memories stay, so that one of two copies can be deleted."""
        names = self._search([memory]) if self._bank.row.turns else []
        turns = [turn.id for turn in history.turns_named(self._bank, names) if not turn.memories]
        self._hide(memory, turns, time)

    def keep_verdict(self) -> None:
        if self.found:
            blanking.keep_verdict(self._bank, Verdict(repeats=self.found))

    def _search(
        self, claims: Sequence[Memory], corrected: Memory | None = None, request: TurnRow | None = None
    ) -> list[str]:
        return self._judged(repeats.search(self._bank, claims, corrected, request))

    def _judged(self, search: Iterable[str]) -> list[str]:
        """The search runs only if there is no verdict. Its names must fit into the event."""
        if self._recorded is not None:
            return next(self._recorded, [])
        names = []
        for name in sorted(search):
            self._room -= len(name.encode()) + 3
            names += [name] if self._room >= 0 else []
        self.found.append(names)
        return names

    def _hide(
        self, cause: Memory | TurnRow, names: list[str], time: datetime, request: TurnRow | None = None
    ) -> None:
        bank, row = self._bank, self._bank.row
        for twin in history.memories_named(bank, names):
            if not twin.withdrawn:
                twin.hidden_by = cause.id
                _withdraw(bank, twin, time, f"it repeats {cause.id}, which was withdrawn", request)
                _report(bank, twin)
        for turn in history.turns_named(bank, names):
            hold(bank, turn, cause.id)
        if isinstance(cause, Memory):
            row.watched = dict([*row.watched.items(), (cause.id, row.turns + WATCHED_TURNS)][-WATCHED_FACTS:])


def forget(
    bank: BankState,
    memory: Memory,
    time: datetime,
    reason: str,
    request: TurnRow | None = None,
    *,
    quoted: bool = False,
) -> None:
    """Hide a memory with its turns and earlier versions. A `Forgetting` then finds its repeats."""
    _withdraw(bank, memory, time, reason, request, quoted=quoted)
    for version in history.memories_named(bank, memory.versions):
        if not version.withdrawn:
            history.withdraw(bank, version, "forgotten", time, "the memory was forgotten")


def hold(bank: BankState, turn: TurnRow, cause: str) -> None:
    """Hide a turn and its reply until the memory or turn `cause` is restored."""
    turn.hidden_by = [*dict.fromkeys([*turn.hidden_by, cause])]
    history.hide(bank, turn)


def _withdraw(
    bank: BankState,
    memory: Memory,
    time: datetime,
    reason: str,
    request: TurnRow | None,
    *,
    quoted: bool = False,
) -> None:
    """What it had outdated or replaced holds again."""
    claims = history.same_claim(bank, memory)
    history.withdraw(bank, memory, "forgotten", time, reason, quoted=quoted)
    later = (each.replaced_by for each in claims if each.replaced_by and not history.is_part(each))
    successor = next((each for each in history.memories_named(bank, later) if not each.withdrawn), None)
    for each in claims:
        each.turns_before = request.number + 1 if request else bank.row.turns
        for old in history.predecessors(bank, each):
            if not (old.withdrawn or old.version_of or history.is_part(old)):
                each.displaced = each.displaced | {old.id: old.status}
                history.reinstate(bank, old, successor, time, "what had taken its place was forgotten")
        bank.put(MEMORIES, each.id, each)


def on_turn(bank: BankState, event: Turn, turn: TurnRow) -> None:
    """Hide a turn that comes soon after a fact was withdrawn, and repeats it or asks to forget it."""
    row = bank.row
    row.watched = {name: end for name, end in row.watched.items() if end > turn.number}
    if event.verdict:
        turn.hidden_by = [name for names in event.verdict.repeats for name in names]
    else:
        watched = (memory for memory in history.memories_named(bank, row.watched) if memory.withdrawn)
        turn.hidden_by = [memory.id for memory in watched if repeats.is_late_repeat(bank, memory, turn)]
        if turn.hidden_by:
            blanking.keep_verdict(bank, Verdict(repeats=[turn.hidden_by]))
    turn.hidden |= bool(turn.hidden_by)


def restore(bank: BankState, names: Sequence[str], time: datetime) -> None:
    """Undo a `forget`. A turn stays hidden while anything else that it says is forgotten or corrected."""
    turns: list[TurnRow] = []
    named: list[Memory] = []
    for name in names:
        if memory := history.find(bank, name):
            named.append(memory)
        elif (turn := bank.get(TURNS, name)) and turn.hidden:
            turn.hidden_by = []
            turns.append(bank.put(TURNS, name, turn))
            named += history.memories_named(bank, turn.memories)
    restored = [each for memory in named for each in _restore(bank, memory, time)]
    sources = [*turns, *(turn for memory in restored for turn in history.turns_named(bank, memory.sources))]
    if not (causes := {memory.id for memory in restored} | {turn.id for turn in sources}):
        return
    twins = sorted(m.id for m in bank.scan(MEMORIES) if m.hidden_by in causes)
    for twin in history.memories_named(bank, twins):
        for each in _restore(bank, twin, time):
            sources += history.turns_named(bank, each.sources)
            _report(bank, each)
    held = sorted(turn.id for turn in bank.scan(TURNS) if causes.intersection(turn.hidden_by))
    for turn in history.turns_named(bank, held):
        turn.hidden_by = [name for name in turn.hidden_by if name not in causes]
        sources.append(bank.put(TURNS, turn.id, turn))
    for turn in sorted(sources, key=lambda turn: turn.number):
        _show(bank, turn, named=turn.id in names)


def _restore(bank: BankState, memory: Memory, time: datetime) -> list[Memory]:
    """Returns the memory, its versions and what it was merged with, as far as they were forgotten."""
    versions = history.memories_named(bank, [memory.id, *memory.versions])
    related = {each.id: each for version in versions for each in history.same_claim(bank, version)}
    forgotten = [each for each in related.values() if each.status == "forgotten"]
    for each in forgotten:
        prior, is_part = history.prior_change(each), history.is_part(each)
        status = "replaced" if each.version_of else cast("MemoryStatus", prior.status)
        later = bank.get(MEMORIES, each.replaced_by or "")
        if later and later.status == "forgotten" and not (is_part or each.version_of):
            later.displaced, status = later.displaced | {each.id: status}, "active"
            bank.put(MEMORIES, later.id, later)
        history.set_status(bank, each, status, time, history.MERGED if is_part else _RESTORED)
        if each.until and prior.status == status:
            each.until = prior.time
        _displace_again(bank, each, time)
    return forgotten


def _displace_again(bank: BankState, memory: Memory, time: datetime) -> None:
    """It takes its place back from each older memory that has not been said since."""
    for old in history.memories_named(bank, memory.displaced):
        if old.status == "active" and old.last_word <= memory.last_word:
            history.set_status(
                bank, old, memory.displaced[old.id], time, "what had taken its place was restored"
            )
            old.replaced_by, old.until = memory.id, memory.confirmed
    memory.displaced, memory.hidden_by = {}, None


def _show(bank: BankState, turn: TurnRow, *, named: bool) -> None:
    """A reply stays hidden for as long as the turn that it answers, unless it is itself `named`."""
    asked = bank.get(TURNS, turn.previous or "") if turn.role == "assistant" and not named else None
    if asked and asked.role == "user" and asked.hidden:
        return
    for each in history.with_reply(bank, turn):
        if each.hidden_by or any(memory.withdrawn for memory in history.memories_named(bank, each.memories)):
            return
        history.set_hidden(bank, each, hidden=False)


def _report(bank: BankState, memory: Memory) -> None:
    if bank.result and len(bank.result.also) < limits.MEMORIES_PER_RETRIEVAL:
        bank.result.also.append(memory.id)
