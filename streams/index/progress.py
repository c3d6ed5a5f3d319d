"""How far each partition's work has come. Its owner publishes that to the index, for any node to read."""

import threading
import time
from collections.abc import Callable, Sequence

import msgspec

from keepworth.schemas.api.status import HEARTBEAT_S, PartitionStatus, Problem
from keepworth.schemas.bank_keys import partition_of
from keepworth.streams.index import layout, listings
from keepworth.streams.index.base import Index, Point
from keepworth.streams.journal.base import Journal

_SILENT_S = 6 * HEARTBEAT_S


class Progress:
    """Safe to call from any thread. `local_problems` is None on a node that runs no stages."""

    def __init__(
        self, journal: Journal, index: Index, local_problems: Callable[[], list[Problem]] | None
    ) -> None:
        self._journal, self.index, self._local_problems = journal, index, local_problems
        self._published: dict[int, PartitionStatus] = {}
        self._news = threading.Condition()

    def publish(self, status: PartitionStatus) -> None:
        """An unchanged status is written only as a heartbeat."""
        status.problems = self._local_problems() if self._local_problems else []
        last, now = self._published.get(status.partition), time.time()
        if last and now - last.time < HEARTBEAT_S and msgspec.structs.replace(last, time=0) == status:
            return
        status.time = now
        self._store(status)
        self._published[status.partition] = status
        with self._news:
            self._news.notify_all()

    def statuses(self) -> list[PartitionStatus]:
        published = listings.statuses(self.index)
        return [published.get(n) or PartitionStatus(n) for n in range(self._journal.partitions)]

    def status_of(self, bank: bytes) -> PartitionStatus:
        return self.statuses()[partition_of(bank, self._journal.partitions)]

    def problems(self, statuses: Sequence[PartitionStatus], tenant: str | None = None) -> set[str]:
        """What holds up a tenant, or any. Ours are asked for too, since the index may be what failed."""
        local = self._local_problems() if self._local_problems else []
        return {
            problem if isinstance(problem, str) else problem.text
            for problem in (*local, *(each for status in statuses for each in status.problems))
            if isinstance(problem, str) or tenant is None or tenant in problem.tenants
        }

    def unattended(self, statuses: Sequence[PartitionStatus]) -> list[int]:
        """On a node that relies on workers, the partitions that none has reported on of late."""
        silent = [status.partition for status in statuses if time.time() - status.time > _SILENT_S]
        return [] if self._local_problems else silent

    def unindexed(self, statuses: Sequence[PartitionStatus], tenant: str | None = None) -> int:
        """Records of the journal that a tenant's reads, or any, may not reflect yet."""
        return sum(max(0, self._journal.end(s.partition) - s.indexed_for(tenant)) for s in statuses)

    def unjournaled(self) -> int:
        """Records that were acknowledged elsewhere and await intake."""
        return 0

    def barrier(self, given: list[int] | None, wait_s: float) -> tuple[list[int], int]:
        """A flush's positions, and how many records must enter the journal before they can be placed."""
        return given or self._journal.barrier(), 0

    def wait(self, done: Callable[[list[PartitionStatus]], bool], wait_s: float) -> bool:
        """A status that this process publishes ends a pause at once. Another's is seen after the pause."""
        began, pause_s = time.monotonic(), 0.001
        while not done(self.statuses()):
            if (waited_s := time.monotonic() - began) >= wait_s:
                return False
            pause_s = min(1.3 * pause_s, max(0.025, waited_s / 10), 0.5)
            with self._news:
                self._news.wait(pause_s)
        return True

    def await_bank(self, bank: bytes, done: Callable[[PartitionStatus, int], bool], wait_s: float) -> bool:
        """Wait on the status of a bank's partition. `done` also gets where its journal ended at the call."""
        number = partition_of(bank, self._journal.partitions)
        end = self._journal.end(number)
        return self.wait(lambda statuses: done(statuses[number], end), wait_s)

    def await_all(self, wait_s: float) -> bool:
        """Wait until reads reflect all that the journal holds now, and say whether they do."""
        ends = [self._journal.end(number) for number in range(self._journal.partitions)]
        return self.wait(lambda statuses: all(s.indexed >= ends[s.partition] for s in statuses), wait_s)

    def _store(self, status: PartitionStatus) -> None:
        name, body = layout.status_id(status.partition), msgspec.json.encode(status).decode()
        self.index.upsert([Point(name, layout.STATUS_GROUP, status.position, body)])
