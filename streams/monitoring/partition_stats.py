"""Summaries of partitions. Each owner publishes its own to the index, where every process reads them all.

So a gauge means the same on every node, and outlives the worker that measured it.
"""

import re
from bisect import bisect_left
from collections import Counter
from contextlib import closing
from heapq import nlargest
from itertools import islice

import msgspec
from msgspec import Struct, field

from keepworth.processors.fold.dispatch import document_name
from keepworth.processors.governance import drift, holdout
from keepworth.schemas.stored.evidence import Evidence
from keepworth.schemas.stored.releases import SERVING_NAME, SERVING_SHELF
from keepworth.schemas.stored.rows import Totals
from keepworth.schemas.stored.tables import DOCUMENTS, EVIDENCE, TOTALS, bank_of
from keepworth.schemas.stored.trends import TrafficTotals
from keepworth.streams.index import layout
from keepworth.streams.index.base import Index, Point
from keepworth.streams.tables.partition import Partition

FORMAT = 1
WORTH_BOUNDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
LIFT_BOUNDS = (-0.2, -0.1, -0.05, -0.02, 0.0, 0.02, 0.05, 0.1, 0.2)
PROVEN_RETRIEVALS = 10
ROWS_PER_STEP = 5_000
WATCHED_TENANTS = 200
REPUBLISH_S = 60
_RELEASE = re.compile(r"rel-[0-9a-f]{12}")  # Anything else in a document must not become a label.


class Histogram(Struct):
    """The count up to each bound, and the count above the last."""

    counts: list[int] = field(default_factory=lambda: [0] * (len(WORTH_BOUNDS) + 1))
    total: float = 0.0

    def add(self, value: float, bounds: tuple[float, ...]) -> None:
        self.counts[bisect_left(bounds, value)] += 1
        self.total += value


class Census(Struct):
    """Every id with evidence by its standing, and histograms of those with enough of it."""

    standings: dict[str, int] = {}
    worth: Histogram = field(default_factory=Histogram)
    lift: Histogram = field(default_factory=Histogram)

    def add(self, row: Evidence) -> None:
        self.standings[row.standing] = self.standings.get(row.standing, 0) + 1
        if row.retrievals >= PROVEN_RETRIEVALS:
            self.worth.add(row.worth, WORTH_BOUNDS)
            self.lift.add(row.lift, LIFT_BOUNDS)


class Summary(Struct):
    """`recent` and `stale` are by each active tenant's opaque key. `idle_since` is 0 if no bank waits."""

    counts: dict[str, int]
    census: Census
    recent: dict[str, TrafficTotals]
    stale: dict[str, int]
    releases: list[tuple[str, str]]
    idle_since: float
    fallbacks: int = 0


def summaries(index: Index, partitions: range) -> list[Summary]:
    found = index.fetch([_point_id(number) for number in partitions])
    return [msgspec.json.decode(body, type=Summary) for _, body in found.values()]


class PartitionStats:
    """Sweeps a partition's evidence a bounded piece at a time, and does nothing while it stands still."""

    def __init__(self, partition: Partition, index: Index) -> None:
        self.partition, self._index = partition, index
        earlier = summaries(index, range(partition.number, partition.number + 1))
        self._census = earlier[0].census if earlier else None
        self._sweep, self._after = Census(), b""
        self._swept_from = self._published_at = -1
        self._published_time = 0.0

    def step(self, now: float) -> None:
        position = self.partition.head.position
        if self._after or position != self._swept_from:
            self._sweep_on(position)
        elif position == self._published_at and now - self._published_time < REPUBLISH_S:
            return
        body = msgspec.json.encode(self._summary(now)).decode()
        self._index.upsert([Point(_point_id(self.partition.number), "summaries", position, body)])
        self._published_at, self._published_time = position, now

    def _sweep_on(self, position: int) -> None:
        if not self._after:
            self._sweep, self._swept_from = Census(), position
        with closing(self.partition.scan(EVIDENCE, start=self._after)) as scan:
            rows = list(islice(scan, ROWS_PER_STEP))
        for _, row in rows:
            self._sweep.add(row)
        if len(rows) == ROWS_PER_STEP:
            self._after = rows[-1][0] + b"\0"
        else:
            self._census, self._after = self._sweep, b""

    def _summary(self, now: float) -> Summary:
        tenants = {bank_of(key): totals for key, totals in self.partition.scan(TOTALS)}
        counts: Counter[str] = Counter()
        for totals in tenants.values():
            counts.update(totals.counts)
        active = _active(tenants, now)
        waiting = [bank for bank in self.partition.pending_rows() if not bank.pending_exported]
        return Summary(
            counts=counts,
            census=self._census or self._sweep,
            recent={key.hex(): totals.latest.recent for key, totals in active},
            stale={key.hex(): len(drift.stale(t.latest, now, self._evidence)) for key, t in active},
            releases=sorted({release for key in tenants for release in self._releases(key)}),
            idle_since=min((bank.pending_received for bank in waiting), default=0),
            fallbacks=sum(holdout.active_fallbacks(totals.fallbacks, now) for totals in tenants.values()),
        )

    def _evidence(self, keys: list[bytes]) -> dict[bytes, Evidence]:
        return {key: EVIDENCE.decode(value) for key in keys if (value := self.partition.value(key))}

    def _releases(self, tenant: bytes) -> list[tuple[str, str]]:
        filed = self.partition.get(DOCUMENTS, tenant, document_name(SERVING_SHELF, SERVING_NAME))
        serving = (filed and filed.body) or {}
        named = [(str(serving.get(role)), role) for role in ("live", "canary")]
        return [(release, role) for release, role in named if _RELEASE.fullmatch(release)]


def _active(tenants: dict[bytes, Totals], now: float) -> list[tuple[bytes, Totals]]:
    active = [(key, totals) for key, totals in tenants.items() if drift.is_active(totals.latest, now)]
    return nlargest(WATCHED_TENANTS, active, key=lambda each: each[1].latest.received)


def _point_id(partition: int) -> str:
    return layout.point_id(b"summary%d.%d" % (FORMAT, partition))
