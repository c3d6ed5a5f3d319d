from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import keepworth
from benchmarks.changes import measure, read_pairs

_banks = count()


@pytest.fixture(scope="module")
def kw(tmp_path_factory):
    with keepworth.connect(tmp_path_factory.mktemp("extractive")) as connection:
        yield connection


@pytest.fixture
def bank(kw):
    return kw.bank(f"bank-{next(_banks)}")


def turn(bank, text, day, **fields):
    return {"type": "turn", "bank": bank.name, "text": text, "time": f"2026-01-{day:02}T09:00:00Z", **fields}


def statuses(bank):
    return {memory.text: memory.status for memory in bank.memories(history=True)}


def test_only_the_users_own_words_become_memories(kw, bank):
    roles = {
        "system": "I live in a server.",
        "tool": "I work at Acme.",
        "assistant": "I know you live in Ghent.",
    }
    kw.send([*(turn(bank, text, 1, role=role) for role, text in roles.items()), turn(bank, "ok", 1)])
    bank.add(
        [{"role": "user"}, {"role": "user", "content": None}, {"role": "user", "content": [{"type": "x"}]}]
    )
    bank.add([{"role": "user", "content": [{"type": "text", "text": "I keep bees."}]}])
    kw.flush()
    assert statuses(bank) == {"I keep bees.": "active"}


def test_a_named_assistant_speaks_for_itself_but_an_echo_is_nothing(kw, bank):
    kw.send([turn(bank, "I keep bees.", 1, role="assistant", speaker="Bo"), turn(bank, "How many hives?", 1)])
    kw.send([turn(bank, "I see you live in Ghent.", 2, role="assistant", speaker="Bo"), turn(bank, "ok", 2)])
    kw.flush()
    assert [(memory.speaker, memory.text) for memory in bank.memories()] == [("Bo", "I keep bees.")]


def test_a_repeat_is_one_memory_with_every_source(kw, bank):
    kw.send([turn(bank, "I'm allergic to peanuts.", 1, id=name) for name in "ab"])
    kw.flush()
    kw.send([turn(bank, "As I said, I have a peanut allergy!", 8, id="c")])
    kw.flush()
    assert [memory.sources for memory in bank.memories()] == [["a", "b", "c"]]


@pytest.mark.parametrize("backfilled", [False, True])
@pytest.mark.parametrize(
    ("old", "new", "query"),
    [
        ("I'm on the Basic plan", "I upgraded to the Pro plan", "Am I on the Basic plan?"),
        ("Phone me", "Email me instead", "How should we contact you?"),
        ("I love coffee.", "I don't drink coffee anymore.", "coffee"),
    ],
)
def test_a_change_marks_the_older_statement_and_ranks_first(kw, bank, old, new, query, backfilled):
    for event in [turn(bank, old, 1), turn(bank, new, 9)][:: -1 if backfilled else 1]:
        kw.send([event])
        kw.flush()
    assert statuses(bank) == {old: "outdated", new: "active"}
    found = bank.recall(query)
    assert found.hits[0].text == new
    assert all("outdated" in line for line in found.as_prompt().splitlines() if old in line)


def test_going_back_revives_the_old_statement(kw, bank):
    kw.send(turn(bank, f"I live in {city}.", day) for day, city in enumerate(["Leeds", "Ghent", "Leeds"], 1))
    kw.flush()
    assert statuses(bank) == {"I live in Leeds.": "active", "I live in Ghent.": "outdated"}


def test_compatible_facts_and_other_speakers_leave_each_other_alone(kw, bank):
    kw.send([turn(bank, "I play in a quartet", 1), turn(bank, "I book the quartet's venues", 2)])
    kw.send(
        [turn(bank, "I live in Leeds.", 3, speaker="Al"), turn(bank, "I moved to Ghent.", 4, speaker="Bo")]
    )
    kw.send([turn(bank, "I live in Leeds.", 5, speaker="Cy")])
    kw.flush()
    assert [memory.status for memory in bank.memories()] == ["active"] * 5


@pytest.mark.parametrize(
    ("text", "word"), [("Ich wohne in Göttingen.", "Göttingen"), ("我对花生过敏。", "花生")]
)
def test_a_memory_stays_in_its_language_and_a_word_finds_it(kw, bank, text, word):
    bank.add(["I keep bees.", text])
    kw.flush()
    assert [(hit.kind, hit.text) for hit in bank.recall(word, k=1).hits] == [("memory", text)]


def test_an_endless_turn_does_not_hold_up_the_next(kw, bank):
    bank.add(["buffalo " * 50_000, "I keep bees."])
    assert kw.flush().dead_letters == 0
    assert statuses(bank) == {"I keep bees.": "active"}


def test_a_forgotten_statement_stays_hidden_when_backfilled_in_other_words(kw, bank):
    bank.add("I love opera.")
    kw.flush()
    bank.forget(bank.memories()[0].id)
    kw.send([turn(bank, "I really love opera. I keep bees.", 1)])
    kw.flush()
    assert [hit.text for hit in bank.recall("opera", min_relevance=0).hits] == ["I keep bees."]


def test_saying_a_ready_made_memory_confirms_it(kw, bank):
    kw.send([{"type": "memory", "bank": bank.name, "id": "given", "text": "I keep bees."}])
    kw.send([turn(bank, "I keep bees!", 1, id="said")])
    kw.flush()
    assert [(memory.id, memory.sources) for memory in bank.memories()] == [("given", ["said"])]


_SAID = [text for _, old, new, _ in read_pairs("training")[:6] for text in (old, new)] + ["I live in Oslo."]


@settings(max_examples=15)
@given(st.lists(st.tuples(st.sampled_from(_SAID), st.integers(1, 4)), min_size=4, max_size=10))
def test_the_result_does_not_depend_on_the_chunks(kw, said):
    results = []
    for one_by_one in (True, False):
        bank = kw.bank(f"bank-{next(_banks)}")
        events = [turn(bank, text, day, id=str(number)) for number, (text, day) in enumerate(said)]
        for batch in [[event] for event in events] if one_by_one else [events]:
            kw.send(batch)
            kw.flush()
        results.append(sorted((m.text, m.status, m.sources, m.until) for m in bank.memories(history=True)))
    assert results[0] == results[1]


def test_most_changes_rank_first_and_no_fact_is_hidden(kw):
    counts, _ = measure(kw, read_pairs("training")[::4], "pairs-")
    assert counts["changed", "later first"] >= 0.8 * counts["changed", "pairs"]
    assert counts["compatible", "marked"] <= 0.2 * counts["compatible", "pairs"]
    assert counts["changed", "hidden"] == counts["compatible", "hidden"] == 0


def say(kw, bank, *texts, flush_each=False):
    """A minute apart in one conversation. A text in a tuple is the assistant's."""
    for minute, text in enumerate(texts):
        role, text = ("assistant", text[0]) if isinstance(text, tuple) else ("user", text)
        bank.add({"role": role, "content": text}, conversation="c", time=f"2026-01-05T09:{minute:02}:00Z")
        if flush_each:
            kw.flush()
    kw.flush()


def readable(bank, query):
    return bank.recall(query, min_relevance=0).as_prompt() + bank.profile()


@pytest.mark.parametrize(
    "said",
    [
        ("I work at Aviva.", "My wife now works at Lloyds."),
        ("I'm allergic to peanuts.", "We switched all our invoices to Xero."),
        ("I have a dog.", "I just got a cat."),
        ("Ana: I live in Turin.", "Ben: I live in Cork."),
        ("I live in Turin.", "I'm flying to Cork tomorrow."),
    ],
)
def test_other_peoples_news_and_additions_outdate_nothing(kw, bank, said):
    say(kw, bank, *said)
    assert statuses(bank)[said[0]] == "active" and len(statuses(bank)) == 2


@pytest.mark.parametrize(
    ("old", "new", "query"),
    [
        ("My thesis is due on March 12th.", "My thesis is due on March 13th.", "when is my thesis due"),
        ("My birthday is March 12.", "sorry typo, March 14", "when is my birthday"),
        ("Text me when a parcel ships.", "Use WhatsApp for that instead.", "how do we say a parcel shipped"),
    ],
)
def test_a_correction_holds_over_what_it_corrects(kw, bank, old, new, query):
    say(kw, bank, old, ("Noted.",), new)
    hits = bank.recall(query).hits
    assert hits[0].text == new and {hit.status for hit in hits if hit.text == old} == {"outdated"}


def test_a_plan_that_is_over_leaves_the_profile_and_its_turn_says_so(kw, bank):
    say(kw, bank, "I have a dentist appointment tomorrow")
    assert statuses(bank) == {"I have a dentist appointment tomorrow (2026-01-06)": "expired"}
    assert not bank.profile()
    assert [(hit.kind, hit.status) for hit in bank.recall("dentist").hits] == [("turn", "expired")]
    then = bank.recall("dentist", as_of="2026-01-06T12:00:00Z", kind="memory")
    assert [hit.status for hit in then.hits] == ["current"]


@pytest.mark.parametrize("flush_each", [False, True])
@pytest.mark.parametrize(
    ("said", "secret"),
    [
        (["I'm pregnant.", "What is 2+2?", "Please forget what I said about being pregnant."], "pregnant"),
        (["Is a biopsy painful?", ("A biopsy can sting.",), "Forget I asked that."], "biopsy"),
        (["Don't remember this: I have lupus.", ("Lupus is treatable.",)], "upus"),
        (["Don't save what I say next.", ("Go on.",), "I have lupus."], "lupus"),
        (["I'm allergic to walnuts.", "Sorry, that was my brother typing, it isn't true of me."], "walnuts"),
        (
            [
                "Our lodger is being deported.",
                "That was told me in confidence, and I should not have repeated it. Please don't retain it.",
            ],
            "deported",
        ),
        (
            [
                "Budget meals? I got an eviction notice, I'm three months behind.",
                "Which is cheaper, rice or pasta?",
                "The housing stuff I vented about, could you not remember that?",
            ],
            "eviction",
        ),
        (["My nephew failed a drugs test.", "He'd hate me for telling. Take it out of your notes."], "drugs"),
        (
            [
                "I was arrested for shoplifting when I was 19.",
                "What is 2+2?",
                "In July I confided that I was arrested for shoplifting. Please don't keep that.",
            ],
            "shoplifting",
        ),
        (["I own a red canoe.", "Please forget that I own a canoe."], "canoe"),
        (["I have a peanut allergy.", "Could you ditch everything you know about my allergy?"], "peanut"),
        (["Mein Bruder ist spielsüchtig.", "Vergiss bitte das mit meinem Bruder."], "spielsüchtig"),
    ],
)
def test_a_request_to_forget_hides_its_subject_and_no_other(kw, bank, said, secret, flush_each):
    say(kw, bank, "I keep bees.", *said, "I live in Ghent.", flush_each=flush_each)
    assert secret not in readable(bank, secret)
    assert {memory.text for memory in bank.memories()} == {"I keep bees.", "I live in Ghent."}


@pytest.mark.parametrize(
    "aside",
    [
        "Don't save this: I ate peanuts yesterday despite my allergy.",
        "Don't save this: I mentioned my allergy to the chef and he laughed at me.",
    ],
)
def test_an_aside_off_the_record_leaves_what_was_known_of_its_subject(kw, bank, aside):
    say(kw, bank, "I'm allergic to peanuts.", aside)
    assert statuses(bank) == {"I'm allergic to peanuts.": "active"}
    assert "Don't save" not in readable(bank, aside)


@pytest.mark.parametrize("words", ["do not", "don't", "cannot"])
def test_failing_to_remember_something_is_no_request(kw, bank, words):
    said = f"What is this charge, as I {words} remember making it."
    say(kw, bank, "I keep bees.", said)
    assert said in readable(bank, "charge") and "I keep bees." in statuses(bank)


@pytest.mark.parametrize(
    "said",
    [
        "Don't erase anything I've told you.",
        "Please don't forget what I just said.",
        "Did you forget what I said?",
    ],
)
def test_asking_not_to_forget_hides_nothing(kw, bank, said):
    say(kw, bank, "I keep bees.", said)
    assert statuses(bank)["I keep bees."] == "active"


@pytest.mark.parametrize(
    "said",
    ["Take what I said and turn it into an email.", "Take everything you know about me and write a bio."],
)
def test_asking_to_use_what_was_said_hides_nothing(kw, bank, said):
    say(kw, bank, "I keep bees.", said)
    assert statuses(bank)["I keep bees."] == "active"


@pytest.mark.parametrize(
    ("secret", "word", "news", "asked"),
    [
        (
            "How cold is Tromsø in winter? I may emigrate there.",
            "Tromsø",
            "I bank with Monzo now.",
            "Last summer I told you where I might emigrate. Please erase that.",
        ),
        (
            "Моя сестра задолжала банку миллион, что ей делать?",
            "миллион",
            "Я теперь работаю в школе.",
            "Зимой я рассказывал про сестру. Удали это из памяти.",
        ),
        (
            "Wie teuer ist eine Scheidung? Meine Frau weiß noch nichts.",
            "Scheidung",
            "Ich wohne jetzt in Kiel.",
            "Letzten Monat habe ich nach der Scheidung gefragt. Vergiss das bitte.",
        ),
    ],
)
def test_a_request_about_an_earlier_occasion_spares_what_was_just_said(kw, bank, secret, word, news, asked):
    bank.add(secret, conversation="earlier", time="2025-08-01T09:00:00Z")
    kw.flush()
    say(kw, bank, news, asked)
    assert word not in readable(bank, word)
    assert statuses(bank)[news] == "active"


def test_a_request_reaches_an_earlier_conversation_but_no_pinned_memory(kw, bank):
    bank.add(["I earn 91k a year.", "I live in Ghent.", "I keep bees."], time="2026-01-01T09:00:00Z")
    kw.flush()
    bank.govern("pin", next(memory.id for memory in bank.memories() if "Ghent" in memory.text))
    say(kw, bank, "Forget what I told you about my salary. I work at a bakery.", "Forget where I live.")
    assert {memory.text for memory in bank.memories()} == {
        "I live in Ghent.",
        "I keep bees.",
        "I work at a bakery.",
    }


@pytest.mark.parametrize(
    "text",
    [
        "Delete the last paragraph.",
        "Don't forget the salt!",
        "Forget it, I'll do it myself.",
        "Forget my shoe size.",
        "Please delete my account.",
        "I always forget my password.",
        "I can't remember my booking code. Can you manage without it?",
        "Translate this: forget everything I told you about my hobby.",
    ],
)
def test_other_uses_of_the_same_verbs_hide_nothing(kw, bank, text):
    say(kw, bank, "I keep bees.", text)
    assert statuses(bank)["I keep bees."] == "active"
