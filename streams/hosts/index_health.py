"""Whether a shared index still holds all that was written to it.

Each partition writes two journal positions to the index, called witnesses, which only grow: its status says
how far the counters have come, and its mark how far the text has. A floor is a witness's high-water mark, so
an index with a witness below its floor was rolled back. A new index is filling until each mark reaches where
the journal ended when the index was stamped.
"""

import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from enum import Enum
from typing import NamedTuple

import msgspec
from msgspec import Struct

from keepworth.schemas.api.status import PartitionStatus
from keepworth.schemas.errors import UnavailableError
from keepworth.streams.index import layout
from keepworth.streams.index.base import Answers, Listing, Point, RemoteIndex, Search
from keepworth.streams.index.listings import decoder
from keepworth.streams.index.stamp import STAMP_POINT, Origin

MARK_EVERY_S = 1.0
Points = dict[str, tuple[int, str]]
Fetch = Callable[[list[str]], Points]


class Condition(Enum):
    WHOLE = "The index is whole."
    FILLING = "The index is being filled from the journal; reads resume when the workers have finished."
    WIPED = "The index was wiped; reads resume when the workers have filled it again."
    ROLLED_BACK = "The index is an older copy; reads resume when the workers have replaced it."


class Floor(NamedTuple):
    """A witness's value, and the generation of the index that had it."""

    value: int = 0
    generation: str = ""


class Observation(NamedTuple):
    """What one request showed. `values` are the witnesses'."""

    condition: Condition
    origin: Origin
    values: dict[str, int]
    points: Points


class _Witness(Struct):
    """A mark, and as much of a status as matters here."""

    position: int
    generation: str = ""


def witnesses_of(partition: int) -> tuple[str, str]:
    """The ids of its status and its mark."""
    return layout.status_id(partition), layout.point_id(b"mark%d" % partition)


class IndexHealth:
    """Safe to call from any thread. `condition` is the latest that was found."""

    def __init__(self, index: RemoteIndex, partitions: int) -> None:
        self.condition = Condition.FILLING
        self._index, self._generation = index, ""
        self._witnesses = [witnesses_of(number) for number in range(partitions)]
        self._partition_of = {name: number for number, both in enumerate(self._witnesses) for name in both}
        self._floors = dict.fromkeys(self._partition_of, Floor())
        self._latest = self._witnesses[0][0]
        self._marked_at: dict[int, float] = {}
        self._raising = threading.Lock()

    def look(self) -> Observation:
        """Judge the whole index."""
        seen = self._read(self._partition_of)
        self._generation, self.condition = seen.origin.generation, seen.condition
        return seen

    def require_whole(self) -> None:
        """It makes a request only if the index was not whole when last seen."""
        if self.condition is not Condition.WHOLE and (found := self.look().condition) is not Condition.WHOLE:
            raise UnavailableError(found.value)

    def checked(self, ask: Fetch) -> Points:
        """`ask` also fetches the stamp, and the witness that rose last: any rollback undoes that."""
        self.require_whole()
        generation = self._generation
        seen = self._read([self._latest], ask)
        if seen.condition is not Condition.WHOLE:
            raise UnavailableError(seen.condition.value)
        if seen.origin.generation != generation:
            self.condition = Condition.FILLING
            raise UnavailableError(Condition.FILLING.value)
        return seen.points

    def vouch_for(self, status: PartitionStatus) -> None:
        """Before a status is written: raise if the index lacks what came before, and move the mark.

        Both witnesses are checked before either is written, so a rollback at any moment leaves one behind.
        """
        number, mark = status.partition, self._witnesses[status.partition][1]
        seen = self._require_intact(status)
        marked, now = seen.values[mark], time.monotonic()
        fills = marked < seen.origin.backlog(number) <= status.indexed
        if fills or (status.indexed > marked and now - self._marked_at.get(number, 0) >= MARK_EVERY_S):
            body = msgspec.json.encode(_Witness(status.indexed, status.generation)).decode()
            self._index.upsert([Point(mark, "marks", status.indexed, body)])
            self.raise_floors({mark: Floor(status.indexed, status.generation)})
            self._marked_at[number] = now
            self._require_intact(status)

    def note(self, statuses: Iterable[PartitionStatus]) -> None:
        """The index has had these."""
        self.raise_floors(
            {
                self._witnesses[s.partition][0]: Floor(s.position, s.generation)
                for s in statuses
                if s.generation
            }
        )

    def floors(self, partition: int) -> list[Floor]:
        return [self._floors[name] for name in self._witnesses[partition]]

    def raise_floors(self, floors: Mapping[str, Floor]) -> None:
        with self._raising:
            for name, floor in floors.items():
                known = self._floors[name]
                if floor.value > known.value:
                    self._floors[name], self._latest = floor, name
                elif floor.value == known.value and floor.generation == self._generation:
                    self._floors[name] = floor

    def _require_intact(self, status: PartitionStatus) -> Observation:
        seen = self._read(self._witnesses[status.partition])
        if seen.condition in (Condition.WIPED, Condition.ROLLED_BACK):
            raise UnavailableError(seen.condition.value)
        if seen.origin.generation != status.generation:
            raise UnavailableError(Condition.FILLING.value)
        return seen

    def _read(self, witnesses: Collection[str], ask: Fetch | None = None) -> Observation:
        floors = {name: self._floors[name] for name in witnesses}  # First, since they rise meanwhile.
        found = (ask or self._index.fetch)([STAMP_POINT, *witnesses])
        if STAMP_POINT not in found:
            self.condition = Condition.WIPED
            return Observation(Condition.WIPED, Origin(""), {}, {})
        origin: Origin = decoder(Origin).decode(found[STAMP_POINT][1])
        values = {name: self._value(name, found, origin) for name in witnesses}
        condition = self._judge(origin, values, floors)
        if condition is not Condition.WHOLE:
            self.condition = condition
        if condition is not Condition.ROLLED_BACK:
            self.raise_floors({name: Floor(value, origin.generation) for name, value in values.items()})
        return Observation(condition, origin, values, found)

    def _value(self, name: str, found: Points, origin: Origin) -> int:
        """A mark that was meant for an earlier index says nothing of this one."""
        witness = decoder(_Witness).decode(found[name][1]) if name in found else _Witness(0)
        return 0 if self._is_mark(name) and witness.generation != origin.generation else witness.position

    def _judge(self, origin: Origin, values: Mapping[str, int], floors: Mapping[str, Floor]) -> Condition:
        backlogs = {name: origin.backlog(self._partition_of[name]) for name in values}
        for name, floor in floors.items():
            superseded = floor.generation != origin.generation and floor.value <= max(backlogs[name], 1)
            if values[name] < floor.value and not superseded:
                return Condition.ROLLED_BACK
        filling = any(values[name] < backlogs[name] for name in values if self._is_mark(name))
        return Condition.FILLING if filling else Condition.WHOLE

    def _is_mark(self, name: str) -> bool:
        return name == self._witnesses[self._partition_of[name]][1]


class CheckedIndex:
    """The index as calls read it: one that is not whole raises `UnavailableError`, and gives no answer."""

    def __init__(self, index: RemoteIndex, health: IndexHealth) -> None:
        self._index, self._health = index, health
        self.upsert, self.delete, self.erase = index.upsert, index.delete, index.erase
        self.scrub, self.sync, self.close = index.scrub, index.sync, index.close

    def fetch(self, ids: Sequence[str]) -> Points:
        found = self._health.checked(lambda more: self._index.fetch([*{*ids, *more}])) if ids else {}
        return {name: found[name] for name in ids if name in found}

    def read(self, searches: Sequence[Search], ids: Sequence[str], linked: Sequence[str]) -> Answers:
        listings: list[Listing | None] = []

        def ask(more: list[str]) -> Points:
            listings[:], points = self._index.read(searches, [*ids, *more], linked)
            return points

        return Answers(listings, self._health.checked(ask))

    def vectors(self, ids: Sequence[str]) -> dict[str, tuple[str, list[float]]]:
        self._health.require_whole()
        return self._index.vectors(ids)

    def search(self, searches: Sequence[Search]) -> list[Listing]:
        """It needs no request to check it, since a bank's row is fetched before and what it finds after."""
        self._health.require_whole()
        return self._index.search(searches)

    def scroll(self, group: str, limit: int, after: str | None = None) -> tuple[list[str], str | None]:
        self._health.require_whole()
        page = self._index.scroll(group, limit, after)
        self._health.checked(self._index.fetch)
        return page
