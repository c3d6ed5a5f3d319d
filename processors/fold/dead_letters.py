"""Dead letters: whatever is not applied is kept with its reason."""

from keepworth.processors.fold.state import BankState
from keepworth.schemas.events import Dead, Dismiss, Edit, Event, Evolved, encode_event, type_of
from keepworth.schemas.stored.rows import DeadLetterRow, LatestRefusedEdits, RefusedEdit
from keepworth.schemas.stored.tables import DEAD_LETTERS, REFUSED_EDITS, SEEN

KEPT_REFUSED_EDITS, _NAMED_PER_EDIT = 20, 8


def file_letter(bank: BankState, letter: DeadLetterRow) -> None:
    if bank.get(DEAD_LETTERS, letter.id) is None:
        bank.count("dead_letters")
    letter.position = bank.state.position
    bank.put(DEAD_LETTERS, letter.id, letter)


def refuse(bank: BankState, event: Event, reason: str, *, missing: bool = False) -> None:
    """Turn down a well-formed event that the bank's state does not allow, and let its id be tried again.

    The reason goes to the call that waits for the event, or else into a dead letter.
    """
    bank.count("refused")
    seen = bank.get(SEEN, event.id)
    if seen and seen.position == bank.state.position:  # Otherwise the id is an earlier event's.
        seen.refused_at = event.received
    if bank.result:
        bank.result.refusal, bank.result.missing = reason, missing
    else:
        source, raw = f"{type_of(event)} {event.id}", encode_event(event).decode()
        file_letter(bank, DeadLetterRow(refusal_id(event), event.bank, event.time, reason, source, raw))


def refuse_edit(bank: BankState, event: Evolved, edit: Edit, reason: str) -> None:
    """Note a refused edit. It makes no dead letter, since a person has nothing to send again."""
    bank.count("refused_edits")
    turns, memories = edit.turns[:_NAMED_PER_EDIT], edit.memories[:_NAMED_PER_EDIT]
    refused = RefusedEdit(event.bank, event.time, edit.op, reason, turns, memories, event.release)
    row = bank.edit(REFUSED_EDITS, "", LatestRefusedEdits)
    row.latest = [*row.latest[1 - KEPT_REFUSED_EDITS :], refused]


def refusal_id(event: Event) -> str:
    return f"refused-{event.mark:x}-{event.id}"[:400]


def on_dead(bank: BankState, event: Dead) -> None:
    if not event.blanked:
        file_letter(
            bank, DeadLetterRow(event.id, event.bank, event.time, event.reason, event.source, event.raw)
        )


def on_dismiss(bank: BankState, event: Dismiss) -> None:
    """The same bad input gets a new letter if it comes again."""
    if remove_letter(bank, event.letter) and (seen := bank.get(SEEN, event.letter)):
        seen.refused_at = event.received
        bank.put(SEEN, event.letter, seen)


def remove_letter(bank: BankState, name: str) -> bool:
    """Says whether there was one."""
    if bank.get(DEAD_LETTERS, name) is None:
        return False
    bank.count("dead_letters", -1)
    bank.delete(DEAD_LETTERS, name)
    return True
