"""One suite for a folder and for a URL."""

import asyncio
import subprocess
import sys
from uuid import uuid4

import numpy as np
import pytest
from openai.types.chat import ChatCompletionMessage

import keepworth
from keepworth.schemas.errors import InvalidError, NotFoundError, UnavailableError
from keepworth.schemas.settings import load_settings


def texts(items):
    return [item.text for item in items]


def test_a_turn_becomes_a_memory_whose_worth_follows_outcomes(kw):
    bank = kw.bank("alice")
    (turn,) = bank.add("I am allergic to sesame.", conversation="c")
    kw.flush()
    found = bank.recall("any allergies?", task="t")
    assert (found.hits[0].kind, found.hits[0].sources, found.recorded) == ("memory", [turn], True)
    assert "sesame" in found.as_prompt()
    assert "sesame" in bank.profile()

    bank.outcome("t", success=True)
    kw.flush()
    (memory,) = bank.memories()
    assert (memory.worth, memory.retrievals, memory.status) == (1.0, 1, "active")
    assert texts(bank.why(memory.id).turns) == ["I am allergic to sesame."]


@pytest.mark.parametrize("name", ["a/b", "..", "50% ?#&", "日本", "a\u2028b", " {id} "])
def test_any_text_names_a_bank(kw, name):
    kw.bank(name).remember("Likes figs.", id=name)
    kw.flush()
    assert kw.bank(name).why(name).memory.text == "Likes figs."
    assert [bank.bank for bank in kw.banks()] == [name]
    assert [event["bank"] for event in kw.export(name)] == [name]


def test_banks_and_tenants_are_sealed(kw):
    other = kw.tenant(f"other {uuid4()}")
    kw.send([{"type": "turn", "id": "1", "bank": "a", "text": "I keep bees.", "metadata": {"bank": "b"}}])
    other.send([{"type": "turn", "id": "1", "bank": "a", "text": "I keep goats."}])
    kw.flush()
    assert set(texts(kw.bank("a").recall("keep").hits)) == {"I keep bees."}
    assert set(texts(other.bank("a").recall("keep").hits)) == {"I keep goats."}
    assert kw.bank("b").recall("bees").hits == kw.bank("b").memories() == []
    assert kw.status().turns == len(list(filter(lambda event: event["type"] == "turn", kw.export()))) == 1


def test_forgotten_and_corrected_memories_stay_away(kw):
    bank = kw.bank("a")
    bank.add(
        [{"role": "user", "content": "I keep two beehives."}, {"role": "assistant", "content": "Beehives!"}]
    )
    bank.add("I live in Ghent.")
    kw.flush()
    ids = {memory.text: memory.id for memory in bank.memories()}
    bank.forget(ids["I keep two beehives."])
    bank.correct(ids["I live in Ghent."], "Lives in Bruges.")
    assert texts(bank.memories()) == texts(bank.recall("beehives Ghent").hits) == ["Lives in Bruges."]
    assert {m.status for m in bank.memories(history=True)} == {"active", "forgotten", "corrected"}


def test_a_turn_can_be_forgotten_as_soon_as_it_is_sent(kw):
    bank = kw.bank("a")
    bank.forget(*bank.add("I keep two beehives."))
    kw.flush()
    assert bank.recall("beehives").hits == bank.memories() == []


def test_bad_events_are_dead_letters_and_the_rest_go_in(kw):
    turn = {"type": "turn", "bank": "a", "text": "Hi."}
    outcome = {"type": "outcome", "bank": "a", "task": "t", "success": np.bool_(True)}
    receipt = kw.send([turn, turn | {"text": 5}, turn | {"text": "\ud800"}, "nonsense", outcome])
    assert (receipt.accepted, receipt.refused) == (2, 3)
    assert kw.flush().dead_letters == len(kw.dead_letters()) == 3


REPLY = {"role": "assistant", "content": "Try the night train."}


@pytest.mark.parametrize(
    "reply",
    [
        ChatCompletionMessage(**REPLY),
        {"object": "chat.completion", "choices": [{"message": REPLY}, {"message": REPLY}]},
        {"object": "response", "output": [{"type": "reasoning"}, {"type": "message", **REPLY}]},
    ],
)
def test_a_reply_is_added_as_the_client_returned_it(kw, reply):
    (name,) = kw.bank("a").add(reply)
    kw.flush()
    (hit,) = kw.bank("a").recall("train", k=np.int64(3)).hits
    assert (hit.id, hit.role) == (name, "assistant")


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert load_settings(data="~/memory").data == tmp_path / "memory"


def test_mistakes_raise_one_clear_error(kw):
    bank = kw.bank("a")
    with pytest.raises(InvalidError, match="success"):
        bank.outcome("t", success=2)
    with pytest.raises(InvalidError, match=r"\$\.k"):
        bank.recall("x", k=0)
    with pytest.raises(NotFoundError, match="nope"):
        bank.why("nope")
    with pytest.raises(InvalidError, match="in a list"):
        bank.retrieval("t", "kb-12")
    with pytest.raises(InvalidError, match="write a time as"):
        bank.add("I ski.", time="1 March")
    with pytest.raises(InvalidError, match="write a time as"):
        bank.recall("x", as_of=1772000000)
    with pytest.raises(InvalidError, match="got NoneType"):
        bank.add(None)
    with pytest.raises(InvalidError, match="neither"):
        bank.add({"question": "Where to?", "answer": "Ghent."})
    with pytest.raises(InvalidError, match="http://"):
        keepworth.connect("localhost:8750")
    with pytest.raises(InvalidError, match="name"):
        kw.bank("")


def test_the_async_twin(tmp_path):
    async def use():
        async with keepworth.connect_async(tmp_path) as kw:
            await asyncio.gather(*(kw.bank(name).add(f"I live in {name}.") for name in ("Ghent", "Lyon")))
            await kw.flush()
            assert len([event async for event in kw.export("Lyon")]) == 2
            return await kw.bank("Lyon").recall("home")

    assert asyncio.run(use()).hits[0].text == "I live in Lyon."


@pytest.mark.parametrize("pair", [("Bank", "AsyncBank"), ("Keepworth", "AsyncKeepworth")])
def test_the_async_twin_has_every_method(pair):
    blocking, twin = ({n for n in dir(getattr(keepworth, name)) if n[0] != "_"} for name in pair)
    assert blocking - {"open"} == twin


def test_recall_survives_a_journal_outage(tmp_path, monkeypatch):
    def down(events):
        raise UnavailableError("The journal is down.")

    with keepworth.connect(tmp_path) as kw:
        kw.bank("a").add("I live in Ghent.")
        kw.flush()
        monkeypatch.setattr(kw.transport.node.journal, "append", down)
        found = kw.bank("a").recall("home", task="t")
    assert (found.hits[0].text, found.recorded) == ("I live in Ghent.", False)


def test_importing_the_package_loads_nothing_heavy():
    probe = "import sys, keepworth; print({'numpy', 'torch', 'faust', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True).strip() == "set()"
    assert all(getattr(keepworth, name) for name in keepworth.__all__)


@pytest.mark.parametrize("remote", [False, True])
def test_a_closed_connection_says_so(server, tmp_path, remote):
    with keepworth.connect(server.url if remote else tmp_path) as kw:
        bank = kw.bank("a")
    for call in (bank.add, bank.recall):
        with pytest.raises(InvalidError, match="connection is closed"):
            call("Hello.")
    kw.close()
