"""Where rows lie in the index: each point's id, and the group that it is listed and searched in."""

from functools import lru_cache
from hashlib import blake2b
from typing import Any, NamedTuple

from keepworth.schemas.bank_keys import bank_key
from keepworth.schemas.stored.rows import BankRow, TurnRow
from keepworth.schemas.stored.tables import (
    BANKS,
    DEAD_LETTERS,
    DOCUMENTS,
    MEMORIES,
    NAMESPACES,
    REFUSED_EDITS,
    REUSED_TASKS,
    REVIEWS,
    TOTALS,
    TURNS,
    Table,
)

STATUS_GROUP, TOTALS_GROUP = "status", "totals"
# Raise this when rows become other points than before. Each partition then projects all its rows again.
LAYOUT_VERSION = 3
_BY_ASSISTANT, _PASSAGES, _KEYS, _CASES = ".assistant", ".passages", ".keys", ".cases"
_PASSAGE_ENDING = "0" * 11


class Passage(NamedTuple):
    """The body of a passage's point: its turn's point, and where in that turn's text it starts."""

    turn: str
    start: int


class SearchGroups(NamedTuple):
    """A bank's groups for each search. `user` and `assistant` include passages, and `rows` does not."""

    memories: list[str]
    user: list[str]
    assistant: list[str]
    rows: list[str]


@lru_cache(maxsize=1 << 15)
def point_id(key: bytes) -> str:
    """A UUID's text, as Qdrant returns it."""
    h = blake2b(key, digest_size=16).hexdigest()
    return f"{h[:8]}-{h[8:12]}-{h[12:16]}-{h[16:20]}-{h[20:]}"


def passage_id(turn: str, number: int) -> str:
    """It has a fixed ending, so that a search's results show which of them are passages."""
    return point_id(f"{turn}/{number}".encode())[: -len(_PASSAGE_ENDING)] + _PASSAGE_ENDING


def is_passage(point: str) -> bool:
    return point.endswith(_PASSAGE_ENDING)


def passage_group(turn_group: str) -> str:
    return turn_group + _PASSAGES


def search_groups(key: bytes, epoch: int) -> SearchGroups:
    memories, user = bank_group(key, epoch, MEMORIES), bank_group(key, epoch, TURNS)
    assistant = user + _BY_ASSISTANT
    return SearchGroups(
        [memories],
        [user, passage_group(user)],
        [assistant, passage_group(assistant)],
        [memories, user, assistant],
    )


def case_groups(key: bytes, epoch: int) -> tuple[str, str]:
    """A playbook's cases whose keys find a lesson, and its other cases."""
    turns = bank_group(key, epoch, TURNS)
    return turns + _KEYS, turns + _CASES


def status_id(partition: int) -> str:
    return point_id(b"status%d" % partition)


def group_of(table: Table[Any], row: Any, key: bytes, bank: BankRow) -> str:
    if table is TOTALS:
        return TOTALS_GROUP
    if table is BANKS:
        return tenant_group(bank.tenant, "banks" if bank.name else "nameless")
    if table is REVIEWS:
        return tenant_group(bank.tenant, "reviews")
    if table is DEAD_LETTERS:
        return tenant_group(bank.tenant, "letters")
    if table is REFUSED_EDITS:
        return tenant_group(bank.tenant, "refused-edits")
    if table is REUSED_TASKS:
        return tenant_group(bank.tenant, "reused-tasks")
    if table is NAMESPACES:
        return namespace_group(bank.tenant, row.prefix)
    if table is DOCUMENTS:
        return tenant_group(bank.tenant, f"documents.{row.shelf}")
    if isinstance(row, TurnRow) and row.case:
        return case_groups(key, bank.epoch)[not row.case.lesson]
    if isinstance(row, TurnRow) and row.role == "assistant":
        return bank_group(key, bank.epoch, table) + _BY_ASSISTANT
    return bank_group(key, bank.epoch, table)


def bank_group(key: bytes, epoch: int, table: Table[Any]) -> str:
    return f"{key.hex()}.{epoch}.{table.letter.decode()}"


def tenant_group(tenant: str, name: str) -> str:
    return f"{bank_key(tenant, '').hex()}.{name}"


def namespace_group(tenant: str, prefix: str) -> str:
    """The prefix is hashed, since it may name a user."""
    return tenant_group(tenant, f"namespaces.{bank_key(tenant, prefix).hex()}")
