"""A checkpoint restores exactly what was saved, or nothing, whoever else writes and wherever a save stops."""

from contextlib import ExitStack, closing
from itertools import count

import msgspec
import pytest

from keepworth.schemas.errors import UnavailableError
from keepworth.schemas.events import Delete, Turn
from keepworth.schemas.settings import FoldSettings, load_settings
from keepworth.schemas.stored.tables import PURGES, TURNS
from keepworth.streams.journal.kafka import KafkaJournal
from keepworth.streams.kafka import checkpoints
from keepworth.streams.kafka.admin import Cluster
from keepworth.streams.kafka.checkpoint_topic import MANIFEST, CheckpointLog
from keepworth.streams.kafka.checkpoints import CheckpointStage
from keepworth.streams.kafka.config import Part
from keepworth.streams.tables.owned import OwnedPartitions
from tests.support.folding import catch_up
from tests.support.kafka import live_values

STAMP = {"index": "one"}
SAID = "Jf9Zq2Xh6"


class Owner:
    """A worker's tables and checkpoints of one partition, stepped by hand."""

    def __init__(self, folder, journal, stamp):
        folder.mkdir(parents=True)
        self.journal, self.partitions = journal, OwnedPartitions(folder, FoldSettings(), "one")
        self.stage = CheckpointStage(self.partitions, journal, stamp)
        self.take()

    def take(self):
        self.stage.restore(0)
        self.partition = self.partitions.open(0, 0)

    def fold(self, *events):
        self.journal.append(events)
        catch_up(self.partition, self.journal)
        return self.partition.head

    def save(self):
        self.stage.replace(self.partition)

    def delete(self):
        self.fold(delete := Delete(tenant="t", bank="b", id="d", conversation="c"))
        self.partition.scrub([delete.key])
        self.save()
        self.partition.finish_purges(list(self.partition.scan(PURGES)), self.partition.head.position)


def turn(name, text="Hello there."):
    return Turn(tenant="t", bank="b", id=name, text=text, conversation="c")


@pytest.fixture
def journal(kafka):
    with closing(KafkaJournal(Cluster(load_settings(**kafka | {"partitions": 1})))) as opened:
        yield opened


@pytest.fixture
def owner(tmp_path, journal):
    def new(stamp=STAMP):
        made = Owner(tmp_path / str(next(names)) / "tables", journal, stamp)
        stack.callback(made.partitions.close)
        return made

    names = count()
    with ExitStack() as stack:
        yield new


def holds(journal, text):
    return any(text.encode() in value for value in live_values(journal, checkpoints.topic_name(journal)))


def test_a_new_owner_gets_the_rows_the_outbox_and_the_unfinished_purges(owner):
    old = owner()
    head = old.fold(turn("1"), turn("2"), Delete(tenant="t", bank="b", id="d", memory="1"))
    old.save()
    new = owner().partition
    assert (new.head, new.scanned_digest()) == (head, head.digest)
    assert list(new.scan(TURNS)) == list(old.partition.scan(TURNS))
    assert new.awaits_purge and new.outbox.text.take("t") == old.partition.outbox.text.take("t")
    assert owner({"index": "another"}).partition.head.position == 0


def test_only_tables_that_are_far_behind_give_way(owner, monkeypatch):
    slow, ahead = owner(), owner()
    kept, saved = slow.fold(turn("1")), ahead.fold(turn("2"), turn("3"))
    ahead.save()
    for far, expected in ((3, kept), (2, saved)):
        monkeypatch.setattr(checkpoints, "FAR_BEHIND_RECORDS", far)
        slow.partitions.close()
        slow.take()
        assert slow.partition.head == expected


def test_a_save_that_stops_at_any_write_leaves_a_whole_checkpoint(owner, journal, monkeypatch):
    writer, send = owner(), journal.send
    heads = [writer.fold(turn("first"))]
    writer.save()
    for allowed in count():
        heads.append(writer.fold(turn(str(allowed))))
        left = iter(range(allowed))

        def failing(records, left=left):
            if next(left, None) is None:
                raise UnavailableError("Killed.")
            return send(records)

        with monkeypatch.context() as patch:
            patch.setattr(journal, "send", failing)
            try:
                writer.save()
                break
            except UnavailableError:
                pass
        restored = owner().partition
        assert restored.head in heads and restored.scanned_digest() == restored.head.digest
    assert allowed >= 3 and owner().partition.head == heads[-1]


def test_a_checkpoint_that_lacks_a_chunk_is_not_restored(owner, journal, caplog):
    writer, part = owner(), Part(checkpoints.topic_name(journal), 0)
    writer.fold(turn("1"))
    writer.save()
    manifest = CheckpointLog(journal, part).manifest()
    chunk = next(chunks for chunks in manifest.files.values() if chunks)[0]
    chunk.position = journal.cluster.ends([part])[part]
    journal.send([(*part, MANIFEST, msgspec.msgpack.encode(manifest))])
    assert owner().partition.head.position == 0 and "not whole" in caplog.text


def test_the_owner_clears_away_what_a_former_owner_writes_late(owner, journal):
    frozen = owner()
    frozen.fold(turn("1", SAID))
    frozen.save()
    current = owner()
    assert holds(journal, SAID)
    current.delete()
    assert not holds(journal, SAID)

    frozen.save()
    assert holds(journal, SAID)
    current.stage.step()
    assert not holds(journal, SAID)
    assert owner().partition.head == current.partition.head


def test_an_owner_that_is_catching_up_on_a_deletion_does_not_save_the_text_again(owner, journal):
    stale, current = owner(), owner()
    stale.fold(turn("1", SAID))
    stale.save()
    current.delete()
    stale.fold()
    stale.stage.step()
    assert not holds(journal, SAID)


def test_while_uploads_are_paused_a_purge_withdraws_the_checkpoint(owner, journal, monkeypatch):
    monkeypatch.setattr(checkpoints, "UPLOAD_BYTES_PER_S", 1)
    writer = owner()
    writer.fold(turn("1", SAID))
    writer.save()
    assert holds(journal, SAID)
    writer.delete()
    assert not holds(journal, SAID) and owner().partition.head.position == 0


def test_a_node_that_keeps_no_checkpoints_removes_those_of_others(owner, journal):
    writer = owner()
    writer.fold(turn("1"))
    writer.save()
    owner(None).save()
    assert live_values(journal, checkpoints.topic_name(journal)) == []
