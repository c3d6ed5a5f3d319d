"""A node: the parts that calls use. It writes through intake and reads from the index."""

from dataclasses import dataclass

from keepworth.schemas.bank_keys import bank_key
from keepworth.schemas.settings import Settings
from keepworth.streams.index.bank_reader import BankReader
from keepworth.streams.index.base import Index, ReadTogether
from keepworth.streams.index.progress import Progress
from keepworth.streams.journal.base import Journal
from keepworth.streams.models.embedder import Embedder
from keepworth.streams.stages.intake import IntakeStage


@dataclass(frozen=True)
class Node:
    """The same in every host. It has no way to the tables, the other stages or the runner."""

    settings: Settings
    intake: IntakeStage
    journal: Journal
    index: Index
    embedder: Embedder
    progress: Progress
    read_together: ReadTogether | None = None  # For an index on a server.

    @property
    def unchecked_index(self) -> Index:
        """For the stages and `status`. It answers while a shared index is being filled; `index` does not."""
        return self.progress.index

    @property
    def change_wait_s(self) -> float:
        """How long a change waits to become visible. A server must answer before its client gives up."""
        return self.settings.timeout_s / 3

    def reader(self, tenant: str, bank: str) -> BankReader:
        return BankReader(self.index, tenant, bank_key(tenant, bank)).whole()
