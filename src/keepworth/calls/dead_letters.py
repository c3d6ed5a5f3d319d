"""Dead letters: list them, send one again, or dismiss it."""

from datetime import UTC, datetime
from heapq import nlargest
from itertools import count
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from keepworth.calls import Call, Done, Limit, Offset, Route
from keepworth.calls._changes import apply
from keepworth.processors.display.listing import natural
from keepworth.processors.intake.admit import UNREADABLE, parse
from keepworth.schemas.api.status import Caller
from keepworth.schemas.errors import InvalidError, NotFoundError, decoding_problem
from keepworth.schemas.events import UNDATED, Dismiss, Event, Label, Name
from keepworth.schemas.stored.rows import DeadLetterRow
from keepworth.schemas.stored.tables import DEAD_LETTERS
from keepworth.streams.index import listings

if TYPE_CHECKING:
    from keepworth.streams.hosts.node import Node


class DeadLetter(Struct):
    """`raw` is empty if the input named no bank, since no erasure could then reach it."""

    tenant: str
    id: str
    bank: str
    time: datetime
    reason: str
    source: str
    raw: str


class DeadLetters(Struct):
    dead_letters: list[DeadLetter]
    total: int = 0


class ListDeadLetters(Call[DeadLetters], kw_only=True):
    """Input that was refused, with the reason, newest first."""

    route = Route("GET", "/v1/dead-letters", "read")
    limit: Limit = 1000
    offset: Offset = 0

    def run(self, node: "Node", caller: Caller) -> DeadLetters:
        tenants = (
            {caller.named} if caller.named else {totals.tenant for totals in listings.totals(node.index)}
        )
        counter = count()  # Counts the letters as they pass, since each may hold a large event.
        letters = (
            DeadLetter(tenant, row.id, row.bank, row.time, row.reason, row.source, row.raw)
            for tenant in sorted(tenants)
            for row, _ in zip(listings.letters(node.index, tenant), counter, strict=False)
        )
        newest = nlargest(
            self.offset + self.limit, letters, key=lambda x: (x.time, natural(x.source), x.id, x.bank)
        )
        return DeadLetters(newest[self.offset :], next(counter))


class RetryDeadLetter(Call[Done], kw_only=True):
    """Send a dead letter's event again, as it was or as `raw` mends it. If refused, the letter stays.

    A turn that a model gave up on is handed to the policy again.
    """

    route = Route("POST", "/v1/dead-letters/{id}/retry", "admin")
    id: Name
    bank: Label = ""
    raw: str | None = None

    def run(self, node: "Node", caller: Caller) -> Done:
        letter = _find(node, caller, self.bank, self.id)
        raw = self.raw or letter.raw
        if not raw and letter.skipped_turn:
            apply(node, caller, Dismiss(bank=letter.bank, letter=letter.id, evolve=True))
            return Done(True)
        if not raw:
            raise InvalidError("This dead letter kept no event to send again; give the mended one as `raw`.")
        apply(node, caller, _as_new_try(raw.encode(), letter), letter_if_late=False)
        return _dismiss(node, caller, letter)


class DismissDeadLetter(Call[Done], kw_only=True):
    """Remove a dead letter."""

    route = Route("POST", "/v1/dead-letters/{id}/dismiss", "admin")
    id: Name
    bank: Label = ""

    def run(self, node: "Node", caller: Caller) -> Done:
        return _dismiss(node, caller, _find(node, caller, self.bank, self.id))


def _as_new_try(raw: bytes, letter: DeadLetterRow) -> Event:
    """What it lacks comes from the letter, so it keeps its arrival time, and a second click counts once."""
    try:
        event = parse(raw, datetime.now(UTC))
    except UNREADABLE as error:
        raise InvalidError(decoding_problem(error)) from None
    event.id = event.id or "retry-" + xxh3_64_hexdigest(f"{letter.id} {letter.position}".encode())
    if event.time == UNDATED:
        event.time, event.undated = letter.time, True
    return replace(event, v=0)


def _dismiss(node: "Node", caller: Caller, letter: DeadLetterRow) -> Done:
    apply(node, caller, Dismiss(bank=letter.bank, letter=letter.id))
    return Done(True)


def _find(node: "Node", caller: Caller, bank: str, name: str) -> DeadLetterRow:
    letter = node.reader(caller.tenant, bank).get(DEAD_LETTERS, name)
    if letter is None:
        raise NotFoundError(f"There is no dead letter {name!r} in that bank.")
    return letter
