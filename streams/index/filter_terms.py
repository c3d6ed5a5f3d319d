"""Metadata and expiry as two indexed fields of a point, and a `where` as conditions on those.

A field for each key would need an index for each key, and a back end would take some keys for paths. Here
any key works, and no key or string is stored in the clear. Hashes can collide, so a search may list a rare
row that does not match, but it never misses one.

A tag is the hash of a key and a value. For ranges, a number or date becomes a 64-bit code in the same order.
That gives two ordinals, since back ends compare floats: the upper half after a hash of the key, and the lower
half after a hash of the key and the upper half. A negative ordinal is the time at which a memory ends.
"""

import struct
from datetime import datetime
from hashlib import blake2b

import msgspec

from keepworth.schemas.events import Scalar
from keepworth.schemas.stored.rows import Memory, TurnRow
from keepworth.schemas.where import Ordered, Range, Where, listed, ordered
from keepworth.streams.index.base import AnyOf, Span

_HALF = 1 << 32
_SIGN, _LAST_CODE = 1 << 63, (1 << 64) - 1
_PREFIXES = 1 << 20  # A float holds every ordinal exactly, and the halves between them.


def tags_of(row: Memory | TurnRow) -> list[str]:
    return [_tag(key, value) for key, values in (row.metadata or {}).items() for value in listed(values)]


def ordinals_of(row: Memory | TurnRow) -> list[float]:
    ordinals: list[float] = []
    for key, values in (row.metadata or {}).items():
        for value in filter(None, map(ordered, listed(values))):
            upper, lower = divmod(_code(value), _HALF)
            ordinals += _prefix(key, value.scale) + upper, _prefix(key, value.scale, upper) + lower
    if isinstance(row, Memory) and (end := end_of(row)):
        ordinals.append(-max(end.timestamp(), 1.0))
    return ordinals


def end_of(memory: Memory) -> datetime | None:
    """When it expires, or when an update made it an earlier version."""
    if not (memory.version_of and memory.until):
        return memory.expires
    return min(memory.until, memory.expires or memory.until)


def has_ended(memory: Memory, moment: datetime) -> bool:
    end = end_of(memory)
    return end is not None and end <= moment


def ended_by(moment: datetime) -> Span:
    return Span(-moment.timestamp(), -1.0)


def conditions_of(where: Where) -> list[AnyOf]:
    return [
        AnyOf(spans=_spans(key, wanted))
        if isinstance(wanted, dict)
        else AnyOf(tags=[_tag(key, value) for value in listed(wanted)])
        for key, wanted in where.items()
    ]


def _spans(key: str, bounds: Range) -> list[Span]:
    """The upper halves that lie wholly in the range, and the lower halves at its two ends."""
    first, last, scale = 0, _LAST_CODE, ""
    for name, bound in bounds.items():
        if (value := ordered(bound)) is None:
            return []
        scale = value.scale
        if name.startswith("gt"):
            first = max(first, _code(value) + (name == "gt"))
        else:
            last = min(last, _code(value) - (name == "lt"))
    low, high = first // _HALF, last // _HALF
    pieces = [(_prefix(key, scale), low + 1, high - 1)]
    for upper in {low, high}:
        start = upper * _HALF
        pieces.append((_prefix(key, scale, upper), max(first - start, 0), min(last - start, _HALF - 1)))
    # The margin allows for a server that rounds as it parses a float.
    return [Span(prefix + start - 0.5, prefix + end + 0.5) for prefix, start, end in pieces if start <= end]


def _code(value: Ordered) -> int:
    if value.scale == "date":
        return int(value.position) + _SIGN
    bits = int.from_bytes(struct.pack(">d", value.position + 0.0))  # Adding zero turns -0.0 into 0.0.
    return _LAST_CODE - bits if bits & _SIGN else bits + _SIGN


def _tag(key: str, value: Scalar) -> str:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return _hash(key, float(value or 0) if is_number else value).hex()


def _prefix(key: str, scale: str, upper: int | None = None) -> int:
    return int.from_bytes(_hash(key, scale, upper)) % _PREFIXES * _HALF


def _hash(*parts: Scalar) -> bytes:
    return blake2b(msgspec.json.encode(parts), digest_size=8).digest()
