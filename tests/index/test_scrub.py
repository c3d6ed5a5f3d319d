"""The embedded index's scrub: what leaves its files, and what it keeps through writes, splits and kills."""

import os
import signal
import struct
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from keepworth.schemas.errors import UnavailableError
from keepworth.streams.index.base import AnyOf, Point, Search, Sparse
from keepworth.streams.index.edge import shard, shard_set
from keepworth.streams.index.embedded import EdgeIndex
from keepworth.streams.index.layout import point_id
from tests.support.kafka import found_in

DIMENSIONS = 8
BANKS = ["ann", "bo", "cy"]
SLICE = 64


def point(bank, number, version=1):
    """Each part of it is random, so that it can be told from all else in a file."""
    rng = np.random.default_rng([*bank.encode(), number, version])
    dense = rng.normal(size=DIMENSIONS)
    made = Point(point_id(f"{bank}{number}".encode()), f"{bank}.0.t", version, rng.bytes(12).hex(), bank)
    made.time, made.embedded, made.dense = 0.0, rng.bytes(8).hex(), (dense / np.linalg.norm(dense)).tolist()
    made.sparse = Sparse([1, 2 + number], rng.random(2).tolist())
    made.tags, made.ordinals = [rng.bytes(8).hex()], [int(rng.integers(1 << 51, 1 << 52))]
    return made


def traces(folder, points):
    """Which parts of these points are in a file."""
    needles = {
        "body": lambda p: p.body.encode(),
        "dense": lambda p: struct.pack("4f", *p.dense[:4]),
        "weights": lambda p: struct.pack("2f", *p.sparse.values),
        "tag": lambda p: p.tags[0].encode(),
        "ordinal": lambda p: struct.pack("d", p.ordinals[0]),
    }
    parts = {needle(each): part for part, needle in needles.items() for each in points}
    return {parts[found] for found in found_in(folder.rglob("*"), parts)}


def scores(index, banks=BANKS):
    vectors = [np.ones(DIMENSIONS, np.float32), Sparse([1, 3], [1.0, 1.0])]
    searches = [Search(vector, [f"{bank}.0.t"], 1000) for vector in vectors for bank in banks]
    return [dict(found) for found in index.search(searches)]


def shards(folder):
    return {path.name for path in folder.glob("vectors*")}


@pytest.fixture
def folder(tmp_path):
    EdgeIndex.create(tmp_path / "index", DIMENSIONS)
    return tmp_path / "index"


@pytest.fixture
def index(folder, monkeypatch):
    monkeypatch.setattr(shard_set, "_COPIED_AT_ONCE", SLICE)
    with closing(EdgeIndex(folder)) as opened:
        opened.upsert([point(bank, number) for bank in BANKS for number in range(60)])
        opened.sync()
        yield opened


@pytest.mark.parametrize("how", ["deleted", "withdrawn", "overwritten", "erased"])
def test_no_part_of_a_point_is_left(index, folder, how):
    doomed = point("ann", 0)
    assert traces(folder, [doomed]) == {"body", "dense", "weights", "tag", "ordinal"}
    if how == "deleted":
        index.delete([doomed.id])
    elif how == "withdrawn":
        index.upsert([Point(doomed.id, doomed.group, 2, "", "ann")])
    elif how == "overwritten":
        index.upsert([point("ann", 0, version=2)])
    else:
        index.erase("ann", 1)
    before = scores(index)
    index.scrub(["ann"])
    assert traces(folder, [doomed]) == set()
    assert scores(index) == before


def test_only_a_bank_that_lost_vectors_has_its_shard_copied(index, folder):
    index.delete([point("ann", 0).id])
    for version in (1, 2):
        index.upsert([Point(point_id(b"counter"), "bo.0.c", version, "", "bo")])
    first = shards(folder)
    index.scrub(["bo", "cy", "nobody"])
    assert shards(folder) == first
    index.scrub(["ann"])
    second = shards(folder)
    index.scrub(["ann"])
    assert first != second == shards(folder)


def test_a_large_shard_is_split_and_later_scrubs_copy_a_part(index, folder, monkeypatch):
    monkeypatch.setattr(shard_set, "SHARD_POINTS", 70)
    index.delete([point("ann", 0).id])
    before = scores(index)
    index.scrub(["ann"])
    parts = shards(folder)
    assert len(parts) == 3 and scores(index) == before

    late = point("bz", 0)
    index.upsert([late])
    index.erase("bo", 1)
    index.scrub(["bo"])
    assert len(parts & shards(folder)) == 2 and not traces(folder, [point("bo", 5)])
    kept = scores(index)
    index.close()
    with closing(EdgeIndex(folder)) as reopened:
        assert scores(reopened) == kept and list(reopened.vectors([late.id])) == [late.id]
        search = Search(Sparse([1], [1.0]), ["cy.0.t"], 9, conditions=[AnyOf(tags=point("cy", 7).tags)])
        assert [name for name, _ in reopened.search([search])[0]] == [point("cy", 7).id]


def test_writes_during_a_scrub_are_kept_and_the_next_scrub_removes_what_they_dropped(
    index, folder, monkeypatch
):
    monkeypatch.setattr(shard_set, "SHARD_POINTS", 70)
    doomed, seen = [point(bank, number) for bank in ("ann", "cy") for number in range(1, 40)], []

    def between_slices(_):
        if not seen:
            index.delete([each.id for each in doomed[::2]])
            index.upsert([point(each.bank, each.sparse.indices[1] - 2, 2) for each in doomed[1::2]])
            index.upsert([point("bo", number) for number in range(60, 80)])
            seen.append(scores(index))

    monkeypatch.setattr(shard_set.time, "sleep", between_slices)
    index.delete([point("ann", 0).id])
    index.scrub(["ann"])
    assert [scores(index)] == seen and traces(folder, doomed)
    index.scrub(["ann", "cy"])
    assert [scores(index)] == seen and not traces(folder, doomed)


def test_a_full_disk_fails_the_scrub_and_gets_its_room_back(index, folder, monkeypatch):
    index.delete([point("ann", 0).id])
    before, first = scores(index), shards(folder)
    with monkeypatch.context() as patch:
        patch.setattr(shard_set.time, "sleep", lambda _: patch.setattr(shard, "FOR_VECTORS", 1 << 62))
        with pytest.raises(UnavailableError, match="nearly full"):
            index.scrub(["ann"])
    assert shards(folder) == first and scores(index) == before
    index.upsert([point("bo", 99)])
    index.scrub(["ann"])
    assert not traces(folder, [point("ann", 0)])


def scrub_until_killed(folder, step):
    def kill(*_):
        os.kill(os.getpid(), signal.SIGKILL)

    owner, name = {
        "copy": (shard_set.time, "sleep"),
        "commit": (Path, "replace"),
        "close": (shard.Shard, "close"),
    }[step]
    index = EdgeIndex(Path(folder))
    shard_set._COPIED_AT_ONCE = SLICE
    setattr(owner, name, kill)
    index.scrub(["ann"])


@pytest.mark.parametrize("step", ["copy", "commit", "close"])
def test_a_killed_scrub_loses_nothing_and_leaves_no_copy_behind(index, folder, step):
    index.delete([point("ann", 0).id])
    before = scores(index)
    index.close()
    code = f"import sys, {__name__} as test; test.scrub_until_killed(*sys.argv[1:])"
    assert subprocess.run([sys.executable, "-c", code, folder, step]).returncode == -signal.SIGKILL
    assert len(shards(folder)) == 2
    with closing(EdgeIndex(folder)) as reopened:
        assert len(shards(folder)) == 1 and scores(reopened) == before
        reopened.scrub(["ann"])
    assert not traces(folder, [point("ann", 0)])


def test_an_index_of_the_first_release_gains_the_filters_indexes_and_is_scrubbed_without_notes(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "formats" / "format_1.tar.xz") as archive:
        archive.extractall(tmp_path, [each for each in archive if "index/" in each.name], filter="data")
    (folder,) = tmp_path.rglob("index")
    with closing(EdgeIndex(folder)) as index:
        assert any(folder.rglob("*-tags-map")) and any(folder.rglob("*-ordinals-numeric"))
        index.scrub(["erased before the upgrade"])
    assert len(shards(folder) - {"vectors"}) == len(shards(folder)) == 1
