"""`keepworth train`."""

import atexit
import gc
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import click

from keepworth.cli._command import (
    Command,
    json_option,
    print_json,
    print_table,
    print_text,
    progress,
    require_extra,
)
from keepworth.schemas.errors import InvalidError
from keepworth.schemas.settings import Settings

if TYPE_CHECKING:
    from keepworth.trainer.runs.run import RunResult
    from keepworth.trainer.runs.workspace import PublicSet

F = TypeVar("F", bound=Callable[..., Any])
_GRACE_S = 5
_public_option = click.option(
    "--set",
    "public",
    type=(str, click.Path(exists=True, path_type=Path)),
    metavar="SET PATH",
    help="Take episodes from a public set, not the journal.",
)


def _run_options(function: F) -> F:
    promote = click.option("--promote", is_flag=True, help="Serve the release if it passes the gate.")
    return _public_option(promote(json_option(function)))


@click.group()
def command() -> None:
    """Learn a better guideline or adapter from the journal."""
    signal.signal(signal.SIGTERM, _terminate)
    atexit.unregister(gc.freeze)  # Triton, which torch loads, would report all that is frozen as leaked.


def _terminate(*_: object) -> NoReturn:
    """Unwind, to give the claim back. The timer covers an exit that is swallowed, or waits on a model."""
    timer = threading.Timer(_GRACE_S, os._exit, [143])
    timer.daemon = True
    timer.start()
    sys.exit(143)


@command.command(cls=Command)
@_public_option
@click.option("--save", is_flag=True, help="Write the episodes to the training folder, to read them.")
@json_option
def episodes(settings: Settings, public: "PublicSet | None", save: bool, as_json: bool) -> None:
    """Count the episodes that a run would have, by kind and by split, and say what is unusable."""
    from keepworth.streams.models.embedder import open_embedder
    from keepworth.trainer.data import datasets
    from keepworth.trainer.runs.workspace import Store

    store = Store(settings)
    with store.locked(), progress("Reading episodes"):
        dataset = store.dataset(public, open_embedder(settings))
        folder = str(datasets.save(dataset, store.folder)) if save else None
    rounds = len(dataset.demonstrations)
    if as_json:
        splits = {name: {"episodes": count, "banks": banks} for name, count, banks in dataset.sizes()}
        counts = {"episodes": len(dataset.episodes), "splits": splits, "demonstrations": rounds}
        kinds = {name: {"episodes": count, "negatives": failed} for name, count, failed in dataset.kinds()}
        counts |= {"kinds": kinds, "held_out_by": "conversation" if dataset.by_conversation else "bank"}
        print_json(counts | {"unusable": dict(dataset.unusable), "folder": folder})
        return
    print_table(("KIND", "EPISODES", "LOGGED NEGATIVES"), dataset.kinds())
    print_text("")
    print_table(("SPLIT", "EPISODES", "BANKS"), dataset.sizes())
    if dataset.by_conversation:
        print_text(f"\nThere are few banks, so {dataset.units('gate'):,} conversations are held out.")
    print_text(f"\n{rounds:,} logged rounds can serve a warm-up. Unusable: {dataset.unusable.total():,}")
    for reason, count in dataset.unusable.most_common():
        print_text(f"{count:>8,}  {reason}")
    if folder:
        print_text(f"The episodes are in {folder} until the next run.")


@command.command(cls=Command)
@_run_options
def guideline(settings: Settings, **options: Any) -> None:
    """Induce a better guideline (MGI), and put it before the gate. An interrupted run resumes."""
    from keepworth.trainer.runs.commands import train_guideline

    _run(settings, train_guideline, **options)


@command.command(cls=Command)
@_run_options
def policy(settings: Settings, **options: Any) -> None:
    """Train a LoRA adapter (GMPO), and put it before the gate. An interrupted run resumes."""
    _require_gmpo(settings)
    from keepworth.trainer.runs.commands import train_policy

    _run(settings, train_policy, **options)


@command.command(cls=Command)
@click.argument("release", required=False)
@click.option("--guideline", "file", type=click.File(encoding="utf-8", errors="replace"), help="Your own.")
@_run_options
def gate(settings: Settings, release: str | None, file: Any, **options: Any) -> None:
    """Compare an earlier RELEASE, or a guideline from a file, with the live release."""
    from keepworth.trainer.runs.commands import gate_guideline, gate_release

    if bool(release) == bool(file):
        raise InvalidError("Name either a release or a file with --guideline.")
    if release:
        _run(settings, gate_release, release, **options)
    else:
        _run(settings, gate_guideline, file.read(1 << 20), **options)


@command.command(cls=Command)
@click.option("--once", is_flag=True, help="Do what is due now and exit, as a scheduled job would.")
@click.option("--metrics-port", type=click.IntRange(1, 65535), help="Serve Prometheus metrics on --host.")
def watch(settings: Settings, once: bool, metrics_port: int | None) -> None:
    """Keep training as chats and outcomes arrive, and promote what passes the gate and the canary.

    The guideline is always trained, and an adapter too if KEEPWORTH_POLICY_MODEL is set.
    """
    from keepworth.streams import metrics
    from keepworth.trainer.releases.scheduler import Watcher
    from keepworth.trainer.runs.workspace import Store

    if not settings.llm_url:
        raise InvalidError("This needs the policy's model server; set KEEPWORTH_LLM_URL.")
    if settings.policy_model:
        _require_gmpo(settings)
    store = Store(settings)
    exposed = metrics.exposed(settings.host, metrics_port) if metrics_port else nullcontext()
    with store.locked("watching"), exposed:
        watcher = Watcher(store, print_text)
        if once:
            watcher.tick()
        else:
            print_text("Watching the journal.")
            watcher.watch()


@command.command()
@click.option(
    "--data",
    "folder",
    type=click.Path(path_type=Path),
    default="keepworth-train-demo",
    show_default=True,
    help="Where the demo keeps its data.",
)
@click.option("--seed", type=click.IntRange(0, 2**31 - 1), default=0, help="Draws the log and the samples.")
def demo(folder: Path, seed: int) -> int:
    """Train SmolLM2-135M on a made-up log, gate it and promote it. It needs no server, key or GPU."""
    require_extra("train", "trl")
    from keepworth.demo import clear_folder
    from keepworth.trainer.runs.demo import run_demo

    clear_folder(folder)
    return int(not run_demo(folder, seed, print_text))


def _require_gmpo(settings: Settings) -> None:
    require_extra(*(("gpu", "vllm") if settings.policy_sampler_url else ("train", "trl")))


def _run(
    settings: Settings,
    stage: "Callable[..., RunResult]",
    *arguments: str,
    public: "PublicSet | None",
    promote: bool,
    as_json: bool,
) -> None:
    from keepworth.calls.releases import PromoteRelease, ShowRelease
    from keepworth.trainer.runs.workspace import Store

    store = Store(settings)
    with progress("Starting") as show:
        result = stage(store, show, *arguments, public)
    view = result.release
    if view and view.release.verdict.passed and promote:
        store.call(PromoteRelease(id=view.id))
        view = result.release = store.call(ShowRelease(id=view.id))
    if as_json:
        print_json(result)
        return
    print_text(result.summary)
    if view:
        print_text(str(view.release.verdict))
        if view.status == "candidate":
            print_text(f"To serve it: keepworth releases promote {view.id}")
        elif view.status == "live":
            print_text(f"{view.id} is live.")
    print_text(f"Report: {result.report}")
