"""The audit reads the folder's stores through, a slice at a time, to find damage before it is needed."""

import time
from collections.abc import Iterable, Sequence
from typing import Protocol, runtime_checkable

from keepworth.schemas.errors import DamagedError
from keepworth.streams.failures import log

AUDIT_EVERY_S = 5.0


@runtime_checkable
class Audited(Protocol):
    """A store that lies in the folder. A server checks its own files."""

    def audit(self) -> None:
        """Look at the next slice, and raise `DamagedError`."""


class AuditStage:
    """Each step looks at all the `stores`, and at the next of the `partitions`."""

    name = "audit"

    def __init__(self, stores: Sequence[object], partitions: Iterable[Audited]) -> None:
        self.problems: list[str] = []
        self._stores, self._partitions, self._steps = stores, partitions, 0
        self._started = time.monotonic()

    def step(self) -> bool:
        """The stores were checked as they opened, so the first step does nothing."""
        if not self.problems and time.monotonic() - self._started >= AUDIT_EVERY_S / 2:
            partitions, self._steps = list(self._partitions), self._steps + 1
            try:
                for store in [*self._stores, partitions and partitions[self._steps % len(partitions)]]:
                    if isinstance(store, Audited):
                        store.audit()
            except DamagedError as error:
                self.problems = [str(error)]
                log.error("%s", error)
        return False
