"""The fold: rows and one event in, changed rows out."""

from collections.abc import Callable
from typing import Any

from keepworth.processors.fold import (
    blanking,
    corrections,
    dead_letters,
    deletion,
    erasure,
    forgetting,
    results,
    stretches,
    turns,
)
from keepworth.processors.fold.state import BankState, State
from keepworth.processors.governance import join, standing, trends
from keepworth.processors.lessons import playbook, sharing
from keepworth.schemas import events
from keepworth.schemas.events import Document, Event
from keepworth.schemas.stored.evidence import Task
from keepworth.schemas.stored.rows import DocumentRow, Seen
from keepworth.schemas.stored.tables import DOCUMENTS, SEEN, TASKS


def fold(state: State, event: Event, position: int | None = None) -> None:
    """Apply a journaled event. Without a journal, events are numbered as they come."""
    state.position = state.position + 1 if position is None else position
    bank = state.bank(event.tenant, event.key)
    if not event.awaited:
        _apply(bank, event)
        return
    result = bank.result = results.begin(bank, event)
    _apply(bank, event)
    results.finish(bank, event, result)
    bank.result = None


def _apply(bank: BankState, event: Event) -> None:
    state, row, stretch = bank.state, bank.row, stretches.note(bank)
    if row.epoch and erasure.covers(bank, event):
        erasure.drop_latecomer(bank)
        return
    if stretches.has_raw_text(event):
        stretches.note_text(bank, stretch, event)
    if not row.name and event.bank and not isinstance(event, events.Delete | events.Retract):
        row.name = event.bank
        bank.count("banks")
    if event.received > row.received:
        row.received = event.received

    if handler := _HANDLERS.get(kind := type(event)):
        if applied := _is_new(bank, event) and not (
            kind in _CHANGES and results.refuse_if_stale(bank, event)
        ):
            handler(bank, event)
        if type(event) is events.Turn and event.task:
            sharing.on_turn(bank, event, event.task, new=applied)
    elif isinstance(event, events.Evolved):
        if applied := turns.on_evolved(bank, event):  # The bank's round, not an id, makes it count once.
            playbook.apply_round(bank, event)
    elif isinstance(event, events.Erased):
        erasure.on_erased(bank, event)
        return
    else:
        applied = isinstance(event, events.Relayed) and sharing.on_relayed(bank, event)
    # A retry, a stale round or a late outcome can bring deleted text back into the journal.
    suspect = bank.row.deletions and (not applied or isinstance(event, events.Retrieval | events.Outcome))
    if suspect and blanking.Rows(bank.key, bank.row, bank.get).blanked(event, state.position) != event:
        stretches.ask_for_purge(bank)


def fold_task_event(state: State, event: events.Retrieval | events.Outcome) -> tuple[Task | None, bool]:
    """Fold an event, for a reader of the journal that must agree with the fold on which outcome counts.

    Returns the event's task, and whether the event is now that task's outcome. A relayed one belongs to
    another bank's task.
    """
    if event.relayed:
        return None, False
    bank = state.bank(event.tenant, event.key)
    before = task.result if (task := bank.get(TASKS, event.task)) else None
    fold(state, event)
    task = bank.get(TASKS, event.task)
    return task, task is not None and task.result is not None and task.result is not before


def _is_new(bank: BankState, event: Event) -> bool:
    """Blanking changes an event's content, so any event with a blanked one's id is taken for a retry."""
    time, mark = None if event.undated else event.time, 0 if event.blanked else event.mark
    this = Seen(mark, time, bank.state.position)
    seen = bank.setdefault(SEEN, event.id, this)
    if seen is this:
        return True
    if 0 < seen.refused_at < event.received and event.v != 1:  # This try takes a refused one's place.
        bank.put(SEEN, event.id, this)
        if not event.awaited:
            dead_letters.remove_letter(bank, dead_letters.refusal_id(event))
        return True
    same = seen.mark == mark and (seen.time is None or time is None or seen.time == time)
    if same or not (mark and seen.mark):
        bank.count("duplicates")
    else:
        dead_letters.refuse(bank, event, f"The id {event.id!r} was already used for other content.")
    return False


def _on_turn(bank: BankState, event: events.Turn) -> None:
    trends.on_event(bank, event)
    turns.on_turn(bank, event)


def _on_govern(bank: BankState, event: events.Govern) -> None:
    if event.action == "restore" and event.v != 1:  # In format 1 it left a forgotten memory forgotten.
        forgetting.restore(bank, event.memories, event.time)
    if event.action == "confirm":
        playbook.on_confirm(bank, event)
    standing.on_govern(bank, event)


def _on_retrieval(bank: BankState, event: events.Retrieval) -> None:
    if not event.relayed:
        bank.row.retrievals += 1
        bank.count("retrievals")
        trends.on_event(bank, event)
    if task := join.on_retrieval(bank, event):
        sharing.on_retrieval(bank, task, event)


def _on_outcome(bank: BankState, event: events.Outcome) -> None:
    if event.relayed:
        bank.row.credits += 1
    else:
        bank.row.outcomes += 1
        bank.count("outcomes")
    if (task := join.on_outcome(bank, event)) and (event.teach or task.sharing):
        sharing.on_outcome(bank, task, event)


def _on_document(bank: BankState, event: Document) -> None:
    name = document_name(event.shelf, event.name)
    old = bank.get(DOCUMENTS, name)
    if event.version in (None, ((old and old.body) or {}).get("version", 0)):
        bank.put(DOCUMENTS, name, DocumentRow(event.shelf, event.name, event.time, event.body))
    else:
        dead_letters.refuse(bank, event, "Someone else changed that a moment ago; read it again.")


def document_name(shelf: str, name: str) -> str:
    return f"{shelf}\0{name}"


_CHANGES = {events.Remember, events.Correct, events.Forget, events.Govern, events.Delete}
_HANDLERS: dict[type, Callable[[BankState, Any], None]] = {
    events.Turn: _on_turn,
    events.Retrieval: _on_retrieval,
    events.Outcome: _on_outcome,
    events.Remember: corrections.on_remember,
    events.Renew: corrections.on_renew,
    events.Correct: corrections.on_correct,
    events.Forget: corrections.on_forget,
    events.Govern: _on_govern,
    events.Erase: erasure.on_erase,
    events.Delete: deletion.on_delete,
    events.Case: playbook.on_case,
    events.Retract: deletion.on_retract,
    events.Dead: dead_letters.on_dead,
    events.Dismiss: turns.on_dismiss,
    events.Document: _on_document,
}
