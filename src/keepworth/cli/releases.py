"""`keepworth releases`."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from keepworth.calls import Call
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
from keepworth.schemas.errors import NotFoundError
from keepworth.schemas.settings import Settings
from keepworth.schemas.stored.releases import BASE

if TYPE_CHECKING:
    from keepworth.calls.releases import Served


@click.group()
def command() -> None:
    """List, promote and roll back the policy's releases."""


@command.command("list", cls=Command)
@page_options("releases", 50)
@json_option
def list_releases(settings: Settings, limit: int, offset: int, as_json: bool) -> None:
    """List the releases, newest first."""
    from keepworth.calls.releases import ListReleases

    with connected(settings) as kw:
        found = kw.call(ListReleases(limit=limit, offset=offset))
    if as_json:
        print_json(found)
        return
    _print_serving(found.serving, as_json)
    if found.releases:
        rows = [
            (
                view.id,
                view.status + (", flagged" if view.erased_banks else ""),
                view.release.stage,
                f"{view.release.created:%Y-%m-%d %H:%M}",
                view.release.parent,
                view.release.verdict.gain,
            )
            for view in found.releases
        ]
        print_table(("ID", "STATUS", "STAGE", "CREATED", "PARENT", "GAIN AT THE GATE"), rows)
    for notice in filter(None, (view.notice for view in found.releases)):
        print_text(notice)
    print_page_note(len(found.releases), offset, found.total)


@command.command(cls=Command)
@click.argument("id", required=False)
@json_option
def show(settings: Settings, id: str | None, as_json: bool) -> None:
    """Show a release, or the live one: its verdict, data, feedback and guideline."""
    from keepworth.calls.releases import ListReleases, ShowRelease
    from keepworth.processors.policy.llm.prompt import FIRST_GUIDELINE

    with connected(settings) as kw:
        name = id or kw.call(ListReleases(limit=0)).serving.live
        view = None if name == BASE else kw.call(ShowRelease(id=name))
    if as_json:
        print_json(view or {"id": BASE, "release": {"guideline": FIRST_GUIDELINE}})
    elif view is None:
        print_text(FIRST_GUIDELINE)
    else:
        release, data = view.release, view.release.data
        lines = [
            f"{view.id}: {view.status}, from {release.parent}",
            release.verdict.reason,
            str(release.verdict),
        ]
        if view.erased_banks:
            lines.append(f"Flagged: {view.erased_banks} of the banks that it learned from have been erased.")
        if release.adapter:
            lines.append(view.notice or f"Adapter {release.adapter} on {release.base_model}.")
        if data:
            lines.append(
                f"{data.episodes:,} episodes, {data.banks:,} banks, {data.first:%F} to {data.last:%F}."
            )
        lines += [f"{name}: {value:.3f}" for name, value in sorted(release.scores.items())]
        lines += [f"Feedback: {pattern}" for pattern in release.feedback]
        print_text("\n\n".join(filter(None, ["\n".join(lines), release.guideline, view.diff])))


@command.command(cls=Command)
@click.argument("id")
@click.option("--share", type=click.FloatRange(0, 1, min_open=True), default=1.0, help="Below 1, a canary.")
@json_option
def promote(settings: Settings, id: str, share: float, as_json: bool) -> None:
    """Serve a release that has beaten the live one at the gate."""
    from keepworth.calls.releases import PromoteRelease

    _change(settings, PromoteRelease(id=id, share=share), as_json)


@command.command(cls=Command)
@click.argument("id", required=False)
@json_option
def rollback(settings: Settings, id: str | None, as_json: bool) -> None:
    """End the canary, or else return to the release before. With an ID, withdraw only that release."""
    from keepworth.calls.releases import RollBackRelease

    _change(settings, RollBackRelease(id=id), as_json)


@command.command(cls=Command)
@json_option
def canary(settings: Settings, as_json: bool) -> None:
    """Compare the canary's live outcomes with those of the other banks."""
    from keepworth.calls.releases import ListReleases
    from keepworth.trainer.data.datasets import read_activity
    from keepworth.trainer.releases.canary import CanaryOutcomes, compare
    from keepworth.trainer.runs.workspace import Store

    with Store(settings).connect() as kw:
        serving = kw.call(ListReleases(limit=0)).serving
        if not serving.canary:
            raise NotFoundError("There is no canary; start one with `keepworth releases promote ID --share`.")
        now = datetime.now(UTC)
        outcomes = CanaryOutcomes(serving, settings, now)
        read_activity(kw, outcomes.add)
    found = compare(outcomes, settings, now)
    if as_json:
        print_json(found)
    else:
        print_text(
            f"{found.canary} has outcomes from {found.canary_banks} banks, against {found.live_banks}."
        )
        print_text(f"Gain in success: {found.gain or 'too few banks to tell'}. Advice: {found.decision}.")


def _change(settings: Settings, call: Call["Served"], as_json: bool) -> None:
    from keepworth.calls.releases import ListReleases

    with connected(settings) as kw:
        before, after = kw.call(ListReleases(limit=0)).serving, kw.call(call)
    _print_serving(after, as_json)
    if before.canary not in (None, after.live, after.canary):
        print_text(f"The canary {before.canary} has ended.", err=True)


def _print_serving(serving: "Served", as_json: bool) -> None:
    if as_json:
        print_json(serving)
        return
    live = "The built-in guideline" if serving.live == BASE else serving.live
    canary = f", and {serving.canary} serves {serving.share:.0%} of banks" if serving.canary else ""
    print_text(f"{live} is live{canary}. {serving.notice}".strip())
