"""The journal itself: export, replay, and the mark of a restore."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from heapq import nlargest
from itertools import islice
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta

from keepworth.calls import Call, Route
from keepworth.calls._changes import file_document
from keepworth.schemas.api.reports import Difference, Replayed
from keepworth.schemas.api.status import Caller
from keepworth.schemas.bank_keys import bank_key
from keepworth.schemas.errors import InvalidError, PendingError, UnavailableError
from keepworth.schemas.events import (
    Case,
    Delete,
    Document,
    Erase,
    Erased,
    Name,
    Outcome,
    Retract,
    Turn,
    encode_event,
)
from keepworth.schemas.settings import FoldSettings, Settings, load_settings
from keepworth.schemas.stored.restores import RESTORE_NAME, RESTORE_SHELF, WHOLE_STORE, Restore
from keepworth.schemas.times import zoned
from keepworth.streams.index import listings
from keepworth.streams.journal.export import read_events
from keepworth.streams.tables.differences import differences, severity
from keepworth.streams.tables.replay import joined_digest, replayed

if TYPE_CHECKING:
    from keepworth.streams.hosts.node import Node


class Export(Call[Iterator[bytes]], kw_only=True):
    """The tenant's journal, or one bank's, as JSON Lines that `ingest` takes back."""

    route = Route("GET", "/v1/export", "admin")
    bank: Name | None = None
    until: datetime | None = None

    def run(self, node: "Node", caller: Caller) -> Iterator[bytes]:
        until = zoned(self.until)
        _await_deletions(node, caller, self.bank)
        for event in read_events(
            node.journal, node.index, caller.tenant if self.bank else caller.named, self.bank
        ):
            if isinstance(event, Document) and event.shelf == RESTORE_SHELF:
                continue
            if isinstance(event, Erase | Erased):
                if not caller.may("operator"):  # Only an operator could import it again.
                    continue
            elif until and event.time > until and not isinstance(event, Delete | Retract):
                continue
            if isinstance(event, Turn | Case | Outcome | Delete) or getattr(event, "also", None):
                event.exported = True
            yield encode_event(event)


class GetRestore(Call[Restore], kw_only=True):
    """Which backup is being restored, if any."""

    route = Route("GET", "/v1/restore", "admin")

    def run(self, node: "Node", caller: Caller) -> Restore:
        return Restore(listings.unfinished_restore(node.index, caller.tenant))


class MarkRestore(Call[Restore], kw_only=True):
    """Say that a `backup` is being restored, or with none that it is whole. Meanwhile no bank can be read."""

    route = Route("POST", "/v1/restore", "admin")
    backup: Name | None = None

    def run(self, node: "Node", caller: Caller) -> Restore:
        mark = Restore(self.backup)
        with suppress(PendingError):  # The workers may be behind, or not yet started.
            file_document(node, Caller(caller.named or WHOLE_STORE), RESTORE_SHELF, RESTORE_NAME, mark)
        return mark


class Replay(Call[Replayed], kw_only=True):
    """Fold the journal again into scratch tables, with no model call, and compare them with the live ones.

    With other `settings` of the fold, or only the events dated up to `until`, it shows what would change.
    """

    route = Route("POST", "/v1/replay", "operator")
    settings: dict[str, float | str] = {}
    until: datetime | None = None
    limit: Annotated[int, Meta(ge=0, le=100_000)] = 20

    def run(self, node: "Node", caller: Caller) -> Replayed:
        journal, live = node.journal, node.settings
        tried = _with(live, self.settings)
        node.progress.await_all(live.timeout_s)
        statuses, digests = node.progress.statuses(), []
        result = Replayed(
            digest="", stored_digest=joined_digest(s.digest for s in statuses), agrees=True, records=0
        )
        until, data = zoned(self.until), None if live.qdrant else live.data
        for status in statuses:
            with replayed(journal, status.partition, status.position, tried, until, data) as scratch:
                digests.append(scratch.scanned_digest())
                if int(digests[-1], 16) != int(status.digest, 16):
                    self._collect(result, differences(node.index, live, scratch, tried, journal.partitions))
            result.records += status.position
        result.digest = joined_digest(digests)
        result.agrees = result.digest == result.stored_digest
        result.settings = {
            n: getattr(tried, n) for n in self.settings if getattr(tried, n) != getattr(live, n)
        }
        return result

    def _collect(self, result: Replayed, found: Iterator[Difference]) -> None:
        while some := list(islice(found, 10_000)):
            result.changed += len(some)
            result.moved += sum(severity(difference)[0] for difference in some)
            result.differences = nlargest(self.limit, [*result.differences, *some], key=severity)


def _await_deletions(node: "Node", caller: Caller, bank: str | None) -> None:
    """Until its purge, deleted text is still in the journal, and an export would carry it off."""
    if all(status.purged >= status.position for status in node.progress.statuses()):
        return
    tenants = (
        {caller.tenant} if bank or caller.named else {each.tenant for each in listings.totals(node.index)}
    )
    for row in (row for tenant in tenants for row in listings.banks(node.index, tenant)):
        if row.deletions and bank in (None, row.name):
            _await_purge(node, bank_key(row.tenant, row.name), row.deleted_position)


def _await_purge(node: "Node", bank: bytes, position: int) -> None:
    if not node.progress.await_bank(bank, lambda status, _: status.purged >= position, node.change_wait_s):
        raise UnavailableError(
            "A deletion is still being purged from the journal; export when it is complete."
        )


def _with(live: Settings, changes: Mapping[str, float | str]) -> Settings:
    if unknown := changes.keys() - FoldSettings.model_fields.keys():
        names = ", ".join(FoldSettings.model_fields)
        raise InvalidError(f"{min(unknown)!r} is not a setting of the fold; those are {names}.")
    return load_settings(**{**live.model_dump(), **changes})
