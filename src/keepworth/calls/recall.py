"""Recall."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta

from keepworth.calls import Call, Route
from keepworth.schemas import limits
from keepworth.schemas.api.recall import Kind, Recalled
from keepworth.schemas.api.status import Caller
from keepworth.schemas.events import Label, Name, Share
from keepworth.schemas.times import zoned
from keepworth.schemas.where import Where, require_valid

if TYPE_CHECKING:
    from keepworth.streams.hosts.node import Node

OtherBanks = Annotated[list[Name], Meta(max_length=limits.BANKS_PER_RECALL)]


class Recall(Call[Recalled], kw_only=True):
    """Find the memories and turns that bear on a query. With a `task`, the retrieval is journaled.

    `as_of` recalls from the bank as it stood then, and `max_tokens` bounds the hits as a prompt. The fields
    after it are filters. A time without a zone is UTC. Without `min_relevance`, an unrelated query gets no
    hits; with 0, every query gets the best `k`. `also` names other banks to search, such as playbooks, which
    the task's outcome will credit too. With `prompt`, the answer also has the SDK's `as_prompt()`.
    """

    route = Route("POST", "/v1/banks/{bank}/recall", "read")
    bank: Name
    query: Annotated[str, Meta(max_length=limits.QUERY_CHARS)]
    k: Annotated[int, Meta(ge=1, le=limits.MEMORIES_PER_RETRIEVAL)] = 10
    task: Name | None = None
    context: Label | None = None
    as_of: datetime | None = None
    max_tokens: Annotated[int, Meta(ge=1)] | None = None
    kind: Kind | None = None
    speaker: Label | None = None
    conversation: Label | None = None
    section: Label | None = None
    since: datetime | None = None
    until: datetime | None = None
    where: Where | None = None
    min_relevance: Share | None = None
    also: OtherBanks = []
    prompt: bool = False

    def run(self, node: "Node", caller: Caller) -> Recalled:
        from keepworth.processors.recall.candidates import Filters
        from keepworth.streams.metrics import RECALL_SECONDS
        from keepworth.streams.recall.banks import recall_banks, recall_remotely
        from keepworth.streams.recall.pipeline import RecallRequest
        from keepworth.streams.recall.ranking import journal_retrieval

        require_valid(self.where)
        filters = Filters(
            kind=self.kind,
            speaker=self.speaker,
            conversation=self.conversation,
            section=self.section,
            since=zoned(self.since),
            until=zoned(self.until),
            where=self.where,
        )
        wanted = RecallRequest(
            bank=self.bank,
            query=self.query,
            k=self.k,
            task=self.task,
            context=self.context,
            filters=filters,
            as_of=zoned(self.as_of),
            max_tokens=self.max_tokens,
            min_relevance=self.min_relevance,
        )
        with RECALL_SECONDS.time():
            settings, banks = node.settings, list(dict.fromkeys([self.bank, *self.also]))
            how = node.embedder, settings.reranker, settings, wanted
            if node.read_together:
                found = recall_remotely(node.read_together, caller.tenant, banks, *how)
            else:
                own, *others = (node.reader(caller.tenant, name) for name in banks)
                found = recall_banks(own, others, *how)
            recalled = Recalled(found.hits, suppressed=found.suppressed, core=found.core)
            if self.task is not None:
                event = found.retrieval(wanted, self.task)
                event.no_memory = settings.no_memory
                recalled.warning = journal_retrieval(node.intake, caller, event, found.ranking)
                recalled.recorded = recalled.warning is None
        recalled.prompt = recalled.as_prompt() if self.prompt else None
        return recalled
