"""Ids for events that came without one. They follow from content, so a second import repeats them."""

from collections import Counter
from datetime import datetime
from itertools import takewhile

from keepworth.processors.intake.messages import with_tool_names
from keepworth.processors.intake.tool_turns import bounded
from keepworth.schemas.events import uncompared_fields
from keepworth.streams.importers.records import Event, ParsedRecord
from keepworth.streams.importers.spill import SpillMap, digest_of

_ID_BYTES = 12
_KEPT_BYTES = 2048 * _ID_BYTES
_RETRY_S = 3600
_MIN_OVERLAP = 2


def running_id(notes: SpillMap, file: int, event: Event, occasion: str | None) -> str:
    """A hash of the event and of those before it in its conversation or task.

    The run starts afresh at each new time, so that files which overlap agree on the events that they share.
    """
    event = _as_format_1(event)
    thread = (event.get("tenant"), event.get("bank"), event.get("conversation") or event.get("task"))
    key, moment = digest_of("run", file, *thread), digest_of(event.get("time"), occasion)
    last_moment, last = notes.get(key) or (None, None)
    link = digest_of(last if last_moment == moment else moment, sorted(event.items()))[:_ID_BYTES]
    notes.put(key, (moment, link))
    return link.hex()


def tool_row_id(notes: SpillMap, file: int, event: Event, occasion: str | None) -> str:
    """Tool turns run in a thread of their own, so that keeping them changes no other event's id."""
    return running_id(notes, file, event | {"conversation": ("tools", event["task"])}, occasion)


def amended(outcome: Event, **changes: str | None) -> Event:
    """An outcome with what flags add to it. Its id is new, so it replaces one imported without them."""
    added = {name: value for name, value in changes.items() if value and outcome.get(name) != value}
    if added and "id" in outcome:
        added["id"] = digest_of(outcome["id"], added)[:_ID_BYTES].hex()
    return outcome | added


def history_events(notes: SpillMap, file: int, parsed: ParsedRecord) -> tuple[list[Event], str | None]:
    """The turns that the file has not yet had, with their ids; and the id of the last one spoken.

    Spoken turns are named as if there were no others, so their ids do not depend on keeping tool turns.
    """
    said = [turn for turn in parsed.turns if turn["role"] != "tool"]
    ids, shared = _history_ids(notes, file, parsed, said) if said else ([], 0)
    again, fresh = _unseen(notes, file, parsed, said, ids, shared) if said else (False, {})
    last = ids[-1].hex() if ids else None
    if len(said) == len(parsed.turns):
        return [event for place, name in fresh.items() if (event := _named(said[place], name))], last
    events: list[Event | None] = []
    repeats: Counter[bytes] = Counter()
    before, place = digest_of(parsed.bank, parsed.conversation, parsed.after, parsed.task or parsed.trace), 0
    for turn in with_tool_names(parsed.turns):
        if turn["role"] != "tool":
            if place in fresh:
                events.append(_named(turn, fresh[place]))
            before, place = ids[place] if turn.get("said") != "" else before, place + 1
        elif place or not shared:  # A trimmed history may open with tool turns that the last request had.
            # Not a chain, since a history may list calls and results in another order than the reply did.
            call = turn.get("call") or (again and (parsed.trace or parsed.time))
            repeats[content := digest_of(before, call, turn.get("speaker"), turn["text"])] += 1
            name = digest_of(content, repeats[content])[:_ID_BYTES]
            if not notes.get(key := digest_of("tool", file, name)):
                notes.put(key, True)
                events.append(_named(bounded(turn), name))
    return list(filter(None, events)), last


def _named(turn: Event, name: bytes) -> Event | None:
    """A turn with `said` was not said as it stands in the history, so those words take an id of their own."""
    if "said" not in turn:
        return turn | {"id": name.hex()}
    event = turn | {"id": digest_of(name, turn["said"])[:_ID_BYTES].hex()}
    event["text"] = event.pop("said")
    return event if event["text"] else None


def _history_ids(
    notes: SpillMap, file: int, parsed: ParsedRecord, said: list[Event]
) -> tuple[list[bytes], int]:
    """For each turn, a hash of the conversation up to it; and how many of them the last request had too.

    An app that trims its history starts each request further on, so the hash goes on from the last one's.
    """
    words = [digest_of(turn["role"], turn.get("speaker"), turn["text"], turn.get("time")) for turn in said]
    key = digest_of("last", file, parsed.bank, parsed.conversation)
    may_overlap = len(words) > _MIN_OVERLAP and not parsed.after
    ids = _overlap(words, *(notes.get(key) or ([], []))) if may_overlap else []
    shared = len(ids)
    link = ids[-1] if ids else digest_of(parsed.bank, parsed.conversation, parsed.after, said[0].get("time"))
    for turn in said[shared:]:
        ids.append(link := digest_of(link, turn["role"], turn.get("speaker"), turn["text"])[:_ID_BYTES])
    if may_overlap:
        notes.put(key, (words, ids))
    return ids, shared


def _unseen(
    notes: SpillMap, file: int, parsed: ParsedRecord, said: list[Event], ids: list[bytes], shared: int
) -> tuple[bool, dict[int, bytes]]:
    """Whether an earlier exchange is said again here, and by their places the ids that are new to the file.

    This only saves work, since the fold drops a repeated id. So a very long conversation may be forgotten.
    """
    key = digest_of("history", file, ids[0])
    seen, answered = notes.get(key) or (b"", None)
    known = next((count for count in range(len(ids), shared, -1) if ids[count - 1] in seen), shared)
    fresh = dict(enumerate(ids[known:], known))
    if again := _is_said_again(parsed, said, *answered) if answered else False:
        renamed = (digest_of(link, parsed.trace or parsed.time)[:_ID_BYTES] for link in ids[:known])
        fresh = {place: link for place, link in enumerate(renamed) if link not in seen} | fresh
    if fresh:
        answered = answered or ((parsed.trace, parsed.time) if len(ids) > 1 else None)
        notes.put(key, ((seen + b"".join(fresh.values()))[-_KEPT_BYTES:], answered))
    return again, fresh


def _as_format_1(event: Event) -> Event:
    """Without the fields that format 1 ignored, so that a log which was imported then has the same ids."""
    ignored = uncompared_fields(str(event.get("type")), event.get("memory"))
    return {name: value for name, value in event.items() if name not in ignored}


def _overlap(words: list[bytes], last_words: list[bytes], last_ids: list[bytes]) -> list[bytes]:
    """The ids of the last request's turns with which this one begins."""
    for start in range(len(last_words)):
        if last_words[start : start + _MIN_OVERLAP] == words[:_MIN_OVERLAP]:
            pairs = zip(words, last_words[start:], strict=False)
            return last_ids[start : start + sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))]
    return []


def _is_said_again(parsed: ParsedRecord, said: list[Event], trace: str | None, time: datetime | None) -> bool:
    """Whether a single exchange that opens like an earlier one is a new conversation, and not a retry."""
    if [turn["role"] for turn in said] not in (["user"], ["user", "assistant"]):
        return False
    if parsed.trace or parsed.time is None or time is None:
        return parsed.trace != trace
    return abs((parsed.time - time).total_seconds()) > (0 if parsed.conversation else _RETRY_S)
