"""A recall in few requests, for an index at which each costs a round trip.

A recall reads in many small steps, each of which depends on the last. So it is first rehearsed on what has
been read so far, with the rest taken for absent and a guess at each bank's row. One request then brings all
that the rehearsal lacked. The first run that lacks nothing is the answer, so a wrong guess costs a request
and changes no hit.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar, cast

from msgspec.structs import astuple

from keepworth.schemas.bank_keys import bank_key
from keepworth.schemas.stored.rows import BankRow
from keepworth.schemas.stored.tables import BANKS, Table
from keepworth.streams.index.bank_reader import BankReader
from keepworth.streams.index.base import Index, Listing, ReadTogether, Search, Sparse

T = TypeVar("T")
_MAX_REHEARSALS, _MAX_GUESSES = 6, 10_000
_guesses: dict[bytes, BankRow] = {}


def in_few_requests(
    read: ReadTogether,
    tenant: str,
    banks: Sequence[str],
    rehearse: Callable[[list[BankReader]], T],
    perform: Callable[[list[BankReader]], T] | None = None,
) -> T:
    """Each gets a reader for each bank. `perform` is for work too slow to rehearse."""
    known = _Known(read)

    def readers() -> list[BankReader]:
        return [_Reader(known, tenant, bank) for bank in banks]

    for _ in range(_MAX_REHEARSALS):
        answer = rehearse(readers())
        if known.lacks_some:
            known.read_lacking()
        elif perform:
            break
        else:
            return answer
    known.rehearsing = False
    return (perform or rehearse)(readers())


class _Known:
    """What one recall has read of the index. `likely` points are read only along with those that it lacks."""

    def __init__(self, read: ReadTogether) -> None:
        self.rehearsing = True
        self.points: dict[str, tuple[int, str] | None] = {}
        self.likely: set[str] = set()
        self._read = read
        self._listings: dict[Hashable, Listing] = {}
        self._lacking_points: set[str] = set()
        self._lacking_searches: dict[Hashable, Search] = {}

    @property
    def lacks_some(self) -> bool:
        return bool(self._lacking_points or self._lacking_searches)

    def fetch(self, ids: Sequence[str]) -> dict[str, tuple[int, str]]:
        self._lacking_points.update(name for name in ids if name not in self.points)
        self._read_unless_rehearsing()
        return {name: stored for name in ids if (stored := self.points.get(name))}

    def search(self, searches: Sequence[Search]) -> list[Listing]:
        keys = list(map(_key, searches))
        self._lacking_searches |= {
            k: s for k, s in zip(keys, searches, strict=True) if k not in self._listings
        }
        self._read_unless_rehearsing()
        return [self._listings.get(key, []) for key in keys]

    def read_lacking(self) -> None:
        """A point that was read before stays as it was, or a bank that keeps changing would never settle."""
        lacking, searches = self._lacking_points, self._lacking_searches
        ids = [*lacking, *(self.likely - lacking - self.points.keys())]
        listings, points = self._read(list(searches.values()), ids, list(lacking))
        self.points = dict.fromkeys(ids) | points | self.points
        self._listings |= {
            k: listed for k, listed in zip(searches, listings, strict=True) if listed is not None
        }
        self.likely, self._lacking_points, self._lacking_searches = set(), set(), {}
        if not self.rehearsing:
            self._lacking_searches = {k: s for k, s in searches.items() if k not in self._listings}

    def _read_unless_rehearsing(self) -> None:
        while self.lacks_some and not self.rehearsing:
            self.read_lacking()


class _Reader(BankReader):
    def __init__(self, known: _Known, tenant: str, bank: str) -> None:
        super().__init__(cast(Index, known), tenant, bank_key(tenant, bank))
        self._known = known
        if self.point_id(BANKS, "") not in known.points:
            self.row = _guesses.get(self.key) or BankRow(tenant, bank, turns=1, memories=1)
        elif self.row.name:
            if len(_guesses) >= _MAX_GUESSES:
                _guesses.clear()
            _guesses[self.key] = self.row
        else:
            _guesses.pop(self.key, None)

    @property
    def lacks_rows(self) -> bool:
        return self._known.lacks_some

    def expect(self, table: Table[Any], names: Iterable[str]) -> None:
        self._known.likely.update(self.point_id(table, name) for name in names)


def _key(search: Search) -> Hashable:
    vector, *rest = astuple(search)
    return repr(vector) if isinstance(vector, Sparse) else vector.tobytes(), repr(rest)
