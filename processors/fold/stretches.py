"""Where each bank's records lie in the journal, so that a purge reads those and not the whole partition."""

from collections.abc import Iterable, Iterator
from itertools import accumulate

from keepworth.processors.fold.state import BankState
from keepworth.schemas import events
from keepworth.schemas.events import Event
from keepworth.schemas.stored.rows import Purge, Stretch
from keepworth.schemas.stored.tables import PURGES, STRETCHES

RECORDS_PER_STRETCH = 256
_TURNS = (events.Turn, events.Case)
_WITH_RAW_TEXT = (*_TURNS, events.Evolved, events.Dead)


def note(bank: BankState) -> Stretch:
    row, position = bank.row, bank.state.position
    stretch = bank.stretch or bank.edit(STRETCHES, str(row.stretch), Stretch)
    if len(stretch.steps) == RECORDS_PER_STRETCH:
        row.stretch, bank.hour_sums = row.stretch + 1, {}
        stretch = bank.edit(STRETCHES, str(row.stretch), Stretch)
    stretch.steps.append(position - stretch.last)
    stretch.last, bank.stretch = position, stretch
    return stretch


def note_text(bank: BankState, stretch: Stretch, event: Event) -> None:
    """Tell retention where to look."""
    row, time = bank.row, event.time.timestamp()
    stretch.oldest = time if stretch.oldest is None else min(stretch.oldest, time)
    stretch.newest = max(stretch.newest, time)
    row.oldest_text = time if row.oldest_text is None else min(row.oldest_text, time)
    if isinstance(event, _TURNS):
        stretch.turns.append(event.id)


def positions(stretch: Stretch) -> Iterator[int]:
    return accumulate(stretch.steps)


def all_numbers(bank: BankState) -> range:
    return range(bank.row.first_stretch, bank.row.stretch + 1)


def ask_for_purge(bank: BankState, numbers: Iterable[int] | None = None) -> Purge:
    """Have the purge visit these stretches, or else the one that holds the event being folded."""
    waiting = bank.get(PURGES, "")
    wanted = {*(waiting.stretches if waiting else ()), *([bank.row.stretch] if numbers is None else numbers)}
    retractions, tokens = ([*waiting.retractions], waiting.tokens) if waiting else ([], b"")
    return bank.put(PURGES, "", Purge(bank.state.position, sorted(wanted), retractions, tokens))


def has_raw_text(event: Event) -> bool:
    if isinstance(event, events.Retrieval):
        return bool(event.query)
    if isinstance(event, events.Outcome):
        return bool(event.response or event.reference or event.feedback)
    return isinstance(event, _WITH_RAW_TEXT)
