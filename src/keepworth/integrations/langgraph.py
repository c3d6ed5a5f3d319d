"""LangGraph's long-term store. A namespace is a bank, and an item is one of its memories."""

import asyncio
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from uuid import uuid4

from langgraph.store.base import (
    BaseStore,
    GetOp,
    IndexConfig,
    Item,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
    get_text_at_path,
)

from keepworth.calls.items import Address, GetItems, ItemView, ListNamespaces, Put, PutItems, SearchItems
from keepworth.processors.intake.spelling import mended
from keepworth.schemas import limits
from keepworth.schemas.errors import InvalidError
from keepworth.sdk.asynchronous import AsyncKeepworth
from keepworth.sdk.client import Keepworth
from keepworth.sdk.encoding import bounded

_CHARS_PER_CALL = limits.BATCH_BYTES // 8  # With room for escapes.
_PUTS_PER_CALL = 64  # Few enough to embed well within a call's timeout.


class KeepworthStore(BaseStore):
    """Safe to share between threads. A write returns once it is durable, and every read shows it.

    Of `index`, only `fields` counts, since the store's own embedder does the embedding.
    """

    supports_ttl = True

    def __init__(
        self,
        kw: Keepworth | AsyncKeepworth,
        *,
        index: IndexConfig | None = None,
        ttl: TTLConfig | None = None,
    ) -> None:
        self.kw = kw.blocking if isinstance(kw, AsyncKeepworth) else kw
        if not isinstance(self.kw, Keepworth):
            raise InvalidError("`KeepworthStore` takes a connection, such as `keepworth.connect()`.")
        self.ttl_config = ttl
        self._fields = (index or {}).get("fields") or ["$"]

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """As in LangGraph's own stores, the reads see none of the batch's writes."""
        ops = list(ops)
        puts = {(op.namespace, op.key): self._put(op) for op in ops if isinstance(op, PutOp)}
        items = self._get([op for op in ops if isinstance(op, GetOp)])
        results = [items[op] if isinstance(op, GetOp) else self._read(op) for op in ops]
        for some in bounded(puts.values(), _PUTS_PER_CALL, _CHARS_PER_CALL, _chars):
            self.kw.call(PutItems(items=some, event_id=uuid4().hex))
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await asyncio.to_thread(self.batch, list(ops))

    def _get(self, ops: Sequence[GetOp]) -> dict[GetOp, Item | None]:
        found: dict[GetOp, Item | None] = dict.fromkeys(ops)
        for renew in (False, True):
            wanted = [op for op in found if op.namespace and bool(op.refresh_ttl) == renew]
            for start in range(0, len(wanted), limits.ITEMS_PER_CALL):
                some = wanted[start : start + limits.ITEMS_PER_CALL]
                call = GetItems(items=[Address([*op.namespace], op.key) for op in some], renew=renew)
                views = zip(some, self.kw.call(call), strict=True)
                found |= {op: Item(**_fields_of(view)) for op, view in views if view}
        return found

    def _read(self, op: SearchOp | ListNamespacesOp | PutOp) -> Result:
        if isinstance(op, PutOp):
            return None
        if isinstance(op, SearchOp):
            search = SearchItems(
                prefix=[*op.namespace_prefix],
                query=mended(op.query or "")[: limits.QUERY_CHARS],
                filter=op.filter or {},
                limit=op.limit,
                offset=op.offset,
                renew=op.refresh_ttl,
            )
            return [SearchItem(**_fields_of(view), score=view.score) for view in self.kw.call(search)]
        if not isinstance(op, ListNamespacesOp):
            raise InvalidError(f"A store has no operation {type(op).__name__}.")
        patterns: dict[str, list[list[str]]] = {"prefix": [], "suffix": []}
        for condition in op.match_conditions or ():
            patterns[condition.match_type].append([*condition.path])
        listing = ListNamespaces(
            prefixes=patterns["prefix"],
            suffixes=patterns["suffix"],
            max_depth=op.max_depth,
            limit=op.limit,
            offset=op.offset,
        )
        return list(map(tuple, self.kw.call(listing)))

    def _put(self, op: PutOp) -> Put:
        if op.value is None:
            return Put([*op.namespace], op.key, None)
        written = _as_json(op.value)
        paths = self._fields if op.index is None else op.index or []
        value = json.loads(written)
        text = "\n".join(text for path in paths for text in get_text_at_path(value, path))
        ttl_s = None if op.ttl is None else 60 * op.ttl
        return Put([*op.namespace], op.key, written, mended(text[: limits.MEMORY_CHARS]), ttl_s)


def _as_json(value: Mapping[str, Any]) -> str:
    """Half an emoji can only be written as an escape."""
    try:
        text = json.dumps(dict(value), ensure_ascii=False, separators=(",", ":"))
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidError(f"An item's value is a mapping that can be written as JSON: {error}.") from None
    return text.encode(errors="backslashreplace").decode()


def _chars(put: Put) -> int:
    return len(put.key) + len(put.value or "") + len(put.text)


def _fields_of(view: ItemView) -> dict[str, Any]:
    times = {"created_at": view.created_at, "updated_at": view.updated_at}
    return {"namespace": tuple(view.namespace), "key": view.key, "value": json.loads(view.value), **times}
