"""What changed, or was withdrawn, does not come back unmarked."""

from unittest.mock import patch

import pytest

import keepworth
from keepworth.processors.policy.extractive import extract
from tests.support.models import scripted_model
from tests.support.talk import day, texts, told, turn

BASIC, PRO = "I'm on the Basic plan.", "I upgraded to the Pro plan."


def rewording_policy(request):
    """Writes in its own words, and replaces the plan that it is shown."""
    written = {
        BASIC: {"section": "facts", "text": "Has the Basic plan."},
        PRO: {"replaces": 1, "text": "Subscribes to Pro."},
    }
    return {str(n): [written[text]] if text in written else "skip" for n, text in request.asked.items()}


@pytest.fixture(params=["extractive", "llm"])
def upgraded(request, tmp_path):
    with scripted_model(rewording_policy) as model:
        settings = model.settings if request.param == "llm" else {}
        with keepworth.connect(tmp_path / "memory", **settings) as kw:
            echo = turn("Noted: you have the Basic plan.", role="assistant", conversation="c")
            told(kw, turn(BASIC, conversation="c"), echo)
            kw.send([turn(PRO, 30)])
            kw.flush()
            yield kw.bank("ana")


@pytest.mark.parametrize("query", ["Which plan am I on?", BASIC])
def test_the_new_fact_ranks_first_and_the_old_is_labelled(upgraded, query):
    found = upgraded.recall(query)
    assert "Pro" in found.hits[0].text and found.hits[0].status == "current"
    old = [line for line in found.as_prompt().splitlines() if "Basic" in line]
    assert len(old) == 2 and all("outdated" in line for line in old)
    assert "Pro" in upgraded.recall(query, k=1).hits[0].text
    assert "Pro" in upgraded.recall(query, kind="turn").hits[0].text


def test_as_of_gives_what_held_then(upgraded):
    then = upgraded.recall("Which plan am I on?", as_of=day(10))
    assert "Basic" in then.hits[0].text and {hit.status for hit in then.hits} == {"current"}
    assert "Pro" not in then.as_prompt()
    assert upgraded.recall("plan", as_of=day(-1)).hits == []


def test_email_is_current_after_a_change_of_mind(kw):
    bank = told(kw, turn("Phone me."), turn("Email me instead.", 5))
    assert bank.recall("How should we contact you?").hits[0].text == "Email me instead."


def test_compatible_facts_both_come_back_unmarked(kw):
    facts = ["I play in a quartet.", "I book the quartet's venues."]
    hits = told(kw, turn(facts[0]), turn(facts[1], 5)).recall("quartet", k=2).hits
    assert {(hit.text, hit.status) for hit in hits} == {(fact, "current") for fact in facts}


def test_a_fact_said_twice_is_one_hit_with_both_sources(kw):
    twice = [turn("I am vegetarian."), turn("I am vegetarian.", 7)]
    (hit,) = [hit for hit in told(kw, *twice).recall("vegetarian").hits if "vegetarian" in hit.text]
    assert (hit.sources, hit.time) == ([said["id"] for said in twice], day(7))


@pytest.mark.parametrize("action", ["forget", "correct", "archive"])
def test_a_withdrawn_memory_does_not_return_through_its_turn_or_the_reply(kw, action):
    bank = told(
        kw,
        turn("I live in Tromsø. Is it dark there in winter?", conversation="c"),
        turn("Tromsø is dark for two months.", role="assistant", conversation="c"),
        turn("Thanks, and is the winter windy?", conversation="c"),
    )
    (memory,) = bank.memories()
    if action == "archive":
        kw.send([{"type": "govern", "bank": "ana", "action": "archive", "memories": [memory.id]}])
        kw.flush()
    else:
        bank.forget(memory.id) if action == "forget" else bank.correct(memory.id, "I live in Bergen.")
    for options in ({}, {"kind": "turn"}, {"as_of": day(2)}):
        found = bank.recall("Do I live in Tromsø, in the dark winter?", **options)
        assert found.hits and "Tromsø" not in found.as_prompt()
    assert ("I live in Bergen." in texts(bank.recall("Where do I live?"))) == (action == "correct")


def test_archiving_one_memory_of_a_turn_leaves_the_other(kw):
    bank = told(kw, turn("I keep bees. I live in Tromsø."))
    (home,) = [memory for memory in bank.memories() if "Tromsø" in memory.text]
    kw.send([{"type": "govern", "bank": "ana", "action": "archive", "memories": [home.id]}])
    kw.flush()
    found = bank.recall("bees Tromsø")
    assert found.hits[0].text == "I keep bees." and "Tromsø" not in found.as_prompt()


@pytest.mark.parametrize(("better_matches", "is_brought_in"), [(0, True), (4, False)])
def test_a_mark_between_long_statements_takes_a_place_only_above_a_best_match(
    tmp_path, better_matches, is_brought_in
):
    old = "I live in Leeds, in a narrow terraced house by the canal, where I grow tomatoes in the back yard."
    new = "I moved to Ghent last month, and now I live in a small flat above a bakery near the station."
    others = [f"How do I grow tomatoes in {place}?" for place in ("pots", "bags", "shade", "winter")]
    with patch.object(extract, "chance_of_replacing", return_value=1.0), keepworth.connect(tmp_path) as kw:
        bank = told(kw, turn(old), turn(new, 30), *(turn(text, 31) for text in others[:better_matches]))
        hits = bank.recall("How do I grow tomatoes?", k=better_matches + 1, min_relevance=0).hits
    assert (hits[-1].status == "outdated") != is_brought_in
    assert any("Ghent" in hit.text for hit in hits) == is_brought_in
