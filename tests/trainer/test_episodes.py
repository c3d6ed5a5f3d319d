import json
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keepworth
from keepworth.processors.policy.llm.grounding import grounded_edits
from keepworth.processors.policy.llm.prompt import FIRST_GUIDELINE
from keepworth.processors.policy.llm.replies import parse_reply, render_reply
from keepworth.schemas.bank_keys import bank_key
from keepworth.schemas.events import Outcome, Retrieval, Turn
from keepworth.schemas.settings import load_settings
from keepworth.schemas.stored.instructions import Instructions
from keepworth.schemas.stored.rows import TurnRow
from keepworth.streams.models.embedder import open_embedder
from keepworth.streams.models.writer import load_classifier
from keepworth.trainer.data import datasets
from keepworth.trainer.data.episodes import Episode
from keepworth.trainer.data.from_journal import ReplayedBank
from keepworth.trainer.evaluation.cases import History, Question, numbered_turns
from keepworth.trainer.rollouts.background import LoggedRounds
from keepworth.trainer.rollouts.endpoints import Reply, Servers
from keepworth.trainer.rollouts.rollouts import Rollouts
from keepworth.trainer.runs.workspace import Store
from tests.support.models import keep_every_turn, scripted_model
from tests.support.processes import run_cli, serving
from tests.trainer.world import at, names, task, turn, users

(ANA,) = names("train", 1)
SETTINGS = load_settings()


@pytest.fixture
def read(kw, tmp_path):
    def dataset(*events, **changed):
        kw.send(events)
        kw.flush()
        reader = type(kw)(kw.transport, kw.settings.model_copy(update={"tenant": "default", **changed}))
        return datasets.from_journal(reader, open_embedder(kw.settings), tmp_path)

    return dataset


def texts(episode):
    return [row.text for row in episode.turns]


@given(st.lists(st.integers(0, 9), max_size=8), st.integers(0, 8), st.integers(0, 9))
def test_no_turn_enters_that_is_later_by_order_or_by_time(minutes, place, asked_at):
    shared = {"tenant": "t", "bank": "b"}
    turns = [Turn(**shared, id=f"t{n}", time=at(m), text=f"word{n}") for n, m in enumerate(minutes)]
    retrieval = Retrieval(**shared, id="r", time=at(asked_at), task="k", query="?", memories=[])
    outcome = Outcome(**shared, id="o", time=at(0), task="k", success=True, reference="yes")
    events = [outcome, *turns[:place], retrieval, *turns[place:], retrieval]
    episodes = ReplayedBank("t", bank_key("t", "b"), events, SETTINGS).episodes(None)
    expected = [item.text for item in turns[:place] if item.time <= retrieval.time]
    assert [text for episode in episodes for text in texts(episode)] == expected


def test_targets_and_the_reasons_why_tasks_are_unusable(read):
    dataset = read(
        *task(ANA, "early", "Anything?", reference="x"),
        turn(ANA, "s", "You are helpful.", role="system"),
        turn(ANA, "t", "I live in Ghent."),
        turn(ANA, "q", "Where do I live?", 1),
        *task(ANA, "both", "Where do I live?", success=True, reference="Ghent", response="In Ghent"),
        *task(ANA, "won", "My city?", success=True, response="It is Ghent"),
        *task(ANA, "lost", "My town?", response="Oslo", feedback="Wrong town"),
        *task(ANA, "mute", "Well?", success=True),
        *task(ANA, "blank", None, reference="x"),
        task(ANA, "open", "Hm?")[0],
        task(ANA, "stray", "Hm?")[1],
        *task(ANA, "revised", "Where?", success=True, response="Oslo"),
        task(ANA, "revised", "", 200, id="later", reference="Ghent")[1],
    )
    found = {episode.question.id: episode for episode in dataset.episodes}
    targets = {name: episode.question.answer for name, episode in found.items()}
    assert targets == {"both": "Ghent", "won": "It is Ghent", "lost": "", "revised": "Ghent"}
    assert texts(found["both"]) == ["I live in Ghent."]
    assert [(e.response, e.feedback) for e in dataset.negatives()] == [("Oslo", "Wrong town")]
    reasons = ["no outcome", "no retrieval", "no query", "no turn before the retrieval"]
    assert dataset.unusable == dict.fromkeys([*reasons, "a success with no reference or response"], 1)


def test_forgotten_erased_and_other_tenants_text_stay_out(kw, read):
    read(
        turn(ANA, "t1", "I have lupus."),
        turn(ANA, "t2", "I live in Ghent.", 1),
        *task(ANA, "ill", "What do I have?", reference="lupus"),
        *task(ANA, "city", "Where do I live?", reference="Ghent"),
        turn("gone", "t1", "I live in Tromso."),
        *task("gone", "city", "Where do I live?", reference="Tromso"),
        turn(ANA, "t1", "I live in Quito.", tenant="other"),
        *({**event, "tenant": "other"} for event in task(ANA, "city", "Where?", reference="Quito")),
    )
    kw.bank(ANA).forget("t1")
    kw.bank("gone").erase()
    dataset = read()
    everything = msgspec.json.encode([dataset.episodes, dataset.demonstrations]).decode()
    assert "Ghent" in everything
    assert not [word for word in ("lupus", "Tromso", "Quito") if word in everything]
    assert dataset.unusable == {"touches forgotten content": 1}

    kw.bank("gone").add("I live in Lima now.")
    again = [{**event, "time": None} for event in task("gone", "new", "Where?", reference="Lima")]
    assert read(*again).epochs[bank_key("default", "gone").hex()] == 1


def test_deleted_and_corrected_text_stays_out_and_so_do_its_placeholders(kw, read):
    read(turn(ANA, "t1", "I have lupus."), turn(ANA, "t2", "I drive a green van.", 1))
    read(turn(ANA, "t3", "I live in Ghent.", 2), *task(ANA, "city", "Where do I live?", reference="Ghent"))
    bank = kw.bank(ANA)
    bank.delete(memory="t1")
    bank.correct(next(memory.id for memory in bank.memories() if "van" in memory.text), "I drive a red van.")
    dataset = read()
    everything = msgspec.json.encode([dataset.episodes, dataset.demonstrations]).decode()
    assert "Ghent" in everything and not [
        word for word in ("lupus", "green", "[deleted]") if word in everything
    ]


def test_limits_bound_a_run_and_splits_keep_a_bank_together(read, monkeypatch):
    monkeypatch.setattr(datasets, "SPOOL_BYTES", 500)
    whole = read(*users(3, 2, 1))
    assert whole.sizes()[:3] == [("train", 6, 3), ("validation", 4, 2), ("gate", 2, 1)]
    assert {whole.split_of(shown.bank) for shown in whole.demonstrations} == {"train"}
    cut = read(train_episodes=4, train_episodes_per_bank=1)
    assert len({episode.bank for episode in cut.episodes}) == len(cut.episodes) == 4
    assert cut.unusable.total() == 8


def test_a_long_history_is_cut_to_the_snippets_nearest_the_query(read):
    chatter = [turn(ANA, f"c{n}", f"The bus on line {n} was late again.", n) for n in range(40)]
    chatter[17]["text"] = "My doctor says that I must never eat shellfish."
    asked = task(ANA, "k", "Which food should I avoid?", reference="shellfish")
    (episode,) = read(*chatter, *asked, train_history_tokens=100, train_snippets=2).episodes
    assert chatter[17]["text"] in texts(episode) and len(episode.turns) <= 4
    assert episode.turns == sorted(episode.turns, key=lambda row: row.number)


def test_rollouts_and_demonstrations_repeat_production_s_prompts_and_recall(tmp_path):
    said = [turn(ANA, f"t{n}", f"I own {n + 2} bicycles of the make Velo{n}.", n) for n in range(9)]
    query = "How many Velo3 bicycles do I own?"
    with scripted_model(keep_every_turn) as llm:
        with keepworth.connect(
            tmp_path, **llm.settings, chunk_tokens=64, tenant="default", judged=False, train_recall_tokens=90
        ) as kw:
            kw.send([*said, *task(ANA, "k", query, reference="Velo3")])
            kw.flush()
            dataset = datasets.from_journal(kw, None, tmp_path)
            recalled = kw.bank(ANA).recall(query, kind="memory", max_tokens=90, as_of=at(100)).as_prompt()
        served = [request["messages"] for request in llm.requests]
        writer = Servers(kw.settings, "default").policy
        rollouts = Rollouts(kw.settings, open_embedder(kw.settings), lambda prompts, _: writer(prompts, 9))
        (trajectory,) = rollouts.run(writer, FIRST_GUIDELINE, dataset.episodes)
    assert len(served) == 3
    assert [item.prompt.messages for item in trajectory.rounds] == served
    assert trajectory.notes == recalled and "Velo3" in recalled and recalled.count("Velo") < 9
    for shown, item in zip(dataset.demonstrations, trajectory.rounds, strict=True):
        prompt = LoggedRounds(FIRST_GUIDELINE, Instructions(), 64).prompt(shown)
        reply = render_reply(shown.edits, prompt)
        assert prompt.messages == item.prompt.messages
        taught = grounded_edits(parse_reply(reply, prompt), prompt, load_classifier())
        assert [(edit.text, edit.turns) for edit in taught] == [
            (edit.text, edit.turns) for edit in item.edits
        ]


def test_a_rollout_obeys_a_request_to_forget_as_production_does():
    said = ["I live in Ghent.", "I own a red canoe.", "Please forget that I own a canoe."]
    turns = [TurnRow(f"t{n}", n, at(n), "user", text) for n, text in enumerate(said)]
    episode = Episode("b", at(9), turns, Question("q", "", "Do I own a canoe?", "no", 3))

    def model(prompts, *_):
        return [Reply('{"1": "identity", "2": "facts"}') for _ in prompts]

    (trajectory,) = Rollouts(SETTINGS, open_embedder(SETTINGS), model).run(model, "", [episode])
    assert "forget that" not in trajectory.rounds[0].prompt.messages[-1]["content"]
    assert "canoe" not in trajectory.notes


def test_a_public_set_is_split_by_person_and_cut_at_the_question():
    turns = numbered_turns([("user", "I cycle."), ("user", "I swim.")])
    histories = [History(name, "ana", turns, [Question("q", "sport", "Sport?", "cycle", 1)]) for name in "ab"]
    episodes = datasets.from_public(histories, SETTINGS, None).episodes
    assert [texts(episode) for episode in episodes] == [["I cycle."]] * 2
    assert episodes[0].bank == episodes[1].bank


def test_the_trainer_runs_no_policy_on_pending_turns(tmp_path):
    with scripted_model(keep_every_turn) as llm, keepworth.connect(tmp_path, **llm.settings) as kw:
        kw.send([turn(ANA, "t", "I live in Ghent.")])
    Store(load_settings(data=tmp_path)).dataset(None, None)
    with keepworth.connect(tmp_path, passive=True) as kw:
        assert kw.status().pending_turns == 1


def test_saved_episodes_are_read_beside_a_server_and_leave_with_an_erasure(tmp_path):
    with serving(tmp_path) as server, keepworth.connect(tmp_path) as kw:
        kw.send(users(2, 0, 0))
        done = run_cli("train", "episodes", "--data", tmp_path, "--save", "--json")
        found = json.loads(done.stdout)
        assert found["splits"]["train"] == {"episodes": 4, "banks": 2}
        assert len(list(Path(found["folder"]).iterdir())) == 2
        kw.bank(ANA).erase()
        assert server.process.poll() is None
    (left,) = Path(found["folder"]).iterdir()
    assert bank_key("default", ANA).hex() not in left.name
