"""`keepworth dead-letters`."""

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
from keepworth.schemas.errors import ConflictError, InvalidError, NotFoundError
from keepworth.schemas.settings import Settings


@click.command(cls=Command)
@page_options("dead letters", 1000)
@click.option("--retry", metavar="ID", help="Send this dead letter's event again, or `all` of theirs.")
@click.option("--dismiss", metavar="ID", help="Remove this dead letter, or `all` of them.")
@json_option
def command(
    settings: Settings, limit: int, offset: int, retry: str | None, dismiss: str | None, as_json: bool
) -> None:
    """List the input that was refused, with the reasons."""
    from keepworth.calls.dead_letters import DismissDeadLetter, RetryDeadLetter

    if retry and dismiss:
        raise click.UsageError("Give --retry or --dismiss, not both.")
    stayed = 0
    with connected(settings) as kw:
        letters = kw.dead_letters(limit=limit, offset=offset)
        if name := retry or dismiss:
            chosen = [letter for letter in letters if name in (letter.id, "all")]
            if not chosen and name != "all":
                raise NotFoundError(f"There is no dead letter {name!r} among the latest {limit:,}.")
            action = RetryDeadLetter if retry else DismissDeadLetter
            for letter in reversed(chosen):  # The oldest first, as they were sent.
                try:
                    kw.tenant(letter.tenant).call(action(id=letter.id, bank=letter.bank))
                except (InvalidError, NotFoundError, ConflictError) as error:
                    if name != "all":
                        raise
                    print_text(f"{letter.id} stays: {error}", err=True)
                    stayed += 1
        elif as_json:
            print_json(letters)
        else:
            rows = [(letter.id, letter.bank, letter.source, letter.reason) for letter in letters]
            print_table(("ID", "BANK", "SOURCE", "REASON"), rows)
            print_page_note(len(letters), offset, letters.total)
    if stayed:
        raise click.ClickException(f"{stayed:,} of the dead letters stay.")
