"""Items: memories that are also entries of a key-value store, such as LangGraph's.

A namespace is a bank, named by its labels joined with dots.
"""

from datetime import datetime
from hashlib import blake2b

from keepworth.schemas.stored.rows import Row

SECTION = "items"


class Namespace(Row):
    """A bank that has had items. It has one row for each of its `prefixes`, so that none needs a scan."""

    prefix: str
    bank: str
    created: datetime


def prefixes(bank: str) -> list[str]:
    """From the empty one to the whole name."""
    labels = bank.split(".")
    return [".".join(labels[:depth]) for depth in range(len(labels) + 1)]


def item_id(key: str) -> str:
    """A key may be any text, of any length."""
    return f"item-{blake2b(key.encode(), digest_size=12).hexdigest()}"
