"""Long turns are searched in all their parts, on both indexes."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

import keepworth
from keepworth.processors.text.passages import PASSAGE_CHARS, passages
from keepworth.schemas.bank_keys import bank_key
from keepworth.streams.index import layout, points
from keepworth.streams.index.base import Search
from keepworth.streams.recall.search import Searcher
from keepworth.streams.tables import owned
from tests.support.indexes import use_server_index
from tests.support.talk import told, turn

pytestmark = pytest.mark.filterwarnings("ignore:Payload indexes have no effect", "ignore:Local mode performs")
FILLER = "The committee reviewed the quarterly figures and noted the usual delays. "
FACT = "The dog needs his insulin injection twice a day."
QUERY = "Is my pet diabetic?"  # It shares no word with the fact.
LONG = f"{FILLER * 40}\n\n{FACT}\n\n{FILLER * 40}"
OTHERS = ["I like jazz.", "I cycle to work.", "I have two sisters.", "I grow leeks."]


@pytest.fixture(params=["edge", "server"])
def store(request, tmp_path, monkeypatch):
    if request.param == "server":
        use_server_index(monkeypatch)
    with keepworth.connect(tmp_path / "memory") as kw:
        yield kw


def searchable_passages(kw):
    """How many of the bank's passages a search can reach, in the bank's first epoch."""
    node, groups = kw.transport.node, layout.search_groups(bank_key("default", "ana"), 0)
    (listed,) = node.index.search(
        [Search(node.embedder.embed([QUERY])[0], groups.user + groups.assistant, 999)]
    )
    return sum(layout.is_passage(point) for point, _ in listed)


@given(st.lists(st.sampled_from(["a" * 700, "word " * 50, ". ", "。", "\n", "\n\n", " "]), max_size=30))
def test_passages_are_short_and_in_order_and_hold_all_the_text(pieces):
    text = "".join(pieces)
    spans = list(passages(text))
    assert all(0 < end - start <= PASSAGE_CHARS for start, end in spans)
    assert all(one[1] <= following[0] for one, following in pairwise(spans))
    assert "".join("".join(text[start:end] for start, end in spans).split()) == "".join(text.split())


@pytest.mark.parametrize("role", ["user", "assistant"])
def test_a_fact_in_mid_turn_is_found_by_its_meaning_and_opens_the_excerpt(store, role):
    bank = told(store, turn(LONG, role=role), *map(turn, OTHERS))
    assert bank.recall(QUERY).hits[0].text.startswith(f"…{FACT}")
    assert FACT in bank.recall(QUERY, max_tokens=80).as_prompt()


def test_forgetting_reaches_the_passages_of_the_turn_and_of_its_reply(store):
    asked = turn(f"I live in Tromsø.\n\n{LONG}", conversation="c")
    bank = told(store, asked, turn(LONG, role="assistant", conversation="c"))
    assert searchable_passages(store) > 20
    (home,) = [memory for memory in bank.memories() if "Tromsø" in memory.text]
    bank.forget(home.id)
    store.flush()
    assert searchable_passages(store) == 0
    assert not any(hit.kind == "turn" and FACT in hit.text for hit in bank.recall(FACT, min_relevance=0).hits)


def test_erasure_reaches_every_passage(store):
    bank = told(store, turn(LONG), turn(LONG, role="assistant"))
    assert searchable_passages(store) > 20
    bank.erase()
    store.flush()
    assert searchable_passages(store) == 0


def test_a_huge_turn_gets_a_bounded_number_of_passages(kw, monkeypatch):
    monkeypatch.setattr(points, "MAX_PASSAGES", 3)
    bank = told(kw, turn(LONG, role="assistant"))
    assert searchable_passages(kw) == 3
    assert FACT in bank.recall("insulin").hits[0].text


def test_an_index_from_before_passages_gains_them_when_opened(tmp_path, monkeypatch):
    with monkeypatch.context() as old:  # Lays the index out as 0.1.0 did.
        old.setattr(points, "MAX_PASSAGES", 0)
        old.setattr(layout, "_BY_ASSISTANT", "")
        old.setattr(owned, "LAYOUT_VERSION", 1)
        with keepworth.connect(tmp_path / "memory") as kw:
            told(kw, turn(LONG, role="assistant"), *map(turn, OTHERS))
            assert searchable_passages(kw) == 0
    with keepworth.connect(tmp_path / "memory") as kw:
        kw.flush()
        assert kw.bank("ana").recall(QUERY).hits[0].text.startswith(f"…{FACT}")


def test_repeats_of_a_question_do_not_crowd_out_its_answer(store):
    answer = turn("Parcel 4471 was left with the neighbour.")
    repeats = [turn(text) for text in ("Where is my parcel?", "Where is my parcel now?") for _ in range(120)]
    bank = told(store, answer, *repeats)
    found = bank.recall("Where is my parcel?", k=3)
    assert answer["text"] in [hit.text for hit in found.hits]
    assert bank.recall("parcel", conversation=repeats[7]["conversation"]).hits[0].id == repeats[7]["id"]


@pytest.mark.parametrize("store", ["edge"], indirect=True)
def test_memories_in_their_turns_words_take_no_second_search(store, monkeypatch):
    facts = [f"I collect stamps from island number {number}." for number in range(60)]
    bank = told(store, *map(turn, facts))
    for fact in facts:
        bank.remember(fact)
    rounds, search = [], Searcher._search
    monkeypatch.setattr(Searcher, "_search", lambda *given: rounds.append(1) or search(*given))
    assert len({hit.text for hit in bank.recall("What are my hobbies?", k=5).hits}) >= 3
    assert len(rounds) == 1
