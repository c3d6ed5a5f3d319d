"""Verdicts, decisions, inheritance and ranking, on tables in memory."""

import random
from itertools import count

import pytest

from benchmarks.governance_worlds import InMemory, outcome, retrieval
from keepworth.processors.governance import standing as lifecycle
from keepworth.processors.governance.effects import close_pairs, holdout_effect
from keepworth.schemas.events import Edit
from keepworth.schemas.stored.evidence import PromotionTrial, SampleSums
from keepworth.schemas.stored.tables import OUTCOME_STATS, REVIEWS

EVEN = [("bad", 0.8), ("plain", 0.8), ("good", 0.8)]
NUMBERS = count()


def teach(host, times=60, rates=(("good", 1), ("plain", 0.5), ("bad", 0)), **fields):
    for _ in range(times):
        for name, success in rates:
            task = f"t{next(NUMBERS)}"
            host.send([retrieval(task, [name], **fields), outcome(task, success)])
    return host


def decide(host, action, *names, **fields):
    host.send([{"type": "govern", "action": action, "memories": names, **fields}])


def standings(host):
    return {name: row.standing for name, row in host.memories().items()}


@pytest.mark.parametrize("verdicts", ["lift", "fixed", "adaptive"])
def test_a_verdict_waits_for_ten_retrievals_and_says_why(verdicts):
    host = teach(InMemory(verdicts=verdicts), 9)
    assert set(standings(host).values()) == {"neutral"}
    assert standings(teach(host)) == {"good": "preferred", "plain": "neutral", "bad": "review"}
    (change,) = host.memories()["bad"].changes
    assert change.reason.startswith("lift -0." if verdicts == "lift" else "worth 0.00 against")
    assert [(row.id, row.reason) for row in host.bank.scan(REVIEWS)] == [("bad", change.reason)]


@pytest.mark.parametrize(
    ("verdicts", "standing"), [("fixed", "review"), ("adaptive", "neutral"), ("lift", "neutral")]
)
def test_only_the_fixed_threshold_blames_memories_for_hard_work(verdicts, standing):
    host = teach(InMemory(verdicts=verdicts), rates=[("a", 0.2), ("b", 0.2)])
    assert standings(host) == {"a": standing, "b": standing}


def test_a_memory_that_goes_stale_is_reviewed_while_its_long_record_is_still_good():
    host = teach(InMemory(), 300)
    teach(host, 60, [("good", 0), ("plain", 0.5), ("other", 1)])
    row = host.memories()["good"]
    assert row.standing == "review" and row.lift > 0 > row.recent


def test_with_no_outcomes_ranking_is_relevance_alone():
    host, candidates = InMemory(stage="govern"), [("a", 0.5), ("b", 0.9), ("c", 0.5), ("d", 0.0)]
    for task in (None, "t1", "t2"):
        ranked = host.rerank(candidates, 4, task).ranked
        assert [(item.id, item.score) for item in ranked] == [("b", 0.9), ("a", 0.5), ("c", 0.5), ("d", 0.0)]


@pytest.mark.parametrize("rank_by", ["lift", "worth"])
def test_one_failed_task_buries_nothing(rank_by):
    host = InMemory(stage="govern", rank_by=rank_by)
    host.send([retrieval("t", ["allergy"]), outcome("t", False, weight=1000)])
    assert host.rerank([("allergy", 0.8), ("other", 0.7)], 1).ids == ["allergy"]


@pytest.mark.parametrize("rank_by", ["lift", "worth"])
@pytest.mark.parametrize(
    ("stage", "order"),
    [
        ("monitor", ["bad", "plain", "good"]),
        ("rank", ["good", "plain", "bad"]),
        ("govern", ["good", "plain"]),
    ],
)
def test_the_stages(stage, order, rank_by):
    ranking = teach(InMemory(stage=stage, rank_by=rank_by)).rerank(EVEN, 3)
    assert ranking.ids == order
    assert [item.id for item in ranking.suppressed] == ["bad"] * (stage == "govern")


def test_evidence_never_puts_an_irrelevant_memory_ahead_of_a_relevant_one():
    host, candidates = promoting(teach(InMemory())), [("good", 0.25), ("bad", 0.8)]
    assert {host.rerank(candidates, 1, f"x{n}").ids[0] for n in range(50)} == {"bad"}
    assert host.rerank([*candidates, ("new", 0.35)], 1).ids == ["new"]


def test_a_memory_can_help_in_one_context_and_harm_in_another():
    host = InMemory()
    for _ in range(100):
        teach(host, 1, [("a", 1), ("b", 0)], context="billing")
        teach(host, 1, [("a", 0), ("b", 1)], context="travel")
    assert host.rerank([("a", 0.7), ("b", 0.8)], 1, context="billing").ids == ["a"]
    assert host.rerank([("a", 0.8), ("b", 0.7)], 1, context="travel").ids == ["b"]


def test_exploration_is_repeatable_and_shuts_nothing_out():
    host, candidates = (
        teach(InMemory(stage="govern", holdout=0)),
        [("bad", 0.9), ("plain", 0.8), ("new", 0.7)],
    )
    firsts = [host.rerank(candidates, 1, f"x{n}").ids[0] for n in range(1_000)]
    assert firsts[:50] == [host.rerank(candidates, 1, f"x{n}").ids[0] for n in range(50)]
    assert 0 < firsts.count("bad") < 20
    steady = teach(InMemory(stage="govern", exploration=0, holdout=0))
    assert {steady.rerank(candidates, 1, f"x{n}").ids[0] for n in range(200)} == {
        *steady.rerank(candidates, 1).ids
    }


def promoting(host):
    host.bank.get(OUTCOME_STATS, "").promotion = PromotionTrial(score=50, information=100)
    return host


def test_where_promotion_pays_a_newcomer_gets_its_turns():
    host, candidates = promoting(teach(InMemory())), [("plain", 0.8), ("new", 0.7)]
    assert 40 < [host.rerank(candidates, 1, f"x{n}").ids[0] for n in range(200)].count("new") < 160


def test_a_neglected_cluster_is_explored_more():
    host, candidates = promoting(teach(InMemory(holdout=0))), [("plain", 0.9), ("new", 0.4)]

    def explored(**clusters):
        ranked = host.rerank(candidates, 2, "x", clusters=clusters).ranked
        return {item.id: abs(item.explored) for item in ranked}

    apart, together = explored(plain="common", new="rare"), explored(plain="common", new="common")
    assert apart["new"] > together["new"] > 0 and apart["plain"] == together["plain"]


def test_only_tasks_served_under_govern_archive_and_never_a_pinned_memory():
    rates = [("good", 1), ("fine", 1), ("bad", 0), ("pinned", 0)]
    host = teach(InMemory(stage="govern"), 100, rates, arm="rank")
    assert standings(host)["bad"] == "review"
    decide(host, "pin", "pinned")
    teach(host, 1, rates, arm="govern")
    assert (standings(host)["bad"], standings(host)["pinned"]) == ("archived", "review")
    assert [(item.id, item.score) for item in host.rerank([("bad", 1), ("pinned", 0.5)], 2).ranked] == [
        ("pinned", 0.5)
    ]


def test_an_archived_memory_and_its_turns_stay_out_at_every_stage_until_restored():
    host, candidates = InMemory(stage="monitor"), [("a", 0.9), ("turn", 0.8)]
    decide(host, "archive", "a")
    assert host.rerank(candidates, 2, behind={"turn": ["a"]}).ids == []
    decide(host, "restore", "a")
    assert host.rerank(candidates, 2, behind={"turn": ["a"]}).ids == ["a", "turn"]


def test_a_kept_memory_returns_to_review_only_on_fresh_evidence():
    host = teach(InMemory())
    decide(host, "keep", "bad")
    assert standings(teach(host, 99))["bad"] == "neutral" and not list(host.bank.scan(REVIEWS))
    assert standings(teach(host, 1))["bad"] == "review"


def test_a_demoted_memory_comes_last_whatever_its_record():
    host = teach(InMemory())
    decide(host, "demote", "good")
    assert teach(host, 5).rerank([("good", 0.9), ("plain", 0.3)], 2).ids == ["plain", "good"]


def test_a_reset_wipes_evidence_and_later_corrections_do_not_reach_past_it():
    host = teach(InMemory())
    host.send([retrieval("old", ["bad"]), outcome("old", False)])
    decide(host, "reset")
    host.send([outcome("old", True)])
    assert {(r.worth, r.lift, r.retrievals, r.standing) for r in host.memories().values()} == {
        (0.5, 0, 0, "neutral")
    }


def test_a_replaced_outcome_does_not_credit_a_deleted_memory():
    host = teach(InMemory(decay=0.5), 1_100, [("a", 1)])
    host.send([retrieval("old", "a"), outcome("old", True), {"type": "delete", "memory": "a"}])
    host.send([outcome("old", False)])
    assert not any(row.hits_up or row.hits_down or row.lift for row in host.memories().values())


def test_a_boost_raises_worth_and_rank_even_before_any_outcome():
    host = InMemory()
    decide(host, "boost", "a", amount=2)
    assert host.memories()["a"].worth == 1
    assert host.rerank([("b", 0.8), ("a", 0.7)], 1).ids == ["a"]


def test_isolation_tests_tell_a_harmful_memory_from_its_companion():
    rng, host = random.Random(1), InMemory()
    decide(host, "isolate", "harmful", "companion")
    for n in range(600):
        served = host.rerank([("harmful", 0.9), ("companion", 0.9)], 2, f"x{n}").ids
        host.send([outcome(f"x{n}", 0.5), outcome(f"x{n}", rng.random() < 0.8 - 0.5 * ("harmful" in served))])
    rows = host.memories()
    assert (rows["harmful"].standing, rows["companion"].standing) == ("demoted", "neutral")
    assert "isolation test measured" in rows["harmful"].changes[-1].reason
    assert not rows["harmful"].trial and not rows["companion"].trial


def test_a_merge_averages_evidence_and_a_replacement_starts_afresh():
    host = teach(InMemory())
    decide(host, "pin", "bad")
    lifecycle.on_new_memory(host.bank, "merged", Edit("merge", memories=["good", "plain"]))
    lifecycle.on_new_memory(host.bank, "successor", Edit("replace", memories=["bad"]))
    rows = host.memories()
    assert (rows["merged"].worth, rows["merged"].retrievals) == (pytest.approx(0.75), 60)
    assert rows["plain"].lift < rows["merged"].lift < rows["good"].lift
    assert rows["merged"].lift_var > rows["good"].lift_var
    assert (rows["successor"].worth, rows["successor"].lift, rows["successor"].pinned) == (0.5, 0, True)


def test_a_merge_does_not_bring_an_archived_memory_back():
    host = InMemory()
    decide(host, "archive", "a")
    lifecycle.on_new_memory(host.bank, "merged", Edit("merge", memories=["a", "b"]))
    assert standings(host)["merged"] == "archived"


def test_a_cold_start_goes_halfway_to_the_neighbours():
    host = teach(InMemory(cold_start="similar", initial_worth=0.6))
    lifecycle.on_new_memory(host.bank, "new", Edit("add", similar=["good"]))
    rows = host.memories()
    assert (rows["new"].worth, rows["new"].lift) == pytest.approx((0.8, rows["good"].lift / 2))
    assert rows["new"].retrievals == 0


def test_the_holdout_measures_what_governance_adds():
    rng, host = random.Random(1), teach(InMemory(holdout=0.2))
    for n in range(1_500):
        (served,) = host.rerank(EVEN, 1, f"x{n}").ids
        success = rng.random() < {"good": 0.8, "plain": 0.5, "bad": 0.3}[served]
        host.send([outcome(f"x{n}", not success), outcome(f"x{n}", success)])
    effect = holdout_effect([host.bank.get(OUTCOME_STATS, "").arms])
    assert effect.governed_tasks + effect.holdout_tasks == 1_500 and 250 < effect.holdout_tasks < 350
    assert 0.35 < effect.low < 0.5 < effect.high < 0.65


def test_a_change_of_holdout_share_does_not_fake_an_effect():
    easy = {"rank/0.1": SampleSums(900, 810, 810), "holdout/0.1": SampleSums(100, 90, 90)}
    hard = {"rank/0.5": SampleSums(500, 50, 50), "holdout/0.5": SampleSums(500, 50, 50)}
    assert holdout_effect([easy, hard]).difference == pytest.approx(0)
    assert holdout_effect([{"rank/0.1": SampleSums(5, 5, 5)}]) is None


def test_pairs_are_those_seldom_apart():
    tasks = [["a", "b", "everywhere"]] * 20 + [["c", "everywhere"]] * 30 + [["a"], ["rare", "rarer"]]
    assert [(p.first, p.second, p.tasks) for p in close_pairs(tasks, 0.7, 10)] == [("a", "b", 20)]
