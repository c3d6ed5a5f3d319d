"""The join window, and the baselines that intake stamps."""

from datetime import timedelta

import pytest

from benchmarks.governance_worlds import InMemory, outcome, retrieval
from keepworth.processors.fold.state import State
from keepworth.processors.intake.admit import Arrival
from keepworth.processors.intake.success_rate import Baselines, remember_rate
from keepworth.schemas import limits
from keepworth.schemas.events import Outcome, Retrieval
from keepworth.schemas.stored.tables import DEAD_LETTERS, TASKS


def wait(host, days):
    host.arrival = Arrival(host.arrival.caller, host.arrival.now + timedelta(days=days))


def test_an_outcome_joins_at_the_end_of_the_window_whatever_its_date():
    host = InMemory()
    host.send([retrieval("t", "a", time="2020-01-01T00:00:00Z")])
    wait(host, 29.9)
    host.send([retrieval("u", "b"), outcome("t", True)])
    assert host.memories()["a"].retrievals == 1


def test_tasks_expire_a_few_at_a_time_and_the_unmatched_are_counted():
    host = InMemory(join_window_days=1)
    host.send(retrieval(f"r{n}", "a") for n in range(30))
    host.send([outcome("r0", True), outcome("lone", True)])
    wait(host, 2)
    host.send([retrieval("new", "a")])
    assert len(list(host.bank.scan(TASKS))) == 31 - 8 + 1
    host.send([retrieval("new", "a")] * 4)
    counts = host.bank.totals.counts
    assert (counts["expired_retrievals"], counts["expired_outcomes"]) == (29, 1)
    host.send([outcome("r0", False), outcome("r1", False)])
    assert (host.memories()["a"].worth, host.memories()["a"].retrievals) == (1, 1)


def test_a_busy_bank_keeps_a_bounded_number_of_tasks():
    host = InMemory(join_window_days=1)
    for n in range(500):
        host.send([retrieval(f"t{n}", "a"), outcome(f"t{n}", True)])
        wait(host, 0.025)
    assert 40 <= len(list(host.bank.scan(TASKS))) <= 52


def test_a_task_that_never_ends_stops_growing():
    host = InMemory()
    host.send(retrieval("t", [f"m{n}-{m}" for m in range(1_000)]) for n in range(11))
    (letter,) = host.bank.scan(DEAD_LETTERS)
    assert "10,000 memories" in letter.reason and len(host.bank.get(TASKS, "t").shares) == 10_000


@pytest.mark.parametrize("before_outcome", range(4))
def test_a_task_drawn_to_have_no_memory_may_still_be_sent_retrievals(before_outcome):
    host, later = InMemory(), [retrieval("t", "ab"), retrieval("t", "a"), retrieval("t", "c")]
    later.insert(before_outcome, outcome("t", True))
    host.send([retrieval("t", [], arm="no-memory"), *later])
    assert (list(host.bank.get(TASKS, "t").shares), host.memories()) == (["a", "b", "c"], {})


class Stored(dict):
    def scan(self, prefix):
        return ((key, value) for key, value in self.items() if value and key.startswith(prefix))


def test_the_tables_do_not_depend_on_where_batches_end():
    events = []
    for n in range(400):
        bank = {"bank": "erased"} if n % 2 else {}
        events += [retrieval(f"t{n}", "ab", **bank), outcome(f"t{n}", True, **bank)]
        events += [{"type": "erase", **bank}] * (n == 21)
    together, apart = InMemory(), InMemory()
    apart.state = State(apart.settings, stored := Stored())
    together.send(events)
    for event in events:
        apart.send([event])
        stored.update(apart.state.drain())
    assert together.state.cache == apart.state.cache


def test_when_events_arrived_does_not_reach_the_digest():
    digests = set()
    for days in (0, 3):
        host = InMemory(daily_decay=0.9)
        for n in range(40):
            dated = {"time": f"2026-01-01T00:00:{n:02}Z"}
            host.send([retrieval(f"t{n}", "ab"[n % 2], **dated), outcome(f"t{n}", n % 2 == 0, **dated)])
            wait(host, days)
        host.state.drain()
        digests.add(host.state.digest)
    assert len(digests) == 1


def stamped(baselines, kind, task, context=None, tenant="acme", **fields):
    event = kind(tenant=tenant, bank="b", task=task, context=context, **fields)
    baselines.stamp(event)
    return event


@pytest.mark.parametrize("outcome_first", [False, True])
def test_a_context_named_only_by_the_retrieval_gets_its_own_rate(outcome_first):
    baselines = Baselines()
    for n in range(200):
        steps = [
            (Retrieval, {"context": "easy" if n % 2 else "hard", "memories": []}),
            (Outcome, {"success": n % 2}),
        ]
        for kind, fields in steps[:: -1 if outcome_first else 1]:
            stamped(baselines, kind, f"t{n}", **fields)
    assert stamped(baselines, Retrieval, "x", "hard", memories=[]).expected < 0.05
    assert stamped(baselines, Outcome, "x", success=True).expected < 0.05
    assert stamped(baselines, Outcome, "y", "easy", success=True).expected > 0.95
    unknown = stamped(baselines, Outcome, "z", success=True)
    assert unknown.pooled and unknown.expected == pytest.approx(0.5, abs=0.03)
    assert stamped(baselines, Outcome, "y", "easy", tenant="other", success=True).expected == 0.5


def test_an_outcome_sent_again_does_not_move_the_baseline():
    baselines = Baselines()
    rates = {stamped(baselines, Outcome, "t", "c", success=False).expected for _ in range(100)}
    assert rates == {0.5, 0.4}


def test_contexts_past_the_limit_share_the_tenants_rate():
    baselines = Baselines()
    for n in range(limits.CONTEXTS_PER_TENANT):
        stamped(baselines, Outcome, f"t{n}", f"c{n}", success=True)
    folded = {}
    remember_rate(folded, "extra", 0.0, 0.0)
    baselines.seed("acme", folded)
    assert stamped(baselines, Outcome, "a", "extra", success=False).expected > 0.99
    assert stamped(baselines, Outcome, "b", success=False).expected == pytest.approx(0.99, abs=0.005)


def test_an_intake_that_never_sees_both_events_learns_contexts_from_the_fold():
    host = InMemory()
    retrievals, outcomes = Baselines(), Baselines()
    for n in range(400):
        host.intake.baselines = retrievals
        host.send([retrieval(f"t{n}", "ab"[n % 2], context="easy" if n % 2 else "hard")])
        host.intake.baselines = outcomes
        host.send([outcome(f"t{n}", n % 2)])
        retrievals.seed("default", host.bank.totals.baselines)
    assert stamped(retrievals, Retrieval, "x", "hard", tenant="default", memories=[]).expected < 0.05
    assert [row.standing for row in host.memories().values()] == ["neutral", "neutral"]
