"""What every command shares: settings as flags, and output for people or for programs."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, date, datetime, time
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeVar

import click
import msgspec

from keepworth.schemas.errors import InvalidError
from keepworth.schemas.settings import Settings, load_settings
from keepworth.schemas.times import zoned

if TYPE_CHECKING:
    from keepworth.calls.status import Status
    from keepworth.sdk.client import Keepworth

F = TypeVar("F", bound=Callable[..., Any])
_LISTED_SETTINGS = ("data", "url", "tenant")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
version_option = click.option(
    "--if-version", "version", type=int, metavar="N", help="Refuse unless the memory still has this version."
)


class Command(click.Command):
    """Takes every setting as a flag, and passes them to the function as `settings`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        taken = {flag for parameter in self.params for flag in parameter.opts}
        for name, field in Settings.model_fields.items():
            if (flag := f"--{name.replace('_', '-')}") not in taken:
                bare: Any = {"is_flag": False, "flag_value": "true"} if field.annotation is bool else {}
                shown: Any = {
                    "help": field.description,
                    "hidden": name not in _LISTED_SETTINGS,
                    "metavar": "TEXT",
                }
                self.params.append(click.Option([flag, f"setting_{name}"], **shown, **bare))

    def invoke(self, ctx: click.Context) -> Any:
        flags = {name: ctx.params.pop(f"setting_{name}", None) for name in Settings.model_fields}
        given = {name: value for name, value in flags.items() if value is not None}
        if "data" in given:  # A folder named by a flag outranks a URL from the environment.
            given.setdefault("url", None)
        ctx.params["settings"] = load_settings(**given)
        return super().invoke(ctx)


def moment(text: str) -> datetime:
    """An ISO 8601 date or time, in UTC unless it says otherwise."""
    try:
        return zoned(datetime.fromisoformat(text))
    except ValueError:
        raise click.BadParameter(f"write {text!r} as 2026-03-01, or as 2026-03-01T09:00:00Z.") from None


def last_moment(text: str) -> datetime:
    """As `moment`, but a date alone takes in the whole of its day."""
    try:
        return datetime.combine(date.fromisoformat(text), time.max, UTC)
    except ValueError:
        return moment(text)


def page_options(things: str, limit: int | None = 100) -> Callable[[F], F]:
    most = click.option(
        "--limit", type=int, default=limit, show_default=True, help=f"The most {things} to list."
    )
    offset = click.option("--offset", default=0, help="How many to pass over.")
    return lambda function: most(offset(function))


def pairs_option(name: str, help: str) -> Callable[[F], F]:
    """A flag that gives a mapping: repeated as KEY=VALUE, or as one JSON object."""
    return click.option(name, multiple=True, callback=_mapping, metavar="KEY=VALUE", help=help)


def _mapping(ctx: click.Context, parameter: click.Parameter, texts: Sequence[str]) -> dict[str, Any] | None:
    found: dict[str, Any] = {}
    for text in texts:
        key, equals, value = text.partition("=")
        some = _json_or_text(text) if text.startswith("{") or not equals else {key: _json_or_text(value)}
        if not isinstance(some, dict):
            raise click.BadParameter(f"write {text!r} as KEY=VALUE, or as a JSON object.")
        if repeated := found.keys() & some.keys():
            raise click.BadParameter(f'{min(repeated)!r} is given twice; write a list as KEY=["a","b"].')
        found |= some
    return found if texts else None


def _json_or_text(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        if text.startswith(("{", "[")):
            raise click.BadParameter(
                f"{text!r} is not valid JSON; to mean the text, put it in quotes."
            ) from None
        return text


where_option = pairs_option(
    "--where", 'Only what has this metadata. VALUE may be JSON: a list, or a range such as {"gte":5}.'
)


def connected(settings: Settings) -> "Keepworth":
    """Open passively: a command that only reads must not run a policy on someone else's pending turns."""
    from keepworth.sdk.client import Keepworth

    return Keepworth.open(settings.model_copy(update={"passive": True}))


def require_store(settings: Settings) -> None:
    """Opening a mistyped folder would make a store there, and the command would seem to have worked."""
    from keepworth.streams.storage.data_folder import holds_store

    if not (settings.url or settings.kafka or holds_store(settings.data)):
        raise InvalidError(f"There is no store in {settings.data}; name its folder with --data.")


def require_extra(extra: str, module: str) -> None:
    if find_spec(module) is None:
        raise InvalidError(f"This needs the `{extra}` extra: install Keepworth as `keepworth[{extra}]`.")


def print_json(value: Any) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value)))


def print_text(text: str, *, err: bool = False) -> None:
    """Users' text must not drive the terminal, so control characters are shown as a placeholder."""
    click.echo(_CONTROLS.sub("\ufffd", text), err=err)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Columns padded to fit, except the last, which is left whole so that it can be long."""
    cells = [list(headings), *([" ".join(str(cell).split()) for cell in row] for row in rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(headings) - 1)]
    print_text("\n".join("  ".join([*map(str.ljust, row, widths), row[-1]]).rstrip() for row in cells))


def print_page_note(shown: int, offset: int, total: int) -> None:
    if offset + shown < total:
        print_text(f"{shown:,} of {total:,}; for the next, pass --offset {offset + shown}.", err=True)


@contextmanager
def progress(first: str) -> Iterator[Callable[[str], None]]:
    """A live line on a terminal's standard error; yields the function that changes it."""
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(first)) as status:
        yield lambda text: status.update(Text(text))


def flush_with_progress(kw: "Keepworth") -> "Status":
    with progress("Processing") as show:
        return kw.flush(
            progress=lambda now: show(f"{now.lag:,} records to index, {now.pending_turns:,} turns to evolve")
        )
