"""The Kafka hosts: a stateless API node, a worker, and the single node that is both."""

from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING, cast
from uuid import uuid4

from keepworth.schemas.errors import ConflictError, UnavailableError
from keepworth.schemas.events import FORMAT
from keepworth.schemas.settings import Settings, fold_fingerprint
from keepworth.schemas.settings.kafka import KafkaSettings
from keepworth.streams.failures import log
from keepworth.streams.hosts.embedded import open_edge
from keepworth.streams.hosts.folder_check import checked_folder
from keepworth.streams.hosts.host import Host
from keepworth.streams.hosts.index_health import Condition
from keepworth.streams.hosts.node import Node
from keepworth.streams.hosts.shared_index import SharedIndex, SharedProgress, open_shared_index
from keepworth.streams.index.base import Index, RemoteIndex
from keepworth.streams.index.stamp import require_index_stamp
from keepworth.streams.journal.kafka import KafkaJournal
from keepworth.streams.kafka.admin import Cluster
from keepworth.streams.kafka.assignment import Follower
from keepworth.streams.kafka.batch_consumer import FOLD_PACE, INTAKE_PACE, Pace, Tail
from keepworth.streams.kafka.checkpoints import CHECK_EVERY_S, CheckpointStage, topic_name
from keepworth.streams.kafka.config import Part
from keepworth.streams.kafka.intake_source import IntakeSource
from keepworth.streams.kafka.intake_topics import IntakeTopics
from keepworth.streams.kafka.journal_source import JournalSource
from keepworth.streams.kafka.progress import KafkaProgress
from keepworth.streams.models.embedder import Embedder, open_embedder
from keepworth.streams.stages.intake import IntakeStage
from keepworth.streams.stages.resent import BoundedLookup
from keepworth.streams.stages.runner import Runner
from keepworth.streams.storage.format_check import read_stamp, require_stamp
from keepworth.streams.storage.scratch import discard, remove_abandoned
from keepworth.streams.tables.owned import OwnedPartitions
from keepworth.streams.tables.partition import Partition

if TYPE_CHECKING:
    from keepworth.streams.hosts.faust_app import FaustApp

UPKEEP_S, WATCH_S = 5.0, 1.0
MAX_UNFOLDED_RECORDS = 1_500


class KafkaHost(Host):
    """Workers with a Qdrant server share the partitions. One with Edge has its own index, and takes all."""

    def __init__(
        self,
        settings: Settings,
        journal: KafkaJournal,
        index: Index,
        embedder: Embedder,
        resources: ExitStack,
        *,
        works: bool,
    ) -> None:
        runner, resent = Runner(), BoundedLookup(index)
        intake = IntakeStage(
            journal,
            resent,
            passive=settings.passive,
            fold_is_behind=self._fold_is_behind,
            append_briefly=journal.append_briefly,
        )
        self.topics = resources.enter_context(closing(IntakeTopics(journal)))
        self._journal = journal
        self._generation = require_index_stamp(index, settings, embedder, journal)
        self._faust: FaustApp | None = None
        self._checkpoints: CheckpointStage | None = None
        self._shared: SharedIndex | None = None
        problems = runner.problems if works else None
        self.progress: KafkaProgress
        if settings.qdrant:
            shared = SharedIndex(settings, journal, cast(RemoteIndex, index), embedder)
            resources.callback(shared.close)
            shared.load_floors()
            self._shared, self._generation = shared, shared.heal() if works else self._generation
            self.progress = SharedProgress(journal, index, problems, self.topics, shared.health)
            index = shared.checked
        else:
            self.progress = KafkaProgress(journal, index, problems, self.topics)
        read = self._shared.checked.read if self._shared else None
        node = Node(settings, intake, journal, index, embedder, self.progress, read)
        super().__init__(node, runner, resources)
        resources.callback(runner.stop)
        if works:
            self._work()
        elif self._shared:
            runner.every(WATCH_S, "index", self._shared.health.look)
        runner.every(UPKEEP_S, "upkeep", self._keep_up)

    def require_ready(self) -> None:
        self.progress.require_no_conflict()
        if self._faust:
            self._faust.require_ready()
        super().require_ready()

    def index_is_whole(self) -> bool:
        return self._shared is None or self._shared.health.condition is Condition.WHOLE

    def record_progress(self) -> None:
        if self._shared:
            self._shared.save_floors(partition.number for partition in self.partitions or ())

    def replace_checkpoint(self, partition: Partition) -> None:
        if self._shared:  # From here on, every node refuses a copy of the index from before the deletion.
            number, deleted = partition.number, partition.withdrawn_position
            if not self.progress.wait(lambda statuses: statuses[number].position >= deleted, UPKEEP_S):
                raise UnavailableError("A purge is waiting for the index to catch up.")
            self.record_progress()
        if self._checkpoints:
            self._checkpoints.replace(partition)

    def _fold_is_behind(self) -> bool:
        """In our own partitions, since we cannot tell how far another worker's fold has come."""
        written, ours = self._journal.written, self.partitions.ready() if self.partitions else ()
        unfolded = (max(each.behind, written.get(each.number, 0) - each.head.position) for each in ours)
        return sum(unfolded) > MAX_UNFOLDED_RECORDS

    def _work(self) -> None:
        from keepworth.streams.hosts.faust_app import FaustApp  # An API node has no use for Faust.

        settings, journal, partitions = self.node.settings, self._journal, self._adopt_tables()
        source = IntakeSource(settings, self.node.intake, journal, self.topics)
        intake = Follower("intake", source, self._open_tail(INTAKE_PACE))
        self._checkpoints = checkpoints = self._open_checkpoints(partitions)
        restore = checkpoints.restore if checkpoints else lambda _: None
        fold = Follower(
            "fold", JournalSource(partitions, journal, self.progress, restore), self._open_tail(FOLD_PACE)
        )
        self.runner.add(intake, idle_s=0)
        self.add_stages(partitions, fold, fold_idle_s=0)
        self.add_audit()
        if checkpoints:
            self.runner.add(checkpoints, idle_s=CHECK_EVERY_S)
        if shared := self._shared:
            group = workers_group(settings)
            self.runner.every(WATCH_S, "index", lambda: self._fill(shared.heal(), partitions, fold))
            self.runner.every(WATCH_S, "floors", self.record_progress)
            self.runner.every(UPKEEP_S, "clean-up", lambda: shared.clean_up(p.number for p in partitions))
        else:  # A group of one, with a new name, never waits for the session of a process that died.
            group = f"{settings.kafka_prefix}.node-{uuid4().hex[:12]}"
            intake.assign(self.topics.parts)
            fold.assign([Part(journal.topic, number) for number in range(journal.partitions)])
            fold.take_up()  # Tables that do not fit the journal are refused now.
        topics = [*self.topics.by_name, journal.topic]
        self._faust = self.resources.enter_context(
            closing(FaustApp(settings, group, topics, self.runner, [intake, fold]))
        )
        self.resources.callback(self._hand_over, source, intake, fold)

    def _open_tail(self, pace: Pace) -> Tail:
        return self.resources.enter_context(closing(Tail(self.node.settings, pace)))

    def _fill(self, generation: str, partitions: OwnedPartitions, fold: Follower) -> None:
        """Another index is filled as after a restart: the journal is folded into new tables."""
        if generation != self._generation:
            log.warning("The index is new, so this worker fills it from the journal.")
            self._generation = partitions.generation = generation
            if self._checkpoints:
                self._checkpoints.stamp = self._checkpoint_stamp()
            fold.reopen()

    def _checkpoint_stamp(self) -> dict[str, object]:
        stamp = {"format": FORMAT, "journal": self._journal.identity, "index": self._generation}
        return stamp | fold_fingerprint(self.node.settings)

    def _adopt_tables(self) -> OwnedPartitions:
        """The index's stamp names the journal and the settings, so tables for another index are stale."""
        settings = self.node.settings
        tables, stamp = settings.data / "tables", {"kafka_index": self._generation}
        if read_stamp(tables) != stamp:
            discard(tables, settings.data)
        require_stamp(tables, stamp)
        return self.resources.enter_context(closing(OwnedPartitions(tables, settings, self._generation)))

    def _open_checkpoints(self, partitions: OwnedPartitions) -> CheckpointStage | None:
        """A single node's index is lost with its tables, so it only removes those of earlier workers."""
        settings, journal = self.node.settings, self._journal
        if settings.qdrant:
            return CheckpointStage(partitions, journal, self._checkpoint_stamp())
        if journal.cluster.describe(topic_name(journal)):
            return CheckpointStage(partitions, journal, None)
        return None

    def _hand_over(self, source: IntakeSource, *followers: Follower) -> None:
        """Finish the batches in hand and commit before leaving the group, so that nothing is repeated."""
        self.runner.stop(*(follower.name for follower in followers))
        for follower in followers:
            follower.stop_reading()
        with suppress(UnavailableError):
            source.commit()

    def _keep_up(self) -> None:
        node = self.node
        with self.progress.checking():
            require_index_stamp(node.unchecked_index, node.settings, node.embedder, node.journal)
            self.progress.require_index_within_journal()
        self.seed_baselines()
        if self._shared:
            self._shared.load_floors()


def open_kafka(settings: Settings, *, works: bool) -> KafkaHost:
    """Without a Qdrant server the index is in the folder, so the node must do the work itself."""
    works = works or not settings.qdrant
    with ExitStack() as failing:
        resources = failing.enter_context(ExitStack())
        if works:
            resources.enter_context(checked_folder(settings.data, embedded=False))
        else:
            remove_abandoned()
        cluster = Cluster(settings)
        if not settings.qdrant and cluster.has_members(workers_group(settings)):
            raise ConflictError(
                "Workers serve this journal from a Qdrant server; set KEEPWORTH_QDRANT to it."
            )
        journal = resources.enter_context(closing(KafkaJournal(cluster)))
        embedder = open_embedder(settings)
        index = resources.enter_context(closing(_open_index(settings, embedder)))
        host = KafkaHost(settings, journal, index, embedder, resources, works=works)
        # What Kafka acknowledged before this folder opened should be there for the first read.
        if not settings.qdrant and not host.progress.catch_up(settings.timeout_s):
            log.warning("This folder is still catching up with Kafka; reads are incomplete until a flush.")
        failing.pop_all()
    return host


def drop_shared_index(settings: KafkaSettings) -> None:
    """Each worker then finds a new index, discards its tables and folds the journal again."""
    from keepworth.streams.index.qdrant_server import drop_server_index

    if Cluster(settings).has_members(workers_group(settings)):
        raise ConflictError("Workers are still running; stop them all before a rebuild.")
    drop_server_index(settings)
    log.warning("The index is dropped. Start the workers with the new settings, and they will rebuild it.")


def _open_index(settings: Settings, embedder: Embedder) -> Index:
    return open_shared_index(settings, embedder) if settings.qdrant else open_edge(settings.data, embedder)


def workers_group(settings: KafkaSettings) -> str:
    return f"{settings.kafka_prefix}.workers"
