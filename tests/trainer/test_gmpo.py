import math
import random
import shutil
from importlib.util import find_spec
from itertools import chain
from pathlib import Path

import pytest
from click.testing import CliRunner

import keepworth
from keepworth.calls.releases import ListReleases, PromoteRelease, PublishRelease
from keepworth.cli import cli
from keepworth.schemas.errors import InvalidError
from keepworth.schemas.settings import load_settings
from keepworth.schemas.stored.releases import Sources
from keepworth.streams.index.releases import adapter_folder
from keepworth.trainer.gmpo import credit
from keepworth.trainer.rollouts.endpoints import Reply, Sample
from keepworth.trainer.rollouts.rollouts import RolloutRound, Trajectory
from keepworth.trainer.rollouts.soundness import Tally
from keepworth.trainer.runs import demo
from keepworth.trainer.runs.commands import train_policy
from keepworth.trainer.runs.workspace import Store
from tests.support.models import scripted_model
from tests.support.ports import free_port
from tests.support.processes import need
from tests.trainer import toy
from tests.trainer.world import release


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    need(find_spec("trl"), "the `train` extra")
    return toy.save_model(tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="module")
def journal(tmp_path_factory):
    folder = tmp_path_factory.mktemp("journal")
    with (
        scripted_model(toy.logged_policy) as llm,
        keepworth.connect(folder, **llm.settings, chunk_tokens=64) as kw,
    ):
        kw.send(toy.users())
        kw.flush()
    return folder


@pytest.fixture
def store(model, journal, tmp_path):
    shutil.copytree(journal, tmp_path / "data")
    with scripted_model(toy.answerer) as answerer:
        shared = toy.SETTINGS | {
            "data": tmp_path / "data",
            "policy_model": model,
            "answerer_url": answerer.url,
        }
        yield lambda **changed: Store(load_settings(**shared | changed))


def quiet(_):
    pass


def load(model, **settings):
    """The toy with an adapter that is not zero, so that every one of its matrices has a gradient."""
    from keepworth.trainer.gmpo.weights import Weights

    settings = load_settings(**{"policy_bf16": False} | settings)
    weights = Weights.load(model, None, settings)
    nudge(weights, 0.05)
    return weights, settings


def nudge(weights, size):
    import torch

    for name, parameter in weights.model.named_parameters():
        if ".default." in name:
            parameter.data += size * torch.randn_like(parameter)


def plain_log_probabilities(model, sample):
    """One conversation on its own, with the model's ordinary causal mask."""
    import torch

    logits = model(torch.tensor([sample.prompt + sample.completion])).logits[0, len(sample.prompt) - 1 : -1]
    return logits.log_softmax(-1)[range(len(sample.completion)), sample.completion]


@pytest.mark.parametrize(("pack_tokens", "sampler_drift"), [(64, 0), (8192, 0), (64, 0.1)])
def test_gradients_match_the_objective_on_trajectories_of_unequal_length(
    model, tmp_path, pack_tokens, sampler_drift
):
    import torch

    from keepworth.trainer.gmpo.trl_trainer import GmpoTrainer

    clip, beta, draw = 0.2, 0.3, random.Random(0)
    options = {"train_group": 3, "policy_updates": 2, "policy_kl": beta, "policy_pack_tokens": pack_tokens}
    weights, settings = load(model, **options, policy_credit="trajectory", policy_answer_share=1)

    def conversation():
        return Sample(
            [1, 2, 3, *draw.choices(range(4), k=draw.randint(1, 9))],
            draw.choices(range(9), k=draw.randint(1, 7)),
        )

    samples = [[conversation() for _ in range(rounds)] for rounds in (1, 3, 2, 4, 1, 2, 2, 3, 1)]
    samples[1][0].prompt = samples[0][0].prompt
    rewards = [0.1, 1.0, 0.4, 0.9, 0.0, 0.0, 0.5, 0.5, 0.5]
    trajectories = [
        Trajectory(None, [RolloutRound(None, Reply("", True, s), [], Tally()) for s in row], correct=reward)
        for row, reward in zip(samples, rewards, strict=True)
    ]

    def everything():
        return [[plain_log_probabilities(weights.model, sample) for sample in row] for row in samples]

    with torch.no_grad():
        reference = everything()
    trainer = GmpoTrainer(weights, [None] * 3, quiet, settings, tmp_path)
    nudge(weights, 0.02)
    with torch.no_grad():
        old = everything()
    # vLLM's log-probabilities differ a little from the trainer's, and each token is weighted for that.
    trainer.use_vllm = bool(sampler_drift)
    for sample, then in zip(chain(*samples), chain(*old), strict=True):
        sample.logprobs = (then - sampler_drift).tolist()
    batches = trainer.batches(credit.credited(trajectories, settings, weights.spell))
    nudge(weights, 0.02)
    parameters = [parameter for parameter in weights.model.parameters() if parameter.requires_grad]
    loss = trainer.accumulate(batches)

    terms, ratios, new = [], [], everything()
    for at in range(6):  # The third group's rewards are equal, so it has no part in the objective.
        group = torch.tensor(rewards[at - at % 3 :][:3])
        advantage = (rewards[at] - group.mean()) / group.std()
        for now, then, frozen in zip(new[at], old[at], reference[at], strict=True):
            ratios.append(ratio := (now - then).exp())
            gain = torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)
            terms.append(math.exp(sampler_drift) * gain - beta * ((frozen - now).exp() - (frozen - now) - 1))
    expected = -torch.cat(terms).mean()

    assert 0.1 < ((torch.cat(ratios) - 1).abs() > clip).float().mean() < 0.9
    assert (len(batches) > 1) == (pack_tokens == 64)
    torch.testing.assert_close(loss, expected, atol=1e-5, rtol=1e-4)
    for parameter, gradient in zip(parameters, torch.autograd.grad(expected, parameters), strict=True):
        assert gradient.abs().max() > 1e-3
        torch.testing.assert_close(parameter.grad, gradient, atol=1e-5, rtol=1e-4)


def test_sampling_in_a_tree_gives_what_transformers_generates(model):
    import torch

    weights, _ = load(model)
    prompts = [[1, 2, 3], [1, 2, 3], [1, 2, 3, 4], [1, 2], [5, 6, 7, 1], [1, 2, 7, 7, 7]]
    for sample in weights.sample(prompts, 8, temperature=0):
        expected = weights.model.generate(torch.tensor([sample.prompt]), max_new_tokens=8, do_sample=False)
        assert sample.prompt + sample.completion == expected[0].tolist()

    drawn = torch.tensor(
        [sample.completion[0] for sample in weights.sample([[1, 2]] * 4000, 1, temperature=1)]
    )
    expected = weights.model(torch.tensor([[1, 2]])).logits[0, -1].softmax(-1)
    torch.testing.assert_close(drawn.bincount(minlength=len(expected)) / 4000, expected, atol=0.03, rtol=0)


def test_prompts_that_each_fill_a_pack_are_still_completed_together(model):
    weights, _ = load(model, policy_pack_tokens=64)
    prompts = [[first, *random.Random(first).choices(range(1, 9), k=50)] for first in range(1, 7)]
    alone = [weights.sample([prompt], 8, temperature=0)[0] for prompt in prompts]
    passes = []
    weights.model.register_forward_hook(lambda *_: passes.append(1))
    assert weights.sample(prompts, 8, temperature=0) == alone
    lengths = [len(sample.completion) for sample in alone]
    assert len(passes) == len(prompts) + max(lengths) - 1 < sum(lengths)


def test_in_bf16_the_tree_s_own_attention_agrees_with_transformers(model):
    import torch

    from keepworth.trainer.gmpo.prefix_tree import log_probabilities

    samples = [Sample([1, 2, 3, 4], [5, 6]), Sample([1, 2, 7], [3, 8, 2]), Sample([1, 2, 7], [4])]
    exact, fast = (load(model, policy_bf16=bf16)[0].model for bf16 in (False, True))
    expected = torch.cat([plain_log_probabilities(exact, sample) for sample in samples])
    torch.testing.assert_close(torch.cat(log_probabilities(fast, samples)), expected, atol=0.1, rtol=0)


@pytest.mark.parametrize("prompt", ["turn", "round"])
def test_held_out_answers_rise_above_the_warm_up(store, prompt):
    scores = train_policy(store(policy_prompt=prompt), quiet).release.release.scores
    print(scores)
    assert scores["candidate: right answers"] >= scores["warm-up: right answers"] + 0.4


def test_they_do_not_with_reversed_rewards(store, monkeypatch):
    """Shuffled rewards are no control here: the toy has four policies, and a random walk can end at any."""
    honest = credit.advantages
    monkeypatch.setattr(credit, "advantages", lambda rewards, **how: honest([-r for r in rewards], **how))
    scores = train_policy(store(), quiet).release.release.scores
    print(scores)
    assert scores["candidate: right answers"] == 0


@pytest.mark.parametrize(("prompt", "opening"), [("turn", []), ("round", [toy.OPEN])])
def test_the_warm_up_follows_a_model_rather_than_the_draft_and_leaves_room_to_explore(
    model, tmp_path, prompt, opening
):
    import torch

    from keepworth.trainer.gmpo.warmup import DOUBT
    from keepworth.trainer.gmpo.weights import Weights

    def contrary(request):
        return toy.OPEN + (toy.KEEP if "bus" in request.asked[1] else toy.SKIP)

    changed = {"policy_model": model, "policy_prompt": prompt, "policy_steps": 0, "policy_warmup_steps": 60}
    events = toy.users()
    with keepworth.connect(tmp_path, chunk_tokens=64) as kw:  # Earlier rounds, by the default writer.
        kw.send(
            event | {"bank": f"early-{event['bank']}"} for event in events[:160] if event["type"] == "turn"
        )
        kw.flush()
    with scripted_model(contrary) as llm, keepworth.connect(tmp_path, **llm.settings, chunk_tokens=64) as kw:
        kw.send(events)
        kw.flush()
    settings = load_settings(
        data=tmp_path, answered=False, **toy.SETTINGS | changed | {"train_episodes": 300}
    )
    made = train_policy(Store(settings), quiet).release.release
    weights = Weights.load(model, adapter_folder(settings.adapter_root, "default", made.adapter), settings)

    def chance_of_keeping(*words):
        tokens = weights.tokenizer.convert_tokens_to_ids([*words, "<go>", *opening])
        keep = weights.tokenizer.convert_tokens_to_ids(toy.KEEP if opening else "facts")
        return weights.model(torch.tensor([tokens])).logits[0, -1].softmax(-1)[keep].item()

    assert chance_of_keeping("teal", "bus", "late") == pytest.approx(1 - DOUBT, abs=0.1)
    assert chance_of_keeping("favourite", "teal") == pytest.approx(DOUBT, abs=0.1)


def test_the_demo_goes_from_its_log_to_a_live_release_and_ignores_the_environment(
    model, tmp_path, monkeypatch
):
    def customers(_):
        said = ["The teal bus was late today.", "Tell me a joke."]
        return [demo.Customer(said, "Which bus was late?", "teal")] * 130

    small = {"policy_model": model, "policy_modules": "all-linear", "policy_steps": 15}
    monkeypatch.setattr(demo, "SETTINGS", demo.SETTINGS | toy.SETTINGS | small)
    assert len(list(demo.customers(0))) == demo.BANKS
    monkeypatch.setattr(demo, "customers", customers)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    environment = {"KEEPWORTH_LLM_URL": f"http://127.0.0.1:{free_port()}"}
    done = CliRunner().invoke(cli, ["train", "demo", "--data", str(tmp_path)], env=environment)
    with keepworth.connect(tmp_path) as kw:
        (view,) = kw.call(ListReleases()).releases
    assert (view.status, view.release.prompt) == ("live", "turn") and f"{view.id} is live" in done.output
    assert view.release.verdict.current.mean == 0 < view.release.verdict.candidate.mean


def test_a_run_resumes_from_its_checkpoint_and_the_next_one_from_the_live_adapter(store):
    def stop_at_step_seven(line):
        if line.startswith("Step 7: reward"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_policy(store(policy_steps=30, gate_banks=5), stop_at_step_seven)
    lines = []
    result = train_policy(store(policy_steps=30, gate_banks=5), lines.append)
    assert [line.partition(":")[0] for line in lines if "Step" in line] == [f"Step {n}" for n in range(6, 31)]
    page = Path(result.report).read_text()
    assert "warm-up loss" in page and page.count("<polyline") == 5

    first = result.release
    store().call(PromoteRelease(id=first.id))
    second = train_policy(store(policy_steps=2, policy_updates=2), quiet).release.release
    assert (second.parent, second.inherits) == (first.id, [first.id])
    assert second.verdict.current == first.release.verdict.candidate
    assert second.adapter != first.release.adapter


def test_weights_that_do_not_load_get_one_sentence(store, tmp_path):
    (tmp_path / "empty").mkdir()
    with pytest.raises(InvalidError, match="did not load"):
        train_policy(store(policy_model=str(tmp_path / "empty")), quiet)


def test_a_live_adapter_of_other_weights_is_refused_before_training(store):
    trainer = store()
    live = release(stage="policy", adapter="a" * 16, base_model="other")
    trainer.call(PromoteRelease(id=trainer.call(PublishRelease(release=live, sources=Sources({}))).id))
    with pytest.raises(InvalidError, match="was trained on other"):
        train_policy(trainer, quiet)
