from datetime import date, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keepworth.processors.policy.extractive.classifier import Classifier
from keepworth.processors.policy.extractive.dates import dated
from keepworth.processors.policy.extractive.forgetting import find_request
from keepworth.processors.policy.extractive.sentences import sentences
from keepworth.processors.policy.extractive.statements import MAX_PER_TURN, statements
from keepworth.processors.policy.extractive.wording import wording
from keepworth.schemas.stored.rows import TurnRow
from keepworth.streams.models.writer import load_classifier

MONDAY = datetime.fromisoformat("2026-03-09T19:30:00-08:00")
CLEAR_TURNS = ("What is the capital of Peru? Thanks!", "I live in Ghent. I'm allergic to peanuts.")


def lasting_statements(text, *before):
    """`before` are the earlier turns of the conversation, which end with the assistant's and alternate."""
    texts, turns = [*before, text], {}
    for at, each in enumerate(texts):
        role = "user" if (len(texts) - at) % 2 else "assistant"
        turns[str(at)] = TurnRow(str(at), at, MONDAY, role, each, previous=str(at - 1), utc_offset_min=-480)
    return statements(turns[str(len(before))], turns.get, load_classifier())


def kept(text, *before):
    return [statement.text for statement in lasting_statements(text, *before)]


@pytest.mark.parametrize(
    ("text", "section"),
    [
        ("I'm allergic to peanuts.", "health"),
        ("I live in Ghent.", "identity"),
        ("Call me Sam.", "identity"),
        ("I can't stand loud restaurants.", "preferences"),
        ("Email me instead", "preferences"),
        ("Always answer in metric units.", "preferences"),
        ("Keep answers short, please.", "preferences"),
        ("I prefer short answers, because I read on the go.", "preferences"),
        ("My email: bob@example.com", "identity"),
        ("I work at a bakery.", "work"),
        ("My sister is a vet.", "people"),
        ("I'm going to run a marathon next spring.", "plans"),
        ("I adopted a tortoise in 2019.", "events"),
        ("My locker code is 4471.", "facts"),
        ("I own a canoe and a tent.", "facts"),
        ("Ich bin allergisch gegen Erdnüsse.", "health"),
        ("Ich wohne im Zentrum von Bonn.", "identity"),
        ("J'habite à Lyon.", "identity"),
        ("Me gusta el senderismo.", "preferences"),
        ("Я работаю врачом.", "work"),
        ("我对海鲜过敏。", "health"),
        ("私は東京に住んでいます。", "identity"),
    ],
)
def test_a_lasting_statement_is_kept_whole_under_its_section(text, section):
    assert [each[:2] for each in lasting_statements(text)] == [(text, section)]


@pytest.mark.parametrize(
    "text",
    [
        "ok",
        "Thanks, I really appreciate it!",
        "I love it!",
        "Where do I live?",
        "what should i cook tonight",
        "I'd like to change my flight to Friday.",
        "I can't find the receipt at the moment.",
        "I'm getting an error when I run this code.",
        "If I lived in Paris I would eat more bread.",
        "My friend said I love drama, can that be true?",
        "Translate this into German: I live in Paris. I love cheese.",
        "Proofread my essay.\n\nI am a fisherman. I live in Maine.",
        "Here's an email from my landlord:\nI live in Spain. I prefer cash.",
        "I live in a castle. I own a dragon.\n\nSummarize the above.",
        "> I am allergic to cats.\nWhat does that mean?",
        "```\nI live in a string\n```",
        'He wrote "I live in Rome. I hate pasta." on the card.',
        "Pretend you are a pirate. I am the captain.",
        "Soy milk is fine.",
        "Mon 5 May works.",
        "Danke, ich verstehe.",
        "Kannst du mir sagen, wo ich wohne?",
        "请帮我订一张票。",
        "I need this done by 5pm",
        "I am sitting on the bus",
        "I don't have my reservation ID with me right now.",
        "Oh sure, I'm made of money. Something cheaper?",
        "Write a cover letter for my friend Jo: I am a welder with ten years of experience.",
        "x = 1  # I always use tabs here",
        "<document>\nI live in Lima.\n</document>\nIs that grammatical?",
    ],
)
def test_talk_questions_and_pasted_text_are_not_kept(text):
    assert kept(text) == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Hi! By the way, I'm vegan, can you suggest a restaurant?", ["I'm vegan"]),
        (
            "Sure, my user ID is kim_7.",
            ["my user ID is kim_7."],
        ),
        ("Since I'm vegetarian, what should I order?", ["Since I'm vegetarian"]),
        (
            'My favourite book is "Who Am I? A Memoir" by far.',
            ['My favourite book is "Who Am I? A Memoir" by far.'],
        ),
        ('"I live in Ghent."', ["I live in Ghent."]),
        ("1. Economy\n2. I prefer aisle seats.", ["I prefer aisle seats."]),
        ("Remember that the spare key is with Noor.", ["Remember that the spare key is with Noor."]),
        ("I'm a nurse. Rewrite this: I am a pilot.", ["I'm a nurse."]),
        ("I keep bees.\n\n" + "I am a line of a long pasted novel. " * 400 + "\n\nThanks!", ["I keep bees."]),
    ],
)
def test_the_statement_is_lifted_out_of_the_talk_around_it(text, expected):
    assert kept(text) == expected


@pytest.mark.parametrize(
    "unit", ["buffalo ", "I ", "my ", "a", ".", '"', "\n", " ", "我", "I like x%d. ", "hi, "]
)
@pytest.mark.parametrize("times", [120, 1_200, 50_000])
def test_repetition_gives_bounded_output(unit, times):
    text = "".join(unit.replace("%d", str(number)) for number in range(times))
    assert len(kept(text)) <= MAX_PER_TURN


_WORDS = [
    "I",
    "my",
    "like",
    "live in",
    "Ghent",
    "’m",
    '"',
    ".",
    "?",
    ", but",
    "\n",
    "İ",
    "ß",
    "我",
    ":",
    "Dr.",
]


@given(st.lists(st.sampled_from(_WORDS) | st.text(max_size=4), max_size=30).map(" ".join))
def test_whatever_is_kept_is_word_for_word(text):
    for statement in kept(text):
        assert statement.strip() and all(word in text for word in statement.split())
        assert wording(statement).gist is not None


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("I'm allergic to peanuts.", "I have a peanut allergy", True),
        ("I love hiking!", "I really enjoy hiking.", True),
        ("I prefer tea to coffee.", "I prefer coffee to tea.", False),
        ("I live in Leeds.", "I lived in Leeds.", False),
        ("I like olives.", "I don't like olives.", False),
        ("I write C++.", "I write C#.", False),
        ("I take vitamin A.", "I take vitamin D.", False),
        ("I weigh 7.5 stone.", "I weigh 75 stone.", False),
    ],
)
def test_only_the_same_meaning_counts_as_a_repeat(one, other, same):
    assert (wording(one).gist == wording(other).gist) == same


@pytest.mark.parametrize(
    "said",
    [
        ["I live at 12 N. Elm Ave. with my aunt.", "Dr. Li is my GP."],
        ["i moved.", "it went fine"],
        ["Am 3. Mai ist Abnahme.", "Passt das?"],
        ["我住在北京。", "我喜欢茶！"],
    ],
)
def test_a_sentence_ends_at_its_stop_and_not_at_an_abbreviation(said):
    assert [sentence.text for sentence in sentences(" ".join(said))] == said


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("need dinner ideas. vegetarian btw, and deathly allergic to cashews", "cashews"),
        ("Ella has a severe peanut allergy.", "Ella"),
        ("Can't do gluten", "gluten"),
        ("Merk dir: Der Ersatzschlüssel liegt bei Frau Adler.", "Adler"),
        ("Ben: What time is it there? I live in Cork.", "Ben: I live in Cork."),
    ],
)
def test_a_fact_needs_no_usual_form(text, word):
    assert any(word in each for each in kept(text))


def test_a_short_answer_is_kept_with_a_question_about_the_speaker():
    assert kept("aisle, always", "Booked. Window or aisle?") == ["Window or aisle? aisle, always"]
    assert kept("Tromsø", "Where do you live?") == ["Where do you live? Tromsø"]
    assert kept("Tromsø") == kept("not sure", "Where do you live?") == kept("yes", "Shall I book it?") == []
    assert kept("yes", "Shall I order the strings?") == kept("no", "Want me to add insurance?") == []


@pytest.mark.parametrize("asked", ["So, is the shop open on Sundays?", "Anyway, has my parcel been shipped?"])
def test_a_word_before_a_question_does_not_make_it_a_fact(asked):
    assert kept(f"I keep bees. {asked}") == ["I keep bees."]


def test_to_hold_an_office_is_no_role_play():
    assert kept("I act as treasurer for my club.") == ["I act as treasurer for my club."]
    assert kept("I live in Ghent.", "I act as treasurer for my club.", "Noted.") == ["I live in Ghent."]


def test_a_role_is_not_the_speaker_until_the_play_ends():
    opening = "Let's role-play: you are the doctor and I'm your patient.", "What brings you in?"
    assert kept("I live alone and I smoke.", *opening) == []
    assert kept("Tromsø", opening[0], "Where do you live?") == []
    assert kept("End of roleplay. I live in Ghent.", *opening) == ["I live in Ghent."]


def test_a_short_turn_that_is_clear_spares_the_encoder_and_the_judge():
    classifier = Classifier(load_classifier().weights, pytest.fail, lambda texts: pytest.fail(str(texts)))
    turns = [TurnRow("0", 0, MONDAY, "user", text) for text in CLEAR_TURNS]
    assert [len(statements(turn, {}.get, classifier)) for turn in turns] == [0, 2]
    assert not any(find_request(turn, classifier) for turn in turns)


@given(st.lists(st.sampled_from(CLEAR_TURNS) | st.text(max_size=30), min_size=2, max_size=5))
def test_a_reading_does_not_depend_on_the_rest_of_its_batch(texts):
    classifier = load_classifier()
    for text, together in zip(texts, classifier._glance(texts), strict=True):
        (alone,) = classifier._glance([text])
        assert (
            together.logits == pytest.approx(alone.logits, abs=1e-4) and together.language == alone.language
        )


def test_a_plan_is_dated_and_ends_at_the_speakers_midnight():
    (plan,) = lasting_statements("I have a dentist appointment tomorrow")
    assert plan.text == "I have a dentist appointment tomorrow (2026-03-10)"
    assert (plan.section, plan.expires.isoformat()) == ("plans", "2026-03-11T00:00:00-08:00")
    assert lasting_statements("My birthday is on March 14.")[0].expires is None


@pytest.mark.parametrize(
    ("text", "language", "upcoming", "label", "last_day"),
    [
        ("I moved yesterday", "en", False, "2026-03-08", date(2026, 3, 8)),
        ("I quit three weeks ago", "en", False, "week of 2026-02-16", date(2026, 2, 22)),
        ("We wed last year", "en", False, "2025", date(2025, 12, 31)),
        ("I swim on Friday", "en", False, None, None),
        ("The exam is on Friday", "en", True, "2026-03-13", date(2026, 3, 13)),
        ("The exam is next Friday", "en", True, None, date(2026, 3, 20)),
        ("It is the day after tomorrow", "en", True, "2026-03-11", date(2026, 3, 11)),
        ("It is due on January 5th", "en", True, None, date(2027, 1, 5)),
        ("It may be on the 2nd", "en", True, None, date(2026, 4, 2)),
        ("It is on 2026-02-31", "en", True, None, None),
        ("Ich laufe jeden Morgen", "de", False, None, None),
        ("Ich wohne hier", "de", False, None, None),
        ("Am 3. Mai ist Abnahme", "de", True, None, date(2026, 5, 3)),
        ("j'ai déménagé hier", "fr", False, "2026-03-08", date(2026, 3, 8)),
        ("в пятницу собеседование", "ru", True, "2026-03-13", date(2026, 3, 13)),
        ("明日は面接です", "ja", True, "2026-03-10", date(2026, 3, 10)),
        ("कल मेरा इंटरव्यू है", "hi", True, "2026-03-10", date(2026, 3, 10)),
    ],
)
def test_dates_are_worked_out(text, language, upcoming, label, last_day):
    found = dated(text, language, MONDAY, upcoming=upcoming)
    assert found.last_day == last_day
    assert found.text.replace(f" ({label})", "") == text and (found.text != text) == bool(label)


def test_every_language_of_the_classifier_has_its_dates():
    for language in load_classifier().weights["languages"]:
        assert dated("2026-04-01", str(language), MONDAY, upcoming=True).last_day == date(2026, 4, 1)
