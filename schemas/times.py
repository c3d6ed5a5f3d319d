"""Times as Keepworth takes them."""

from datetime import UTC, datetime, timedelta, timezone
from typing import TypeVar

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
Time = TypeVar("Time", datetime, datetime | None)


def zoned(time: Time) -> Time:
    """A time without a zone is in UTC."""
    return time.replace(tzinfo=UTC) if time and not time.tzinfo else time


def at_offset(time: datetime, utc_offset_min: int) -> datetime:
    """The same moment on the clock of a speaker in that zone."""
    return time.astimezone(timezone(timedelta(minutes=utc_offset_min))) if utc_offset_min else time
