"""One import: files in, a stream of events out."""

import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from keepworth.streams.importers.files.discover import file_records, name_of_file, open_raw
from keepworth.streams.importers.files.tail import FileFollower
from keepworth.streams.importers.files.text_window import Counted
from keepworth.streams.importers.records import Event, NeedsFlag, NeedsFlagError, reason_for
from keepworth.streams.importers.to_events import Reader
from keepworth.streams.importers.trace_join import JOIN_WAIT_S

_MAX_NEEDING_FLAG = 1_000
_SETTLE_EVERY_S = 5


class Import:
    """`problems` has a sentence for each file that could not be read at all."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.problems: list[str] = []
        self.file = ""
        self._raw: Counted | None = None
        self._earlier_bytes = 0
        self._read_any = False

    @property
    def bytes_read(self) -> int:
        return self._earlier_bytes + (self._raw.count if self._raw else 0)

    def events(self, files: Sequence[Path]) -> Iterator[Event]:
        for path in files:
            self.file = name_of_file(path)
            try:
                with open_raw(path) as stream:
                    self._earlier_bytes, self._raw = self.bytes_read, Counted(stream)
                    yield from self._unless_all_need_a_flag(self._file_events(path, self._raw))
            except (NeedsFlagError, OSError) as error:
                self.problems.append(_problem_with(self.file, error))
        rest = self.reader.settle()
        yield from rest if self._read_any else self._unless_all_need_a_flag(rest)

    def follow(self, follower: FileFollower) -> Iterator[list[Event]]:
        """A batch whenever the files grow, and an empty one now and then, for as long as there are files."""
        settled_at = time.monotonic()
        for records in follower.batches():
            events = [event for record in records for event in self.reader.read(record)]
            while follower.failures:
                self.problems.append(_problem_with(*follower.failures.popleft()))
            if time.monotonic() - settled_at > _SETTLE_EVERY_S:
                events += self.reader.settle(JOIN_WAIT_S)
                settled_at = time.monotonic()
            yield events

    def _file_events(self, path: Path, raw: Counted) -> Iterator[Event]:
        record = None
        for record in file_records(path, raw, self.reader.options):
            yield from self.reader.read(record)
        if record is None:
            self.reader.skipped["files with no records"] += 1

    def _unless_all_need_a_flag(self, events: Iterable[Event]) -> Iterator[Event]:
        """A file whose first records all need a flag gets one message, not a dead letter for every line."""
        held: list[Event] = []
        events = iter(events)
        for event in events:
            if isinstance(event, NeedsFlag):
                held.append(event)
                if len(held) == _MAX_NEEDING_FLAG:
                    break
            elif event["type"] == "dead":
                yield event
            else:
                self._read_any = True
                yield from (*held, event)
                yield from events
                return
        if held:
            self.problems.append(f"{held[0]['source']}: {held[0]['reason']}")


def _problem_with(file: str, error: Exception) -> str:
    return f"{file}: {error.strerror}." if isinstance(error, OSError) else f"{file}: {reason_for(error)}"
