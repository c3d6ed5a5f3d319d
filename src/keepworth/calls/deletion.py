"""Destroying things for good: a bank, a conversation, a memory, or all before a date."""

import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING
from uuid import uuid4

from msgspec import Struct
from msgspec.structs import replace

from keepworth.calls import Call, Route
from keepworth.calls._changes import apply
from keepworth.schemas import events
from keepworth.schemas.api.status import Caller
from keepworth.schemas.bank_keys import bank_key
from keepworth.schemas.errors import InvalidError, NotFoundError
from keepworth.schemas.events import Name, Version
from keepworth.schemas.stored.rows import BankRow
from keepworth.streams.index.bank_reader import BankReader

if TYPE_CHECKING:
    from keepworth.streams.hosts.node import Node


class Erasure(Struct):
    """A receipt, which names the bank by its opaque key alone.

    It is `complete` once no read shows the text, and its bytes are gone from every store but those in
    `remains_in`, which says for each when they go.
    """

    key: str
    erased_at: datetime | None
    complete: bool
    remains_in: dict[str, str] = {}


class Deletion(Erasure):
    """It also counts the turns that lost their text and the memories destroyed, once those are known."""

    turns: int | None = None
    memories: int | None = None


class CheckErasure(Call[Erasure], kw_only=True):
    """Whether a bank was erased, and whether its bytes are gone."""

    route = Route("GET", "/v1/banks/{bank}/erasure", "read")
    bank: Name

    def run(self, node: "Node", caller: Caller) -> Erasure:
        reader = node.reader(caller.tenant, self.bank)
        if not reader.row.epoch:
            return Erasure(reader.key.hex(), None, complete=False)
        status = node.progress.status_of(reader.key)
        complete = status.purged >= reader.row.erased_position and _await_playbooks(node, reader.row, 0)
        return Erasure(reader.key.hex(), reader.row.erased_at, complete, _remains_in(node))


class Erase(Call[Erasure], kw_only=True):
    """Destroy a bank for good: in the journal, tables, index, dead letters and training sets."""

    route = Route("DELETE", "/v1/banks/{bank}", "admin")
    bank: Name

    def run(self, node: "Node", caller: Caller) -> Erasure:
        event = node.intake.record(events.Erase(bank=self.bank), caller)
        return Erasure(event.key.hex(), event.time, _await_purge(node, event), _remains_in(node))


class CheckDeletion(Call[Deletion], kw_only=True):
    """The receipt of a bank's latest deletion. It is complete once that and all before it are."""

    route = Route("GET", "/v1/banks/{bank}/deletions/latest", "read")
    bank: Name

    def run(self, node: "Node", caller: Caller) -> Deletion:
        # A deletion that the index has yet to show must not pass for complete on an earlier one's receipt.
        key = node.reader(caller.tenant, self.bank).key
        current = _await_fold(node, key)
        row = node.reader(caller.tenant, self.bank).row
        latest = next(reversed(row.receipts.values()), None)
        if latest is None:
            return Deletion(key.hex(), None, complete=False)
        complete = (
            current
            and node.progress.status_of(key).purged >= latest.position
            and _await_playbooks(node, row, 0)
        )
        return Deletion(key.hex(), latest.time, complete, _remains_in(node), latest.turns, latest.memories)


class Delete(Call[Deletion], kw_only=True):
    """Destroy one of: a `memory` or turn, a `conversation`, or all dated `before` a time.

    What came from it goes too, in the journal, tables, index, dead letters and training sets. A time
    without a zone is UTC.
    """

    route = Route("POST", "/v1/banks/{bank}/deletions", "admin")
    bank: Name
    memory: Name | None = None
    conversation: Name | None = None
    before: datetime | None = None
    version: Version | None = None

    def run(self, node: "Node", caller: Caller) -> Deletion:
        try:
            asked = events.Delete(
                bank=self.bank,
                memory=self.memory,
                conversation=self.conversation,
                before=self.before,
                version=self.version,
            )
        except ValueError as error:
            raise InvalidError(f"{error}; nothing was deleted. To destroy a whole bank, erase it.") from None
        if self.version is None:
            event = node.intake.record(asked, caller)
        else:  # Only the fold can say whether it is stale, so no receipt may be given before it has.
            event = replace(asked, tenant=caller.tenant, id=uuid4().hex, time=datetime.now(UTC))
            apply(node, caller, event)
        complete = _await_purge(node, event)
        receipt = node.reader(caller.tenant, self.bank).row.receipts.get(event.id)
        if receipt is None:
            return Deletion(event.key.hex(), event.time, complete, _remains_in(node))
        if not receipt.found and self.before is None:
            what = "memory or turn" if self.memory else "conversation"
            raise NotFoundError(
                f"The bank has no {what} {self.memory or self.conversation!r}; nothing was deleted."
            )
        return Deletion(
            event.key.hex(), event.time, complete, _remains_in(node), receipt.turns, receipt.memories
        )


def _remains_in(node: "Node") -> dict[str, str]:
    """The stores that drop deleted bytes in their own time."""
    stores = {}
    if node.settings.kafka:
        stores["Kafka's journal and checkpoint topics"] = "until the brokers compact them"
        stores["Kafka's public topics"] = "until their retention ends, if it was sent through them"
    if node.settings.qdrant:
        stores["the Qdrant server's files"] = (
            f"until the workers have it rewrite them, starting within {node.settings.kafka_compaction_s} s"
        )
    return stores


def _await_fold(node: "Node", key: bytes) -> bool:
    return node.progress.await_bank(key, lambda status, end: status.position >= end, node.change_wait_s)


def _await_purge(node: "Node", event: events.Event) -> bool:
    deadline = time.monotonic() + (wait_s := node.settings.timeout_s / 2)
    if not node.progress.await_bank(event.key, lambda status, end: status.purged >= end, wait_s):
        return False
    row = BankReader(node.index, event.tenant, event.key).row
    return _await_playbooks(node, row, deadline - time.monotonic())


def _await_playbooks(node: "Node", row: BankRow, wait_s: float) -> bool:
    """A bank's purge journals retractions for the playbooks that it taught, which then have their own."""

    def purged(name: str) -> bool:
        key = bank_key(row.tenant, name)
        if not _await_fold(node, key):
            return False
        deleted = node.reader(row.tenant, name).row.deleted_position
        return node.progress.await_bank(key, lambda status, _: status.purged >= deleted, wait_s)

    return all(map(purged, row.playbooks))
