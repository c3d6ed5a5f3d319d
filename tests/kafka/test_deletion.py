"""Deleted text leaves the workers' files and the broker's, through kills, lost disks and former owners."""

import shutil
import signal
from contextlib import closing
from datetime import UTC, datetime, timedelta

import keepworth
from keepworth.schemas.events import Erase, encode_event
from keepworth.schemas.settings import FoldSettings, load_settings
from keepworth.schemas.stored.tables import BANKS
from keepworth.streams.journal.kafka import KafkaJournal
from keepworth.streams.journal.rewrite_index import Rewrite
from keepworth.streams.kafka.admin import Cluster
from keepworth.streams.kafka.checkpoints import topic_name
from keepworth.streams.tables.partition import Partition
from tests.support import qdrant
from tests.support.kafka import eventually, found_in, live_values
from tests.support.workers import Worker, shared_index

# No part of these repeats, so compression leaves each whole where it first occurs.
MEMORY, CHAT, REFUSED, QUERY = "Qz7xKw3Vj", "Jf9Zq2Xh6", "Wp4Yk8Gd1", "Ht5Bv0Nz3"
EARLY, EXPIRED, ERASED, KEPT = "Lr8Dm1Tc5", "Yg2Pn6Ab4", "Fs3Ei7Uo9", "Mc6Ru2Ls8"
WORDS = {MEMORY, CHAT, REFUSED, QUERY, EARLY, EXPIRED, ERASED, KEPT}


def days_ago(days):
    return datetime.now(UTC) - timedelta(days=days)


def test_every_kind_of_deletion_reaches_files_journal_and_checkpoints(tmp_path, kafka, broker):
    def in_checkpoints():
        values = live_values(journal, topic_name(journal))
        return {word for word in WORDS if any(word.encode() in value for value in values)}

    def in_topics():
        return found_in(broker.logs.glob(f"{kafka['kafka_prefix']}.*/*.log*"), WORDS)

    def lose_the_disk():
        worker.stop(signal.SIGKILL)
        shutil.rmtree(worker.folder)

    with shared_index(tmp_path / "index") as index:
        settings = (
            kafka | index | {"partitions": 1, "kafka_compaction_s": 1, "kafka_session_s": 3, "timeout_s": 120}
        )
        with (
            Worker(tmp_path / "worker", settings) as worker,
            keepworth.connect(**settings) as kw,
            closing(KafkaJournal(Cluster(load_settings(**settings)))) as journal,
        ):
            bank = kw.bank("alice")
            bank.add(f"I live in {KEPT}.", conversation="kept")
            bank.add(f"I work at {CHAT}.", conversation="chat", task="t")
            bank.add(f"I own a {EARLY}.", time=days_ago(100))
            bank.add(f"Is {EXPIRED} open?", time=days_ago(20))
            kw.bank("bob").add(f"I live in {ERASED}.")
            worker.ready()
            bank.remember(f"The code is {MEMORY}.", id="code")
            bank.recall(f"Who is {QUERY}?", task="t")
            kw.send([{"type": "turn", "bank": "alice", "conversation": "chat", "text": [REFUSED]}])
            kw.flush()
            eventually(lambda: in_checkpoints() >= WORDS - {QUERY}, "a checkpoint")
            assert eventually(in_topics, "the segments") == WORDS

            assert bank.delete(memory="code").complete and MEMORY not in in_checkpoints()
            assert bank.delete(conversation="chat").complete and not {CHAT, REFUSED} & in_checkpoints()
            assert kw.bank("bob").erase().complete and ERASED not in in_checkpoints()

            lose_the_disk()  # The next owner restores text that the journal says to delete.
            kw.send([{"type": "delete", "bank": "alice", "before": days_ago(50).isoformat()}])
            assert EARLY in in_checkpoints()
            worker.settings = settings | {"retain_days": 10}
            assert worker.start().ready().checkpoints("restored") == 1
            eventually(lambda: in_checkpoints() == {KEPT}, "the deletion and retention")
            digest = kw.flush().digest
            eventually(lambda: in_topics() == {KEPT}, "compaction")
            assert eventually(lambda: found_in(tmp_path.rglob("*"), WORDS), "the files") == {KEPT}
            if qdrant.IS_PROGRAM:
                files = qdrant.own_server().storage / "collections" / index["qdrant_collection"]
                eventually(lambda: found_in(files.rglob("*"), WORDS) == {KEPT}, "the server's rewrite")
            assert [memory.text for memory in bank.memories()] == [f"I live in {KEPT}."]
            assert kw.replay().agrees and kw.flush().digest == digest
            assert worker.log.read_text() == ""


def test_text_that_a_former_owner_writes_back_is_purged_again(tmp_path, kafka):
    def texts():
        return {at: value for some, _ in former.read(0, 0, former.end(0)) for at, value in some}

    kafka["partitions"] = 1
    with (
        keepworth.connect(tmp_path, **kafka) as kw,
        closing(KafkaJournal(Cluster(load_settings(**kafka)))) as former,
    ):
        kw.bank("alice").add(f"I work at {CHAT}.", conversation="chat")
        kw.flush()
        stale = {at: value for at, value in texts().items() if CHAT.encode() in value}
        assert stale and kw.bank("alice").delete(conversation="chat").complete
        former.rewrite(0, stale)
        kw.flush()
        assert not any(CHAT.encode() in value for value in texts().values())
        assert kw.replay().agrees


def test_a_rewrite_in_a_bank_that_was_later_erased_leaves_the_erasure_in_force(tmp_path):
    """A fold from the start can meet such a rewrite when the bank's own records are already gone."""
    erase = Erase(tenant="t", bank="b", id="e", time=days_ago(0))
    with closing(Partition(tmp_path, 0, FoldSettings())) as partition:
        partition.apply([], 1)
        partition.apply([], 2, suspect=[Rewrite(2, 1, removes=False, bank=erase.key, writer=b"")])
        partition.apply([(3, encode_event(erase))], 3)
        assert partition.get(BANKS, erase.key).epoch == 1
