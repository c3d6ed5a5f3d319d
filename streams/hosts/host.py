"""What every host has: a node, a runner, and the wiring of the stages that follow the fold."""

from contextlib import ExitStack, closing, suppress
from functools import partial

from keepworth.processors.fold.dispatch import document_name
from keepworth.schemas.bank_keys import bank_key, partition_of
from keepworth.schemas.errors import DamagedError, UnavailableError
from keepworth.schemas.events import Edit
from keepworth.schemas.settings import Settings
from keepworth.schemas.stored.instructions import INSTRUCTIONS_NAME, INSTRUCTIONS_SHELF, Instructions
from keepworth.schemas.stored.tables import DOCUMENTS
from keepworth.streams.hosts.node import Node
from keepworth.streams.index import listings, releases
from keepworth.streams.index.bank_reader import BankReader
from keepworth.streams.index.base import Index
from keepworth.streams.index.neighbours import name_similar
from keepworth.streams.models.embedder import Embedder
from keepworth.streams.policies.base import Policy
from keepworth.streams.policies.extractive import ExtractivePolicy
from keepworth.streams.policies.forgetting import ForgettingPolicy
from keepworth.streams.policies.teacher import Teacher
from keepworth.streams.stages.audit import AUDIT_EVERY_S, AuditStage
from keepworth.streams.stages.base import Stage
from keepworth.streams.stages.evolver import Evolver
from keepworth.streams.stages.projector import SYNC_EVERY_S, CounterProjector, IndexSync, TextProjector
from keepworth.streams.stages.purge import PurgeStage
from keepworth.streams.stages.relay import RelayStage
from keepworth.streams.stages.retention import CHECK_EVERY_S, RetentionStage
from keepworth.streams.stages.runner import Runner
from keepworth.streams.tables.owned import OwnedPartitions
from keepworth.streams.tables.partition import Partition

FOLD_GATHER_S = 0.1


class Host:
    """It owns a node's stores and threads. `partitions` is None on an API node, which runs no stages."""

    def __init__(self, node: Node, runner: Runner, resources: ExitStack) -> None:
        self.node, self.runner, self.resources = node, runner, resources
        self.partitions: OwnedPartitions | None = None
        self.seed_baselines()

    def add_stages(self, partitions: OwnedPartitions, fold: Stage, fold_idle_s: float = 1.0) -> None:
        """Who wakes whom. Nothing runs until the runner starts these, or Faust serves them."""
        node, runner, self.partitions = self.node, self.runner, partitions
        journal, index, embedder = node.journal, node.unchecked_index, node.embedder
        evolver = self._evolver(partitions)
        text = TextProjector(partitions, index, embedder)
        counters = CounterProjector(
            partitions, index, embedder, node.progress, has_model=bool(node.settings.llm_url)
        )
        writers = [text.finish_write, counters.finish_write]
        purge = PurgeStage(
            partitions, journal, index, node.progress, node.settings.data, writers, self.replace_checkpoint
        )
        sync = IndexSync(partitions, index, self.record_progress)
        relay = RelayStage(
            partitions, journal, active=lambda: node.intake.active, for_model=bool(node.settings.llm_url)
        )

        followers = [counters.name, text.name, evolver.name, relay.name, purge.name]
        runner.add(fold, wakes=followers, idle_s=fold_idle_s, gather_s=FOLD_GATHER_S)
        runner.add(relay, when=lambda: any(each.has_relays for each in partitions))
        runner.add(
            evolver,
            when=lambda: any(each.has_pending_turns for each in partitions),
            idle_s=0.25,
            notices=lambda: evolver.problems,
        )
        # The counters' stage publishes everyone's progress.
        runner.add(text, wakes=[counters.name], when=lambda: any(each.outbox.text for each in partitions))
        runner.add(purge, wakes=[counters.name], when=lambda: any(each.awaits_purge for each in partitions))
        runner.add(counters, wakes=[purge.name])
        if node.settings.retain_days:
            runner.add(RetentionStage(partitions, journal, node.settings.retain_days), idle_s=CHECK_EVERY_S)
        runner.add(sync, idle_s=SYNC_EVERY_S)
        self.resources.callback(_last_sync, sync)
        self.resources.callback(runner.stop)

    def add_audit(self) -> None:
        """Keep checking the tables, and whichever other stores lie in the folder."""
        audit = AuditStage([self.node.journal, self.node.unchecked_index], self.partitions or ())
        self.runner.add(audit, idle_s=AUDIT_EVERY_S, notices=lambda: audit.problems)

    def replace_checkpoint(self, partition: Partition) -> None:
        """Part of a purge, for a host that keeps copies of the tables."""

    def record_progress(self) -> None:
        """Part of a sync, for a host whose index can be rolled back while it is away."""

    def index_is_whole(self) -> bool:
        """The policy searches the index for what a turn repeats or outdates, so it waits for this."""
        return True

    def seed_baselines(self) -> None:
        """Another node's intake sees outcomes that ours does not, and the tables see them all."""
        self.node.intake.seed_baselines(listings.totals(self.node.unchecked_index))

    def export_metrics(self) -> None:
        """Add the store's metrics to the registry until the host closes."""
        from keepworth.streams.monitoring.collector import monitored

        node = self.node
        self.resources.enter_context(
            monitored(node.settings, self.runner, node.progress, node.unchecked_index, self.partitions)
        )

    def require_ready(self) -> None:
        """Raise unless the index and the journal answer and our partitions have caught up."""
        self.node.progress.statuses()
        self.node.journal.end(0)
        if not all(partition.caught_up for partition in self.partitions or ()):
            raise UnavailableError("The tables are still catching up with the journal.")

    def close(self) -> None:
        self.resources.close()

    def _evolver(self, partitions: OwnedPartitions) -> Evolver:
        node, index = self.node, self.node.unchecked_index
        policy = self.resources.enter_context(closing(open_policy(node.settings, index, node.embedder)))

        def add_neighbours(tenant: str, bank: bytes, edits: list[Edit]) -> None:
            name_similar(edits, BankReader(index, tenant, bank), node.embedder)

        return Evolver(
            node.settings,
            partitions,
            node.journal,
            policy,
            self.resources.enter_context(closing(Teacher(node.settings, index, node.embedder))),
            offload=lambda call: self.runner.offload(Evolver.name, call),
            instructions=partial(_instructions, node, partitions),
            active=lambda: node.intake.active and self.index_is_whole(),
            annotate=add_neighbours if node.settings.cold_start == "similar" else None,
        )


def open_policy(settings: Settings, index: Index, embedder: Embedder) -> Policy:
    if not settings.llm_url:
        return ForgettingPolicy(ExtractivePolicy(index, embedder), index, embedder)
    from keepworth.streams.policies.llm import LlmPolicy  # Spares the default the import of httpx.

    policy = LlmPolicy(settings.llm_url, settings, settings.adapter_root, index, embedder)
    return ForgettingPolicy(policy, index, embedder)


def _instructions(node: Node, partitions: OwnedPartitions, tenant: str) -> Instructions:
    """From the tables if they are here, since an index that is being rebuilt may not have them yet."""
    key = bank_key(tenant, "")
    for partition in partitions.ready():
        if partition.number == partition_of(key, node.journal.partitions):
            row = partition.get(DOCUMENTS, key, document_name(INSTRUCTIONS_SHELF, INSTRUCTIONS_NAME))
            return releases.as_instructions(row.body if row else None)
    return releases.instructions(node.unchecked_index, tenant)


def _last_sync(sync: IndexSync) -> None:
    with suppress(UnavailableError, DamagedError):  # What is not synced stays in the outbox.
        sync.step()
