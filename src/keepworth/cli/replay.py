"""`keepworth replay`."""

from datetime import datetime
from typing import Any

import click

from keepworth.cli._command import (
    Command,
    connected,
    flush_with_progress,
    json_option,
    last_moment,
    print_json,
    print_table,
    progress,
    require_store,
)
from keepworth.schemas.api.memories import MemoryView
from keepworth.schemas.api.reports import Replayed
from keepworth.schemas.errors import InvalidError
from keepworth.schemas.settings import FoldSettings, Settings, load_settings
from keepworth.streams.storage.format_check import read_stamp

_TIMEOUT_S = 86_400


@click.command(cls=Command)
@click.option("--verify", is_flag=True, help="Exit 1 unless the replay gives the live digest.")
@click.option("--until", type=last_moment, help="Fold only the events dated up to this time or day.")
@click.option("--limit", default=20, show_default=True, help="The most differences to list.")
@click.option("--rebuild", is_flag=True, help="Build the tables and index anew, with the current settings.")
@json_option
def command(
    settings: Settings, verify: bool, until: datetime | None, limit: int, rebuild: bool, as_json: bool
) -> int:
    """Fold the journal again, with no model call.

    With other settings, such as `--decay 0.99`, or with `--until`, it shows what would change. Only
    `--rebuild` touches live state.
    """
    from keepworth.streams.hosts import factory

    if rebuild and (until or settings.url):
        raise InvalidError(
            "`--rebuild` takes the whole journal where it lies; leave out `--until` and `--url`."
        )
    tried = _fold_values(settings, settings.model_fields_set)
    if rebuild:
        factory.rebuild(settings)
    else:
        require_store(settings)
    timeout = {} if "timeout_s" in settings.model_fields_set else {"timeout_s": _TIMEOUT_S}
    with connected(settings.model_copy(update=timeout | ({} if rebuild else _live(settings)))) as kw:
        if rebuild:
            flush_with_progress(kw)
        with progress("Replaying"):
            result = kw.replay(until=until, limit=limit, **tried)
    if as_json:
        print_json(result)
    else:
        _print(result, as_is=not (result.settings or until))
    return int(verify and not result.agrees)


def _fold_values(settings: Settings, names: Any) -> dict[str, Any]:
    return settings.model_dump(include=FoldSettings.model_fields.keys() & names)


def _live(settings: Settings) -> dict[str, Any]:
    """The fold's settings that the store was built with: its stamp, or on Kafka those without our flags."""
    if settings.kafka:
        return _fold_values(load_settings(), FoldSettings.model_fields)
    stamp = read_stamp(settings.data / "tables" / "0")
    return {name: stamp[name] for name in FoldSettings.model_fields if name in stamp}


def _print(result: Replayed, *, as_is: bool) -> None:
    if as_is:
        verdict = "agrees with the live store" if result.agrees else f"differs from {result.stored_digest}"
        click.echo(f"Replayed {result.records:,} records; the digest {result.digest} {verdict}.")
    else:
        tried = "".join(f", {name}={value}" for name, value in result.settings.items())
        click.echo(
            f"Replayed {result.records:,} records{tried}: {result.changed:,} memories would change, "
            f"{result.moved:,} of them in status or standing. Live state is untouched."
        )
    if result.differences:
        rows = [(d.tenant, d.bank, d.id, _state(d.live), _state(d.replayed)) for d in result.differences]
        print_table(("TENANT", "BANK", "ID", "LIVE", "REPLAYED"), rows)


def _state(memory: MemoryView | None) -> str:
    if memory is None:
        return "absent"
    return f"{memory.state}, worth {memory.worth:.2f}, lift {memory.lift:+.2f}"
