"""The index: the read side. Qdrant Edge and a Qdrant server stand behind this protocol."""

from collections.abc import Callable, Collection, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple, Protocol

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

DENSE, SPARSE = "dense", "terms"  # The names of a point's two vectors.
Dense = NDArray[np.float32]
Listing = list[tuple[str, float]]


class Sparse(Struct):
    """Term ids and weights. The index applies IDF over the groups searched."""

    indices: list[int]
    values: list[float]


class Span(NamedTuple):
    """The ordinals from `first` to `last`, inclusive."""

    first: float
    last: float

    def holds(self, point: "Point") -> bool:
        return any(self.first <= ordinal <= self.last for ordinal in point.ordinals)


class AnyOf(Struct, kw_only=True):
    """A point meets this with an ordinal in one of the `spans`, or if there are none, one of the `tags`."""

    tags: Sequence[str] = ()
    spans: Sequence[Span] = ()

    def holds(self, point: "Point") -> bool:
        if self.spans:
            return any(span.holds(point) for span in self.spans)
        return any(tag in point.tags for tag in self.tags)


class Point(Struct):
    """A row as the index holds it. `id` is a UUID, and `body` is opaque here.

    Points of one `group` are searched or listed together. `bank` and `epoch` are for erasure.
    Only searchable points have a `time`, vectors, and `embedded`, a hash of the text behind the vectors.
    They may have `tags` and `ordinals` for searches to filter by, and their group's name starts with their
    bank and a dot. `links` are the ids of points that are often wanted with this one. A `withdrawn` point
    may have had vectors before.
    """

    id: str
    group: str
    version: int
    body: str
    bank: str = ""
    epoch: int = 0
    time: float | None = None
    embedded: str = ""
    dense: list[float] | None = None
    sparse: Sparse | None = None
    tags: Sequence[str] = ()
    ordinals: Sequence[float] = ()
    links: Sequence[str] = ()
    withdrawn: bool = False

    def payload(self) -> dict[str, Any]:
        """The group is stored under the key `shelf`."""
        fields = {"shelf": self.group, "version": self.version, "bank": self.bank, "epoch": self.epoch}
        return {**fields, **({} if self.time is None else self.search_payload()), "body": self.body}

    def search_payload(self) -> dict[str, Any]:
        """The fields that searches filter by."""
        lists = {
            name: [*values] for name, values in (("tags", self.tags), ("ordinals", self.ordinals)) if values
        }
        return {"shelf": self.group, "time": self.time, "embedded": self.embedded, **lists}


class Search(Struct):
    """A dense search by cosine, or a sparse one by dot product, over points with `since <= time <= until`.

    The `groups` are one bank's. A point must meet all the `conditions`, and is left out if its `embedded`
    hash is in `without` or one of its ordinals in `without_span`. None of this changes a score.
    `bodies` says that those of the results are worth reading along with them.
    """

    vector: Dense | Sparse
    groups: Sequence[str]
    limit: int
    since: float | None = None
    until: float | None = None
    without: Sequence[str] = ()
    conditions: Sequence[AnyOf] = ()
    without_span: Span | None = None
    bodies: bool = True

    def admits(self, point: Point) -> bool:
        time = point.time or 0.0
        return (
            point.group in self.groups
            and (self.since is None or self.since <= time)
            and (self.until is None or time <= self.until)
            and point.embedded not in self.without
            and all(condition.holds(point) for condition in self.conditions)
            and not (self.without_span and self.without_span.holds(point))
        )


class Answers(NamedTuple):
    """A listing for each search, or None if there was no room for it; and points as `fetch` gives them."""

    listings: list[Listing | None]
    points: dict[str, tuple[int, str]]


ReadTogether = Callable[[Sequence[Search], Sequence[str], Sequence[str]], Answers]


def bank_of_group(group: str) -> str:
    return group.partition(".")[0]


def text_hash(text: str) -> str:
    """The `embedded` of a point with this text."""
    return blake2b(text.encode(), digest_size=8).hexdigest()


class Index(Protocol):
    """Safe to call from any thread. An outage raises `UnavailableError`."""

    def upsert(self, points: Sequence[Point]) -> None:
        """Write each point unless the stored one has a higher version. Writes are visible on return."""

    def delete(self, ids: Sequence[str], version: int | None = None) -> None:
        """Given a version, it leaves the points that have a higher one."""

    def erase(self, bank: str, epoch: int) -> None:
        """Drop the bank's points from earlier epochs."""

    def scrub(self, banks: Collection[str]) -> None:
        """Remove the bytes of these banks' dropped and overwritten points; on a server, ask for that."""

    def sync(self) -> None:
        """Make every write so far survive a crash."""

    def fetch(self, ids: Sequence[str]) -> dict[str, tuple[int, str]]:
        """The epoch and body of each point that exists."""

    def vectors(self, ids: Sequence[str]) -> dict[str, tuple[str, list[float]]]:
        """The `embedded` hash and dense vector of each point that has them."""

    def search(self, searches: Sequence[Search]) -> list[Listing]:
        """For each search, ids and scores, best first."""

    def scroll(self, group: str, limit: int, after: str | None = None) -> tuple[list[str], str | None]:
        """A page of a group's bodies, and the `after` of the next page if there is one."""

    def close(self) -> None: ...


class RemoteIndex(Index, Protocol):
    """One that many processes share. A point deleted with a version refuses lower ones for a week."""

    def read(self, searches: Sequence[Search], ids: Sequence[str], linked: Sequence[str]) -> Answers:
        """In one request: the points with these `ids`, and at least the first search.

        It may add the points that the searches list, and those whose `links` name any of `linked`.
        """

    def clean_up(self, every_s: float) -> None:
        """For one process to call every few seconds. It does what `scrub` asked for, at most that often."""
