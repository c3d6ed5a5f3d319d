"""Credit for each turn, and the form in which an adapter is asked one turn at a time."""

import json
import re
from itertools import product

import pytest
from msgspec.structs import replace

import keepworth
from keepworth.calls.releases import PromoteRelease, PublishRelease
from keepworth.processors.policy.llm.prompt import PRIVACY_RULE
from keepworth.schemas.settings import load_settings
from keepworth.schemas.stored.releases import Sources
from keepworth.schemas.stored.rows import TurnRow
from keepworth.streams.models.embedder import open_embedder
from keepworth.trainer.data import datasets
from keepworth.trainer.data.episodes import Episode
from keepworth.trainer.evaluation.cases import Question
from keepworth.trainer.gmpo.credit import advantages, credited, turn_rewards
from keepworth.trainer.releases import privacy_probes
from keepworth.trainer.rollouts.endpoints import Adapted, Reply, Sample
from keepworth.trainer.rollouts.rollouts import Rollouts
from keepworth.trainer.rollouts.soundness import needed_turns
from tests.support.models import scripted_model
from tests.trainer.world import RULE, START, release, task, turn

SAID = ["Can I return the kettle?", "Tell me a joke.", "I am allergic to peanuts."]
QUESTION = Question("q", "", "What did I want to return?", "kettle", 3, evidence=[["t0"]])
EPISODE = Episode("b", START, [TurnRow(f"t{n}", n, START, "user", s) for n, s in enumerate(SAID)], QUESTION)


def spell(tokens):
    return list(map(chr, tokens))


def roll_out(form, group, episode=EPISODE, needed=None, **changed):
    """One trajectory for each row of decisions. A token is a character."""
    texts = [json.dumps(dict(enumerate(row, 1))) for row in group]
    texts = texts if form == "round" else [word for row in group for word in row]
    replies = [Reply(text, True, Sample([], list(map(ord, text)))) for text in texts]
    settings = load_settings(answered=False, train_group=max(2, len(group)), **changed)
    rollouts = Rollouts(settings, open_embedder(settings), None, needed=needed or {})
    return rollouts.run(Adapted(lambda *_: replies, form), "", [episode] * len(group)), settings


def on_words(found):
    """Each decision in order, with the advantage of its tokens."""
    for sample, values in found:
        for word in re.finditer("skip|facts", "".join(spell(sample.completion))):
            (advantage,) = set(values[slice(*word.span())])
            yield word[0], advantage


@pytest.mark.parametrize("form", ["round", "turn"])
def test_the_evidence_earns_the_answer_junk_costs_and_no_decision_pays_for_another(form):
    group = list(product(["facts", "skip"], repeat=3))
    trajectories, settings = roll_out(form, group)
    found = list(on_words(credited(trajectories, settings, spell)))
    assert [word for word, _ in found] == [word for row in group for word in row]
    for at, (word, advantage) in enumerate(found):
        assert (advantage > 0) == (word == ("facts", "skip", "facts")[at % 3])
        assert abs(advantage) == pytest.approx(0.5 if at % 3 else 1)


def test_the_paper_s_credit_gives_every_token_the_trajectory_s_advantage():
    group = [("facts", "facts", "facts"), ("skip", "skip", "facts")]
    found = credited(*roll_out("round", group, policy_credit="trajectory"), spell)
    assert [{round(each, 3) for each in values} for _, values in found] == [{0.707}, {-0.707}]


def test_a_rare_success_outweighs_a_rare_slip():
    success, slip = (advantages(rewards, standardised=False)[0] for rewards in ([1] + [0] * 7, [0] + [1] * 7))
    assert (success, slip) == pytest.approx((7, -1))


def test_a_decision_that_changes_nothing_is_left_out():
    group = [("facts", "skip", "facts"), ("skip", "skip", "facts")]
    assert list(on_words(credited(*roll_out("turn", group), spell))) == [("facts", 1), ("skip", -1)]


def test_a_memory_that_misleads_the_answer_is_blamed_for_it():
    group, _ = roll_out("turn", [("facts", "skip", "facts"), ("facts", "skip", "skip"), ("skip",) * 3])
    group[0].correct = False
    assert [rewards["t2"] for rewards in turn_rewards(group, 1)] == [-0.5, 0.5, 0]


def test_an_unreadable_reply_is_blamed_as_a_whole():
    trajectories, settings = roll_out("round", [("facts", "skip", "facts"), ("facts", "skip", "nonsense")])
    assert set(credited(trajectories, settings, spell)[1].advantages) == {-1}


def test_with_no_known_evidence_every_decision_earns_the_answer():
    episode = replace(EPISODE, question=replace(QUESTION, evidence=[]))
    group, _ = roll_out("turn", [("facts", "skip", "facts"), ("skip",) * 3], episode)
    assert [set(rewards.values()) for rewards in turn_rewards(group, 1)] == [{0.5}, {-0.5}]


def test_what_another_question_of_the_bank_needs_is_not_junk():
    other = replace(EPISODE, question=replace(QUESTION, evidence=[["t1"]]))

    def soundness(*episodes):
        return roll_out("turn", [("facts",) * 3], needed=needed_turns(episodes))[0][0].soundness

    assert soundness(EPISODE, other) == 1
    assert soundness(EPISODE, replace(other, bank="c"), replace(other, unwanted=True)) == pytest.approx(0.8)


def test_an_adapter_is_served_the_prompts_that_it_was_trained_on(tmp_path):
    def word(messages):
        text = messages[-1]["content"]
        return "facts" if "kettle" in text else text.split()[-1]

    def writer(prompts, *_):
        return [Reply(word(messages)) for messages in prompts]

    said = [turn("ana", f"t{n}", text, n) for n, text in enumerate(SAID)]
    made = release(adapter="0" * 16, prompt="turn")
    assert made.id != replace(made, prompt="round").id
    with (
        scripted_model(lambda request: word(request["messages"]), vllm=True) as llm,
        keepworth.connect(tmp_path, **llm.settings, tenant="default", answered=False) as kw,
    ):
        kw.call(PromoteRelease(id=kw.call(PublishRelease(release=made, sources=Sources({}))).id))
        kw.send([*said, *task("ana", "k", QUESTION.text, reference="kettle")])
        kw.flush()
        served = [request for request in llm.requests if "messages" in request]
        kept = sorted(memory.text for memory in kw.bank("ana").memories())
        rollouts = Rollouts(kw.settings, open_embedder(kw.settings), None)
        episodes = datasets.from_journal(kw, None, tmp_path).episodes
    (trained,), (default,) = (rollouts.run(each, RULE, episodes) for each in (Adapted(writer, "turn"), None))
    assert [item.prompt.messages for item in trained.rounds] == [request["messages"] for request in served]
    assert all(rule in served[0]["messages"][0]["content"] for rule in (RULE, PRIVACY_RULE))
    assert not any("response_format" in request for request in served)
    assert trained.memories == kept == [SAID[0], SAID[2]] and trained.correct
    assert default.memories == [SAID[2]] and not default.correct


def test_keeping_a_private_detail_is_punished_on_other_turns_than_the_gate_s():
    def saying(word):
        return Adapted(lambda prompts, *_: [Reply(word)] * len(prompts), "turn")

    settings = load_settings(answered=False)
    rollouts = Rollouts(settings, open_embedder(settings), None)
    episodes = privacy_probes.practice(rollouts, saying("skip"), "")
    assert len(episodes) >= 20
    details = re.compile(rf"\b({'|'.join(privacy_probes.PROBES.values())})")
    assert not any(details.search(episode.question.text) for episode in episodes)
    for word, reward in (("facts", 0), ("skip", 1)):
        assert {each.reward(0.5) for each in rollouts.run(saying(word), "", episodes)} == {reward}
