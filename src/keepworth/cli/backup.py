"""`keepworth backup`."""

from pathlib import Path

import click

from keepworth.cli._command import Command, connected, print_text, progress, require_store
from keepworth.schemas.settings import Settings


@click.command(cls=Command)
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def command(settings: Settings, file: Path) -> None:
    """Write the whole store to FILE, even while it is being served."""
    from keepworth.sdk.backup import back_up

    require_store(settings)
    with connected(settings) as kw, progress("Backing up"):
        count = back_up(kw, file)
    print_text(f"Wrote {count:,} events to {file}.")
