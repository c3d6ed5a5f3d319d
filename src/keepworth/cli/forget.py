"""`keepworth forget`."""

import click

from keepworth.cli._changed import print_changed
from keepworth.cli._command import Command, connected, json_option, version_option
from keepworth.schemas.settings import Settings


@click.command(cls=Command)
@click.argument("bank")
@click.argument("id")
@version_option
@json_option
def command(settings: Settings, bank: str, id: str, version: int | None, as_json: bool) -> None:
    """Hide a memory or turn, and what repeats it; `govern BANK restore ID` undoes it."""
    with connected(settings) as kw:
        changed = kw.bank(bank).forget(id, version=version)
    print_changed(changed, as_json=as_json)
