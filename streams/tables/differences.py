"""How replayed tables differ from what the index shows."""

from collections.abc import Iterable, Iterator

from keepworth.processors.display.memory_views import view
from keepworth.schemas.api.memories import MemoryView
from keepworth.schemas.api.reports import Difference
from keepworth.schemas.bank_keys import bank_key, partition_of
from keepworth.schemas.settings.governance import FoldSettings
from keepworth.schemas.stored.evidence import Evidence
from keepworth.schemas.stored.rows import Memory
from keepworth.schemas.stored.tables import EVIDENCE, MEMORIES
from keepworth.streams.index import listings
from keepworth.streams.index.bank_reader import BankReader
from keepworth.streams.index.base import Index
from keepworth.streams.tables.partition import Partition


def differences(
    index: Index, live: FoldSettings, scratch: Partition, tried: FoldSettings, partitions: int
) -> Iterator[Difference]:
    """Every memory of the partition's banks that the replay left otherwise."""
    for tenant in sorted({totals.tenant for totals in listings.totals(index)}):
        for bank in listings.banks(index, tenant):
            key = bank_key(tenant, bank.name)
            if partition_of(key, partitions) != scratch.number:
                continue
            reader = BankReader(index, tenant, key)
            before = _views(reader.all(MEMORIES), reader.all(EVIDENCE), live)
            memories = (row for _, row in scratch.scan(MEMORIES, key))
            after = _views(memories, (row for _, row in scratch.scan(EVIDENCE, key)), tried)
            for name in sorted(before.keys() | after.keys()):
                if before.get(name) != after.get(name):
                    yield Difference(tenant, bank.name, name, before.get(name), after.get(name))


def severity(difference: Difference) -> tuple[bool, float]:
    """Whether the memory's status or standing differs, and how far its worth and lift do."""
    live, replayed = difference.live, difference.replayed
    if live is None or replayed is None:
        return True, 0.0
    moved = (live.status, live.standing) != (replayed.status, replayed.standing)
    return moved, abs(live.worth - replayed.worth) + abs(live.lift - replayed.lift)


def _views(
    memories: Iterable[Memory], evidence: Iterable[Evidence], settings: FoldSettings
) -> dict[str, MemoryView]:
    rows = {memory.id: memory for memory in memories}
    counters = {name: Evidence.blank(name, settings.initial_worth) for name in rows}
    counters |= {row.id: row for row in evidence}
    return {name: view(row, rows.get(name)) for name, row in counters.items()}
