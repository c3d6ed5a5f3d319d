"""Times as Keepworth takes them."""

from datetime import UTC, datetime
from typing import TypeVar

Time = TypeVar("Time", datetime, datetime | None)


def zoned(time: Time) -> Time:
    """A time without a zone is in UTC."""
    return time.replace(tzinfo=UTC) if time and not time.tzinfo else time
