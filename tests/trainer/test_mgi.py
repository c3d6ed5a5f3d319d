from pathlib import Path

import msgspec
import pytest

from keepworth.calls.instructions import Instruct
from keepworth.calls.releases import ListReleases, PromoteRelease, PublishRelease
from keepworth.calls.usage import GetUsage
from keepworth.processors.policy.llm.checks import CHECK
from keepworth.processors.policy.llm.prompt import FIRST_GUIDELINE, PRIVACY_RULE, RULES
from keepworth.schemas.errors import ConflictError, InvalidError, UnavailableError
from keepworth.schemas.stored.releases import Sources
from keepworth.schemas.stored.rows import TurnRow
from keepworth.trainer.data.episodes import Episode
from keepworth.trainer.evaluation.cases import Question
from keepworth.trainer.mgi import critic
from keepworth.trainer.mgi.privacy import Details
from keepworth.trainer.rollouts import endpoints, rewards
from keepworth.trainer.runs import workspace
from keepworth.trainer.runs.commands import gate_guideline, gate_release, train_guideline
from tests.support.models import Fault, keep_every_turn, scripted_model
from tests.trainer.world import HARMFUL, RULE, START, names, release, script, task


def quiet(_):
    pass


def asked(llm, task):
    return [r["messages"][1]["content"] for r in llm.requests if r["messages"][0]["content"] == task]


def test_it_rejects_a_harmful_rewrite_and_finds_the_missing_rule(open_store, llm):
    llm.script = script(HARMFUL, RULE)
    result = train_guideline(open_store(), quiet)
    view, verdict = result.release, result.release.release.verdict
    assert view.release.guideline == f"{FIRST_GUIDELINE}\n{RULE}"
    assert f"+{RULE}" in view.diff
    assert (view.status, verdict.current.mean, verdict.candidate.mean, verdict.banks) == (
        "candidate",
        0.5,
        1,
        10,
    )
    page = Path(result.report).read_text()
    assert HARMFUL in page and "no better on validation" in page

    # The critic named a user's food in its diagnosis and its pattern. Nothing later has it.
    assert "berry" in asked(llm, critic.AGGREGATE)[0]
    assert "Reactions to food get lost" in view.release.feedback[0]
    assert "berry" not in page + msgspec.json.encode(view).decode() + "".join(asked(llm, critic.REWRITE))
    held_out = [f"berry{name[5:]}x" for name in names("gate", 10) + names("validation", 4)]
    assert not [food for food in held_out if food in "".join(asked(llm, critic.DIAGNOSE))]
    assert all(request.text.startswith(RULES) for request in llm.requests if request.turns)


def test_the_banks_share_the_tokens_of_a_run(open_store, llm):
    llm.script, store = script(RULE), open_store()
    train_guideline(store, quiet)
    with store.connect() as kw:
        usage = kw.call(GetUsage(limit=1000, llm_price="1,1"))
    whole = usage.tenant.training
    assert whole.prompt == sum(len(request.text) // 4 for request in llm.requests)
    assert whole.cost == pytest.approx((whole.prompt + whole.completion) / 1e6)
    assert sum(bank.training.cost for bank in usage.banks) == pytest.approx(whole.cost)
    assert set(names("gate", 10)) < {bank.bank for bank in usage.banks}


def test_it_stops_early_when_rewrites_do_not_help(open_store, llm):
    llm.script = script("Be kind.", "word " * 2000, "Be kind.", RULE)
    result = train_guideline(open_store(), quiet)
    page = Path(result.report).read_text()
    assert result.release is None and "stopped helping" in result.summary
    assert "too long" in page and "tried before" in page
    assert open_store().call(ListReleases()).releases == []


def test_the_budget_is_never_passed(open_store, llm):
    result = train_guideline(open_store(guideline_calls=25), quiet)
    assert result.release is None and "budget of 25" in result.summary
    assert 0 < len(llm.requests) <= 25


@pytest.mark.parametrize("contrast", [True, False])
def test_the_critic_may_be_another_server_and_contrast_is_a_switch(open_store, llm, contrast):
    steady, calls = script(), iter(range(10_000))

    def sometimes_right(request):
        if request["temperature"] and next(calls) % 2:
            request["messages"][0]["content"] += RULE
        return steady(request)

    llm.script = sometimes_right
    with scripted_model(script(RULE)) as other:
        options = {"guideline_contrast": contrast, "llm_concurrency": 1, "llm_api_key": "for-the-policy"}
        assert (
            train_guideline(open_store(critic_url=other.url, **options), quiet).release.status == "candidate"
        )
    cases = asked(other, critic.DIAGNOSE)
    assert cases and all("Failed attempt" in c and ("Right attempt" in c) == contrast for c in cases)
    assert not asked(llm, critic.DIAGNOSE)
    assert not any(request.headers["Authorization"] for request in other.requests)


def test_a_logged_failure_reaches_the_critic_with_its_feedback(open_store, llm):
    with open_store().connect() as kw:
        kw.send(task(names("train", 1)[0], "lunch", "Lunch?", response="Jam", feedback="That made me itch"))
    train_guideline(open_store(), quiet)
    assert any("in production" in case and "made me itch" in case for case in asked(llm, critic.DIAGNOSE))


def test_a_run_resumes_after_an_outage(open_store, llm, monkeypatch):
    monkeypatch.setattr(endpoints, "_TRIES", 1)
    working = llm.script = script(HARMFUL, RULE)

    def fail_after_step_one(line):
        if line.startswith("Step 1"):
            llm.script = lambda _: Fault(503)

    with pytest.raises(UnavailableError):
        train_guideline(open_store(), fail_after_step_one)
    llm.script, lines = working, []
    result = train_guideline(open_store(), lines.append)
    assert [line[:6] for line in lines if line.startswith("Step")] == ["Step 2"]
    assert result.release.status == "candidate" and HARMFUL in Path(result.report).read_text()


def test_an_erasure_ends_the_run_and_its_saved_progress(open_store, llm, monkeypatch):
    monkeypatch.setattr(workspace, "CHECK_S", 0)
    trainer, (bank,) = open_store(), names("train", 1)

    def erase(line):
        if line.startswith("Step 0"):
            with trainer.connect() as kw:  # The run does not hold the folder.
                kw.bank(bank).erase()
            llm.requests.clear()

    with pytest.raises(ConflictError, match="erased during the run"):
        train_guideline(trainer, erase)
    assert not (trainer.folder / "guideline").exists()
    assert train_guideline(trainer, quiet).release.erased_banks == 0
    assert not any(f"berry{bank[5:]}x" in request.text for request in llm.requests)


@pytest.mark.parametrize("adapter_harms", [False, True])
def test_a_new_guideline_revalidates_its_adapter(open_store, llm, adapter_harms):
    trainer, plain = open_store(guideline_steps=1), llm.script
    live = release(guideline=FIRST_GUIDELINE, stage="policy", adapter="a" * 16, base_model="m")
    trainer.call(PromoteRelease(id=trainer.call(PublishRelease(release=live, sources=Sources({}))).id))

    def with_adapter(request):
        reply = plain(request)
        if adapter_harms and request["model"] != llm.model and request.turns:
            reply = {number: "skip" if "Ghent" in str(kept) else kept for number, kept in reply.items()}
        return reply

    llm.script = with_adapter
    found = train_guideline(trainer, quiet).release.release
    assert found.verdict.passed and len(llm.adapters) == 1
    assert (found.adapter, found.inherits) == ((None, []) if adapter_harms else ("a" * 16, [live.id]))


def test_a_written_guideline_is_gated_and_a_stale_candidate_is_gated_again(open_store):
    trainer = open_store()
    equal, worse, good, twin = (
        gate_guideline(trainer, quiet, g).release for g in ("Hi.", HARMFUL, RULE, RULE)
    )
    assert [view.status for view in (equal, worse, good)] == ["refused", "refused", "candidate"]
    trainer.call(PromoteRelease(id=good.id))
    with pytest.raises(ConflictError, match="train gate"):
        trainer.call(PromoteRelease(id=twin.id))
    again = gate_release(trainer, quiet, twin.id).release
    assert (again.status, again.release.parent) == ("refused", good.id)


def test_too_little_data_is_refused_before_any_model_call(open_store, llm):
    with pytest.raises(InvalidError, match="10 banks and needs 20"):
        train_guideline(open_store(gate_banks=20), quiet)
    assert not llm.requests


def test_names_rare_words_numbers_and_quotations_are_masked():
    def episode(bank, text, speaker=None):
        return Episode(
            bank, START, [TurnRow("t", 0, START, "user", text, speaker)], Question("", "", "", "", 1)
        )

    common = "please cancel the order that was placed on the premium plan"
    episodes = [episode(str(number), common, "Mara") for number in range(3)]
    episodes += [episode("3", "My lupus flared in Tromsø, call 5550142. 我住在杭州")]
    masked = Details(episodes, "Keep each call short.").masked
    assert masked("Mara has Lupus, lives in tromsø (5550142).", episodes) == "… has …, lives in … (…)."
    assert "杭州" not in masked("记住 杭州", episodes)
    assert "placed" not in masked("As in: cancel the order that was placed.", episodes)
    general = "Keep the premium plan and each call."
    assert masked(general, episodes) == general


@pytest.mark.parametrize(
    ("asking", "nonsense"),
    [
        (critic.DIAGNOSE, "Bananas!"),
        (critic.AGGREGATE, {"patterns": ["..."]}),
        (critic.REWRITE, {"text": "Hi"}),
    ],
    ids=["diagnosis", "patterns", "rewrite"],
)
def test_a_critic_that_answers_nonsense_is_an_error(open_store, llm, asking, nonsense):
    working = llm.script
    llm.script = lambda request: nonsense if request.text.startswith(asking) else working(request)
    with pytest.raises(UnavailableError, match="no usable"):
        train_guideline(open_store(), quiet)


def test_the_gate_holds_the_privacy_rule_and_the_instructions_and_passes_an_own_rule(open_store, llm):
    trainer, working = open_store(judged=True), llm.script

    def model(request):
        system, case = (message["content"] for message in request["messages"])
        if system == rewards.BREACH:
            return {"grade": int("berry" not in case)}
        if system.startswith("You check an answer"):
            return {"grade": int(case.count(case.partition("Reference: ")[2].split()[0]) > 1)}
        return keep_every_turn(request) if "Keep it all." in system else working(request)

    def verdict(guideline):
        return gate_guideline(trainer, quiet, guideline).release.release.verdict

    llm.script = model
    nosy, own = verdict("Keep it all."), verdict(f"{FIRST_GUIDELINE}\nLeave out prices.")
    assert nosy.gain.mean > 0 and not nosy.passed and "intimate" in nosy.reason
    assert all(PRIVACY_RULE in request.text for request in llm.requests if request.turns)
    assert own.passed and own.gain.mean == 0
    trainer.call(Instruct(text="Leave out which fruit people eat."))
    broken = verdict(RULE)
    assert broken.gain.mean > 0 and not broken.passed and "instructions" in broken.reason


def test_a_critic_s_outage_names_the_critic_s_setting(open_store):
    with (
        scripted_model(lambda _: Fault(401)) as other,
        pytest.raises(UnavailableError, match="CRITIC_API_KEY"),
    ):
        train_guideline(open_store(critic_url=other.url), quiet)


def test_instructions_guide_every_rollout_and_never_reach_the_critic(open_store, llm):
    trainer = open_store(guideline_steps=1)
    trainer.call(Instruct(text="Leave out surnames."))
    guideline = train_guideline(trainer, quiet).release.release.guideline
    assert RULE in guideline and "surnames" not in guideline
    assert all("surnames" in request.text for request in llm.requests if request.text.startswith(RULES))
    assert all(r.text.startswith((RULES, CHECK)) for r in llm.requests if "surnames" in r.text)
