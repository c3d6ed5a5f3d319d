"""`keepworth refused-edits`."""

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
@click.argument("bank", required=False)
@page_options("edits")
@json_option
def command(settings: Settings, bank: str | None, limit: int, offset: int, as_json: bool) -> None:
    """List why the hard rules refused a policy's latest edits, in BANK or in all banks."""
    with connected(settings) as kw:
        edits = kw.refused_edits(bank, limit=limit, offset=offset)
    if as_json:
        print_json(edits)
        return
    rows = [(edit.bank, edit.time.date(), edit.op, edit.reason, " ".join(edit.turns)) for edit in edits]
    print_table(("BANK", "SAID", "EDIT", "REASON", "TURNS"), rows)
    print_page_note(len(edits), offset, edits.total)
