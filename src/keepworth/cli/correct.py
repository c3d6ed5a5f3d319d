"""`keepworth correct`."""

import click

from keepworth.cli._changed import print_changed
from keepworth.cli._command import Command, connected, json_option, version_option
from keepworth.schemas.settings import Settings


@click.command(cls=Command)
@click.argument("bank")
@click.argument("id")
@click.argument("text")
@version_option
@json_option
def command(settings: Settings, bank: str, id: str, text: str, version: int | None, as_json: bool) -> None:
    """Replace the text of a memory, which keeps its id."""
    with connected(settings) as kw:
        changed = kw.bank(bank).correct(id, text, version=version)
    print_changed(changed, as_json=as_json)
