"""The embedded host: journal, tables and index in one folder, run by one process."""

from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

from keepworth.schemas.errors import DamagedError, UnavailableError
from keepworth.schemas.events import Event, PublicEvent
from keepworth.schemas.settings import Settings
from keepworth.streams.hosts.folder_check import checked_folder, journal_behind
from keepworth.streams.hosts.host import Host
from keepworth.streams.hosts.node import Node
from keepworth.streams.index.base import Index
from keepworth.streams.index.embedded import EdgeIndex
from keepworth.streams.index.progress import Progress
from keepworth.streams.index.stamp import require_index_stamp
from keepworth.streams.journal.base import Journal
from keepworth.streams.journal.rocksdb import RocksJournal
from keepworth.streams.models.embedder import Embedder, open_embedder
from keepworth.streams.stages.fold import FoldStage
from keepworth.streams.stages.intake import IntakeStage
from keepworth.streams.stages.resent import find_resent
from keepworth.streams.stages.runner import Runner
from keepworth.streams.storage.format_check import require_stamp
from keepworth.streams.tables.owned import OwnedPartitions
from keepworth.streams.tables.partition import Partition

SETTLE_S = 2.0
MAX_UNFOLDED_RECORDS = 3_000  # Enough that the fold does not run dry, which would end its shared commit.
_STEP_EVENTS = 100


def open_embedded(settings: Settings) -> Host:
    with ExitStack() as failing:
        resources, runner = failing.enter_context(ExitStack()), Runner()
        resources.enter_context(checked_folder(settings.data, embedded=True))
        embedder = open_embedder(settings)
        require_stamp(settings.data / "journal", {})
        journal = RocksJournal(settings.data / "journal", on_append=partial(_wake_fold, runner))
        resources.callback(journal.close)
        index = resources.enter_context(closing(open_edge(settings.data, embedder)))
        host = assemble(settings, journal, index, embedder, runner, resources)
        host.add_audit()
        runner.start(*(stage.name for stage in runner.stages))
        if host.partitions and not settings.llm_url:
            resources.callback(_settle, host.node, host.partitions[0])
        # What an earlier process acknowledged should be there for the first read.
        host.node.progress.await_all(settings.timeout_s)
        failing.pop_all()
    return host


def assemble(
    settings: Settings,
    journal: Journal,
    index: Index,
    embedder: Embedder,
    runner: Runner,
    resources: ExitStack,
) -> Host:
    """The host with its stages added and not started, so that a simulation can step them itself."""
    generation = require_index_stamp(index, settings, embedder, journal)
    partitions = resources.enter_context(
        closing(OwnedPartitions(settings.data / "tables", settings, generation))
    )

    def require_same_history(partition: Partition) -> None:
        if not partition.matches(lambda position: dict(journal.fetch(0, [position])).get(position)):
            raise journal_behind(settings.data, "it holds another record than the last that was folded")

    partition = partitions.open(0, journal.end(0), require_same_history)
    fold = FoldStage(journal, partition)
    progress = Progress(journal, index, runner.problems)
    intake = IntakeStage(
        journal,
        partial(find_resent, index),
        passive=settings.passive,
        fold_is_behind=lambda: journal.end(0) - fold.reached > MAX_UNFOLDED_RECORDS,
    )
    host = Host(Node(settings, intake, journal, index, embedder, progress), runner, resources)
    host.add_stages(partitions, fold)
    return host


def _wake_fold(runner: Runner, appended: Sequence[Event]) -> None:
    """Nobody waits for the few events of an agent's step, so a busy fold takes several steps' at once."""
    if len(appended) <= _STEP_EVENTS and all(isinstance(e, PublicEvent) and not e.awaited for e in appended):
        runner.nudge(FoldStage.name)
    else:
        runner.wake(FoldStage.name)


def _settle(node: Node, partition: Partition) -> None:
    """The extractive policy is quick, so a short script's turns become memories before it ends."""
    with suppress(UnavailableError, DamagedError):
        for _ in range(2):  # What the first pass relays to a playbook is pending in the second.
            _settle_once(node, partition)


def _settle_once(node: Node, partition: Partition) -> None:
    end = node.journal.end(0)
    node.progress.wait(lambda _: partition.head.position >= end, SETTLE_S)
    waiting = partition.waiting_rows()
    exported = any(bank.pending_exported or bank.relay_exported for bank in waiting)
    if waiting and node.intake.active and not exported:
        (barrier,) = node.journal.barrier()
        node.progress.wait(lambda statuses: statuses[0].settled >= barrier, SETTLE_S)


def open_edge(folder: Path, embedder: Embedder) -> EdgeIndex:
    path = folder / "index"
    if not path.exists():
        EdgeIndex.create(path, embedder.embed(["dimensions"]).shape[1])
    return EdgeIndex(path)
