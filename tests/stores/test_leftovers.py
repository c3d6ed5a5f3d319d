"""What a kill leaves behind, and erasure on a disk with little room."""

import shutil
import tempfile
from types import SimpleNamespace

import pytest

import keepworth
from keepworth.schemas.errors import ConflictError, UnavailableError
from keepworth.schemas.settings import load_settings
from keepworth.streams.hosts.factory import rebuild
from keepworth.streams.storage import scratch
from keepworth.streams.tables.replay import replayed
from tests.support.files import files_holding

SECRET = "Qz7vKp3xW9fj"


def with_free(patch, megabytes):
    patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=int(megabytes * 2**20)))


def test_an_erasure_leaves_nothing_from_a_killed_replay_rebuild_or_vacuum(closed, tmp_path):
    with keepworth.connect(closed) as kw:
        kw.bank("ann").remember(f"I keep {SECRET}.")
        node = kw.transport.node
        with replayed(node.journal, 0, node.journal.end(0), node.settings, data=closed):
            shutil.copytree(closed / "scratch", tmp_path / "as killed")
    shutil.copytree(tmp_path / "as killed", closed / "scratch", dirs_exist_ok=True)
    shutil.copytree(closed / "tables", closed / "trash")
    shutil.copytree(closed / "tables", next(closed.glob("index/vectors*")) / "temp_segments")
    assert {name.partition("/")[0] for name in files_holding(closed, SECRET)} >= {"scratch", "trash"}
    with keepworth.connect(closed) as kw:
        assert kw.bank("ann").erase().complete
    assert files_holding(closed, SECRET) == []


def test_a_rebuild_refuses_a_linked_index_and_the_store_still_opens(closed, tmp_path, expected):
    (closed / "index").symlink_to((closed / "index").rename(tmp_path / "another disk"))
    with pytest.raises(ConflictError, match="is a link"):
        rebuild(load_settings(data=closed))
    with keepworth.connect(closed) as kw:
        assert kw.flush().digest == expected["digest"]


def test_an_erasure_is_not_complete_while_a_replay_holds_the_text(closed):
    with keepworth.connect(closed) as kw:
        with scratch.scratch_folder(closed):
            kw.send([{"type": "erase", "bank": "ann"}])
            with pytest.raises(TimeoutError):
                kw.flush(timeout=0.5)
            assert not kw.bank("ann").erasure().complete
        kw.flush()
        assert kw.bank("ann").erasure().complete


def test_a_node_without_a_folder_removes_only_abandoned_scratch(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with scratch.scratch_folder(None) as used:
        abandoned = shutil.copytree(used.parent, f"{used.parent}-killed")
        with scratch.scratch_folder(None):
            assert used.exists() and not (tmp_path / abandoned).exists()
    assert list(tmp_path.iterdir()) == []


def test_with_no_room_to_copy_an_erasure_waits_and_the_rest_goes_on(closed, monkeypatch):
    with keepworth.connect(closed, timeout_s=10) as kw:
        with monkeypatch.context() as patch:
            with_free(patch, 32.1)
            kw.send([{"type": "erase", "bank": "bo"}])
            kw.bank("ann").add("I am allergic to sesame.")
            kw.flush()
            assert kw.transport.node.progress.wait(lambda _: "a purge needs" in str(kw.status().problems), 60)
            assert "sesame" in kw.bank("ann").recall("sesame").hits[0].text
            assert (kw.bank("bo").memories(), kw.bank("bo").erasure().complete) == ([], False)
        kw.flush()
        assert kw.bank("bo").erasure().complete


def test_with_no_room_at_all_an_erasure_is_refused_and_reads_go_on(closed, monkeypatch):
    with keepworth.connect(closed) as kw:
        with_free(monkeypatch, 0)
        with pytest.raises(UnavailableError, match="nearly full"):
            kw.bank("bo").erase()
        assert kw.bank("bo").recall("club", min_relevance=0).hits
    with pytest.raises(UnavailableError, match="nearly full"):
        keepworth.connect(closed)
