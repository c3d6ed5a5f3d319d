"""`where`: a filter on the metadata of turns and memories, and what it means."""

import math
import re
from datetime import datetime, timedelta
from operator import ge, gt, le, lt
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta

from keepworth.schemas import limits
from keepworth.schemas.errors import InvalidError
from keepworth.schemas.events import Label, Metadata, Name, Scalar
from keepworth.schemas.times import EPOCH, zoned

Range = Annotated[dict[Literal["gte", "gt", "lte", "lt"], float | Label], Meta(min_length=1)]
Condition = Scalar | Annotated[list[Scalar], Meta(max_length=limits.WHERE_VALUES)] | Range
Where = Annotated[
    dict[Name, Condition],
    Meta(
        max_length=limits.METADATA_KEYS,
        description="Metadata keys, each with a value, a list of values, or a range of numbers or ISO dates.",
    ),
]

_COMPARISONS = {"gte": ge, "gt": gt, "lte": le, "lt": lt}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:$|[T ])")


class Ordered(NamedTuple):
    """A value that ranges apply to. A date's `position` is in microseconds since 1970."""

    scale: Literal["number", "date"]
    position: float


def require_valid(where: Where | None) -> None:
    """Refuse what the type alone lets through."""
    for key, condition in (where or {}).items():
        values = list(condition.values()) if isinstance(condition, dict) else listed(condition)
        if any(isinstance(value, float) and not math.isfinite(value) for value in values):
            raise InvalidError(f"`where` has a number that is not finite, under {key!r}.")
        if isinstance(condition, dict):
            scales = {bound and bound.scale for bound in map(ordered, values)}
            if scales not in ({"number"}, {"date"}):
                raise InvalidError(
                    f"The bounds of the range under {key!r} in `where` must be all numbers, "
                    'or all ISO dates such as "2027-01-31" or "2027-01-31T09:00:00Z".'
                )


def matches(metadata: Metadata | None, where: Where | None) -> bool:
    """Whether each key of `where` has a stored value that meets its condition. A missing key meets none."""
    stored = metadata or {}
    return all(
        key in stored and _met(listed(stored[key]), condition) for key, condition in (where or {}).items()
    )


def listed(value: Scalar | list[Scalar]) -> list[Scalar]:
    return value if isinstance(value, list) else [value]


def typed(value: Scalar) -> tuple[bool, Scalar]:
    """Equal for equal values. Python alone takes True for 1."""
    return isinstance(value, bool), value


def ordered(value: Scalar) -> Ordered | None:
    """A date without a time is its midnight, and a time without a zone is UTC."""
    if isinstance(value, str):
        try:
            time = zoned(datetime.fromisoformat(value)) if _ISO_DATE.match(value) else None
        except ValueError:
            return None
        return Ordered("date", (time - EPOCH) // timedelta(microseconds=1)) if time else None
    return None if value is None or isinstance(value, bool) else Ordered("number", value)


def _met(values: list[Scalar], condition: Condition) -> bool:
    if not isinstance(condition, dict):
        return not set(map(typed, values)).isdisjoint(map(typed, listed(condition)))
    bounds = [(_COMPARISONS[name], ordered(bound)) for name, bound in condition.items()]
    return any(
        all(bound and bound.scale == value.scale and compare(value, bound) for compare, bound in bounds)
        for value in filter(None, map(ordered, values))
    )
