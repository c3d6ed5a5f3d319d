"""Rewrites one bank's records in the journal, so that they hold no more text than its rows allow."""

import time
from collections.abc import Collection, Iterator, Sequence
from functools import cache, partial

from msgspec.structs import replace

from keepworth.processors.fold import stretches
from keepworth.processors.fold.blanking import Rows
from keepworth.processors.fold.erasure import TOKEN_BYTES, is_erased
from keepworth.schemas.events import FORMAT, Erase, Erased, Event, Judged, Turn, encode_event
from keepworth.schemas.stored.rows import BankRow, Purge
from keepworth.schemas.stored.tables import KEPT_OUT, STRETCHES, VERDICTS
from keepworth.streams.journal.base import Journal, decode_record
from keepworth.streams.tables.partition import Partition

_RECORDS_PER_WRITE, _RECORDS_PER_YIELD = 2_000, 32
_TOKEN_BYTES_PER_RECORD = 20_000 * TOKEN_BYTES


def purge_bank(journal: Journal, partition: Partition, key: bytes, row: BankRow, note: Purge) -> range:
    """Returns the span of the positions that it visited.

    The order of writes keeps a replay exact after a crash at any point. Verdicts go before the words that
    they rest on, and a deleted turn goes after the queries that are recognised by its text.
    """
    found = (partition.get(STRETCHES, key, str(number)) for number in note.stretches)
    positions = sorted(position for stretch in found if stretch for position in stretches.positions(stretch))
    purge = _Purge(journal, partition, key, row)
    purge.leave_tokens(positions, note.tokens)
    turns, said = purge.turns(positions) if row.deletions or row.cuts else ({}, set())
    for start in range(0, len(positions), _RECORDS_PER_WRITE):
        purge.write(purge.others(positions[start : start + _RECORDS_PER_WRITE], said))
    purge.write(turns)
    touched = [*positions, *purge.judged]
    return range(min(touched), max(touched) + 1) if touched else range(0)


class _Purge:
    def __init__(self, journal: Journal, partition: Partition, key: bytes, row: BankRow) -> None:
        self.judged: list[int] = []
        self._journal, self._partition, self._key, self._row = journal, partition, key, row
        self._rows = Rows(key, row, partition.rows_of(key))
        self._kept_out = cache(partial(partition.get, KEPT_OUT, key))

    def leave_tokens(self, positions: Sequence[int], tokens: bytes) -> None:
        """Write the erased events' tokens over the last erased records.

        Tables that are past those positions have folded the events, and so have the tokens already.
        If a repeated purge finds too few such records left, it has written the tokens before.
        """
        parts = [
            tokens[at : at + _TOKEN_BYTES_PER_RECORD] for at in range(0, len(tokens), _TOKEN_BYTES_PER_RECORD)
        ]
        earlier = (at for at in reversed(positions) if at < self._row.erased_position)
        places = (
            at for each in earlier for at, e in self._events([each]) if not isinstance(e, Erase | Erased)
        )
        stub = partial(
            Erased, tenant=self._row.tenant, time=self._row.erased_at, v=FORMAT, erased=self._key.hex()
        )
        self._rewrite(
            {at: stub(id=f"erased-{at}", tokens=part) for part, at in zip(parts, places, strict=False)}
        )

    def turns(self, positions: Sequence[int]) -> tuple[dict[int, Event | None], set[str]]:
        """The turns to blank, and their text."""
        changes: dict[int, Event | None] = {}
        said = set()
        for position, event in self._events(positions):
            if isinstance(event, Turn) and (blanked := self._blanked(event, position)) not in (event, None):
                # These are written last, when an earlier write may have dropped their verdicts.
                if isinstance(blanked, Turn) and (
                    kept := self._partition.get(VERDICTS, self._key, str(position))
                ):
                    blanked.verdict = kept.verdict
                changes[position] = blanked
                said.add(event.text)
        return changes, said

    def others(self, positions: Sequence[int], said: set[str]) -> dict[int, Event | None]:
        """What to blank besides turns, and every record to remove."""
        events = ((at, event, self._blanked(event, at, said)) for at, event in self._events(positions))
        return {at: new for at, old, new in events if new != old and not isinstance(new, Turn)}

    def write(self, changes: dict[int, Event | None]) -> None:
        """It looks for verdicts each time, since the fold goes on while the changes are worked out."""
        if not changes:
            return
        verdicts = {kept.position: kept.verdict for _, kept in self._partition.scan(VERDICTS, self._key)}
        judged: dict[int, Event | None] = {}
        for position, event in self._events(sorted(verdicts)):
            if isinstance(event, Judged):
                judged[position] = replace(event, verdict=verdicts[position])
            if isinstance(changed := changes.get(position), Judged):
                changed.verdict = verdicts[position]
        self._rewrite(judged)
        self._partition.drop_verdicts(self._key, verdicts)
        self.judged += verdicts
        self._rewrite(changes)

    def _blanked(self, event: Event, position: int, said: Collection[str] = ()) -> Event | None:
        if is_erased(self._row, event, position, self._kept_out):
            return None
        return self._rows.blanked(event, position, said) if self._row.deletions or self._row.cuts else event

    def _rewrite(self, changes: dict[int, Event | None]) -> None:
        if changes:
            records = {at: encode_event(event) if event else None for at, event in changes.items()}
            self._journal.rewrite(self._partition.number, records)

    def _events(self, positions: Sequence[int]) -> Iterator[tuple[int, Event]]:
        number = self._partition.number
        for count, (position, value) in enumerate(self._journal.fetch(number, positions)):
            if count % _RECORDS_PER_YIELD == 0:
                time.sleep(0)  # Otherwise a recall waits for the GIL after each of its calls to a store.
            yield position, decode_record(value, number, position)
