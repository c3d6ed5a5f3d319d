"""What people do to memories: remember, update, correct and forget.

A memory keeps its id through a change of text, and with it its pin and evidence. The text that it had moves
to a row of its own, an earlier version, which takes the source turns along.
"""

from datetime import datetime, timedelta

from msgspec.structs import replace

from keepworth.processors.fold import blanking, dead_letters, edit_rules, history
from keepworth.processors.fold.forgetting import Forgetting
from keepworth.processors.fold.state import BankState
from keepworth.processors.governance import standing
from keepworth.schemas import limits
from keepworth.schemas.events import DELETED, Correct, Forget, Remember, Renew, Verdict
from keepworth.schemas.stored.items import Namespace, prefixes
from keepworth.schemas.stored.rows import Change, Memory, MemoryStatus, TurnRow
from keepworth.schemas.stored.tables import MEMORIES, NAMESPACES, TURNS

KEPT_VERSIONS = 20
_CORRECTED, _FORGOTTEN = "a person corrected it", "a person asked to forget it"


def on_remember(bank: BankState, event: Remember) -> None:
    name = event.memory or event.id
    memory = history.find(bank, name)
    if memory is None:
        memory = Memory(name, event.text, event.section or "facts", event.time, event.time, release="given")
        if bank.get(MEMORIES, name):  # Tasks that were open when it was deleted may have credited the id.
            standing.drop_evidence(bank, name)
        history.insert(bank, memory)
    elif memory.version_of:
        _refuse_version(bank, event, memory)
        return
    elif event.memory is None:
        dead_letters.refuse(
            bank, event, f"A memory already has the id {name!r}; to update it, send `memory`."
        )
        return
    else:
        _update(bank, memory, event)
    memory.expires, memory.given_by, memory.item = event.expires, event.id, event.item
    if event.item and event.item.ttl_s is not None:
        memory.expires = event.time + timedelta(seconds=event.item.ttl_s)
    if event.item and not bank.get(NAMESPACES, ""):
        for prefix in prefixes(event.bank):
            bank.put(NAMESPACES, prefix, Namespace(prefix, event.bank, event.time))
    if event.metadata is not None:
        memory.metadata, memory.own_metadata = event.metadata or None, True
    bank.put(MEMORIES, memory.id, memory)


def on_renew(bank: BankState, event: Renew) -> None:
    for memory in history.memories_named(bank, event.memories):
        if memory.item and memory.item.ttl_s and memory.expires and memory.expires > event.time:
            memory.expires = max(memory.expires, event.time + timedelta(seconds=memory.item.ttl_s))
            memory.revision += 1
            bank.put(MEMORIES, memory.id, memory)


def on_correct(bank: BankState, event: Correct) -> None:
    """The new text holds from when the old did, so an outdated memory stays below the newer one."""
    memory = history.find(bank, event.memory)
    if memory is None:
        dead_letters.refuse(bank, event, f"The bank has no memory {event.memory!r}.", missing=True)
        return
    if memory.version_of:
        _refuse_version(bank, event, memory)
        return
    if memory.item:
        dead_letters.refuse(bank, event, f"{memory.id!r} is an item of a store; put its new value instead.")
        return
    bank.count("corrections")
    if event.v == 1:
        _correct_as_format_1(bank, memory, event)
        return
    if not _says_the_same(bank, memory, event):
        version = _retire_text(bank, memory, "corrected", event.time)
        memory.text, forgetting = event.text, Forgetting(bank, event.verdict)
        forgetting.corrected(version, memory, event.time)
        forgetting.keep_verdict()
    memory.release, memory.written, memory.given_by = "corrected", event.time, event.id
    if memory.withdrawn or history.is_part(memory):
        history.set_status(bank, memory, "active", event.time, _CORRECTED)
    else:
        history.note(bank, memory, Change(event.time, memory.status, _CORRECTED))


def on_forget(bank: BankState, event: Forget) -> None:
    memory, turn = history.find(bank, event.memory), bank.get(TURNS, event.memory)
    forgetting = Forgetting(bank, event.verdict)
    if memory is None and turn is None:
        dead_letters.refuse(bank, event, f"The bank has no memory or turn {event.memory!r}.", missing=True)
    elif event.v == 1:
        _forget_as_format_1(bank, memory, turn, event.time)
    elif memory:
        forgetting.memory(memory, event.time, _FORGOTTEN)
    elif turn:
        forgetting.turn(turn, event.time, _FORGOTTEN)
    forgetting.keep_verdict()


def _refuse_version(bank: BankState, event: Remember | Correct, version: Memory) -> None:
    reason = f"{version.id!r} is an earlier version of the memory {version.version_of!r}; change that one."
    dead_letters.refuse(bank, event, reason)


def _says_the_same(bank: BankState, memory: Memory, event: Remember | Correct) -> bool:
    if event.verdict:
        return event.verdict.same_text
    if same := event.text == memory.text != DELETED:
        blanking.keep_verdict(bank, Verdict(same_text=True))
    return same


def _update(bank: BankState, memory: Memory, event: Remember) -> None:
    """The journal's order decides, not the senders' clocks."""
    same = _says_the_same(bank, memory, event)
    if memory.item and event.item:
        if not same:
            standing.forgive(bank, memory.id, event.time, "its text changed")
        ended = memory.withdrawn or (memory.expires is not None and memory.expires <= event.time)
        memory.text, memory.time = event.text, event.time if ended else memory.time
    elif not same:
        _retire_text(bank, memory, "replaced", event.time)
        memory.text, memory.time = event.text, event.time
    memory.release, memory.revision = "given", memory.revision + 1
    memory.confirmed, memory.section = max(memory.time, event.time), event.section or memory.section
    if memory.status != "active":
        history.set_status(bank, memory, "active", event.time, "a person remembered it again")


def _retire_text(bank: BankState, memory: Memory, status: MemoryStatus, time: datetime) -> Memory:
    """Move the memory's text, its sources and the parts that it was merged from to an earlier version."""
    parts = list(filter(history.is_part, history.predecessors(bank, memory)))
    version = replace(memory, id=_version_id(bank, memory), version_of=memory.id, replaced_by=memory.id)
    version.replaces, version.versions, version.item = [part.id for part in parts], [], None
    version.hidden_by, version.displaced, memory.hidden_by = None, {}, None
    version.changes = history.unquoted(c for c in memory.changes if c.reason != history.MERGED)
    history.inherit_afresh(bank, history.insert(bank, version))
    for part in parts:
        part.replaced_by = version.id
        bank.put(MEMORIES, part.id, part)
    for turn in history.turns_named(bank, memory.sources):
        turn.memories = [*(name for name in turn.memories if name != memory.id), version.id]
        bank.put(TURNS, turn.id, turn)
    if status == "corrected" and version.status != "corrected":
        history.withdraw(bank, version, status, time, _CORRECTED)
    elif not version.withdrawn:
        history.set_status(bank, version, status, time, "a person updated it")
    memory.sources, memory.versions = [], [*memory.versions, version.id]
    dropped, memory.versions = memory.versions[:-KEPT_VERSIONS], memory.versions[-KEPT_VERSIONS:]
    for name in dropped:
        bank.delete(MEMORIES, name)
        standing.drop_evidence(bank, name)
    history.inherit_afresh(bank, memory)
    others = [name for name in memory.replaces if name not in (*version.replaces, *dropped)]
    memory.replaces = [*others[-history.KEPT_ANCESTORS :], version.id]
    standing.forgive(bank, memory.id, time, "a person changed its text")
    return version


def _version_id(bank: BankState, memory: Memory) -> str:
    number = int(memory.versions[-1].rpartition("~")[2]) + 1 if memory.versions else 1
    while bank.get(MEMORIES, name := f"{memory.id[: limits.NAME_CHARS - 20]}~{number}"):
        number += 1
    return name


def _forget_as_format_1(bank: BankState, memory: Memory | None, turn: TurnRow | None, time: datetime) -> None:
    """Format 1 left repeats alone, and brought no older memory back."""
    if turn and not memory:
        history.hide(bank, turn)
    for each in [memory] if memory else history.memories_named(bank, turn.memories if turn else ()):
        history.withdraw(bank, each, "forgotten", time, _FORGOTTEN)


def _correct_as_format_1(bank: BankState, old: Memory, event: Correct) -> None:
    """Format 1 gave the new text an id of its own, which later events of that journal name."""
    name = event.successor or edit_rules.fingerprint(bank.key, old.speaker, event.text)
    new = history.find(bank, name) or history.insert(
        bank, Memory(name, event.text, old.section, event.time, event.time, [], old.speaker)
    )
    new.text, new.release, new.confirmed = event.text, "corrected", max(new.confirmed, event.time)
    history.set_status(bank, new, "active", event.time, "written by a correction")
    if new is not old:
        new.replaces, old.replaced_by = [*new.replaces[-history.KEPT_ANCESTORS :], old.id], new.id
        history.withdraw(bank, old, "corrected", event.time, _CORRECTED)
