"""`keepworth mcp`."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import click

from keepworth.cli._command import Command, require_extra
from keepworth.schemas import limits
from keepworth.schemas.errors import InvalidError
from keepworth.schemas.settings import Settings


@click.command(cls=Command)
@click.option(
    "--bank",
    envvar="KEEPWORTH_BANK",
    default="default",
    show_default=True,
    help="The bank that the tools read and change.",
)
@click.option("--also", multiple=True, metavar="BANK", help="Recall from this bank too, such as a playbook.")
@click.option("--teach", metavar="BANK", help="The playbook that learns lessons from the outcomes.")
def command(settings: Settings, bank: str, also: tuple[str, ...], teach: str | None) -> None:
    """Give an MCP client one bank, over standard input and output."""
    if not all(0 < len(name) <= limits.NAME_CHARS for name in (bank, *also, teach) if name is not None):
        raise InvalidError(f"A bank's name has 1 to {limits.NAME_CHARS} characters.")
    require_extra("mcp", "mcp")
    from keepworth.server.mcp import create_server
    from keepworth.server.mcp_session import Session

    with closing(Session(settings, bank)) as session, _exiting_on_signals(session.close):
        create_server(session, also, teach).run("stdio")


@contextmanager
def _exiting_on_signals(close: Callable[[], None]) -> Iterator[None]:
    """The MCP library cannot be interrupted while it reads its input, so a signal has to end the process."""

    def handle_with(handler: Callable[[int, object], None] | signal.Handlers) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, handler)

    def stop(number: int, _: object) -> None:
        handle_with(signal.SIG_DFL)
        try:
            close()
        finally:
            os._exit(128 + number)

    handle_with(stop)
    try:
        yield
    finally:
        handle_with(signal.SIG_DFL)
