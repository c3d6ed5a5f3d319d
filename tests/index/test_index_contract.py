"""What every index must do. KEEPWORTH_TEST_QDRANT names a server to run it on, in place of local mode."""

from contextlib import closing
from datetime import UTC, datetime, timedelta
from math import log
from uuid import uuid4

import numpy as np
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from keepworth.schemas.stored.rows import Memory
from keepworth.schemas.where import matches
from keepworth.streams.index import filter_terms
from keepworth.streams.index.base import AnyOf, Point, Search, Sparse
from keepworth.streams.index.embedded import EdgeIndex
from keepworth.streams.index.layout import point_id
from keepworth.streams.index.qdrant_server import _Limits
from tests.support.indexes import open_index

pytestmark = pytest.mark.filterwarnings("ignore:Payload indexes have no effect", "ignore:Local mode performs")
EAST, NORTH = [1.0, 0.0, 0.0], [0.0, 1.0, 0.0]
NOON = datetime(2027, 1, 31, 12, tzinfo=UTC)


@pytest.fixture(params=["edge", "server"])
def index(request, tmp_path):
    if request.param == "edge":
        EdgeIndex.create(tmp_path / "index", 3)
        opened = EdgeIndex(tmp_path / "index")
    else:
        opened = open_index(3)
    with closing(opened):
        yield opened


def id_of(name):
    return point_id(str(name).encode())


def row(name, *, group="a", version=1, body=None, **more):
    return Point(id_of(name), group, version, str(name) if body is None else body, **more)


def passage(name, dense=EAST, terms=None, *, time=0.0, **more):
    terms = {1: 1.0} if terms is None else terms
    sparse = Sparse(list(terms), list(terms.values()))
    return row(name, time=time, embedded=f"hash-{name}", dense=dense, sparse=sparse, **more)


def described(name, **fields):
    memory = Memory(str(name), "", "facts", NOON, NOON, **fields)
    return passage(name, tags=filter_terms.tags_of(memory), ordinals=filter_terms.ordinals_of(memory))


def find(index, vector=EAST, groups=("a",), limit=10, **bounds):
    vector = vector if isinstance(vector, Sparse) else np.array(vector, np.float32)
    (found,) = index.search([Search(vector, groups, limit, **bounds)])
    bodies = index.fetch([point for point, _ in found])
    return {bodies[point][1]: score for point, score in found}


def listed(index, group="a", page=100):
    bodies, after = index.scroll(group, page)
    while after is not None:
        more, after = index.scroll(group, page, after)
        assert len(more) <= page
        bodies += more
    return sorted(bodies)


def test_a_write_is_visible_on_return_with_its_body_untouched(index):
    body = '{"text": "Grüße, 你好 \\u0000 \'quoted\'"}\n'
    index.upsert([row("one", body=body, epoch=3)])
    assert index.fetch([id_of("one"), id_of("absent")]) == {id_of("one"): (3, body)}


def test_empty_requests_do_nothing(index):
    index.upsert([])
    index.delete([])
    index.delete([id_of("absent")])
    index.erase("nobody", 1)
    index.scrub(["nobody"])
    index.sync()
    assert (index.fetch([]), index.vectors([]), index.search([])) == ({}, {}, [])
    assert index.scroll("a", 10) == ([], None)
    assert find(index) == find(index, Sparse([1], [1.0])) == {}


def test_a_stale_writer_changes_neither_body_nor_vectors(index):
    index.upsert([passage("one", NORTH, version=5, body="new")])
    index.upsert([passage("one", EAST, version=4, body="old"), row("two", version=4)])
    assert listed(index) == ["new", "two"]
    assert index.vectors([id_of("one")])[id_of("one")][1] == pytest.approx(NORTH)


def test_a_stale_deletion_leaves_a_later_point(index):
    index.upsert([passage("later", version=5), passage("same", version=4), row("earlier", version=3)])
    index.delete([id_of("later"), id_of("same"), id_of("earlier")], 4)
    assert listed(index) == list(find(index)) == list(find(index, Sparse([1], [1.0]))) == ["later"]
    assert index.fetch([id_of("same"), id_of("earlier")]) == index.vectors([id_of("same")]) == {}


def test_a_stale_writer_cannot_bring_a_deleted_point_back_to_a_server():
    with closing(open_index(3)) as index:
        index.delete([id_of("one"), id_of("two")], 4)
        index.clean_up(60)
        index.upsert([passage("one", version=3), passage("two", version=4)])
        assert listed(index) == list(find(index)) == ["two"]


@pytest.mark.parametrize("limits", [_Limits(), _Limits(5, 1_000), _Limits(2, 7), _Limits(1, 2)])
def test_reading_together_gives_what_separate_requests_do(limits):
    start, vector = 1_800_000_000.000001, np.array(EAST, np.float32)
    points = [
        passage(n, [1.0, n / 7, 0.0], {1: n + 1.0}, group="ab"[n % 2], time=start + n, tags=[f"t{n % 3}"])
        for n in range(12)
    ]
    searches = [Search(vector, ["a"], 2), Search(vector, ["b"], 3), Search(Sparse([1], [1.0]), ["a", "b"], 3)]
    searches += [Search(vector, ["a", "b"], 9, start + 3, start + 8), Search(vector, ["c"], 2)]
    searches += [Search(vector, ["a", "b"], 2, without=["hash-2"], conditions=[AnyOf(tags=["t2"])])]
    with closing(open_index(3)) as index:
        index.upsert([*points, row("asked"), row("beside", links=[id_of("asked")]), row("deleted")])
        index.delete([id_of("deleted")], 1)
        expected, index._limits = index.search(searches), limits
        ids = [id_of("asked"), id_of("absent"), id_of("deleted")]
        for at, wanted in enumerate(expected):
            listings, found = index.read(searches[at:], ids, ids)
            assert list(dict(listings[0])) == list(dict(wanted))
            assert found.keys() & ids == {id_of("asked")} and found == index.fetch(list(found))
        if limits.results >= 1_000:
            listings, found = index.read(searches, ids, ids)
            assert list(map(dict, listings)) == [pytest.approx(dict(each)) for each in expected]
            assert found.keys() >= {id_of("beside"), *(point for each in expected for point, _ in each)}


def test_versions_as_large_as_a_stamps_are_told_apart(index):
    earliest = -1_800_000_000_000_000
    for version in (earliest - 1, earliest, earliest - 1):
        index.upsert([row("stamp", version=version, body=str(version))])
    assert listed(index) == [str(earliest)]


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.dictionaries(st.integers(0, 3), st.none() | st.integers(0, 4)), max_size=6))
def test_any_writes_leave_the_last_of_the_highest_version(index, batches):
    group, model = uuid4().hex, {}
    for turn, batch in enumerate(batches):
        writes = {name: version for name, version in batch.items() if version is not None}
        index.upsert([row((group, n), group=group, version=v, body=f"{n}@{turn}") for n, v in writes.items()])
        index.delete([id_of((group, name)) for name in batch.keys() - writes.keys()])
        for name, version in batch.items():
            if version is None:
                model.pop(name, None)
            elif version >= model.get(name, (0,))[0]:
                model[name] = version, f"{name}@{turn}"
    assert listed(index, group) == sorted(body for _, body in model.values())


def test_a_point_rewritten_without_vectors_leaves_every_search(index):
    index.upsert([passage("forgotten"), passage("kept")])
    index.upsert([row("forgotten", version=2)])
    assert list(find(index)) == list(find(index, Sparse([1], [1.0]))) == ["kept"]
    assert list(index.vectors([id_of("forgotten"), id_of("kept"), id_of("absent")])) == [id_of("kept")]
    assert index.vectors([id_of("kept")])[id_of("kept")][0] == "hash-kept"


def test_dense_search_ranks_by_cosine_within_the_groups_asked(index):
    index.upsert([passage("far", NORTH), passage("near", [3.0, 4.0, 0.0], group="b"), passage("same")])
    index.upsert([passage("another bank's", group="c"), row("a counter")])
    found = find(index, groups=("a", "b"))
    assert list(found) == ["same", "near", "far"]
    assert list(found.values()) == pytest.approx([1, 0.6, 0], abs=1e-5)
    assert list(find(index, groups=("a", "b"), limit=2)) == ["same", "near"]


def test_idf_counts_only_the_passages_of_the_groups_searched(index):
    rare = 2**32 - 1
    index.upsert(
        [passage("rare", terms={rare: 2.0, 1: 1.0}), passage("common"), passage("none", terms={2: 1.0})]
    )
    index.upsert([row("a counter"), *(passage(n, terms={rare: 1.0}, group="b") for n in range(20))])

    def idf(holders):
        return log((3 - holders + 0.5) / (holders + 0.5) + 1)

    found = find(index, Sparse([rare, 1], [1.0, 1.0]))
    assert list(found) == ["rare", "common"]
    assert found == pytest.approx({"rare": 2 * idf(1) + idf(2), "common": idf(2)}, rel=1e-4)


def test_idf_forgets_deleted_and_rewritten_passages(index):
    index.upsert([passage("kept"), passage("other", terms={2: 1.0})])
    before = find(index, Sparse([1], [1.0]))
    index.upsert([passage("deleted"), passage("hidden"), passage("kept", version=2)])
    index.delete([id_of("deleted")])
    index.upsert([row("hidden", version=2)])
    assert find(index, Sparse([1], [1.0])) == pytest.approx(before)


def test_a_text_or_query_without_terms_matches_no_term(index):
    index.upsert([passage("...", terms={}), passage("word")])
    assert list(find(index, Sparse([1], [1.0]))) == ["word"]
    assert find(index, Sparse([], [])) == {}
    assert len(find(index)) == 2


@pytest.mark.parametrize("vector", [EAST, Sparse([1], [1.0])], ids=["dense", "sparse"])
def test_time_bounds_are_inclusive_and_leave_scores_alone(index, vector):
    start = 1_800_000_000.5
    index.upsert([passage(second, time=start + second) for second in range(4)])
    everything = find(index, vector)
    between = find(index, vector, since=start + 1, until=start + 2)
    assert between == pytest.approx({name: everything[name] for name in "12"})
    assert sorted(find(index, vector, since=start + 3)) == ["3"]
    assert sorted(find(index, vector, until=start)) == ["0"]


@pytest.mark.parametrize("vector", [EAST, Sparse([1], [1.0])])
def test_a_search_can_leave_out_texts_by_their_hash(index, vector):
    index.upsert([passage(name) for name in "abc"])
    assert list(find(index, vector, without=["hash-a", "hash-c"])) == ["b"]


NUMBERS = [-(2**53), -1e300, -1.5, -5e-324, -0.0, 0, 1, 1.0, 1 + 2**-52, 2, 10**15, 10**15 + 1, 2**53, 1e300]
DATES = ["0001-01-01", "1969-12-31T23:59:59.999999", "2027-01-31", "2027-01-31T01:00:00.000001+01:00"]
VALUES = [*NUMBERS, *DATES, "1", "", "true", True, False, None]
KEYS = ["a", "a.b", 'a[0] "é"', "shelf"]


def ranges(bounds):
    return st.dictionaries(st.sampled_from(["gte", "gt", "lte", "lt"]), st.sampled_from(bounds), min_size=1)


@pytest.mark.parametrize("vector", [EAST, Sparse([1], [1.0])], ids=["dense", "sparse"])
def test_a_filtered_search_lists_just_what_matches_with_the_same_scores(index, vector):
    stored = [{key: value} for key in KEYS for value in VALUES]
    stored += [{"a": [low, high], "a.b": low} for low, high in zip(VALUES, VALUES[3:], strict=False)]
    stored += [{}, {"a": []}]
    index.upsert([described(number, metadata=metadata) for number, metadata in enumerate(stored)])
    everything, value = find(index, vector, limit=200), st.sampled_from(VALUES)
    condition = value | st.lists(value, max_size=4) | ranges(NUMBERS) | ranges(DATES)

    @settings(max_examples=100, deadline=None, derandomize=True)
    @given(st.dictionaries(st.sampled_from(KEYS), condition, min_size=1, max_size=2))
    @example({"a": []})
    @example({"a": {"gt": 1, "lt": 1}})
    @example({"a": {"gt": 10**15, "lte": 10**15 + 1}})
    def check(where):
        found = find(index, vector, limit=200, conditions=filter_terms.conditions_of(where))
        wanted = {name: score for name, score in everything.items() if matches(stored[int(name)], where)}
        assert found == pytest.approx(wanted)

    check()


@pytest.mark.parametrize("vector", [EAST, Sparse([1], [1.0])], ids=["dense", "sparse"])
def test_a_search_can_leave_out_what_has_ended(index, vector):
    index.upsert([described("lasting", metadata={"n": -1e9}), described("noon", expires=NOON)])
    index.upsert([described("ancient", expires=NOON.replace(year=1900)), passage("plain")])
    index.upsert([described("version", version_of="lasting", until=NOON), described("old", until=NOON)])

    def left(moment):
        return sorted(find(index, vector, without_span=filter_terms.ended_by(moment)))

    assert left(NOON) == ["lasting", "old", "plain"]
    assert left(NOON - timedelta(milliseconds=1)) == ["lasting", "noon", "old", "plain", "version"]


def test_a_batch_of_searches_answers_in_order(index):
    index.upsert([passage("one"), passage("two", terms={2: 1.0}, group="b")])
    searches = [Search(Sparse([2], [1.0]), ["a", "b"], 5), Search(np.array(EAST, np.float32), ["a"], 5)]
    assert [[point for point, _ in found] for found in index.search(searches)] == [
        [id_of("two")],
        [id_of("one")],
    ]


@pytest.mark.parametrize("page", [1, 5, 10, 11])
def test_scrolling_gives_each_point_of_a_group_once(index, page):
    index.upsert([*(row(number) for number in range(10)), row("elsewhere", group="b")])
    assert listed(index, page=page) == [str(number) for number in range(10)]


def test_erasure_takes_one_banks_earlier_epochs(index):
    index.upsert(
        [passage("old", bank="ann"), row("older", bank="ann", group="b"), passage("bo's", bank="bo")]
    )
    index.upsert([passage("new", bank="ann", epoch=1)])
    index.erase("ann", 1)
    index.scrub(["ann"])
    assert listed(index) == sorted(find(index)) == sorted(find(index, Sparse([1], [1.0]))) == ["bo's", "new"]
    assert listed(index, "b") == []
