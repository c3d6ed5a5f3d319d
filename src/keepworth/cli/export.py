"""`keepworth export`."""

import sys
from datetime import datetime

import click

from keepworth.cli._command import Command, connected, last_moment, require_store
from keepworth.schemas.settings import Settings


@click.command(cls=Command)
@click.option("--bank", help="Export this bank alone.")
@click.option("--until", type=last_moment, help="Leave out events dated after this time or day.")
@click.option("--json", is_flag=True, expose_value=False, hidden=True)
def command(settings: Settings, bank: str | None, until: datetime | None) -> None:
    """Print the journal as JSON Lines, which `ingest` takes back."""
    from keepworth.calls.journal import Export

    require_store(settings)
    with connected(settings) as kw:
        sys.stdout.buffer.writelines(line + b"\n" for line in kw.call(Export(bank=bank, until=until)))
        sys.stdout.buffer.flush()
