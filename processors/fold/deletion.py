"""Deletion of less than a bank, and retention. It blanks the rows, and the purge blanks the events.

A deleted turn or memory leaves a row without text, so the structure around it replays unchanged. What this
does to a row must not depend on the text, because a replay meets the blanked events.
"""

from collections.abc import Iterable, Iterator
from datetime import datetime

from msgspec.structs import replace

from keepworth.processors.fold import blanking, dead_letters, erasure, history, stretches
from keepworth.processors.fold.forgetting import Forgetting
from keepworth.processors.fold.state import BankState
from keepworth.processors.governance import standing
from keepworth.processors.lessons import sharing
from keepworth.schemas.events import DELETED, Delete, Retract
from keepworth.schemas.stored.evidence import version_of
from keepworth.schemas.stored.rows import CaseRow, Cut, DeletionReceipt, Memory, Seen, Tombstone, TurnRow
from keepworth.schemas.stored.tables import (
    CONVERSATIONS,
    DEAD_LETTERS,
    EVIDENCE,
    MEMORIES,
    SEEN,
    STRETCHES,
    TOMBSTONES,
    TURNS,
)

KEPT_RECEIPTS = 16


def on_delete(bank: BankState, event: Delete) -> None:
    deletion, row, position = _Deletion(bank, event.time), bank.row, bank.state.position
    numbers: Iterable[int] = stretches.all_numbers(bank)
    if event.memory is not None:
        forgetting = Forgetting(bank, event.verdict)
        if memory := history.find(bank, event.memory):
            forgetting.deleted(memory, event.time)
        forgetting.keep_verdict()
        deletion.memory_or_turn(event.memory)
    elif event.conversation is not None:
        deletion.conversation(event.conversation)
    elif event.before is not None:
        row.cuts = [*(cut for cut in row.cuts if cut.before > event.before), Cut(position, event.before)]
        if event.keep_memories:
            numbers = deletion.raw_text(event.before)
        else:
            deletion.everything(event.before)
    if not event.keep_memories:
        deletion.file_receipt(event.id)
        bank.count("deletions")
        if row.playbooks:
            sharing.retract(bank, event, deletion.blanked)
    deletion.dead_letters()
    stretches.ask_for_purge(bank, numbers)


def on_retract(bank: BankState, event: Retract) -> None:
    deletion = _Deletion(bank, event.time)
    for name in event.tasks:
        deletion.conversation(name)
    deletion.file_receipt(event.id)
    stretches.ask_for_purge(bank, stretches.all_numbers(bank))


class _Deletion:
    def __init__(self, bank: BankState, time: datetime) -> None:
        self._bank, self._time = bank, time
        self.receipt = DeletionReceipt(time, bank.state.position)
        self.blanked: list[tuple[str, int]] = []  # Each turn's id, and a hash of the text that it lost.

    def file_receipt(self, name: str) -> None:
        row = self._bank.row
        row.deletions += 1
        row.receipts = dict([*row.receipts.items(), (name, self.receipt)][-KEPT_RECEIPTS:])

    def memory_or_turn(self, name: str) -> None:
        """A memory's turns say the same, so they lose their text. Their other memories stay."""
        bank = self._bank
        if memory := history.find(bank, name):
            doomed = self._with_earlier_texts(memory)
            sources = history.turns_named(bank, (source for each in doomed for source in each.sources))
            turns = [each for turn in sources for each in history.with_reply(bank, turn)]
            for each in doomed:
                self._destroy(each)
            for turn in turns:
                turn.hidden = True
                self._blank(turn)
            self._turns(turn for turn in turns if not turn.memories)
        elif found := bank.get(TURNS, name):
            self._turns(history.with_reply(bank, found))
        else:
            self._tombstone(blanking.MEMORY, name, found=bank.get(EVIDENCE, name) is not None)
            standing.drop_evidence(bank, name)

    def conversation(self, name: str) -> None:
        ends = self._bank.get(CONVERSATIONS, name)
        self._tombstone(blanking.CONVERSATION, name, found=ends is not None)
        if ends:
            self._bank.delete(CONVERSATIONS, name)
            self._turns([*self._chain(ends.last_turn), *self._chain(ends.last_unspoken)])

    def everything(self, before: datetime) -> None:
        """A memory that was said again, updated or corrected since then stays."""
        bank = self._bank
        old = sorted(turn.id for turn in bank.scan(TURNS) if turn.time < before and turn.removed != "all")
        self._turns(history.turns_named(bank, old))
        names = sorted(m.id for m in bank.scan(MEMORIES) if m.last_word < before)
        for memory in history.memories_named(bank, names):
            self._destroy(memory)

    def raw_text(self, before: datetime) -> list[int]:
        """Blank the old turns that the policy has read. Returns the stretches that hold old text."""
        bank, cutoff, due, oldest = self._bank, before.timestamp(), [], []
        for number in stretches.all_numbers(bank):
            stretch = bank.get(STRETCHES, str(number))
            if stretch and stretch.oldest is not None and stretch.oldest < cutoff:
                left = [cutoff] if stretch.newest >= cutoff else []
                for turn in history.turns_named(bank, stretch.turns):
                    if turn.time < before and turn.number >= bank.row.cursor:
                        left.append(turn.time.timestamp())
                    elif turn.time < before and not turn.removed:
                        self._blank(turn)
                stretch.oldest, stretch.turns = min(left, default=None), stretch.turns if left else []
                bank.put(STRETCHES, str(number), stretch)
                due.append(number)
            if stretch and stretch.oldest is not None:
                oldest.append(stretch.oldest)
        bank.row.oldest_text = min(oldest, default=None)
        return due

    def dead_letters(self) -> None:
        bank = self._bank
        rows = blanking.Rows(bank.key, bank.row, bank.get)
        for letter in list(bank.scan(DEAD_LETTERS)):
            if rows.covers_input(letter.raw, letter.time, letter.position):
                self.receipt.found = True
                dead_letters.remove_letter(bank, letter.id)

    def _chain(self, last: str | None) -> Iterator[TurnRow]:
        while last is not None and (turn := self._bank.get(TURNS, last)):
            yield turn
            last = turn.previous

    def _with_earlier_texts(self, memory: Memory) -> list[Memory]:
        """What was merged with it, its earlier versions, and what it corrected under another id."""
        found: dict[str, Memory] = {}
        waiting = [memory]
        while waiting:
            for each in history.same_claim(self._bank, waiting.pop()):
                if each.id not in found:
                    found[each.id] = each
                    waiting += history.memories_named(self._bank, each.versions)
                    waiting += (
                        old for old in history.predecessors(self._bank, each) if old.status == "corrected"
                    )
        return list(found.values())

    def _turns(self, turns: Iterable[TurnRow]) -> None:
        """Delete turns, and the memories that rest on them alone. A memory with other sources loses these."""
        bank, gone = self._bank, set()
        cited: dict[str, None] = {}
        for turn in turns:
            cited |= dict.fromkeys(turn.memories)
            turn.hidden, turn.removed, turn.metadata, turn.memories = True, "all", None, []
            self._blank(turn)
            standing.drop_evidence(bank, turn.id)
            gone.add(turn.id)
        related = {
            m.id: m
            for memory in history.memories_named(bank, cited)
            for m in history.same_claim(bank, memory)
        }
        for memory in related.values():
            memory.sources = [name for name in memory.sources if name not in gone]
            bank.put(MEMORIES, memory.id, memory)
        for memory in related.values():
            if not memory.sources and not memory.by_a_person:
                self._destroy(memory)
        heirs = dict.fromkeys(
            name for memory in related.values() for name in (memory.id, memory.version_of) if name
        )
        for memory in history.memories_named(bank, heirs):
            history.inherit_afresh(bank, memory)

    def _blank(self, turn: TurnRow) -> None:
        bank = self._bank
        self.receipt.found = True
        self.receipt.turns += turn.text != blanking.placeholder(turn.text)
        self.blanked.append((turn.id, sharing.text_hash(turn.text)))
        turn.text, turn.removed = blanking.placeholder(turn.text), turn.removed or "text"
        if turn.case:
            history.point_key(bank, turn, None)
            turn.case = CaseRow() if turn.removed == "all" else replace(turn.case, feedback="", account="")
        for memory in history.memories_named(bank, turn.explains):
            memory.changes = history.unquoted(memory.changes)
            bank.put(MEMORIES, memory.id, memory)
        turn.explains = []
        bank.put(TURNS, turn.id, turn)
        bank.put(SEEN, turn.id, Seen(0, None))  # Its mark was a hash of the text.
        if turn.hidden:  # Retention blanks a turn without hiding it, and that counts as no deletion.
            erasure.note_deleted(bank, turn.id)
        if turn.task and turn.hidden:
            self._tombstone(blanking.TASK, turn.task)

    def _destroy(self, memory: Memory) -> None:
        """What was merged from it holds its text, and goes too. What it had displaced holds again."""
        bank = self._bank
        if memory.status == "deleted":
            return
        whole = history.find(bank, memory.replaced_by) if history.is_part(memory) else None
        displaced = history.predecessors(bank, memory)
        dependants = [*history.memories_named(bank, memory.versions), *filter(None, [whole])]
        for turn in history.turns_named(bank, memory.sources):
            turn.memories = [name for name in turn.memories if name != memory.id]
            bank.put(TURNS, turn.id, turn)
        for later in history.memories_named(bank, filter(None, (memory.replaced_by, memory.version_of))):
            later.replaces = [name for name in later.replaces if name != memory.id]
            later.versions = [name for name in later.versions if name != memory.id]
            history.inherit_afresh(bank, later)
            bank.put(MEMORIES, later.id, later)
        self.receipt.memories += not memory.version_of
        successor = None if whole else memory.replaced_by
        history.set_status(bank, memory, "deleted", self._time, "")
        memory.text, memory.replaced_by, memory.metadata, memory.own_metadata = DELETED, None, None, False
        memory.sources, memory.replaces, memory.versions, memory.changes = [], [], [], []
        memory.item = None
        memory.revision = version_of(memory, bank.get(EVIDENCE, memory.id))  # A version must never recur.
        standing.drop_evidence(bank, memory.id)
        self._tombstone(blanking.MEMORY, memory.id)
        if memory.given_by:
            erasure.note_deleted(bank, memory.given_by)
        if memory.version_of:
            self._tombstone(blanking.VERSION, memory.version_of)
        for each in dependants:
            self._destroy(each)
        for old in displaced:
            if old.status != "deleted":
                self._reinstate(old, successor)

    def _reinstate(self, old: Memory, successor: str | None) -> None:
        bank = self._bank
        if history.is_part(old):
            history.link_sources(bank, old, old.sources)
        later = None if history.is_part(old) else history.find(bank, successor)
        history.reinstate(bank, old, later, self._time, "what had taken its place was deleted")

    def _tombstone(self, kind: str, name: str, *, found: bool = True) -> None:
        earlier = self._bank.get(TOMBSTONES, kind + name)
        found |= earlier is not None and earlier.found
        self.receipt.found |= found
        self._bank.put(TOMBSTONES, kind + name, Tombstone(self._bank.state.position, found))
