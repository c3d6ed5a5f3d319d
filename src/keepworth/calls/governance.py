"""People's part in governance: the review queue, decisions and the sweep."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated, TypeVar

from msgspec import Meta

from keepworth.calls import Call, Changed, Offset, Route
from keepworth.calls._changes import apply, await_row, change
from keepworth.schemas import limits
from keepworth.schemas.api.reports import ReviewItem, Reviews
from keepworth.schemas.api.status import Caller
from keepworth.schemas.errors import ConflictError, InvalidError, NotFoundError, UnavailableError
from keepworth.schemas.events import Action, Govern, Label, Name, Version
from keepworth.schemas.stored.evidence import Review
from keepworth.streams.index import listings
from keepworth.streams.index.memory_views import load_memory_views, withdrawn_ids

if TYPE_CHECKING:
    from keepworth.streams.hosts.node import Node

T = TypeVar("T")


class Decide(Call[Changed], kw_only=True):
    """Pin, unpin, keep, demote, archive, review, restore, reset, boost, isolate or confirm memories.

    `restore` brings back what was forgotten, archived or demoted. `amount` is how much success a boost adds.
    `everything` resets the whole bank's evidence. If any of the `versions` is stale, nothing is decided.
    A request that repeats an `event_id` counts once.
    """

    route = Route("POST", "/v1/banks/{bank}/govern", "admin")
    bank: Name
    action: Action
    memories: Annotated[list[Name], Meta(max_length=limits.MEMORIES_PER_RETRIEVAL)] = []
    everything: bool = False
    amount: Annotated[float, Meta(gt=0, le=1000)] | None = None
    reason: Label | None = None
    versions: dict[Name, Version] = {}
    event_id: Name | None = None

    def run(self, node: "Node", caller: Caller) -> Changed:
        if self.everything == bool(self.memories) or (self.everything and self.action != "reset"):
            raise InvalidError(
                "Name the memories to decide on; only a reset may take the whole bank instead."
            )
        if self.amount is not None and self.action != "boost":
            raise InvalidError("Only a boost takes an `amount`.")
        if self.versions.keys() - self.memories:
            raise InvalidError("`versions` names an id that is not among the `memories`.")
        if unknown := self._unknown(node, caller):  # It may have been sent a moment ago.
            if not await_row(node, caller, self.bank, unknown[-1], node.change_wait_s):
                raise UnavailableError(
                    f"The index has yet to show whether {unknown[-1]!r} exists; try again."
                )
            if unknown := self._unknown(node, caller):
                raise NotFoundError(
                    f"The bank has no memory {unknown[0]!r}, and no outcome has credited that id."
                )
        event = Govern(bank=self.bank, id=self.event_id or "", action=self.action, memories=self.memories)
        event.amount, event.reason, event.versions = self.amount, self.reason, self.versions
        if self.action in ("restore", "confirm"):
            return change(node, caller, event)
        return Changed(True, apply(node, caller, event).versions)

    def _unknown(self, node: "Node", caller: Caller) -> list[str]:
        known = load_memory_views(node.reader(caller.tenant, self.bank), self.memories, node.settings)
        return [name for name in self.memories if name not in known]


class ListReviews(Call[Reviews], kw_only=True):
    """The memories that evidence has put under review, in one bank or all, the newest first."""

    route = Route("GET", "/v1/reviews", "read")
    bank: Name | None = None
    limit: Annotated[int, Meta(ge=1, le=100_000)] = 100
    offset: Offset = 0

    def run(self, node: "Node", caller: Caller) -> Reviews:
        queue = _queue(node, caller, self.bank)
        return Reviews(len(queue), _items(node, caller, queue[self.offset : self.offset + self.limit]))


class Sweep(Call[Reviews], kw_only=True):
    """Archive what has been under review for `days`, unless it is pinned or in an isolation test."""

    route = Route("POST", "/v1/reviews/sweep", "admin")
    days: Annotated[float, Meta(ge=0, le=36_500)]
    bank: Name | None = None

    def run(self, node: "Node", caller: Caller) -> Reviews:
        cutoff = datetime.now(UTC) - timedelta(days=self.days)
        old = _items(node, caller, [row for row in _queue(node, caller, self.bank) if row.since <= cutoff])
        reason = f"swept after {self.days:g} days under review"
        due = [item for item in old if not (item.memory.pinned or item.memory.isolated)]
        swept: list[ReviewItem] = []
        for bank, items in _by_bank([(item.bank, item) for item in due]).items():
            for start in range(0, len(items), limits.MEMORIES_PER_RETRIEVAL):
                some = items[start : start + limits.MEMORIES_PER_RETRIEVAL]
                swept += _archive(node, caller, bank, some, reason)
        return Reviews(len(swept), swept)


def _archive(
    node: "Node", caller: Caller, bank: str, items: list[ReviewItem], reason: str
) -> list[ReviewItem]:
    """Returns those archived: all but the ones that someone has decided on since the queue was read."""
    versions = {item.memory.id: item.memory.version for item in items}
    try:
        apply(
            node,
            caller,
            Govern(bank=bank, action="archive", memories=[*versions], versions=versions, reason=reason),
        )
    except ConflictError:
        halves = [items[: len(items) // 2], items[len(items) // 2 :]] if len(items) > 1 else []
        return [item for half in halves for item in _archive(node, caller, bank, half, reason)]
    return items


def _queue(node: "Node", caller: Caller, bank: str | None) -> list[Review]:
    queued = [row for row in listings.reviews(node.index, caller.tenant) if bank in (None, row.bank)]
    withdrawn = {
        each: withdrawn_ids(node.reader(caller.tenant, each), names)
        for each, names in _by_bank([(row.bank, row.id) for row in queued]).items()
    }
    rows = (row for row in queued if row.id not in withdrawn[row.bank])
    return sorted(rows, key=lambda row: (row.since, row.bank, row.id), reverse=True)


def _items(node: "Node", caller: Caller, rows: Sequence[Review]) -> list[ReviewItem]:
    views = {
        bank: load_memory_views(node.reader(caller.tenant, bank), names, node.settings)
        for bank, names in _by_bank([(row.bank, row.id) for row in rows]).items()
    }
    return [
        ReviewItem(row.bank, views[row.bank][row.id], row.since, row.reason)
        for row in rows
        if row.id in views[row.bank]
    ]


def _by_bank(memories: Sequence[tuple[str, T]]) -> dict[str, list[T]]:
    banks = defaultdict(list)
    for bank, name in memories:
        banks[bank].append(name)
    return banks
