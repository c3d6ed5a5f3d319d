"""The fold in a playbook: cases arrive as pending turns, and `evolved` events make lessons of them.

A case is stored as a tool's turn, so no read shows it, and deletion and retention reach it as they do any
turn. Its text is the task's query, which is the key. The cases of one task form a conversation.
"""

from keepworth.processors.fold import blanking, history, stretches, turns
from keepworth.processors.fold.state import BankState
from keepworth.processors.governance import standing
from keepworth.schemas.events import Case, Evolved, Govern, Teaching
from keepworth.schemas.stored.rows import CURRENT, CaseRow, Change, Memory, TurnRow
from keepworth.schemas.stored.tables import MEMORIES, TASKS, TOMBSTONES, TURNS

SECTION = "lessons"
SERVED_PER_CASE = 5
_UNCONFIRMED = "it rests on one bank's words"


def on_case(bank: BankState, event: Case) -> None:
    if bank.get(TOMBSTONES, blanking.CONVERSATION + event.conversation):  # Its retraction came first.
        stretches.ask_for_purge(bank)
        return
    task = bank.get(TASKS, event.task)
    served = list(task.shares or ())[:SERVED_PER_CASE] if task else []
    turn = TurnRow(event.id, bank.row.turns, event.time, "tool", event.query, conversation=event.conversation)
    turn.case = CaseRow(
        event.source, event.source_task, event.success, event.feedback, event.account, event.tentative, served
    )
    turns.link(bank, turn)
    turns.enqueue(bank, turn, event)
    bank.row.cases += 1
    bank.row.last_case = bank.row.turns
    if turn.previous and (earlier := bank.get(TURNS, turn.previous)):
        _supersede(bank, earlier, turn)


def apply_round(bank: BankState, event: Evolved) -> None:
    for teaching in event.lessons:
        turn = bank.get(TURNS, teaching.case) if teaching.case in event.turns else None
        if turn and turn.case and not turn.case.superseded and turn.removed != "all":
            _teach(bank, teaching, turn, event.release)


def on_confirm(bank: BankState, event: Govern) -> None:
    for lesson in history.memories_named(bank, event.memories):
        if lesson.status == "unconfirmed":
            _confirm(bank, lesson, Change(event.time, "active", event.reason or "a person confirmed it"))


def _teach(bank: BankState, teaching: Teaching, turn: TurnRow, release: str) -> None:
    lesson = history.find(bank, teaching.lesson)
    if lesson is None:
        if not teaching.text:
            return
        lesson = Memory(teaching.lesson, teaching.text, SECTION, turn.time, turn.time, release=release)
        lesson.status, lesson.from_user, lesson.sharpens = "unconfirmed", False, teaching.sharpens
        lesson.changes = [] if teaching.trusted else [Change(turn.time, "unconfirmed", _UNCONFIRMED)]
        history.insert(bank, lesson)
        bank.count("lessons")
    lesson.time, lesson.confirmed = min(lesson.time, turn.time), max(lesson.confirmed, turn.time)
    lesson.sources.append(turn.id)
    turn.memories.append(lesson.id)
    bank.put(MEMORIES, lesson.id, lesson)
    history.point_key(bank, turn, lesson)

    if lesson.status == "unconfirmed" or (lesson.status == "replaced" and not history.is_part(lesson)):
        if teaching.trusted:
            _confirm(bank, lesson, Change(turn.time, "active", "an outcome's feedback taught it"))
        elif len({case.source for case in _cases(bank, lesson) if case.lesson == lesson.id}) > 1:
            _confirm(bank, lesson, Change(turn.time, "active", "a second bank's task taught the same"))
        elif lesson.status == "replaced":
            history.set_status(bank, lesson, "unconfirmed", turn.time, _UNCONFIRMED)
    if teaching.trusted and lesson.status in CURRENT:
        _take_keys(bank, lesson, teaching.keys, turn)
        if turn.case and turn.case.served[:1] != [lesson.id]:
            standing.forgive(bank, lesson.id, turn.time, "a task that lacked it was taught it again")


def _confirm(bank: BankState, lesson: Memory, change: Change) -> None:
    """Only now does a sharper wording take the place, and the keys, of the lesson that it sharpens."""
    history.set_status(bank, lesson, "active", change.time, change.reason)
    old, lesson.sharpens = bank.get(MEMORIES, lesson.sharpens or ""), None
    if old and old.status in CURRENT and not old.by_a_person:
        for key in history.turns_named(bank, old.sources):
            if key.case and key.case.lesson == old.id:
                history.point_key(bank, key, lesson)
        _replace(bank, old, lesson, Change(change.time, "replaced", "a sharper lesson replaced it"))


def _take_keys(bank: BankState, lesson: Memory, names: list[str], taught_by: TurnRow) -> None:
    """The keys stay sources of the lesson that they taught, so deletion follows its text as before."""
    keys = [(key, key.case.lesson) for key in history.turns_named(bank, names) if key.case]
    for key, found in keys:
        if found:
            history.point_key(bank, key, lesson)
    for old in history.memories_named(bank, dict.fromkeys(found for _, found in keys if found)):
        if old.keys:  # Its failures were those of the keys that it has lost.
            standing.forgive(bank, old.id, taught_by.time, "the tasks that it failed now find another lesson")
        elif old is not lesson and old.status in CURRENT and not old.by_a_person:
            reason = "its tasks failed, and were taught another lesson"
            _replace(bank, old, lesson, Change(taught_by.time, "replaced", reason))


def _replace(bank: BankState, old: Memory, new: Memory, change: Change) -> None:
    old.replaced_by, new.replaces = new.id, [*new.replaces[-history.KEPT_ANCESTORS :], old.id]
    history.set_status(bank, old, "replaced", change.time, change.reason)
    standing.forgive(bank, old.id, change.time, change.reason)


def _supersede(bank: BankState, earlier: TurnRow, later: TurnRow) -> None:
    """A task's later case takes the place of its earlier one, as its later outcome does."""
    if earlier.case is None:
        return
    earlier.case.superseded = True
    history.point_key(bank, earlier, None)
    for lesson in history.memories_named(bank, earlier.memories):
        held = lesson.status in (*CURRENT, "unconfirmed") and not lesson.by_a_person
        if held and not lesson.keys and not _cases(bank, lesson):
            history.set_status(bank, lesson, "replaced", later.time, "its task's outcome was replaced")


def _cases(bank: BankState, lesson: Memory) -> list[CaseRow]:
    found = (bank.get(TURNS, name) for name in lesson.sources)
    return [turn.case for turn in found if turn and turn.case and not turn.case.superseded]
