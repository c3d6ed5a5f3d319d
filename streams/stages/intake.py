"""Intake: the one way into the journal. It runs on its caller's thread, since the caller awaits the receipt.

On Kafka, `kafka.intake_source` feeds the public topics through the same checks.
"""

import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from uuid import uuid4

from keepworth.processors.fold.erasure import STAYS_OUT
from keepworth.processors.intake.admit import Arrival, Intake
from keepworth.processors.intake.success_rate import Baselines
from keepworth.schemas import limits
from keepworth.schemas.api.status import LISTED_REFUSALS, Caller, Receipt, Refusal
from keepworth.schemas.errors import InvalidError, TooLargeError
from keepworth.schemas.events import Dead, Event, Outcome, Retrieval, encode_event, type_of
from keepworth.schemas.stored.rows import Totals
from keepworth.streams.journal.base import Journal
from keepworth.streams.stages.resent import FindResent

BULK_EVENTS = 1_000
MAX_WAIT_FOR_FOLD_S = 3.0
Append = Callable[[Sequence[Event]], None]


class IntakeStage:
    """Safe to call from any thread. `active` is false until a passive node first sends or flushes.

    Large batches wait while `fold_is_behind`. `append_briefly` is for a journal on other servers: an append
    that does not wait out their failures.
    """

    def __init__(
        self,
        journal: Journal,
        find_resent: FindResent,
        *,
        passive: bool,
        fold_is_behind: Callable[[], bool] = lambda: False,
        append_briefly: Append | None = None,
    ) -> None:
        self._append_briefly = append_briefly
        self.checks = Intake(_SharedBaselines())
        self.active = not passive
        self._journal, self._find_resent, self._fold_is_behind = journal, find_resent, fold_is_behind

    def activate(self) -> None:
        self.active = True

    def seed_baselines(self, published: Iterable[Totals]) -> None:
        """Start from the success rates that the tables last saw."""
        for totals in published:
            self.checks.baselines.seed(totals.tenant, totals.baselines)

    def send(self, lines: Sequence[bytes], caller: Caller) -> Receipt:
        """Journal each line as an event or a dead letter, unless it was erased. All are durable on return."""
        if len(lines) > limits.BATCH_EVENTS:
            raise TooLargeError(f"A batch holds at most {limits.BATCH_EVENTS:,} events; none was taken.")
        self.activate()
        events = self._admit(lines, caller)
        resent = self._find_resent(events)
        self.await_room(len(events))
        self._append([event for place, event in enumerate(events) if place not in resent])
        # A dead letter that already has an arrival time is part of an export, and was not refused now.
        dead = [
            place for place, e in enumerate(events) if isinstance(e, Dead) and not _exported(lines[place])
        ]
        refused = sorted({*dead, *resent})
        refusals = [_refusal(events[place], resent=place in resent) for place in refused[:LISTED_REFUSALS]]
        return Receipt(len(events) - len(refused), len(refused), refusals, len(resent))

    def await_room(self, events: int) -> None:
        """The fold works in order, so an import that ran far ahead of it would delay everyone's changes."""
        deadline = time.monotonic() + (MAX_WAIT_FOR_FOLD_S if events >= BULK_EVENTS else 0)
        while time.monotonic() < deadline and self._fold_is_behind():
            time.sleep(0.02)

    def record(self, event: Event, caller: Caller, *, awaited: bool = False, briefly: bool = False) -> Event:
        """Journal one event, or raise the reason why not and leave no dead letter.

        The fold leaves a result for an `awaited` event, and no dead letter if it refuses it.
        """
        (admitted,) = self._admit([encode_event(event)], caller)
        if isinstance(admitted, Dead):
            raise InvalidError(admitted.reason)
        admitted.awaited = awaited
        self._append([admitted], self._append_briefly if briefly else None)
        return admitted

    def record_all(self, events: Sequence[Event], caller: Caller) -> list[Event]:
        """As `record` with `awaited`, in one write. If any is refused, none is journaled."""
        admitted = self._admit(list(map(encode_event, events)), caller)
        for event in admitted:
            if isinstance(event, Dead):
                raise InvalidError(event.reason)
            event.awaited = True
        self._append(admitted)
        return admitted

    def _append(self, events: Sequence[Event], append: Append | None = None) -> None:
        for event in events:
            event.new_id = False
        (append or self._journal.append)(events)

    def _admit(self, lines: Sequence[bytes], caller: Caller) -> list[Event]:
        arrival, batch = Arrival(caller, datetime.now(UTC)), uuid4().hex[:20]
        return [
            self.checks.admit(line, arrival, f"{batch}-{number}", f"event {number} of its batch")
            for number, line in enumerate(lines, 1)
        ]


class _SharedBaselines(Baselines):
    """All that callers share. Locking it alone lets one event pass while a large batch is being checked."""

    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.Lock()

    def seed(self, tenant: str, rates: Mapping[str, float]) -> None:
        with self._lock:
            super().seed(tenant, rates)

    def stamp(self, event: Retrieval | Outcome) -> None:
        with self._lock:
            super().stamp(event)


def _refusal(event: Event, *, resent: bool) -> Refusal:
    if isinstance(event, Dead) and not resent:
        return Refusal(event.source, event.reason)
    return Refusal(f"{type_of(event)} {event.id}", STAYS_OUT)


def _exported(line: bytes) -> bool:
    return line.startswith(b'{"type":"dead"') and b'"received":' in line
