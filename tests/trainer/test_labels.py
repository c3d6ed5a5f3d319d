"""Episodes from logs that have no reference answers."""

import json
from pathlib import Path

import msgspec
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import keepworth
from keepworth.cli.train import episodes as episodes_command
from keepworth.schemas.bank_keys import bank_key
from keepworth.schemas.events import Turn
from keepworth.schemas.settings import load_settings
from keepworth.streams.models.embedder import open_embedder
from keepworth.trainer.data.episodes import conversation_of
from keepworth.trainer.data.from_journal import ReplayedBank
from keepworth.trainer.data.questions import ASK, ASK_FOR, Written, surest_first, write_questions
from keepworth.trainer.data.repeats import says
from keepworth.trainer.rollouts.endpoints import Reply
from keepworth.trainer.rollouts.rollouts import Rollouts
from keepworth.trainer.runs.commands import gate_guideline
from keepworth.trainer.runs.workspace import Store
from tests.support.models import scripted_model
from tests.trainer.world import GATE, RULE, at, script, task, turn

SETTINGS = load_settings()
DIET, DINNER = "I am a vegetarian.", "What should I cook for a dinner?"


def chat(bank, conversation, minutes, *texts):
    return [
        turn(bank, f"{conversation}-{n}", text, minutes + n, conversation=conversation)
        for n, text in enumerate(texts)
    ]


def load(folder, *events):
    with keepworth.connect(folder) as kw:
        kw.send(events)
        kw.flush()


def dataset(folder, **settings):
    return Store(load_settings(data=folder, **settings)).dataset(None, open_embedder(SETTINGS))


def mined(*said, questions=None):
    """The episodes of turns given as a conversation, a minute and a text."""
    turns = [
        Turn(tenant="t", bank="b", id=f"t{n}", conversation=conversation, time=at(minute), text=text)
        for n, (conversation, minute, text) in enumerate(said)
    ]
    return list(ReplayedBank("t", bank_key("t", "b"), turns, SETTINGS).episodes(None, questions))


@pytest.mark.parametrize(
    ("text", "statement", "same"),
    [
        ("Hello. I'm a vegetarian, by the way.", DIET, True),
        ("I am not a vegetarian.", DIET, False),
        ("My customer number is 4417.", "Sure, my customer number is 4417.", True),
        ("My customer number is 4417.", "My customer number is 9902.", False),
        ("My sister Ana teaches maths in Porto.", "My sister Ana teaches maths in Lisbon.", False),
    ],
)
def test_a_statement_is_said_only_with_its_names_numbers_and_sense(text, statement, same):
    assert says(text, statement) == same


def test_a_repeat_in_a_later_conversation_is_the_target_of_its_opening():
    first = [("a", 0, "Hello there."), ("a", 1, DIET), ("a", 2, "Thanks a lot for the help!")]
    later = [("b", 9, DINNER), ("b", 10, "I'm a vegetarian."), ("b", 11, "Thanks a lot for the help!")]
    (episode,) = mined(*first, *later, ("b", 12, DIET))
    assert (episode.kind, episode.question.text, episode.question.answer) == ("repeat", DINNER, later[1][2])
    assert [row.text for row in episode.turns] == [text for *_, text in first]
    assert episode.question.evidence == [["t1"]]
    assert not mined(*first, ("a", 3, DIET))
    assert not mined(*first, ("b", 9, f"{DIET} {DINNER}"), ("b", 10, DIET))


@given(
    st.lists(
        st.tuples(st.sampled_from("abc"), st.integers(0, 5), st.sampled_from([DIET, DINNER])), max_size=8
    )
)
def test_no_turn_after_the_opening_enters_a_repeat_by_order_or_by_time(said):
    for episode in mined(*said):
        opening = int(episode.question.id[1:])
        assert all(row.number < opening and row.time <= at(said[opening][1]) for row in episode.turns)
        assert DIET in [row.text for row in episode.turns]


def test_repeats_take_no_more_than_their_bank_s_share_of_a_run(tmp_path):
    load(tmp_path, *(t for bank in "ab" for n in range(4) for t in chat(bank, f"c{n}", 9 * n, DINNER, DIET)))
    found = dataset(tmp_path, train_episodes=4)
    assert [episode.question.id for episode in found.episodes] == ["c3-0", "c2-0"] * 2


def test_people_s_edits_are_labels_and_withdrawn_words_are_in_none(tmp_path):
    said = [DIET, "I have lupus.", "I drive a green van.", "I live in Ghent.", "I work as a baker."]
    load(tmp_path, *chat("ana", "a", 0, *said))
    with keepworth.connect(tmp_path) as kw:
        bank = kw.bank("ana")
        ids = {word: m.id for m in bank.memories() for word in m.text.strip(".").split()}
        bank.forget(ids["lupus"])
        bank.correct(ids["van"], "I drive a red van.")
        bank.govern("pin", ids["Ghent"])
        bank.govern("archive", ids["baker"])
        bank.remember("Is a vegetarian.")
        bank.remember("Owns a yacht.")
        kw.flush()
    found = dataset(tmp_path)
    assert {(e.kind, e.question.answer, e.unwanted) for e in found.episodes} == {
        ("forget", "", False),
        ("correct", "", False),
        ("remember", "Is a vegetarian.", False),
        ("verdict", "I live in Ghent.", False),
        ("verdict", "I work as a baker.", True),
    }
    assert found.unusable == {"a remembered text that no user had said": 1}
    everything = msgspec.json.encode([found.episodes, found.askable]).decode()
    assert "red van" in everything and "lupus" not in everything and "green" not in everything

    def right(decision):
        def writer(prompts, *_):
            return [Reply(json.dumps(dict.fromkeys("123", decision))) for _ in prompts]

        targets = [episode for episode in found.episodes if episode.question.answer]
        rollouts = Rollouts(SETTINGS, open_embedder(SETTINGS), lambda *_: [])
        return {(item.episode.unwanted, item.correct) for item in rollouts.run(writer, "", targets)}

    assert right("facts") == {(False, True), (True, False)}
    assert right("skip") == {(False, False), (True, True)}


@pytest.mark.parametrize(
    ("question", "answer", "used"),
    [
        ("Where do I live?", "ghent", True),
        ("Where do I live?", "Belgium", False),
        ("Where do I live?", "Gh", False),
        ("Do I live in Ghent?", "Ghent", False),
        ("", "", False),
    ],
)
def test_a_model_s_question_needs_an_answer_that_is_a_span_of_the_turn(question, answer, used):
    said = [("a", 0, "I live in Ghent."), ("a", 1, "Hello."), ("b", 2, "I moved to Oslo.")]
    found = mined(*said, questions={said[0][2]: Written(question, answer)})
    assert [[row.id for row in episode.turns] for episode in found] == [["t0", "t1"]] * used


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("My sister Noor lent me $1,200.50 on May 4.", "$1,200.50"),
        ("Hello! My wedding with Noor is on 4 May, any tips?", "4 May"),
        (f"{'So it goes, ' * 9}and I live in East Grinstead with my wife.", "East Grinstead"),
        ("I am a vegan.", None),
        ("What is the capital of France?", None),
    ],
)
def test_code_chooses_a_value_as_the_answer_and_shows_only_the_words_around_it(text, answer):
    shown = []

    def model(prompts, *_):
        shown.extend(prompt[-1]["content"] for prompt in prompts)
        return [Reply('{"question": "Which?", "answer": "its own"}') for _ in prompts]

    assert write_questions(model, [text]) == {text: Written("Which?", answer or "its own")}
    assert len(shown) == 1 and len(shown[0].split()) < 30
    assert surest_first(["Hello.", text])[0] == (text if answer else "Hello.")


def test_the_command_counts_each_kind_and_a_deletion_reaches_its_files(tmp_path):
    load(tmp_path, *chat("ana", "a", 0, DIET, "I live in Ghent."), *chat("ana", "b", 9, DINNER, DIET))

    def ask(request):
        assert request.text.startswith((ASK, ASK_FOR))
        return '```json\n{"question": "Where do I live?", "answer": "Ghent"}\n```'

    with scripted_model(ask) as critic:
        options = ["--data", str(tmp_path), "--save", "--json"]
        done = CliRunner().invoke(episodes_command, options, env={"KEEPWORTH_CRITIC_URL": critic.url})
    found = json.loads(done.stdout)
    assert {kind: n["episodes"] for kind, n in found["kinds"].items() if n["episodes"]} == {
        "repeat": 1,
        "question": 1,
    }
    assert found["unusable"] == {"the model's answer is not in the turn": 2}
    assert "Ghent" in "".join(path.read_text() for path in Path(found["folder"]).iterdir())
    with keepworth.connect(tmp_path) as kw:
        kw.bank("ana").delete(conversation="a")
    assert not list(Path(found["folder"]).iterdir())
    assert not dataset(tmp_path).episodes


def test_a_few_large_banks_are_held_out_by_conversation(tmp_path):
    events = []
    for number in range(60):
        bank, food = f"team-{number % 2}", f"berry{number}x"
        events += chat(bank, f"c{number}", 10 * number, f"A {food} gives me a rash.")
        events += task(bank, f"k{number}", f"Does {food} give me a rash?", 10 * number + 5, reference=food)
    load(tmp_path, *events)
    found = dataset(tmp_path, gate_banks=8)
    assert found.by_conversation and len(found.episodes) == 60 and len(found.learned_epochs()) == 2
    held_out = {f"c{episode.question.id[1:]}" for episode in found.split("gate")}
    learned = [row for name in ("train", "validation") for e in found.split(name) for row in e.turns]
    learned += [row for shown in found.demonstrations for row in shown.chunk]
    assert len(held_out) >= 8 and learned and held_out.isdisjoint(map(conversation_of, learned))

    with scripted_model(script()) as llm:
        store = Store(load_settings(data=tmp_path, **GATE, **llm.settings))
        result = gate_guideline(store, lambda _: None, RULE)
    verdict = result.release.release.verdict
    assert verdict.passed and f"on {len(held_out)} held-out conversations" in str(verdict)
    assert "held-out banks" not in Path(result.report).read_text()
