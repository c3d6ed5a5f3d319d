"""A key-value store over memories, with the operations of LangGraph's."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import chain, groupby, islice, takewhile
from typing import TYPE_CHECKING, Annotated, Any
from uuid import uuid4

import msgspec
from msgspec import Meta, Struct
from xxhash import xxh3_128_hexdigest

from keepworth.calls import Call, Done, Route
from keepworth.calls._changes import await_result, await_shown, require_row
from keepworth.processors.display.item_filters import starts_like, value_test
from keepworth.processors.intake.nesting import require_shallow
from keepworth.schemas import events, limits
from keepworth.schemas.api.status import Caller
from keepworth.schemas.errors import InvalidError, NotFoundError, PendingError
from keepworth.schemas.events import Event, Lifetime, Name
from keepworth.schemas.stored.items import SECTION, item_id
from keepworth.schemas.stored.rows import Memory

if TYPE_CHECKING:
    from keepworth.streams.hosts.node import Node
    from keepworth.streams.recall.items import Items

Labels = list[Annotated[str, Meta(pattern=r"^[^.]+\Z")]]
Namespace = Annotated[Labels, Meta(min_length=1, description="Its labels, joined by dots, name its bank.")]
Count = Annotated[int, Meta(ge=0, le=1 << 62)]
_Found = tuple[str, Memory, float | None]


class Address(Struct, forbid_unknown_fields=True):
    namespace: Namespace
    key: str


class Put(Address):
    """`value` is a JSON object as text, and null destroys the item. A query finds it by `text` alone."""

    value: str | None
    text: str = ""
    ttl_s: Lifetime | None = None


class ItemView(Struct):
    """`value` is the text that was put. `id` is its memory's, and `score` the cosine with the query."""

    namespace: list[str]
    key: str
    value: str
    created_at: datetime
    updated_at: datetime
    id: str
    score: float | None = None


class PutItems(Call[Done], kw_only=True):
    """Put or destroy items, and return once reads show them all. Of two at one address, the last counts.

    A request that repeats an `event_id` counts once.
    """

    route = Route("POST", "/v1/items", "write")
    items: Annotated[list[Put], Meta(max_length=limits.ITEMS_PER_CALL)]
    event_id: Name | None = None

    def run(self, node: "Node", caller: Caller) -> Done:
        batch, now = xxh3_128_hexdigest((self.event_id or uuid4().hex).encode()), datetime.now(UTC)
        # Items are listed in the order of these times.
        changes = [
            _event(put, f"{batch}-{number}", now + timedelta(microseconds=number))
            for number, put in enumerate({(*put.namespace, put.key): put for put in self.items}.values())
        ]
        _apply_all(node, caller, [event for event in changes if _has_effect(node, caller, event)])
        return Done(True)


class GetItems(Call[list[ItemView | None]], kw_only=True):
    """The item at each address, or null. With `renew`, each starts its time to live again."""

    route = Route("POST", "/v1/items/get", "read")
    items: Annotated[list[Address], Meta(max_length=limits.ITEMS_PER_CALL)]
    renew: bool = False

    def run(self, node: "Node", caller: Caller) -> list[ItemView | None]:
        banks = [".".join(address.namespace) for address in self.items]
        pairs = zip(_items(node, caller, banks), self.items, strict=True)
        found = [(each.bank, row, None) if (row := each.keyed(at.key)) else None for each, at in pairs]
        if self.renew:
            _renew(node, caller, filter(None, found))
        return [each and _view(*each) for each in found]


class SearchItems(Call[list[ItemView]], kw_only=True):
    """The items under a prefix of namespaces: the nearest to `query` first, or else the oldest.

    Each key of `filter` takes a value, a nested filter, or any of $eq, $ne, $gt, $gte, $lt and $lte.
    """

    route = Route("POST", "/v1/items/search", "read")
    prefix: Labels = []
    query: Annotated[str, Meta(max_length=limits.QUERY_CHARS)] = ""
    filter: dict[str, Any] = {}
    limit: Count = 10
    offset: Count = 0
    renew: bool = False

    def run(self, node: "Node", caller: Caller) -> list[ItemView]:
        from keepworth.streams.recall.items import namespaces

        require_shallow(msgspec.json.encode(self.filter))
        names = namespaces(node.index, caller.tenant, ".".join(self.prefix))
        banks = _items(node, caller, names, self.filter)
        ordered = self._by_meaning(node, list(banks)) if self.query else _in_order(banks)
        page = list(islice(islice(ordered, self.offset, None), self.limit))
        if self.renew:
            _renew(node, caller, page)
        return [_view(*each) for each in page]

    def _by_meaning(self, node: "Node", banks: "list[Items]") -> Iterator[_Found]:
        """Those that are not indexed come last."""
        if not banks:
            return iter(())
        (vector,) = node.embedder.embed([self.query])
        count = self.offset + self.limit
        scored = [(each.bank, row, score) for each in banks for score, row in each.nearest(vector, count)]
        scored.sort(key=lambda found: (-found[2], found[1].time, found[0]))
        return chain(scored, (found for found in _in_order(banks) if not found[1].searchable))


class ListNamespaces(Call[list[list[str]]], kw_only=True):
    """The namespaces that hold items and match all the patterns, sorted. In a pattern, `*` is any label."""

    route = Route("POST", "/v1/items/namespaces", "read")
    prefixes: list[Labels] = []
    suffixes: list[Labels] = []
    max_depth: Count | None = None
    limit: Count = 100
    offset: Count = 0

    def run(self, node: "Node", caller: Caller) -> list[list[str]]:
        from keepworth.streams.recall.items import namespaces

        literal = takewhile(lambda label: label != "*", self.prefixes[0] if self.prefixes else ())
        known = (name.split(".") for name in namespaces(node.index, caller.tenant, ".".join(literal)))
        groups = groupby(sorted(filter(self._matches, known)), lambda labels: labels[: self.max_depth])
        held = (
            shown
            for shown, members in groups
            if any(each.exist() for each in _items(node, caller, map(".".join, members)))
        )
        return list(islice(islice(held, self.offset, None), self.limit))

    def _matches(self, labels: list[str]) -> bool:
        return all(starts_like(labels, pattern) for pattern in self.prefixes) and all(
            starts_like(labels[::-1], pattern[::-1]) for pattern in self.suffixes
        )


def _event(put: Put, event_id: str, time: datetime) -> events.Remember | events.Delete:
    bank, name = ".".join(put.namespace), item_id(put.key)
    if len(bank) > limits.NAME_CHARS:
        raise InvalidError(f"A namespace has at most {limits.NAME_CHARS} characters, with its dots.")
    envelope: dict[str, Any] = {"bank": bank, "id": event_id, "time": time, "undated": True, "memory": name}
    if put.value is None:
        return events.Delete(**envelope)
    return events.Remember(
        **envelope,
        text=(put.text.strip() or put.value)[: limits.MEMORY_CHARS],
        section=SECTION,
        item=events.Item(put.key, put.value, bool(put.text.strip()), put.ttl_s),
    )


def _has_effect(node: "Node", caller: Caller, event: events.Remember | events.Delete) -> bool:
    """A deletion starts a purge, which is too costly to run for nothing."""
    with suppress(NotFoundError):
        if isinstance(event, events.Delete):
            require_row(node, caller, event.bank, event.memory or "")
        return True
    return False


def _apply_all(node: "Node", caller: Caller, changes: Sequence[Event]) -> None:
    """A key that may put an item may also destroy it, which for any other memory takes `admin`."""
    recorded = node.intake.record_all(changes, Caller(caller.tenant, "admin")) if changes else []
    results = [(event.bank, await_result(node, caller, event)) for event in recorded]
    if not all(await_shown(node, caller, bank, result) for bank, result in results if result.versions):
        raise PendingError(PendingError.CHANGE)


def _renew(node: "Node", caller: Caller, found: Iterable[_Found]) -> None:
    """A key that may only read changes nothing, and a slow renewal does not fail the read."""
    banks = defaultdict(list)
    for bank, memory, _ in found if caller.may("write") else ():
        if memory.item and memory.item.ttl_s:
            banks[bank].append(memory.id)
    most = limits.MEMORIES_PER_RETRIEVAL
    renewals = [
        events.Renew(bank=bank, memories=names[start : start + most])
        for bank, names in banks.items()
        for start in range(0, len(names), most)
    ]
    with suppress(PendingError):
        _apply_all(node, caller, renewals)


def _items(
    node: "Node", caller: Caller, banks: Iterable[str], wanted: dict[str, Any] | None = None
) -> "Iterator[Items]":
    from keepworth.streams.recall.items import Items

    now, test = datetime.now(UTC), value_test(wanted) if wanted else None
    return (Items(node.reader(caller.tenant, bank), now, test) for bank in banks)


def _in_order(banks: "Iterable[Items]") -> Iterator[_Found]:
    return ((each.bank, row, None) for each in banks for row in each.in_order())


def _view(bank: str, row: Memory, score: float | None) -> ItemView:
    assert row.item
    return ItemView(bank.split("."), row.item.key, row.item.value, row.time, row.confirmed, row.id, score)
