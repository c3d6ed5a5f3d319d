"""`KeepworthStore` beside LangGraph's own `InMemoryStore`, and what it adds to that."""

import asyncio
import json
import random
import time
from datetime import UTC, datetime
from uuid import uuid4

import pytest
from langgraph.store.base import GetOp, ListNamespacesOp, MatchCondition, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore

import keepworth
from keepworth.calls.api_keys import CreateKey
from keepworth.integrations.langgraph import KeepworthStore
from keepworth.schemas.errors import ConflictError, ForbiddenError, InvalidError
from keepworth.schemas.settings import load_settings
from keepworth.streams.models.embedder import open_embedder
from tests.support.processes import serving

LABELS = ("ann", "an", "notes", "é/ *")
KEYS = ("", "a", "a~1", "b/../c", "k" * 600)
TEXTS = ("I love pizza.", "The cat is called Miso.", "Invoices are due monthly.", "She runs marathons.")
QUERIES = ("What food do I like?", "pets", "billing")
VALUES = (
    0,
    1,
    1.0,
    True,
    -2.5,
    2**70,
    "1",
    "red",
    "",
    None,
    [],
    [1, "red"],
    {},
    {"n": 1, "deep": {"x": [1]}},
)


@pytest.fixture(scope="module", params=["folder", "url"])
def shared(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    if request.param == "folder":
        with keepworth.connect(folder) as kw:
            yield kw
    else:
        with serving(folder) as server, keepworth.connect(server.url) as kw:
            yield kw


@pytest.fixture
def store(shared):
    return KeepworthStore(shared.tenant(uuid4().hex), index={"fields": ["text"]})


class Reference(InMemoryStore):
    """Without three accidents of its dicts, which LangGraph's database stores do not have either.

    It lists a namespace that was only read or is empty, keeps the vectors of an overwritten value, and
    repeats the unindexed items on every page of a query.
    """

    def batch(self, ops):
        paged = [op._replace(offset=0, limit=999) if isinstance(op, SearchOp) else op for op in ops]
        filled, known = {name for name, items in self._data.items() if items}, set(self._data)
        everything = InMemoryStore()
        everything._data.update(dict.fromkeys(filled))
        results = super().batch([op for op in paged if not isinstance(op, PutOp)])
        for name in set(self._data) - known:
            del self._data[name]
        for op in {op[:2]: op for op in ops if isinstance(op, PutOp)}.values():
            self._vectors[op.namespace].pop(op.key, None)
            if op.value is not None or op.namespace in self._data:
                super().batch([op])
        for op in ops:
            result = None if isinstance(op, PutOp) else results.pop(0)
            if isinstance(op, ListNamespacesOp):
                (result,) = everything.batch([op])
            yield result[op.offset :][: op.limit] if isinstance(op, SearchOp) else result


def some_op(rng):
    def path(least, labels=LABELS):
        return tuple(rng.choices(labels, [4, *[1] * (len(labels) - 1)], k=rng.randint(least, 2 + least)))

    def condition():
        operator = rng.choice(["$gt", "$gte", "$lt", "$lte"])
        return rng.choice(
            [
                {"any": rng.choice(VALUES)},
                {"any": {rng.choice(["$eq", "$ne"]): rng.choice(VALUES)}},
                {"rank": {operator: rng.randint(0, 4), "$ne": 2}},
                {"inner": {"rank": {operator: "2"}}, "missing": None},
                {"any": [{"$ne": 0}, "red"]},
            ]
        )

    page = {"limit": rng.choice([0, 2, 10]), "offset": rng.choice([0, 0, 1, 3])}
    kind = rng.choices(["put", "delete", "get", "search", "query", "list"], [8, 1, 4, 4, 3, 3])[0]
    if kind == "put":
        text = f"{rng.choice(TEXTS)} {rng.choice(TEXTS)} Note {rng.getrandbits(20)}."
        value = {"text": text, "other": text[5:], "any": rng.choice(VALUES), "rank": rng.randint(0, 4)}
        value["inner"] = {"rank": rng.uniform(0, 4)}
        return PutOp(path(1), rng.choice(KEYS), value, rng.choice([None, None, False, ["other"], ["absent"]]))
    if kind in ("delete", "get"):
        address = path(1)[: rng.randint(1, 2)], rng.choice(KEYS)
        return GetOp(*address) if kind == "get" else PutOp(*address, None)
    if kind == "list":
        patterns = [MatchCondition(side, path(0, (*LABELS, "*"))) for side in ("prefix", "suffix")]
        return ListNamespacesOp(
            tuple(rng.sample(patterns, rng.randint(0, 2))), rng.choice([None, 1, 2]), **page
        )
    query = rng.choice(QUERIES) if kind == "query" else None
    return SearchOp(path(0), rng.choice([None, condition()]), query=query, **page)


def plain(result):
    """As JSON, since Python takes 1, 1.0 and True for equal."""
    if isinstance(result, list):
        return list(map(plain, result))
    if not hasattr(result, "key"):
        return result
    score = getattr(result, "score", None)
    return result.namespace, result.key, json.dumps(result.value), score and pytest.approx(score, abs=1e-4)


@pytest.mark.parametrize("seed", range(2))
def test_it_answers_as_langgraphs_own_store_does(store, seed):
    rng, embedder = random.Random(seed), open_embedder(load_settings())

    def embed(texts):
        return [embedder.embed([text])[0].tolist() for text in texts]

    reference, found = Reference(index={"dims": 384, "embed": embed, "fields": ["text"]}), 0
    for _ in range(90):
        ops = [some_op(rng) for _ in range(rng.choice([1, 1, 4]))]
        ours = asyncio.run(store.abatch(ops)) if seed % 2 else store.batch(ops)
        assert plain(ours) == plain(list(reference.batch(ops))), ops
        found += sum(map(bool, ours))
    assert found > 20
    assert store.kw.dead_letters() == []


def test_any_json_value_comes_back_exactly(store):
    value = {
        "secret": "my password is hunter2, key sk-" + "A1" * 20,
        "odd": ["\x00", "\ud83d", "\\\ud83d", "\u2028", " 😀 ", 10**30, -0.0, 1e-320, float("inf")],
        "z": {"b": None, "a": [[]]},
        "long": "é" * 200_000,
    }
    for key, put in (("full", value), ("empty", {})):
        store.put(("ann",), key, put, index=["$"])
        assert json.dumps(store.get(("ann",), key).value) == json.dumps(put)
    assert "hunter2" not in store.kw.bank("ann").profile()


@pytest.mark.parametrize("value", [{"when": datetime.now(UTC)}, {"long": "x" * 1_000_000}])
def test_one_bad_item_keeps_its_batch_out(store, value):
    with pytest.raises(InvalidError):
        store.batch([PutOp(("ann",), "good", {}), PutOp(("ann",), "bad", value)])
    assert store.search(()) == []


def test_a_range_passes_over_what_it_cannot_compare(store):
    values = [{"at": "2026-05-01"}, {"at": "2025-05-01"}, {"at": 5}, {"at": [1]}, {}]
    store.batch([PutOp(("ann",), str(number), value) for number, value in enumerate(values)])
    assert [item.key for item in store.search((), filter={"at": {"$gt": "2026-01-01"}})] == ["0"]
    assert [item.key for item in store.search((), filter={"at": {"$gt": 1}})] == ["2"]
    with pytest.raises(ValueError, match=r"\$in"):
        store.search(("nobody",), filter={"at": {"$in": [1]}})


def test_a_query_looks_past_all_that_its_filter_leaves_out(store):
    store.batch([PutOp(("ann",), str(n), {"text": "I love pizza.", "n": n}) for n in range(100)])
    store.put(("ann",), "far", {"text": "The boiler was serviced.", "n": -1})
    assert [item.key for item in store.search((), query="pizza", filter={"n": {"$lt": 0}})] == ["far"]
    pages = [store.search(("ann",), query="pizza", limit=7, offset=at) for at in (0, 7)]
    assert [item.value["n"] for page in pages for item in page] == [*range(14)]
    assert len(store.search((), query="pizza", limit=10**15)) == 101


def test_an_update_keeps_the_time_of_creation(store):
    store.put(("ann",), "k", {"text": "Tea."})
    first = store.get(("ann",), "k")
    store.put(("ann",), "k", {"text": "Coffee."})
    second = store.get(("ann",), "k")
    assert first.created_at == first.updated_at == second.created_at < second.updated_at


def test_reading_renews_an_item_and_time_ends_it(store):
    def expiry():
        (memory,) = store.kw.bank("ann").memories()
        return memory.expires

    store.put(("ann",), "k", {}, ttl=10)
    first = expiry()
    assert 590 < (first - datetime.now(UTC)).total_seconds() <= 600
    updated = store.get(("ann",), "k", refresh_ttl=False).updated_at
    assert expiry() == first
    store.get(("ann",), "k")
    second = expiry()
    assert store.search(("ann",))[0].updated_at == updated
    assert first < second < expiry()

    KeepworthStore(store.kw, ttl={"default_ttl": 0.001}).put(("ann",), "k", {"text": "Brief."})
    time.sleep(0.06)
    assert store.get(("ann",), "k") is None
    assert store.search(()) == store.search((), query="Brief.") == store.list_namespaces() == []


def test_an_item_is_a_memory_of_its_namespaces_bank(store):
    bank = store.kw.bank("users.ann")
    bank.remember("Plays the oboe.")
    store.put(("users", "ann"), "food", {"text": "I love pizza."})
    store.put(("users", "ann"), "hidden", {"text": "Pizza is what I love."}, index=False)
    (hit,) = (hit for hit in bank.recall("pizza", min_relevance=0).hits if "izza" in hit.text)
    assert [item.key for item in store.search(("users",), query="oboe")] == ["food", "hidden"]
    with pytest.raises(ConflictError, match="put its new value"):
        bank.correct(hit.id, "I love pasta.")
    bank.forget(hit.id)
    assert store.get(("users", "ann"), "food") is None
    bank.erase()
    assert store.search(()) == store.list_namespaces() == []


def test_deleted_values_leave_the_disk_and_the_rest_replays(tmp_path):
    with keepworth.connect(tmp_path / "memory") as kw:
        store, bank = KeepworthStore(kw, index={"fields": ["text"]}), kw.bank("ann")
        for key, secret in (
            ("kept", "zebra1"),
            ("kept", "walrus"),
            ("zebra2", "zebra3"),
            ("zebra2", "zebra4"),
        ):
            store.put(("ann",), key, {"text": "The same text.", "secret": secret}, ttl=60)
            cut = store.get(("ann",), "kept").updated_at
        store.delete(("ann",), "zebra2")
        assert bank.delete(before=cut).complete
        exported = list(kw.export())
        assert "zebra" not in json.dumps(exported)
        assert kw.replay().agrees
        digest = kw.flush().digest
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"zebra" in path.read_bytes()]
    with keepworth.connect(tmp_path / "copy") as kw:
        assert (kw.send(exported).refused, kw.flush().digest) == (0, digest)
        assert [item.value["secret"] for item in KeepworthStore(kw).search(())] == ["walrus"]


def test_a_write_key_may_delete_items_and_a_read_key_changes_nothing(tmp_path):
    with serving(tmp_path) as server, keepworth.connect(tmp_path) as operator:
        keys = [operator.call(CreateKey(scope=scope)).key for scope in ("write", "read")]
        writer, reader = (KeepworthStore(keepworth.connect(server.url, api_key=key)) for key in keys)
        writer.put(("ann",), "k", {}, ttl=10)
        before = list(operator.export())
        assert reader.get(("ann",), "k").value == {}
        with pytest.raises(ForbiddenError):
            reader.delete(("ann",), "k")
        assert list(operator.export()) == before
        writer.delete(("ann",), "k")
        assert reader.get(("ann",), "k") is None
