"""One bank."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from keepworth.calls import Changed, corrections, deletion, memories
from keepworth.calls.governance import Decide
from keepworth.calls.recall import Recall
from keepworth.calls.report import ListPairs
from keepworth.calls.rerank import Candidate, Rerank
from keepworth.schemas.api.memories import Explanation, ListedStatus, MemoryView, Order
from keepworth.schemas.api.ranking import Ranking
from keepworth.schemas.api.recall import Kind, Recalled
from keepworth.schemas.api.reports import Pair
from keepworth.schemas.errors import InvalidError
from keepworth.schemas.events import Action
from keepworth.schemas.times import zoned
from keepworth.schemas.where import Where
from keepworth.sdk.encoding import ForeignMemory, bank_names, given, retrieved
from keepworth.sdk.page import Page
from keepworth.sdk.spool import said_at
from keepworth.sdk.writer import BankWriter
from keepworth.streams.failures import log

if TYPE_CHECKING:
    from keepworth.sdk.client import Keepworth


class Bank(BankWriter):
    """A user's memory, or an agent's shared playbook."""

    def __init__(self, name: str, client: "Keepworth") -> None:
        super().__init__(name, client.send)
        self.client = client
        self._call = client.call

    def recall(
        self,
        /,
        query: str,
        k: int = 10,
        *,
        task: str | None = None,
        context: str | None = None,
        as_of: datetime | None = None,
        max_tokens: int | None = None,
        kind: Kind | None = None,
        speaker: str | None = None,
        conversation: str | None = None,
        section: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        where: Where | None = None,
        min_relevance: float | None = None,
        also: str | Iterable[str] = (),
    ) -> Recalled:
        """Find what bears on a query. With a task, the retrieval is journaled, and its outcome teaches.

        `as_of` recalls from the bank as it stood then, and `max_tokens` bounds the hits as a prompt. The
        options after those are filters; `where` takes metadata keys, each with a value, a list or a range. An
        unrelated query gets no hits, unless `min_relevance` is 0. `also` names other banks to search, such as
        playbooks, which the task's outcome will credit too.
        """
        options = given(task=task, context=context, as_of=as_of, max_tokens=max_tokens, kind=kind)
        options |= given(
            speaker=speaker, conversation=conversation, section=section, since=since, until=until
        )
        options |= given(where=where, min_relevance=min_relevance, also=bank_names(also))
        return self._call(Recall(bank=self.name, query=query, k=k, **options))

    def rerank(
        self,
        candidates: Iterable[ForeignMemory],
        k: int = 10,
        *,
        task: str | None = None,
        context: str | None = None,
        query: str | None = None,
    ) -> Ranking:
        """Order another store's results by relevance and evidence. With a task, the retrieval is journaled.

        Each is an id, or a mapping with an `id` and, if it has them, a `score` and a `cluster`.
        """
        if isinstance(candidates, str | Mapping):
            raise InvalidError("`rerank` takes a list of candidates; put a single one in a list.")
        items = list(map(_candidate, candidates))
        return self._call(
            Rerank(bank=self.name, candidates=items, k=k, task=task, context=context, query=query)
        )

    def govern(
        self,
        action: Action,
        *ids: str,
        everything: bool = False,
        amount: float | None = None,
        reason: str | None = None,
        versions: Mapping[str, int] | None = None,
    ) -> Changed:
        """Pin, unpin, keep, demote, archive, review, restore, reset, boost, isolate or confirm memories.

        `restore` brings back a memory or turn that was forgotten, archived or demoted.
        """
        options = given(everything=everything, amount=amount, reason=reason, versions=dict(versions or {}))
        return self._call(
            Decide(bank=self.name, action=action, memories=list(ids), event_id=uuid4().hex, **options)
        )

    def pairs(self, *, overlap: float = 0.7, isolate: bool = False) -> list[Pair]:
        """Memories that are nearly always retrieved together. `isolate` starts a test of each."""
        pairs = self._call(ListPairs(bank=self.name, overlap=overlap)).pairs
        if isolate and pairs:
            names = dict.fromkeys(name for pair in pairs for name in (pair.first, pair.second))
            self.govern("isolate", *names, reason="it is nearly always retrieved with another")
        return pairs

    def memories(
        self,
        *,
        history: bool = False,
        as_of: datetime | None = None,
        where: Where | None = None,
        section: str | None = None,
        status: ListedStatus | None = None,
        speaker: str | None = None,
        search: str | None = None,
        order: Order = "newest",
        limit: int | None = None,
        offset: int = 0,
    ) -> Page[MemoryView]:
        """The current memories, or the whole `history`, or those that held at a time: a list with a `total`.

        `where` filters by metadata, and `search` by any part of the text. A `status` includes the history.
        """
        options = given(history=history, as_of=as_of, order=order, limit=limit, offset=offset)
        options |= given(where=where, section=section, status=status, speaker=speaker, search=search)
        found = self._call(memories.ListMemories(bank=self.name, **options))
        return Page(found.memories, found.total)

    def profile(self, *, as_of: datetime | None = None) -> str:
        """The current memories as Markdown, by section."""
        return self._call(memories.GetProfile(bank=self.name, as_of=as_of)).profile

    def why(self, id: str) -> Explanation:
        """Where a memory came from, and why it stands as it does."""
        return self._call(memories.Why(bank=self.name, id=id))

    def correct(self, id: str, text: str, *, version: int | None = None) -> Changed:
        """Replace a memory's text. It keeps its id and pin.

        With the `version` that you read, any change raises `ConflictError` if another has come between.
        """
        return self._call(
            corrections.Correct(bank=self.name, id=id, text=text, version=version, event_id=uuid4().hex)
        )

    def forget(self, id: str, *, version: int | None = None) -> Changed:
        """Hide a memory or turn, and whatever in the bank repeats it, until `govern("restore", id)`."""
        return self._call(corrections.Forget(bank=self.name, id=id, version=version, event_id=uuid4().hex))

    def delete(
        self,
        *,
        memory: str | None = None,
        conversation: str | None = None,
        before: datetime | None = None,
        version: int | None = None,
    ) -> deletion.Deletion:
        """Destroy one of these for good, with whatever came from it, and return a receipt."""
        named = given(memory=memory, conversation=conversation, before=before, version=version)

        def is_named(turn: dict[str, Any]) -> bool:
            if before:
                return said_at(turn) < zoned(before)
            return bool(conversation) and turn.get("conversation") == conversation

        with self.client.spool.deleting(self.client.settings.tenant, self.name, is_named):
            return self._call(deletion.Delete(bank=self.name, **named))

    def last_deletion(self) -> deletion.Deletion:
        """Check on a deletion whose receipt was not yet `complete`."""
        return self._call(deletion.CheckDeletion(bank=self.name))

    def erase(self) -> deletion.Erasure:
        """Destroy the bank for good, and return a receipt."""
        with self.client.spool.deleting(self.client.settings.tenant, self.name, lambda _: True):
            return self._call(deletion.Erase(bank=self.name))

    def erasure(self) -> deletion.Erasure:
        """Check on an erasure whose receipt was not yet `complete`."""
        return self._call(deletion.CheckErasure(bank=self.name))

    def _remember(self, text: str, options: dict[str, Any]) -> str:
        done = self._call(corrections.Remember(bank=self.name, text=text, event_id=uuid4().hex, **options))
        if not done.visible:
            log.warning("The memory is stored, but reads do not show it yet; `status` says what holds it up.")
        return done.id


def _candidate(item: ForeignMemory) -> Candidate:
    try:
        score = (fields := retrieved(item)).get("score")
        return Candidate(fields["id"], None if score is None else float(score), fields.get("cluster"))
    except (KeyError, TypeError, ValueError):
        raise InvalidError("A candidate is an id, or a mapping with an `id` and a numeric `score`.") from None
