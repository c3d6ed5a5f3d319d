"""`keepworth banks`."""

import click

from keepworth.cli._command import (
    Command,
    connected,
    json_option,
    page_options,
    print_json,
    print_page_note,
    print_table,
)
from keepworth.schemas.settings import Settings


@click.command(cls=Command)
@click.argument("search", default="")
@page_options("banks")
@json_option
def command(settings: Settings, search: str, limit: int, offset: int, as_json: bool) -> None:
    """List banks whose names contain SEARCH, the most recently active first."""
    with connected(settings) as kw:
        banks = kw.banks(search, limit=limit, offset=offset)
    if as_json:
        print_json(banks)
    else:
        rows = [(bank.turns, bank.memories, bank.outcomes, bank.bank) for bank in banks]
        print_table(("TURNS", "MEMORIES", "OUTCOMES", "BANK"), rows)
        print_page_note(len(banks), offset, banks.total)
