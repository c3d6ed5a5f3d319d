"""`keepworth usage`."""

from typing import TYPE_CHECKING

import click

from keepworth.cli._command import (
    Command,
    connected,
    json_option,
    page_options,
    print_json,
    print_page_note,
    print_table,
    print_text,
)
from keepworth.schemas.settings import Settings

if TYPE_CHECKING:
    from keepworth.calls.usage import BankUsage


@click.command(cls=Command)
@click.argument("bank", required=False)
@page_options("banks")
@json_option
def command(settings: Settings, bank: str | None, limit: int, offset: int, as_json: bool) -> None:
    """Show the tokens that language models have used for BANK or for each bank, and their cost.

    Give prices for a million prompt and completion tokens, as in `--llm-price 0.15,0.6`.
    """
    with connected(settings) as kw:
        usage = kw.usage(bank, limit=limit, offset=offset)
    if as_json:
        print_json(usage)
        return
    shown = [*usage.banks, usage.tenant]
    print_table(("WRITING IN", "OUT", "TRAINING IN", "OUT", "COST", "BANK"), map(_cells, shown))
    print_page_note(len(usage.banks), offset, usage.total)
    if usage.tenant.total.cost is None:
        print_text("A cost needs --llm-price, and --critic-price or --answerer-price for those.", err=True)


def _cells(usage: "BankUsage") -> tuple[str, ...]:
    counts = (f"{n:,}" for part in (usage.writing, usage.training) for n in (part.prompt, part.completion))
    return (
        *counts,
        "-" if usage.total.cost is None else f"{usage.total.cost:.4f}",
        usage.bank or "(the tenant)",
    )
