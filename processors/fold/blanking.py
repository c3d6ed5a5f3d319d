"""An event without the text that deletions have taken out of its bank.

A blanked event folds to the same rows as the whole one, once the deletion has been folded too. Text that a
row still holds is never blanked.
"""

from collections.abc import Collection
from contextlib import suppress
from datetime import datetime
from typing import Any, Protocol, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from keepworth.processors.fold import edit_rules
from keepworth.processors.fold.state import BankState
from keepworth.schemas import events
from keepworth.schemas.events import DELETED, Edit, Event, Verdict
from keepworth.schemas.stored.rows import BankRow, KeptVerdict
from keepworth.schemas.stored.tables import MEMORIES, SEEN, TOMBSTONES, TURNS, VERDICTS, R, Table
from keepworth.schemas.times import zoned

# What a tombstone can be for. `VERSION` names a memory of which only an earlier text was deleted.
CONVERSATION, MEMORY, TASK, VERSION = "c", "m", "t", "v"
E = TypeVar("E", bound=events.Envelope)


class Get(Protocol):
    def __call__(self, table: Table[R], name: str, /) -> R | None: ...


def placeholder(text: str) -> str:
    """What stands for a turn's text. The rules on edits must see the same kind of turn in it."""
    if not text.strip():
        return ""
    return "…" if edit_rules.is_acknowledgement(text) else DELETED


def keep_verdict(bank: BankState, verdict: Verdict) -> None:
    """Note what the fold made of an event's words. The purge writes it into the event before blanking any."""
    position = bank.state.position
    bank.put(VERDICTS, str(position), KeptVerdict(position, verdict))


def _blank(event: E, **fields: Any) -> E:
    """The event with these fields replaced. Its mark goes too, since that is a hash of its text."""
    return replace(event, blanked=True, mark=0, **fields)


class _Names(Struct):
    """What may be readable in input that was refused."""

    id: Any = None
    conversation: Any = None
    memory: Any = None
    task: Any = None
    time: Any = None


class Rows:
    """One bank's rows, as they stand after its deletions."""

    def __init__(self, key: bytes, row: BankRow, get: Get) -> None:
        self._key, self._row, self._get = key, row, get

    def blanked(self, event: Event, position: int, said: Collection[str] = ()) -> Event:
        """The event as the journal may keep it.

        `said` has the text of turns that are being deleted, which agents repeat as queries and responses.
        """
        seen = self._get(SEEN, event.id)
        # A retry dates from its first try.
        first = min(position, seen.position or position) if seen else position
        match event:
            case events.Turn():
                return self._turn(event, first)
            case events.Retrieval() if event.query and (event.query in said or self._task_gone(event, first)):
                return _blank(event, query=None)
            case events.Outcome() if event.response or event.reference or event.feedback:
                if self._task_gone(event, first):
                    return _blank(event, response=None, reference=None, feedback=None)
                return _blank(event, response=None) if event.response in said else event
            case events.Remember() | events.Correct():
                return self._given(event, first)
            case events.Evolved():
                edits, lessons = map(self._edit, event.edits), map(self._teaching, event.lessons)
                return replace(event, edits=list(edits), lessons=list(lessons))
            case events.Case():
                return self._case(event)
            case events.Govern() if event.reason and event.memories:
                gone = all(self._deleted_since(MEMORY, name, first) for name in event.memories)
                return _blank(event, reason=None) if gone else event
            case events.Dead() if self.covers_input(event.raw, event.time, first):
                return _blank(event, reason=DELETED, raw="")
        return event

    def covers_input(self, raw: str, time: datetime, position: int) -> bool:
        """Whether a deletion reaches a dead letter. Every one does if it cannot be read."""
        if not raw:
            return False
        with suppress(ValueError, RecursionError):
            names = msgspec.json.decode(raw, type=_Names)
            with suppress(ValueError, OverflowError):  # The letter is dated when it was refused.
                time = min(time, zoned(msgspec.convert(names.time, datetime)))
            turn = self._get(TURNS, str(names.id))
            wanted = {CONVERSATION: names.conversation, MEMORY: names.memory or names.id, TASK: names.task}
            deleted = any(
                name is not None and self._deleted_since(kind, str(name), position)
                for kind, name in wanted.items()
            )
            return deleted or self._cut(time, position) or bool(turn and turn.removed == "all")
        return self._cut(time, position) or position < self._row.deleted_position

    def _turn(self, event: events.Turn, first: int) -> events.Turn:
        row = self._get(TURNS, event.id)
        if row and row.removed:
            metadata = None if row.removed == "all" else event.metadata
        elif (row is None or row.text != event.text) and (  # It was refused, for reusing an id.
            self._deleted_since(CONVERSATION, event.conversation or "", first) or self._cut(event.time, first)
        ):
            metadata = None
        else:
            return event
        return _blank(event, text=placeholder(event.text), metadata=metadata)

    def _case(self, event: events.Case) -> events.Case:
        row = self._get(TURNS, event.id)
        if self._get(TOMBSTONES, CONVERSATION + event.conversation) or (row and row.removed == "all"):
            event = replace(event, source="", source_task="")
        elif not (row and row.removed):
            return event
        return _blank(event, query=placeholder(event.query), feedback="", account="")

    def _teaching(self, teaching: events.Teaching) -> events.Teaching:
        kept = not teaching.text or self._holds(teaching.lesson, teaching.text)
        return teaching if kept else replace(teaching, text=DELETED)

    def _given(self, event: events.Remember | events.Correct, first: int) -> Event:
        name = event.memory or event.id
        if isinstance(event, events.Correct) and event.v == 1:
            old = self._get(MEMORIES, name)
            name = event.successor or edit_rules.fingerprint(
                self._key, old.speaker if old else None, event.text
            )
        gone = self._deleted_since(MEMORY, name, first)
        covered = gone or self._deleted_since(VERSION, name, first) or self._cut(event.time, first)
        if covered and isinstance(event, events.Remember) and event.item:
            memory = self._get(MEMORIES, name)
            if gone or not memory or memory.item != event.item:
                event = _blank(event, item=replace(event.item, key="", value="{}"))
        if not gone and (not covered or self._holds(name, event.text)):
            return event
        if isinstance(event, events.Correct):
            return _blank(event, text=DELETED, successor=name if event.v == 1 else None)
        return _blank(event, text=DELETED, metadata=None if gone else event.metadata)

    def _edit(self, edit: Edit) -> Edit:
        """A policy's words stay only where a memory holds them, so refused and stale edits lose theirs."""
        cited = [turn for name in edit.turns if (turn := self._get(TURNS, name))]
        if edit.reason and any(turn.removed for turn in cited):
            edit = replace(edit, reason=DELETED)
        if not edit.text.strip() or edit.text == DELETED:
            return edit
        targets = [memory for name in edit.memories if (memory := self._get(MEMORIES, name))]
        name = edit.id or edit_rules.fingerprint(
            self._key, edit_rules.speaker_of(edit, cited, targets), edit.text
        )
        return edit if self._holds(name, edit.text.strip()) else replace(edit, text=DELETED, id=name)

    def _holds(self, name: str, text: str) -> bool:
        memory = self._get(MEMORIES, name)
        if memory is None or memory.text == text:
            return memory is not None
        return any((old := self._get(MEMORIES, each)) and old.text == text for each in memory.versions)

    def _task_gone(self, event: events.Retrieval | events.Outcome, first: int) -> bool:
        """Feedback may come days after its conversation was deleted, so a task's tombstone has no date."""
        return self._get(TOMBSTONES, TASK + event.task) is not None or self._cut(event.time, first)

    def _deleted_since(self, kind: str, name: str, position: int) -> bool:
        tombstone = self._get(TOMBSTONES, kind + name)
        return tombstone is not None and position < tombstone.position

    def _cut(self, time: datetime, position: int) -> bool:
        return any(position < cut.position and time < cut.before for cut in self._row.cuts)
