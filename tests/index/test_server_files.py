"""Deleted points leave a Qdrant server's files. KEEPWORTH_TEST_QDRANT must name the server's program."""

import struct
import time
from contextlib import closing

import pytest

from keepworth.streams.index.base import Point, Sparse
from keepworth.streams.index.layout import point_id
from tests.support import qdrant
from tests.support.indexes import open_index
from tests.support.kafka import eventually, found_in

pytestmark = pytest.mark.skipif(not qdrant.IS_PROGRAM, reason="KEEPWORTH_TEST_QDRANT names no program")
# No part of these repeats, so compression leaves each whole where it first occurs.
DELETED, BLANKED, ERASED, KEPT = "Qz7xKw3Vj", "Jf9Zq2Xh6", "Wp4Yk8Gd1", "Mc6Ru2Ls8"
AXES = {DELETED: (0.6, 0.8), BLANKED: (0.28, 0.96), ERASED: (0.352, 0.936), KEPT: (0.5376, 0.8432)}


def point(word, version=1):
    terms, name = Sparse([term_of(word)], [1.5]), point_id(word.encode())
    vectors = {"dense": [*AXES[word], 0.0], "sparse": terms, "embedded": word[::-1], "tags": [word.upper()]}
    return Point(name, "a", version, word, "gone" if word == ERASED else "stays", time=1.0, **vectors)


def term_of(word):
    return int.from_bytes(word.encode()[2:6])


def traces(word):
    """Its text, its hash, its tag, its vector and its keyword."""
    term = term_of(word).to_bytes(4, "little")
    return {word.encode(), word[::-1].encode(), word.upper().encode(), struct.pack("<2f", *AXES[word]), term}


def in_files(index):
    time.sleep(1)
    folder = qdrant.own_server().storage / "collections" / index._collection
    return found_in(folder.rglob("*"), set().union(*map(traces, AXES)))


def test_text_vectors_and_keywords_leave_the_files_at_each_rewrite():
    with closing(open_index(3)) as index:
        index.upsert([point(word) for word in AXES])
        eventually(lambda: in_files(index) == set().union(*map(traces, AXES)), "a flush", 60)
        index.delete([point(DELETED).id], 2)
        index.upsert([Point(point(BLANKED).id, "a", 2, "", withdrawn=True)])
        for left in (traces(KEPT) | traces(ERASED), traces(KEPT)):
            index.scrub([])
            eventually(lambda: index.clean_up(0) or in_files(index) == left, "the rewrite", 90)  # noqa: B023
            index.erase("gone", 1)
        assert index.vectors([point(KEPT).id])[point(KEPT).id][1] == pytest.approx(point(KEPT).dense)
