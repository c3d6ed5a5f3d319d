"""How a policy's edits change memories."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from msgspec.structs import replace

from keepworth.processors.fold import blanking, dead_letters, edit_rules, forgetting, history
from keepworth.processors.fold.state import BankState
from keepworth.processors.governance import standing
from keepworth.schemas import limits
from keepworth.schemas.events import Edit, Evolved, Verdict
from keepworth.schemas.stored.rows import CURRENT, Memory, MemoryStatus, TurnRow
from keepworth.schemas.stored.tables import EVIDENCE, MEMORIES, TURNS
from keepworth.schemas.times import zoned


def apply_round(bank: BankState, event: Evolved, chunk: Mapping[str, TurnRow]) -> None:
    """Apply the edits that keep the hard rules. An edit may name a memory added earlier in the round."""
    shown = {memory.id: memory for memory in history.memories_named(bank, event.shown)}
    destroyed = forgotten = 0
    judged, verdict, read_words = event.verdict is not None, event.verdict or Verdict(), False
    written: dict[str, Memory] = {}
    requests: list[tuple[Memory, TurnRow]] = []
    for number, edit in enumerate(event.edits):
        pinned = [name for name in edit.memories if event.v != 1 and _is_pinned(bank, name)]
        if pinned and edit.op == "add":  # The new statement is kept, and outdates only the others.
            edit = replace(edit, memories=[name for name in edit.memories if name not in pinned])
        cost, forgets = len(edit.memories) * (edit.op in edit_rules.DESTRUCTIVE_OPS), edit.op == "forget"
        read_words |= edit.op == "merge" or len(edit.text) > limits.MEMORY_CHARS
        if reason := (
            edit_rules.violation(edit, chunk, shown, judged=judged)
            or (event.v != 1 and edit_rules.trespass(edit, chunk, shown, pinned))
            or (judged and number in verdict.refused and "its words, since deleted, broke a rule")
            or (
                destroyed + cost > edit_rules.MAX_DESTROYED_PER_ROUND
                and "the round displaces too many memories"
            )
            or (
                forgotten + forgets > edit_rules.MAX_FORGOTTEN_PER_ROUND
                and "the round forgets too many memories"
            )
        ):
            dead_letters.refuse_edit(bank, event, edit, reason)
            verdict.refused += [] if judged else [number]
            continue
        destroyed, forgotten = destroyed + cost, forgotten + forgets
        bank.count("edits")
        cited = [chunk[name] for name in dict.fromkeys(edit.turns)]
        targets = [shown[name] for name in edit.memories]
        memory = _apply(bank, edit, cited, targets, event)
        if forgets and event.v != 1 and (request := edit_rules.last_voice(cited)):
            requests.append((memory, request))
        shown[memory.id] = written[memory.id] = memory
        if edit.reason:
            _note_reason(bank, cited, [memory, *targets])
        if memory.withdrawn and not judged:
            read_words = True
            verdict.echoes += [turn.id for turn in cited if edit_rules.restates(turn.text, memory.text)]
    for memory in written.values():  # Once a round: one sentence can have thousands of sources.
        memory.sources = list(dict.fromkeys(memory.sources))
    # Last, so that the rest of what such a turn says is still remembered.
    for turn in history.turns_named(bank, verdict.echoes):
        history.hide(bank, turn)
    for turn in history.turns_named(bank, event.hidden):
        forgetting.hold(bank, turn, turn.id)
    repeats = forgetting.Forgetting(bank, event.verdict)
    for memory, request in requests:
        if memory.status == "forgotten":
            repeats.requested(memory, request)
    if (read_words or repeats.found) and not judged:
        verdict.repeats = repeats.found
        blanking.keep_verdict(bank, verdict)


def _is_pinned(bank: BankState, name: str) -> bool:
    return (evidence := bank.get(EVIDENCE, name)) is not None and evidence.pinned


def _apply(
    bank: BankState, edit: Edit, cited: Sequence[TurnRow], targets: Sequence[Memory], event: Evolved
) -> Memory:
    """Returns the memory that the edit wrote, or else the one that it named."""
    if edit.op not in ("confirm", "forget"):
        return _write(bank, edit, cited, targets, event.release)
    memory, said = targets[0], max(turn.time for turn in edit_rules.voices(cited))
    if edit.op == "confirm":
        _revive(bank, memory, said, cited)
        _cite(bank, memory, cited)
    elif said >= memory.last_word:
        reason, quoted = edit.reason or "the user withdrew it", bool(edit.reason)
        if event.v == 1:  # Format 1 brought no older memory back.
            history.withdraw(bank, memory, "forgotten", said, reason, quoted=quoted)
        else:
            forgetting.forget(bank, memory, said, reason, edit_rules.last_voice(cited), quoted=quoted)
    return memory


def _write(
    bank: BankState, edit: Edit, cited: Sequence[TurnRow], targets: Sequence[Memory], release: str
) -> Memory:
    merged = targets if edit.op == "merge" else []
    if merged:
        cited = [turn for turn in cited if edit_rules.is_users_word(turn)]
        said = max(memory.confirmed for memory in merged)
        speaker, from_user = merged[0].speaker, merged[0].from_user
    else:
        voice = max(edit_rules.voices(cited), key=lambda turn: (turn.time, turn.number))
        said, speaker, from_user = voice.time, voice.speaker, voice.role == "user"
    name = edit.id or edit_rules.fingerprint(bank.key, speaker, edit.text)

    memory = history.find(bank, name)
    if memory is None:
        since = min([said, *(memory.time for memory in merged)])
        section = edit.section or (targets[0].section if targets else "facts")
        memory = Memory(name, edit.text.strip(), section, since, said, [], speaker, from_user, release)
        history.insert(bank, memory)
        standing.on_new_memory(bank, memory.id, edit)
    elif memory.from_user and not from_user:
        return memory
    elif not merged or memory.status == "outdated" or history.was_merged(memory):
        _revive(bank, memory, said, cited)
    if memory.withdrawn or (merged and memory.status not in CURRENT):
        return memory

    memory.from_user |= from_user
    if said >= memory.confirmed and (edit.expires or not memory.by_a_person):
        memory.expires = edit.expires and zoned(edit.expires)
    memory.confirmed = max(memory.confirmed, said)
    inherited = [turn for old in merged for source in old.sources if (turn := bank.get(TURNS, source))]
    _cite(bank, memory, [*inherited, *cited])
    for old in targets:
        if old is not memory and old.status in CURRENT and memory.status in CURRENT:
            _supersede(bank, edit, memory, old)
    return memory


def _supersede(bank: BankState, edit: Edit, new: Memory, old: Memory) -> None:
    """The later statement wins by the time it was said, so a backfilled fact goes straight to history."""
    if edit.op != "merge" and new.confirmed < old.last_word:
        new, old = old, new
        if old.from_user and not new.from_user:
            return
    if new.status == "outdated" and new.replaced_by == old.id:
        history.set_status(bank, new, "active", new.confirmed, "said again")
    old.replaced_by = new.id
    if old.id not in new.replaces:
        new.replaces = [*new.replaces[-history.KEPT_ANCESTORS :], old.id]
    bank.put(MEMORIES, new.id, new)
    if edit.op == "add":
        _mark_superseded(bank, old, "outdated", new.confirmed, edit)
    elif edit.op == "merge":
        history.set_status(bank, old, "replaced", new.confirmed, history.MERGED)
        for name in old.sources:  # Unlink its turns, or recall would take them for superseded.
            if (turn := bank.get(TURNS, name)) and old.id in turn.memories:
                turn.memories.remove(old.id)
                bank.put(TURNS, name, turn)
    else:
        _mark_superseded(bank, old, "replaced", new.confirmed, edit)


def _revive(bank: BankState, memory: Memory, said: datetime, cited: Sequence[TurnRow]) -> None:
    """A turn journaled before a memory was forgotten cannot bring it back, whatever its clock says."""
    if memory.status == "forgotten" and cited and all(turn.number < memory.turns_before for turn in cited):
        return
    if memory.until is not None and not memory.version_of and said >= memory.until:
        history.set_status(bank, memory, "active", said, "said again")


def _mark_superseded(
    bank: BankState, memory: Memory, status: MemoryStatus, time: datetime, edit: Edit
) -> None:
    usual = "a later statement may replace it" if status == "outdated" else "a later statement replaced it"
    history.set_status(bank, memory, status, time, edit.reason or usual, quoted=bool(edit.reason))


def _note_reason(bank: BankState, cited: Sequence[TurnRow], changed: Sequence[Memory]) -> None:
    """A policy's reason tends to quote its turns, so deleting one must find the histories that hold it."""
    names = [each.id for memory in changed for each in history.same_claim(bank, memory)]
    for turn in cited:
        turn.explains = [*dict.fromkeys([*turn.explains, *names])]
        bank.put(TURNS, turn.id, turn)


def _cite(bank: BankState, memory: Memory, turns: Sequence[TurnRow]) -> None:
    """Only a speaker's own turn dates a memory, so that a later reply cannot make an old fact look new."""
    for turn in edit_rules.voices(turns):
        memory.time, memory.confirmed = min(memory.time, turn.time), max(memory.confirmed, turn.time)
        if turn.time == memory.confirmed:
            memory.utc_offset_min = turn.utc_offset_min
    history.inherit_metadata(memory, turns)
    memory.sources.extend(turn.id for turn in turns)
    history.link_sources(bank, memory, (turn.id for turn in turns))
    bank.put(MEMORIES, memory.id, memory)
