"""One recall over a bank and those that it shares, such as playbooks, and the retrieval that records it."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import cache, partial
from heapq import merge
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from keepworth.processors.governance.effects import groups_of
from keepworth.processors.governance.ranking import gets_no_memory
from keepworth.processors.recall.core import MAX_PINNED, MAX_UNPINNED
from keepworth.processors.recall.excerpts import share_budget
from keepworth.schemas.api.ranking import Ranking, Suppressed
from keepworth.schemas.api.recall import Hit
from keepworth.schemas.events import Retrieval, Retrieved, Served
from keepworth.schemas.settings.governance import GovernanceSettings
from keepworth.schemas.stored.evidence import NO_MEMORY
from keepworth.streams.index.bank_reader import BankReader
from keepworth.streams.index.base import Dense, ReadTogether
from keepworth.streams.models.embedder import Embedder
from keepworth.streams.recall.core import find_core
from keepworth.streams.recall.pipeline import RecallRequest, memory_hit, recall
from keepworth.streams.recall.read_ahead import in_few_requests


class Found(Struct):
    """The hits of all the banks, the asking bank's ranking, and those of the others by name."""

    hits: list[Hit]
    ranking: Ranking
    others: dict[str, Ranking] = {}
    core: list[Hit] = []

    @property
    def suppressed(self) -> list[Suppressed]:
        return [each for ranking in (self.ranking, *self.others.values()) for each in ranking.suppressed]

    def retrieval(self, wanted: RecallRequest, task: str) -> Retrieval:
        def served(bank: str) -> list[Retrieved]:
            return [Retrieved(hit.id, hit.relevance) for hit in self.hits if hit.bank == bank]

        also = [
            Served(bank, served(bank), ranking.arm, ranking.withheld, ranking.trace)
            for bank, ranking in self.others.items()
            if served(bank) or ranking.withheld
        ]
        return Retrieval(
            bank=wanted.bank,
            task=task,
            query=wanted.query,
            context=wanted.context,
            memories=served(wanted.bank),
            also=also or None,
            groups=None if self.ranking.arm == NO_MEMORY else groups_of(self.hits, datetime.now(UTC)),
        )


def recall_remotely(
    read: ReadTogether,
    tenant: str,
    banks: Sequence[str],
    embedder: Embedder,
    reranker: str | None,
    settings: GovernanceSettings,
    wanted: RecallRequest,
) -> Found:
    """As `recall_banks`, for an index on a server. The first of the `banks` is the one that asks."""
    embed = _embedding_once(embedder)

    def run(model: str | None, readers: list[BankReader]) -> Found:
        return recall_banks(readers[0].whole(), readers[1:], embedder, model, settings, wanted, embed)

    return in_few_requests(
        read, tenant, banks, partial(run, None), partial(run, reranker) if reranker else None
    )


def recall_banks(
    own: BankReader,
    others: Sequence[BankReader],
    embedder: Embedder,
    reranker: str | None,
    settings: GovernanceSettings,
    wanted: RecallRequest,
    embed: Callable[[str], Dense] | None = None,
) -> Found:
    """Each bank ranks by its own evidence. Relevance means the same in all, so their scores can be merged."""
    embed = embed or _embedding_once(embedder)
    if wanted.task is not None and gets_no_memory(own.key, wanted.task, settings):
        return _with_core(Found([], Ranking([], arm=NO_MEMORY)), own, others, wanted, embed)
    hits, ranking = recall(own, embedder, reranker, settings, wanted, embed)
    found, lists = Found([], ranking), [hits]
    shared = replace(wanted, filters=wanted.filters.for_shared_bank())
    for reader in others:
        hits, found.others[reader.row.name] = recall(reader, embedder, reranker, settings, shared, embed)
        lists.append(hits)
    found.hits = list(islice(merge(*lists, key=lambda hit: -hit.score), wanted.k))
    return _with_core(found, own, others, wanted, embed)


def _embedding_once(embedder: Embedder) -> Callable[[str], Dense]:
    return cache(lambda text: embedder.embed([text])[0])


def _with_core(
    found: Found,
    own: BankReader,
    others: Sequence[BankReader],
    wanted: RecallRequest,
    embed: Callable[[str], Dense],
) -> Found:
    """Adds the bank's core and what is pinned in the others, and fits all to the budget."""
    withheld = {each.id for each in found.suppressed if each.reason == "withheld"}
    searches = [(own, embed(wanted.query_for(own).text) if own.row.memories else None, wanted.filters)]
    searches += [(reader, None, wanted.filters.for_shared_bank()) for reader in others]
    core = [
        memory_hit(memory, reader.row.name)
        for reader, vector, filters in searches
        for memory in find_core(reader, vector, filters, wanted.as_of, withheld)
    ]
    found.hits, found.core = share_budget(found.hits, core[: MAX_PINNED + MAX_UNPINNED], wanted.max_tokens)
    return found
