"""The work of `keepworth ingest`: read, send, flush, and find out what became of the events."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from keepworth.cli._command import connected, flush_with_progress, print_text, progress
from keepworth.cli._ingestion_report import IngestReport
from keepworth.schemas.api.status import LISTED_REFUSALS, Receipt, Refusal
from keepworth.schemas.errors import InvalidError
from keepworth.schemas.settings import Settings
from keepworth.streams.importers import Options, Reader
from keepworth.streams.importers.files.discover import listed_files, name_of_file
from keepworth.streams.importers.files.tail import FileFollower
from keepworth.streams.importers.records import Event
from keepworth.streams.importers.run import Import
from keepworth.streams.importers.summary import ImportSummary

if TYPE_CHECKING:
    from keepworth.sdk.client import Keepworth

_EVENTS_PER_UPDATE = 2_000


class Ingestion:
    def __init__(self, settings: Settings, paths: Sequence[Path], options: Options) -> None:
        self._settings, self._paths = settings, paths
        self._files, self._others = listed_files(paths, settings.data)
        self._reader = Reader(options)
        self._import = Import(self._reader)
        self._summary = ImportSummary(settings.chunk_tokens)
        self._following = False

    def run(self, *, follow: bool, dry_run: bool) -> IngestReport:
        if not self._files and not follow:
            raise InvalidError(f"{self._paths[0]} holds no .json, .jsonl, .csv, .tsv, .log or .gz file.")
        with closing(self._reader), closing(self._summary):
            if dry_run:
                for _ in self._events():
                    pass
                summary = self._summary
                report = self._report(Receipt(summary.events.total(), summary.refused, summary.refusals))
                report.dry_run, report.cost, report.examples = True, summary.cost, summary.examples
                return report
            if self._reader.options.teach and not follow and all(path.is_file() for path in self._files):
                self._require_an_outcome()
            with connected(self._settings) as kw:
                return self._store(kw, follow)

    def _require_an_outcome(self) -> None:
        """Look before storing, since turns that went in without their outcome would belong to no task."""
        with closing(Reader(self._reader.options)) as reader:
            trial = Import(reader)
            if not any(event["type"] == "outcome" for event in trial.events(self._files)):
                raise InvalidError(" ".join([*trial.problems, *reader.unmatched_flags()]))

    def _store(self, kw: "Keepworth", follow: bool) -> IngestReport:
        before = kw.status()
        report = self._report(self._follow(kw) if follow else kw.send(self._events()))
        change = Counter(flush_with_progress(kw).counts)
        change.subtract(before.counts)
        # A dead letter that an earlier import filed counts as a duplicate, but was not accepted.
        known_letters = max(0, report.refused - report.erased - change["dead_letters"])
        report.already_there = max(0, change["duplicates"] - known_letters)
        if change["dropped_after_erasure"]:
            report.skipped["events from before their bank was erased"] = change["dropped_after_erasure"]
        # An export includes its journal's dead letters, which are not refusals of this import.
        if change["refused"] and (before.banks or set(report.shapes) != {"export"}):
            _add_late_refusals(kw, report, change["refused"])
        return report

    def _events(self) -> Iterator[Event]:
        total = sum(path.stat().st_size for path in self._files if path.is_file())
        with progress("Reading") as show:
            for number, event in enumerate(self._summary.counted(self._import.events(self._files))):
                if number % _EVENTS_PER_UPDATE == 0:
                    share = f"{min(1, self._import.bytes_read / total):.0%}, " if total else ""
                    show(f"Reading {self._import.file}: {share}{number:,} events")
                yield event

    def _follow(self, kw: "Keepworth") -> Receipt:
        self._following = True
        follower = FileFollower(
            lambda: listed_files(self._paths, self._settings.data)[0], self._reader.options
        )
        total, printed = Receipt(), 0
        with suppress(KeyboardInterrupt, SystemExit), progress("Following") as show:
            for events in self._import.follow(follower):
                total.add(receipt := kw.send(self._summary.counted(events)))
                refusals = [f"{refusal.source}: {refusal.reason}" for refusal in receipt.refusals]
                for line in refusals + self._import.problems[printed:]:
                    print_text(line, err=True)
                printed = len(self._import.problems)
                show(f"Following: {total.accepted:,} events, {total.refused:,} refused; Ctrl-C ends it")
        total.add(kw.send(self._summary.counted(self._reader.settle())))
        return total

    def _report(self, receipt: Receipt) -> IngestReport:
        skipped = dict(self._reader.skipped)
        if self._others:
            skipped[f"files not named like logs, such as {name_of_file(self._others[0])}"] = len(self._others)
        problems = self._import.problems + self._reader.unmatched_flags()
        if not (receipt.accepted or receipt.refused or problems or self._following):
            problems.append("Nothing was read: the input holds no turns, outcomes or memories.")
        return IngestReport(
            shapes=dict(self._reader.shapes),
            events=dict(self._summary.events),
            banks=self._summary.banks,
            accepted=receipt.accepted,
            refused=receipt.refused,
            erased=receipt.erased,
            refusals=receipt.refusals,
            skipped=skipped,
            problems=problems,
        )


def _add_late_refusals(kw: "Keepworth", report: IngestReport, count: int) -> None:
    """The fold refuses some events that intake took, such as an id used before for other content."""
    count = min(count, report.accepted)
    report.accepted, report.refused = report.accepted - count, report.refused + count
    letters = [letter for letter in kw.dead_letters() if letter.id.startswith("refused-")]
    if len(letters) == count:  # Otherwise these cannot be printed from earlier ones.
        late = [Refusal(letter.source, letter.reason) for letter in letters]
    else:
        late = [Refusal(f"{count:,} events", "An id was used before for other content, or names no memory.")]
    report.refusals = [*report.refusals, *late][:LISTED_REFUSALS]
