"""Events on their way out: given ids and times before the first try, and cut into batches."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from itertools import count
from numbers import Integral
from typing import Any, TypeVar
from uuid import UUID, uuid4

import msgspec

from keepworth.processors.intake.admit import require_small
from keepworth.schemas.api.status import Receipt
from keepworth.schemas.errors import InvalidError

T = TypeVar("T")
ForeignMemory = str | int | UUID | Mapping[str, Any]
BATCH_EVENTS = 1_000
BATCH_BYTES = 4 << 20


def _plain(value: Any) -> Any:
    """Scores and rewards often come as NumPy numbers."""
    if hasattr(value, "item"):
        return value.item()
    raise TypeError(f"A {type(value).__name__} cannot be written as JSON")


encode = msgspec.json.Encoder(enc_hook=_plain).encode


def encoded(events: Iterable[Mapping[str, Any]]) -> Iterator[bytes]:
    """One line of JSON an event. What cannot be sent becomes a dead letter, so that the rest still go."""
    if isinstance(events, Mapping | str | bytes):
        raise InvalidError("`send` takes an iterable of events; put a single one in a list.")
    prefix, numbers = uuid4().hex[:20], count(1)
    for event, number in zip(events, numbers, strict=False):
        fields = dict(event) if isinstance(event, Mapping) else {"type": None}
        if not fields.get("id"):
            fields["id"], fields["new_id"] = f"{prefix}-{number}", True
        if fields.get("time") is None:
            fields["time"], fields["undated"] = datetime.now(UTC), True
        try:
            line = encode(fields)
            require_small(line)
        except (TypeError, ValueError, RecursionError) as error:
            reason = "The text is not valid Unicode" if isinstance(error, UnicodeError) else error
            source = str(fields.get("source") or f"event {number}")
            line = encode(
                {"type": "dead", "id": f"{prefix}-{number}", "reason": f"{reason}.", "source": source}
            )
        yield line


def batches(lines: Iterable[bytes]) -> Iterator[list[bytes]]:
    return bounded(lines, BATCH_EVENTS, BATCH_BYTES, len)


def send_in_batches(lines: Iterable[bytes], send: Callable[[list[bytes]], Receipt]) -> Receipt:
    total = Receipt()
    for batch in batches(lines):
        total.add(send(batch))
    return total


def bounded(items: Iterable[T], count: int, full: int, size_of: Callable[[T], int]) -> Iterator[list[T]]:
    """Lists that each end at this `count`, or with the item that makes them `full`."""
    batch: list[T] = []
    size = 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if len(batch) == count or size >= full:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def retrieved(item: ForeignMemory) -> dict[str, Any]:
    """Another store's id or result as a mapping. Such stores also give ids as whole numbers or UUIDs."""
    fields = dict(item) if isinstance(item, Mapping) else {"id": item}
    return fields | {"id": str(fields["id"])} if isinstance(fields.get("id"), Integral | UUID) else fields


def bank_names(names: str | Iterable[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())
