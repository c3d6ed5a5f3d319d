"""The one path of a change: journal it, learn what the fold decided, and wait until reads show it."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from keepworth.calls import Changed
from keepworth.processors.fold import results
from keepworth.schemas.api.status import Caller, PartitionStatus
from keepworth.schemas.bank_keys import bank_key
from keepworth.schemas.errors import ConflictError, NotFoundError, PendingError, UnavailableError
from keepworth.schemas.events import Document, Event
from keepworth.schemas.stored.evidence import version_of
from keepworth.schemas.stored.rows import Memory, Result, TurnRow
from keepworth.schemas.stored.tables import EVIDENCE, MEMORIES, RESULTS, TURNS
from keepworth.streams.index.bank_reader import BankReader
from keepworth.streams.index.base import text_hash
from keepworth.streams.index.memory_views import load_rows

if TYPE_CHECKING:
    from keepworth.streams.hosts.node import Node

LOOKUP_WAIT_S = 0.5
# A change can touch several rows, and only the tenant's position vouches for them all. It is given this long.
_WHOLE_CHANGE_WAIT_S = 0.25


def apply(node: "Node", caller: Caller, event: Event, *, letter_if_late: bool = True) -> Result:
    """Journal an event and return the fold's result. Raises its refusal, or `PendingError` if none comes."""
    recorded = node.intake.record(event, caller, awaited=True)
    return await_result(node, caller, recorded, letter_if_late=letter_if_late)


def await_result(node: "Node", caller: Caller, recorded: Event, *, letter_if_late: bool = True) -> Result:
    """The second half of `apply`, for a caller that journals several events before it waits."""

    def folded(status: PartitionStatus, end: int) -> bool:
        """During an import the journal's end lies well past the event, so its result says where it is."""
        result = None if status.position >= end else _stored_result(node, recorded)
        return status.position >= (result.position if result else end)

    with suppress(UnavailableError):  # The index is down, but the change is safe in the journal.
        if node.progress.await_bank(recorded.key, folded, node.change_wait_s):
            return _result_of(node, recorded)
    if letter_if_late:  # Nobody will read the result. This copy is a duplicate, or else leaves a dead letter.
        with suppress(UnavailableError):
            node.intake.record(replace(recorded, v=0), caller)
    raise PendingError(PendingError.CHANGE)


def change(node: "Node", caller: Caller, event: Event) -> Changed:
    """Apply a change that may make text findable, which takes embedding it."""
    result = apply(node, caller, event)
    if not await_shown(node, caller, event.bank, result):
        raise PendingError(PendingError.CHANGE)
    return Changed(True, result.versions, result.also)


def file_document(
    node: "Node", caller: Caller, shelf: str, name: str, body: Struct, version: int | None = None
) -> None:
    """Returns once reads show it. With the `version` that was read, it is refused if that is stale."""
    apply(node, caller, Document(shelf=shelf, name=name, body=msgspec.to_builtins(body), version=version))


def await_shown(node: "Node", caller: Caller, bank: str, result: Result) -> bool:
    """While the tenant's own import fills the queue, the changed rows tell that their turn has come."""

    def shown() -> bool:
        return _shows(node.reader(caller.tenant, bank), result.versions)

    with suppress(UnavailableError):
        wait = partial(_await_text, node, caller, bank, position=result.position)
        return wait(lambda: False, _WHOLE_CHANGE_WAIT_S) or wait(shown, node.change_wait_s)
    return False


def await_row(node: "Node", caller: Caller, bank: str, name: str, wait_s: float) -> bool:
    """Wait until the index has a memory or turn of this id, or could not have missed one."""

    def arrived() -> bool:
        reader = node.reader(caller.tenant, bank)
        return reader.get(MEMORIES, name) is not None or reader.get(TURNS, name) is not None

    return arrived() or _await_text(node, caller, bank, arrived, wait_s)


def require_row(node: "Node", caller: Caller, bank: str, name: str) -> None:
    """Spares the journal a change to an id that surely does not exist. If in doubt, the fold decides."""
    with suppress(UnavailableError):
        sure = await_row(node, caller, bank, name, LOOKUP_WAIT_S)
        if sure and not load_rows(node.reader(caller.tenant, bank), [name]):
            raise NotFoundError(f"The bank has no memory or turn {name!r}.")


def _stored_result(node: "Node", event: Event) -> Result | None:
    return BankReader(node.index, event.tenant, event.key).get(RESULTS, results.name_of(event))


def _result_of(node: "Node", event: Event) -> Result:
    result = _stored_result(node, event)
    if result is None:
        raise ConflictError("The bank was erased just after this change.")
    if result.refusal:
        raise (NotFoundError if result.missing else ConflictError)(result.refusal)
    return result


def _shows(reader: BankReader, versions: Mapping[str, int]) -> bool:
    """Whether the index has these versions or later ones, and a named turn's memories as well."""
    rows, evidence = load_rows(reader, versions), reader.named(EVIDENCE, versions)
    if any(version_of(rows.get(name), evidence.get(name)) < version for name, version in versions.items()):
        return False
    shown = [row for row in rows.values() if not row.withdrawn]
    cited = [name for row in shown if isinstance(row, TurnRow) for name in row.memories]
    return all(_is_findable(reader, row) for row in (*shown, *load_rows(reader, cited).values()))


def _is_findable(reader: BankReader, row: Memory | TurnRow) -> bool:
    """A row can be read by name a moment before a search finds its text."""
    if isinstance(row, Memory) and row.item and not row.item.indexed:
        return True
    point = reader.point_id(MEMORIES if isinstance(row, Memory) else TURNS, row.id)
    embedded = reader.index.vectors([point]).get(point)
    return not row.withdrawn and embedded is not None and embedded[0] == text_hash(row.text)


def _await_text(
    node: "Node", caller: Caller, bank: str, arrived: Callable[[], bool], wait_s: float, position: int = 0
) -> bool:
    """Wait until the index has the tenant's text, up to a position if given, or else until `arrived`."""

    def done(status: PartitionStatus, end: int) -> bool:
        end = position or end
        return status.position >= end and (status.indexed_for(caller.tenant) >= end or arrived())

    return node.progress.await_bank(bank_key(caller.tenant, bank), done, wait_s)
