"""Reading a bank's memories."""

from collections.abc import Callable, Collection
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from msgspec import Struct

from keepworth.calls import Call, Limit, Offset, Route
from keepworth.processors.display.listing import finder
from keepworth.processors.display.memory_views import (
    is_deleted,
    lesson_sources,
    served_views,
    slice_views,
    status_of,
    turn_view,
    view,
)
from keepworth.processors.display.profile import render_profile
from keepworth.schemas.api.memories import ChangeView, Explanation, ListedStatus, MemoryView, Order
from keepworth.schemas.api.status import Caller
from keepworth.schemas.errors import NotFoundError
from keepworth.schemas.events import Label, Name
from keepworth.schemas.stored.evidence import Evidence
from keepworth.schemas.stored.rows import CURRENT, Memory
from keepworth.schemas.stored.tables import EVIDENCE, MEMORIES, TURNS
from keepworth.schemas.times import zoned
from keepworth.schemas.where import Where, matches, require_valid
from keepworth.streams.index.bank_reader import BankReader
from keepworth.streams.index.memory_views import load_memory_views

if TYPE_CHECKING:
    from keepworth.streams.hosts.node import Node

_WITHDRAWN = ("forgotten", "corrected")
_ORDERS: dict[Order, Callable[[Evidence], float]] = {
    "newest": lambda _: 0,
    "highest_lift": lambda evidence: -evidence.lift,
    "lowest_lift": lambda evidence: evidence.lift,
    "most_used": lambda evidence: -evidence.retrievals,
}


class Memories(Struct):
    """`total` counts those that pass the filters, on every page."""

    memories: list[MemoryView]
    total: int = 0


class Profile(Struct):
    profile: str


class ListMemories(Call[Memories], kw_only=True):
    """A bank's current memories, or its whole `history`, or those that held `as_of` a time.

    `where` filters by metadata, and `search` by any part of the text or id, whatever its case and accents.
    A `status` looks through the history too. Without a `limit`, all are listed.
    """

    route = Route("GET", "/v1/banks/{bank}/memories", "read")
    bank: Name
    history: bool = False
    as_of: datetime | None = None
    where: Where | None = None
    section: Label | None = None
    status: ListedStatus | None = None
    speaker: Label | None = None
    search: Label | None = None
    order: Order = "newest"
    limit: Limit | None = None
    offset: Offset = 0

    def run(self, node: "Node", caller: Caller) -> Memories:
        require_valid(self.where)
        now = (not self.history and zoned(self.as_of)) or datetime.now(UTC)
        listed = self._listed(node.reader(caller.tenant, self.bank), node.settings.initial_worth)
        found = [(evidence, memory) for evidence, memory in listed if self._passes(evidence, memory, now)]
        found.sort(key=lambda pair: _ORDERS[self.order](pair[0]))
        page = found[self.offset :][: self.limit]
        return Memories([view(evidence, memory, now) for evidence, memory in page], len(found))

    def _listed(self, reader: BankReader, initial_worth: float) -> list[tuple[Evidence, Memory | None]]:
        """The newest first, and then the ids of other stores."""
        memories = {memory.id: memory for memory in reader.all(MEMORIES)}
        evidence = {row.id: row for row in reader.all(EVIDENCE)}
        unknown = evidence.keys() - memories.keys()
        foreign = sorted(unknown - reader.named(TURNS, unknown).keys())
        kept = [memory for memory in memories.values() if not is_deleted(memory)]
        held = (
            kept
            if self.history or (self.status and not self.as_of)
            else _held(kept, self.as_of, (*CURRENT, "unconfirmed"))
        )
        held.sort(key=lambda memory: (-memory.confirmed.timestamp(), memory.id))
        own = [(evidence.get(m.id) or Evidence.blank(m.id, initial_worth), m) for m in held]
        return [*own, *((evidence[name], None) for name in foreign)]

    def _passes(self, evidence: Evidence, memory: Memory | None, now: datetime) -> bool:
        if self.status and status_of(memory, evidence, now) != self.status:
            return False
        if self.search and not any(map(finder(self.search), (memory.text if memory else "", evidence.id))):
            return False
        if memory is None:
            return not self.where and self.section is None and self.speaker is None
        return (
            self.section in (None, memory.section)
            and self.speaker in (None, memory.speaker)
            and (not self.where or matches(memory.metadata, self.where))
        )


class GetProfile(Call[Profile], kw_only=True):
    """A bank's current memories as Markdown, by section."""

    route = Route("GET", "/v1/banks/{bank}/profile", "read")
    bank: Name
    as_of: datetime | None = None

    def run(self, node: "Node", caller: Caller) -> Profile:
        reader = node.reader(caller.tenant, self.bank)
        archived = {row.id for row in reader.all(EVIDENCE) if row.standing == "archived"}
        memories = [memory for memory in reader.all(MEMORIES) if memory.id not in archived]
        return Profile(render_profile(_held(memories, self.as_of)))


class Why(Call[Explanation], kw_only=True):
    """Where a memory came from, what it replaced, each change of its status, and its last few tasks."""

    route = Route("GET", "/v1/banks/{bank}/memories/{id}", "read")
    bank: Name
    id: Name

    def run(self, node: "Node", caller: Caller) -> Explanation:
        reader = node.reader(caller.tenant, self.bank)
        shown = load_memory_views(reader, [self.id], node.settings).get(self.id)
        if shown is None:
            raise NotFoundError(f"The bank has no memory {self.id!r}.")
        memory, evidence = reader.get(MEMORIES, self.id), reader.get(EVIDENCE, self.id) or Evidence(self.id)
        # Only what was itself withdrawn shows withdrawn text, so that a person can decide on a restore.
        withdrawn = shown.status in _WITHDRAWN
        sources = reader.named(TURNS, shown.sources).values()
        turns = [turn for turn in sources if not is_deleted(turn) and (withdrawn or not turn.hidden)]
        related = load_memory_views(reader, [*shown.replaces, shown.replaced_by or ""], node.settings)
        kin = {
            name: other
            for name, other in related.items()
            if withdrawn or other.status not in _WITHDRAWN or other.version_of == self.id
        }
        changes = sorted([*(memory.changes if memory else ()), *evidence.changes], key=lambda c: c.time)
        return Explanation(
            memory=shown,
            turns=list(map(turn_view, turns)),
            replaces=[kin[name] for name in shown.replaces if name in kin],
            replaced_by=kin.get(shown.replaced_by or ""),
            changes=[ChangeView(change.time, change.status, change.reason) for change in changes],
            tasks=served_views(evidence),
            contexts=slice_views(evidence.contexts),
            dimensions=slice_views(evidence.dimensions),
            taught_by=lesson_sources(sources),
        )


def _held(
    memories: list[Memory], as_of: datetime | None, statuses: Collection[str] = CURRENT
) -> list[Memory]:
    moment = zoned(as_of) or datetime.now(UTC)
    if as_of:
        memories = [then for memory in memories if (then := memory.as_of(moment))]
    return [memory for memory in memories if status_of(memory, None, moment) in statuses]
