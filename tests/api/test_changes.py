"""Remembering, updating, correcting, restoring, expiry and deletion, as a caller sees them."""

import time
from datetime import UTC, datetime, timedelta

import httpx
import pytest

import keepworth
from keepworth.calls.corrections import Correct, Remember
from keepworth.schemas import limits
from keepworth.schemas.errors import ConflictError, InvalidError, NotFoundError
from keepworth.schemas.events import DELETED
from tests.support import console_data
from tests.support.changes import check_each_change_is_visible
from tests.support.talk import given


def texts(items):
    return [item.text for item in items]


def test_each_change_is_visible_to_the_next_read(kw):
    for number in range(3):
        check_each_change_is_visible(kw.bank(f"bank {number}"), "theme")


def test_an_update_or_correction_keeps_the_id_the_pin_and_the_earlier_texts(kw):
    bank = kw.bank("a")
    bank.remember("The limit is 100.", id="limit", section="rules", metadata={"plan": ["pro", 2]})
    bank.govern("pin", "limit")
    bank.remember("The limit is 500.", id="limit")
    bank.correct("limit", "The limit is 550.")
    (memory,) = bank.memories()
    assert (memory.id, memory.text, memory.pinned) == ("limit", "The limit is 550.", True)
    assert (memory.section, memory.metadata) == ("rules", {"plan": ["pro", 2]})
    versions = bank.why("limit").versions
    assert [(old.text, old.status) for old in versions] == [
        ("The limit is 100.", "replaced"),
        ("The limit is 500.", "corrected"),
    ]
    with pytest.raises(ConflictError, match="limit"):
        bank.correct(versions[0].id, "The limit is 1.")
    bank.remember("The limit is 550.", id="limit", metadata={})
    assert bank.why("limit").memory.metadata == {}


def test_a_retry_does_not_undo_a_later_update(kw):
    bank, first = kw.bank("a"), Remember(bank="a", text="Lives in Ghent.", event_id="e1")
    name = kw.call(first).id
    kw.call(correction := Correct(bank="a", id=name, text="Lives in Bruges.", event_id="e2"))
    bank.remember("Lives in Leuven.", id=name)
    assert kw.call(first).id == name and kw.call(correction).visible
    assert texts(bank.memories()) == ["Lives in Leuven."]
    with pytest.raises(ConflictError, match="already used"):
        kw.call(Remember(bank="a", text="Lives in Namur.", event_id="e1"))


def test_the_sdk_repeats_a_remember_whose_answer_was_lost_and_it_counts_once(server, monkeypatch):
    with (
        keepworth.connect(server.url, tenant="lost") as kw,
        keepworth.connect(server.url, tenant="lost") as other,
    ):
        send = kw.transport._http.send

        def lose_the_answer(request, **options):
            monkeypatch.undo()
            send(request)
            other.bank("a").remember("Lives in Leuven.", id="home")
            raise httpx.ReadError("reset")

        monkeypatch.setattr(kw.transport._http, "send", lose_the_answer)
        assert kw.bank("a").remember("Lives in Ghent.", id="home") == "home"
        assert texts(kw.bank("a").memories()) == ["Lives in Leuven."]


def test_a_turn_is_restored_with_its_memory_and_both_have_its_metadata(kw):
    bank = kw.bank("a")
    (turn,) = bank.add("I am allergic to sesame.", task="t", metadata={"agent": "diet"})
    kw.flush()
    bank.forget(turn)
    assert bank.memories() == bank.recall("sesame").hits == []
    bank.govern("restore", turn)
    (memory,) = bank.memories(where={"agent": "diet"})
    assert texts(bank.recall("sesame", kind="turn").hits) == ["I am allergic to sesame."]
    assert [source.metadata for source in bank.why(memory.id).turns] == [{"agent": "diet"}]
    assert next(kw.export())["task"] == "t"


def test_a_memory_expires_by_the_clock_and_stays_in_the_history(kw):
    bank, end = kw.bank("a"), datetime.now(UTC) + timedelta(seconds=0.5)
    name = "trip"
    kw.send([given("Is on holiday in Crete.", bank="a", memory=name, expires=end)])
    kw.flush()
    bank.remember("Has a cat.", expires="2999-01-01T00:00:00Z")
    time.sleep(max(0, end.timestamp() - time.time()))
    assert texts(bank.memories()) == ["Has a cat."] and "Crete" not in bank.profile()
    assert [(m.status, m.expires) for m in bank.memories(history=True) if m.id == name] == [("expired", end)]
    assert bank.why(name).memory.status == "expired"
    before = end - timedelta(microseconds=1)
    assert (
        "Crete" in bank.profile(as_of=before)
        and bank.memories(as_of=before, search="Crete")[0].status == "active"
    )
    bank.remember("Is on holiday in Crete.", id=name)
    assert "Crete" in bank.profile()


def test_no_read_shows_what_was_deleted(kw):
    bank = kw.bank("a")
    (turn,) = bank.add("I am allergic to sesame.", conversation="c")
    history = list(console_data.playbook("a"))
    kw.send(event for event in history if event["type"] != "outcome")
    kw.flush()
    doomed = [turn, "tip-0", bank.memories(search="sesame")[0].id]
    assert bank.delete(conversation="c").complete and bank.delete(memory="tip-0").complete
    kw.send(event for event in history if event["type"] == "outcome")  # These credit the deleted id.
    kw.flush()
    reads = [bank.memories(history=True), bank.profile(), kw.reviews(), kw.report(), bank.pairs(overlap=0.1)]
    assert not any(word in repr(reads) for word in (DELETED, *doomed))
    assert (kw.reviews().total, sum(kw.report().standings.values())) == (0, 3) and reads[-1]
    for name in doomed:
        for call in (
            bank.why,
            bank.forget,
            lambda n: bank.correct(n, "x"),
            lambda n: bank.govern("restore", n),
        ):
            with pytest.raises(NotFoundError):
                call(name)
    assert kw.dead_letters() == []


def test_a_memory_outlives_the_text_of_its_turn_without_showing_a_placeholder(kw):
    bank = kw.bank("a")
    (turn,) = bank.add("I am allergic to sesame.", time="2020-01-01T00:00:00Z")
    kw.flush()
    kw.send([{"type": "delete", "bank": "a", "before": "2021-01-01T00:00:00Z", "keep_memories": True}])
    kw.flush()
    why = bank.why(bank.memories()[0].id)
    assert (why.memory.text, why.memory.sources, why.turns) == ("I am allergic to sesame.", [turn], [])


@pytest.mark.parametrize(
    "metadata",
    [
        {"user": {"plan": "pro"}},
        {"tags": [["a"]]},
        {"tags": list(range(limits.METADATA_VALUES + 1))},
        {"note": "x" * (limits.NAME_CHARS + 1)},
        {str(key): 1 for key in range(limits.METADATA_KEYS + 1)},
    ],
)
def test_metadata_that_is_nested_or_too_large_is_refused(kw, metadata):
    for write in (kw.bank("a").remember, kw.bank("a").add):
        with pytest.raises(InvalidError, match=r"metadata has up to 32 keys.* not nested"):
            write("Keeps bees.", metadata=metadata)
    status = kw.flush()
    assert status.turns == status.memories == 0


def test_plain_http_remembers_filters_and_deletes(server):
    with httpx.Client(base_url=f"{server.url}/v1/banks/plain") as http:
        made = http.post("/memories", json={"text": "Keeps bees.", "metadata": {"n": 7}}).json()
        assert made["visible"]
        assert (
            http.post("/memories", json={"text": "Keeps goats.", "id": made["id"]}).json()["id"] == made["id"]
        )
        listed = http.get("/memories", params={"where": '{"n": [7]}', "limit": 1}).json()
        assert (listed["total"], listed["memories"][0]["text"]) == (1, "Keeps goats.")
        for where in ("n=7", "[7]", '{"n": {"over": 1}}'):
            refusal = http.get("/memories", params={"where": where})
            assert refusal.status_code == 400 and "where" in refusal.json()["error"]
        for named in ({}, {"memory": made["id"], "conversation": "c"}, {"memory": made["id"], "befor": 1}):
            assert http.post("/deletions", json=named).status_code == 400
        assert http.post("/deletions", json={"memory": made["id"]}).json()["memories"] == 1
        assert http.get(f"/memories/{made['id']}").status_code == 404
