"""`keepworth memories`."""

from typing import Any, get_args

import click

from keepworth.cli._command import (
    Command,
    connected,
    json_option,
    moment,
    page_options,
    print_json,
    print_page_note,
    print_table,
    where_option,
)
from keepworth.cli._evidence import HEADINGS, cells
from keepworth.schemas.api.memories import ListedStatus, Order
from keepworth.schemas.settings import Settings


@click.command(cls=Command)
@click.argument("bank")
@click.option("--history", is_flag=True, help="Include replaced, forgotten and expired memories.")
@click.option("--as-of", type=moment, metavar="TIME", help="List the memories that held at this time.")
@where_option
@click.option("--section", help="Only the memories of this section.")
@click.option("--status", type=click.Choice(get_args(ListedStatus)), help="Only those with this status.")
@click.option("--speaker", help="Only what this speaker said.")
@click.option("--search", help="Only those whose text or id contains this.")
@click.option("--order", type=click.Choice(get_args(Order)), default="newest", help="Which come first.")
@page_options("memories", None)
@json_option
def command(settings: Settings, bank: str, as_json: bool, **options: Any) -> None:
    """List the memories of BANK with their worth and lift."""
    with connected(settings) as kw:
        memories = kw.bank(bank).memories(**options)
    if as_json:
        print_json(memories)
    else:
        print_table(HEADINGS, map(cells, memories))
        print_page_note(len(memories), options["offset"], memories.total)
