"""What `keepworth ingest` prints."""

from typing import Any

from msgspec import Struct

from keepworth.cli._command import print_table, print_text
from keepworth.schemas.api.status import Refusal
from keepworth.streams.importers.summary import ImportCost

_SHOWN_REFUSALS = 10
_SHOWN_CHARS = 70
_PLURALS = {"memory": "memories", "evolved": "rounds of the policy"}


class IngestReport(Struct, kw_only=True):
    """`accepted` includes the events that were `already_there`. A dry run fills in `cost` and `examples`."""

    dry_run: bool = False
    shapes: dict[str, int]
    events: dict[str, int]
    banks: int
    accepted: int
    already_there: int = 0
    refused: int
    erased: int
    refusals: list[Refusal]
    skipped: dict[str, int]
    problems: list[str]
    cost: ImportCost | None = None
    examples: list[dict[str, Any]] = []


def print_report(report: IngestReport) -> None:
    if report.events:
        kinds = ", ".join(_counted(count, kind) for kind, count in report.events.items())
        print_text(f"Read {kinds} for {_counted(report.banks, 'bank')}, from {', '.join(report.shapes)}.")
    for what, count in report.skipped.items():
        print_text(f"Passed over {what}: {count:,}.")
    if report.examples:
        print_table(("TYPE", "BANK", "TIME", "CONTENT"), map(_example, report.examples))
    if (cost := report.cost) and cost.model_calls:
        print_text(
            f"{_counted(cost.dialogue_tokens, 'token')} of dialogue. The llm policy would make "
            f"{_counted(cost.model_calls, 'model call')} with about {cost.prompt_tokens:,} prompt tokens, "
            "plus the memories shown and the replies. The extractive policy makes none."
        )
    if report.dry_run:
        print_text(f"Dry run: {report.accepted:,} would be accepted and {report.refused:,} refused.")
    else:
        known = f" ({report.already_there:,} already there)" if report.already_there else ""
        print_text(f"{_counted(report.accepted, 'event')} accepted{known}, {report.refused:,} refused.")
    for refusal in report.refusals[:_SHOWN_REFUSALS]:
        print_text(f"{refusal.source}: {refusal.reason}", err=True)
    if report.refused > report.erased and not report.dry_run:
        print_text("`keepworth dead-letters` lists what was refused.", err=True)
    for problem in report.problems:
        print_text(f"keepworth: {problem}", err=True)


def _example(event: dict[str, Any]) -> tuple[str, ...]:
    named = (
        f"{name} {event[name]}" for name in ("task", "memory", "conversation", "before") if event.get(name)
    )
    content = str(event.get("text") or next(named, ""))
    if event["type"] == "turn":
        content = f"{event.get('speaker') or event.get('role', 'user')}: {content}"
    elif event["type"] == "outcome":
        content += f", success {event['success']}"
    shortened = content if len(content) <= _SHOWN_CHARS else f"{content[: _SHOWN_CHARS - 3]}..."
    return event["type"], event.get("bank", ""), str(event.get("time", "-"))[:19], shortened


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else _PLURALS.get(noun, noun + 's')}"
