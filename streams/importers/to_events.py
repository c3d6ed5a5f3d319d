"""The reader: records in; events and dead letters out, each with its id and source."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime

import msgspec

from keepworth.processors.intake.admit import UNREADABLE, parse
from keepworth.processors.intake.tool_turns import bounded
from keepworth.schemas.errors import InvalidError
from keepworth.streams.importers import event_ids, trace_parts
from keepworth.streams.importers.fields import Fields
from keepworth.streams.importers.files import json_records
from keepworth.streams.importers.formats import detect, native
from keepworth.streams.importers.options import Options
from keepworth.streams.importers.records import Event, NeedsFlagError, ParsedRecord, Record, dead_letter
from keepworth.streams.importers.spill import SpillMap, SpillQueue
from keepworth.streams.importers.trace_join import announce, join

_DEEPEST_LIST = 2
_FIELD_FLAGS = ("bank", "conversation", "task", "time", "success", "context", "feedback")
_NO_BANK = "The record names no user; pass --bank NAME, or name its field with --bank-field."
_NO_OUTCOME = "--teach found no outcomes to learn from; name the field or score with --success."
_REPEATS = "turns that another record has too, or that an app wrote in the user's place"
_NO_TRACE = (
    "No record of this trace names a user; read its other records together with it, "
    "or pass --bank NAME or --bank-field FIELD."
)


class Reader:
    """Call `read` for each record, then `settle`. Neither raises for what a record holds.

    `shapes` counts the records of each shape, and `skipped` what was passed over on purpose.
    """

    def __init__(self, options: Options, owners: SpillMap | None = None) -> None:
        self.options = options
        self.shapes: Counter[str] = Counter()
        self.skipped: Counter[str] = Counter()
        self._notes = SpillMap()
        self._owners = owners or self._notes
        self._unmatched = {name for name in _FIELD_FLAGS if getattr(options, f"{name}_field")}
        self._has_outcomes = False
        self._backlog: dict[bool, SpillQueue] = {}  # By whether the records hold only outcomes.

    def read(self, record: Record, depth: int = 0) -> Iterator[Event]:
        value, source = record.value, record.source
        if isinstance(value, Exception):
            yield dead_letter(value, source)
        elif native.is_exported(value):
            self.shapes["export"] += 1
            if self.options.teach and value["type"] == "outcome" and not value.get("blanked"):
                value = self._amended({name: item for name, item in value.items() if name != "v"}, None)
            yield _checked(value, source)
        elif depth < _DEEPEST_LIST and (parts := detect.parts_of(value, self.options)) is not None:
            if not parts:
                self.skipped["empty lists"] += 1
            for number, part in enumerate(parts, 1):
                yield from self.read(Record(record.file, f"{source}#{number}", part), depth + 1)
        else:
            yield from self._read_one(record)

    def settle(self, patience_s: float = 0) -> Iterator[Event]:
        """Retry the records that wait for others, and give up on those that have waited this long."""
        for since, parsed, record in self.postponed():
            if self._is_ready(parsed) or time.monotonic() - since >= patience_s:
                yield from self.place(parsed, record)
            else:
                self._postpone(parsed, record, since)

    def postponed(self) -> Iterator[tuple[float, ParsedRecord, Record]]:
        """Hand over the records that wait, each with the time at which its wait began.

        A trace's steps come in the order in which they ran, and outcomes after the turns that they judge.
        """
        queues, self._backlog = self._backlog, {}
        for _, queue in sorted(queues.items()):
            for batch in queue.drain():
                traces: dict[str | None, int] = {}
                for _, parsed, _ in batch:
                    traces.setdefault(parsed.trace, len(traces))
                yield from sorted(batch, key=lambda item: (traces[item[1].trace], _turn_order(item[1])))

    def place(self, parsed: ParsedRecord, record: Record) -> list[Event]:
        """A parsed record's events, or a dead letter if it still has no bank."""
        if parsed.request_user and not (self.options.bank_field or join(self._owners, parsed)):
            parsed.bank = parsed.request_user
            announce(self._owners, parsed)
        if parsed.step:
            turns = trace_parts.select(self._owners, parsed)
            self._count_repeats(len(parsed.turns) - len(turns))
            parsed.turns = turns
            if not turns and not parsed.events:
                return []
        parsed.bank = parsed.bank or self.options.default_bank
        complete = self._own_event if parsed.shape == native.SHAPE else self._events
        try:
            events = complete(parsed, record)
            if self.options.teach or parsed.feedback:
                events = [self._amended(event, parsed.feedback) for event in events]
        except UNREADABLE as error:
            return [self._refusal(error, record)]
        return [_checked(event, record.source) for event in events]

    def unmatched_flags(self) -> list[str]:
        """A mistyped field must not pass for one that the log lacks."""
        untaught = [_NO_OUTCOME] if self.options.teach and not self._has_outcomes else []
        return [
            f"Nothing in the input matches --{name}-field {getattr(self.options, f'{name}_field')!r}."
            for name in sorted(self._unmatched if self.shapes else ())
        ] + untaught

    def close(self) -> None:
        self._notes.close()
        for queue in self._backlog.values():
            queue.close()

    def _read_one(self, record: Record) -> list[Event]:
        value = {"messages": record.value} if isinstance(record.value, list) else record.value
        if not isinstance(value, dict):
            return [dead_letter(InvalidError("The record is not a JSON object."), record.source)]
        try:
            parsed_records = list(detect.parsed_records_in(Fields(value, self.options)))
            for parsed in parsed_records:
                announce(self._owners, parsed)
                trace_parts.note(self._owners, parsed)
        except UNREADABLE as error:
            return [self._refusal(error, record)]
        events = []
        for parsed in parsed_records:
            self.shapes[parsed.shape] += parsed.step not in ("question", "answer")  # A root counts once.
            if self._unmatched:
                self._unmatched -= _filled(parsed)
            for reason in parsed.skipped:
                self.skipped[reason] += 1
            if parsed.error:
                events.append(dead_letter(parsed.error, record.source))
            elif not parsed.turns and not parsed.events:
                continue
            elif parsed.links and not self._is_ready(parsed):
                self._postpone(parsed, record, time.monotonic())
            else:
                events += self.place(parsed, record)
        return events

    def _is_ready(self, parsed: ParsedRecord) -> bool:
        """An outcome that teaches waits like a step, since a lesson is drawn from the turns before it."""
        is_step = parsed.step or self.options.teach
        return join(self._owners, parsed) and not (is_step and trace_parts.waits(self._owners, parsed))

    def _count_repeats(self, count: int) -> None:
        if count:
            self.skipped[_REPEATS] += count

    def _postpone(self, parsed: ParsedRecord, record: Record, since: float) -> None:
        is_outcome = not parsed.turns and all(event["type"] == "outcome" for event in parsed.events)
        if is_outcome not in self._backlog:
            self._backlog[is_outcome] = SpillQueue()
        self._backlog[is_outcome].add((since, parsed, Record(record.file, record.source, None)))

    def _amended(self, event: Event, feedback: str | None) -> Event:
        if event["type"] != "outcome":
            return event
        self._has_outcomes = True
        return event_ids.amended(event, teach=self.options.teach, feedback=feedback)

    def _own_event(self, parsed: ParsedRecord, record: Record) -> list[Event]:
        (event,) = parsed.events
        if parsed.time:
            event["time"] = parsed.time
        if "id" not in event and record.file:
            event["id"] = event_ids.running_id(self._notes, record.file, event, None)
        return [event]

    def _events(self, parsed: ParsedRecord, record: Record) -> list[Event]:
        if parsed.bank is None:
            raise NeedsFlagError(_NO_TRACE if parsed.links else _NO_BANK)
        shared: Event = {"bank": parsed.bank} | ({"time": parsed.time} if parsed.time else {})
        spoken = shared | ({"conversation": parsed.conversation} if parsed.conversation else {})
        events, task = [], parsed.task or parsed.trace
        if parsed.turns:
            turns, last = event_ids.history_events(self._notes, record.file, parsed)
            task = task or last
            self._count_repeats(len(parsed.turns) - len(turns))
            # A later request repeats these turns under a later time, which must not count as other content.
            events = [{**spoken, **turn, "undated": True} for turn in turns]
        # Nothing orders the records of a topic, so there only its place tells an undated one from its twin.
        occasion = parsed.occasion or (None if record.file or parsed.time else record.source)
        for part in parsed.events:
            event = part | (spoken if part["type"] == "turn" else shared)
            if part["type"] in ("retrieval", "outcome"):
                event["task"] = task or _last_id(events)
            if part.get("role") == "tool":
                event = bounded(event)
                event["id"] = event_ids.tool_row_id(
                    self._notes, record.file, event | {"task": task}, occasion
                )
            elif "id" not in event:
                event["id"] = event_ids.running_id(self._notes, record.file, event, occasion)
            events.append(event)
        tasks = (event["task"] for event in events if "task" in event)
        # Deleting a turn then reaches its task's query.
        if task := parsed.task or parsed.trace or next(tasks, None):
            events = [event | {"task": task} if event["type"] == "turn" else event for event in events]
        return events

    def _refusal(self, error: BaseException, record: Record) -> Event:
        """The record is kept only if it is plainly one bank's, so that erasing the bank reaches it."""
        with suppress(*UNREADABLE):
            if isinstance(record.value, dict):
                fields = Fields(record.value, self.options)
                own = fields.top if native.is_event(fields) else {}
                address = {"tenant": own.get("tenant"), "bank": own.get("bank") or fields.bank()}
                return dead_letter(error, record.source, address, record.value)
        return dead_letter(error, record.source)


def read_record(value: bytes, source: str, options: Options) -> list[Event]:
    """The events in one record of a topic. A Keepworth event that has no id is left without one."""
    with closing(Reader(options)) as reader:
        return [*reader.read(Record(0, source, json_records.decoded(value))), *reader.settle()]


def _turn_order(parsed: ParsedRecord) -> tuple[int, float]:
    """Records with events keep their order, on which those events' ids depend."""
    return trace_parts.step_order(parsed) if parsed.turns else (4, 0.0)


def _filled(parsed: ParsedRecord) -> set[str]:
    """The `--NAME-field` flags for which this record has a value."""
    parts = [msgspec.structs.asdict(parsed), *parsed.events]
    return {name for name in _FIELD_FLAGS for part in parts if part.get(name) is not None}


def _last_id(events: list[Event]) -> str:
    spoken = [event for event in events if event.get("role") != "tool"]
    if not spoken:
        raise NeedsFlagError("The outcome names no task; name its field with --task-field.")
    return str(spoken[-1]["id"])


def _checked(event: Event, source: str) -> Event:
    """Refuse here what intake would, so that a dry run sees it and its dead letter has a lasting id."""
    sourced = event if event.get("type") in native.DESTRUCTIVE else {"source": source} | event
    try:
        parse(msgspec.json.encode(sourced), datetime.now(UTC))
    except UNREADABLE as error:
        return dead_letter(error, source, event, event)
    return event if "v" in event else sourced
