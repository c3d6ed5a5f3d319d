"""What the fold tells a call that waits for its event, and the versions that a change can insist on."""

from collections.abc import Mapping

from xxhash import xxh3_64_hexdigest

from keepworth.processors.fold import dead_letters
from keepworth.processors.fold.state import BankState
from keepworth.schemas import events
from keepworth.schemas.events import Event
from keepworth.schemas.stored.evidence import version_of
from keepworth.schemas.stored.rows import Result, ResultQueue
from keepworth.schemas.stored.tables import EVIDENCE, MEMORIES, RESULT_QUEUES, RESULTS, TURNS

KEPT_S = 300.0  # Far longer than a call takes to read its result.
_EXPIRED_PER_RESULT = 8


def name_of(event: Event) -> str:
    """Each try of an event has a result of its own."""
    return xxh3_64_hexdigest(f"{event.id} {event.received}".encode())


def begin(bank: BankState, event: Event) -> Result:
    """Store the result that the event's handlers will fill in, and drop a few that are old."""
    name, queue = name_of(event), bank.edit(RESULT_QUEUES, "", ResultQueue)
    for _ in range(_EXPIRED_PER_RESULT):
        oldest = bank.get(RESULTS, queue.oldest)
        if oldest is None or oldest.received > event.received - KEPT_S:
            break
        bank.delete(RESULTS, queue.oldest)
        queue.oldest = oldest.next
    if known := bank.get(RESULTS, name):  # The same record came again, in an export.
        return bank.put(RESULTS, name, Result(event.received, known.next))
    if queue.oldest and (newest := bank.get(RESULTS, queue.newest)):
        newest.next = name
        bank.put(RESULTS, queue.newest, newest)
    queue.oldest, queue.newest = queue.oldest or name, name
    return bank.put(RESULTS, name, Result(event.received))


def finish(bank: BankState, event: Event, result: Result) -> None:
    result.position = bank.state.position
    if not result.refusal:
        result.versions = {name: _version(bank, name) for name in _named(event)}


def refuse_if_stale(bank: BankState, event: Event) -> bool:
    """Refuse a change whose sender saw another version than the present one. Says whether it did."""
    for name, seen in _versions_seen(event).items():
        if seen != (now := _version(bank, name)):
            reason = f"{name!r} has changed since you read it (version {seen}, now {now}); read it again."
            dead_letters.refuse(bank, event, reason)
            return True
    return False


def _version(bank: BankState, name: str) -> int:
    """0 for an id that is free."""
    memory = bank.get(MEMORIES, name)
    if memory and memory.status == "deleted":
        return 0
    return version_of(memory or bank.get(TURNS, name), bank.get(EVIDENCE, name))


def _named(event: Event) -> list[str]:
    if isinstance(event, events.Govern | events.Renew):
        return event.memories
    if isinstance(event, events.Remember | events.Correct | events.Forget):
        return [event.memory or event.id]
    return []


def _versions_seen(event: Event) -> Mapping[str, int]:
    if isinstance(event, events.Govern):
        return event.versions
    if isinstance(event, events.Remember | events.Correct | events.Forget | events.Delete):
        return {} if event.version is None else {event.memory or event.id: event.version}
    return {}
