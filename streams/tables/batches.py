"""Batches of journal records, and what a commit must know of those that it has folded."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import msgspec
from xxhash import xxh3_64_digest

from keepworth.processors.fold.dispatch import fold
from keepworth.processors.fold.state import State
from keepworth.schemas.events import Barrier, Correct, Event, Forget, Govern, Remember, Renew
from keepworth.schemas.stored.rows import BankRow, Memory, Purge, TurnRow
from keepworth.schemas.stored.tables import bank_of
from keepworth.streams.journal.base import Record, decode_record

_BY_PEOPLE = (Remember, Renew, Correct, Forget, Govern)
_MAX_URGENT_ROWS = 256  # A batch in which people seem to have changed more is an import.


class Batch(NamedTuple):
    """Records with no gap up to the position `reached`, past which `behind` more are known to lie."""

    records: Sequence[Record]
    reached: int
    behind: int


@dataclass
class Folded:
    """The records of one commit: how many, the `last` one, and the position of the latest `barrier`."""

    barrier: int
    records: int = 0
    awaited: bool = False  # Whether a call is waiting for one of them.
    last: tuple[int, Event] | None = None
    _by_people: set[bytes] = field(default_factory=set)

    @property
    def urgent(self) -> set[bytes]:
        """The rows that people have just changed."""
        return self._by_people if len(self._by_people) <= _MAX_URGENT_ROWS else set()

    def add(self, state: State, partition: int, records: Iterable[Record]) -> None:
        for position, value in records:
            event = decode_record(value, partition, position)
            if type(event) is Barrier:
                self.barrier = position
            elif type(event) in _BY_PEOPLE and len(self._by_people) <= _MAX_URGENT_ROWS:
                before = len(state.changed)
                fold(state, event, position)
                self._by_people.update(islice(reversed(state.changed), len(state.changed) - before))
            else:
                fold(state, event, position)
            self.records += 1
            self.awaited |= event.awaited
            self.last = position, event


def notable(changed: dict[bytes, object]) -> tuple[dict[bytes, BankRow], list[bytes], list[bytes]]:
    """Among a batch's rows: the banks, the keys of withdrawn turns and memories, and the erased banks."""
    banks, withdrawn, erased = {}, [], []
    for key, row in changed.items():
        if type(row) not in _NOTABLE:
            continue
        if isinstance(row, BankRow):  # The fold goes on changing its own copy.
            banks[bank_of(key)] = msgspec.structs.replace(row)
        elif isinstance(row, Purge):
            erased.append(bank_of(key))
        elif isinstance(row, TurnRow | Memory) and row.withdrawn:
            withdrawn.append(key)
    return banks, withdrawn, erased


_NOTABLE = {BankRow, Purge, TurnRow, Memory}


def fingerprint(position: int, event: Event) -> bytes:
    """Identifies the record at a position, by the fields that no purge changes."""
    envelope = msgspec.json.encode([event.tenant, event.bank, event.id, event.time, event.received])
    return position.to_bytes(8) + xxh3_64_digest(envelope)
