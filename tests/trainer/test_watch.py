import json
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from datetime import timedelta
from types import SimpleNamespace

import httpx
import pytest

import keepworth
from keepworth.calls.activity import Cursor, ReadActivity
from keepworth.calls.releases import ClaimTraining, ListReleases, PromoteRelease, RollBackRelease
from keepworth.schemas.bank_keys import bank_key
from keepworth.schemas.errors import ConflictError, UnavailableError
from keepworth.schemas.events import Correct, Erase, Evolved, Outcome, Turn
from keepworth.schemas.settings import load_settings
from keepworth.schemas.stored.releases import Serving
from keepworth.streams.journal.rocksdb import RocksJournal
from keepworth.trainer.releases import canary, scheduler
from keepworth.trainer.releases.scheduler import Counts, Marks, Signals, Watcher, due
from keepworth.trainer.runs.commands import gate_guideline
from keepworth.trainer.runs.workspace import Store
from tests.support.kafka import as_environment, eventually, kafka  # noqa: F401
from tests.support.models import scripted_model
from tests.support.ports import free_port
from tests.support.processes import KEEPWORTH, run_cli, serving
from tests.trainer.world import GATE, HARMFUL, RULE, START, script, task, users

DAY_S = 86_400


def outcomes(count, failures, received):
    return [Outcome(task=str(n), success=n >= failures, received=received) for n in range(count)]


def counted(tally, events):
    for event in events:
        tally.add(event)
    return tally


@pytest.mark.parametrize(
    ("new", "days", "expected"),
    [
        (outcomes(199, 199, 2), 30, []),
        (outcomes(200, 40, 2), 0.1, []),
        (outcomes(200, 40, 2), 1, ["policy"]),
        (outcomes(200, 40, 2), 8, ["guideline", "policy"]),
        (outcomes(200, 80, 2), 0.1, ["guideline"]),
        ([*outcomes(200, 80, 2), Erase()], 30, []),
        (outcomes(200, 40, 2) + [Correct(memory="m", text="x", received=2)] * 30, 0.1, ["guideline"]),
        ([Turn(text="", received=2)] * 4000, 8, ["guideline", "policy"]),
        ([Turn(text="", received=2)] * 3999 + [Turn(text="", role="assistant", received=2)] * 99, 8, []),
        (outcomes(1, 1, 2) + [Turn(text="", received=2)] * 4000, 0.1, []),
    ],
)
def test_when_each_loop_is_due(new, days, expected):
    events = outcomes(200, 40, 0.5) + new
    assert (
        due(counted(Signals(Marks(1, 1)), events), load_settings(policy_model="m"), days * DAY_S) == expected
    )


@pytest.mark.parametrize(
    ("banks", "canary_succeeds", "days", "decision"),
    [
        (100, False, 0.1, "roll back"),
        (100, True, 0.1, "wait"),
        (100, True, 1, "promote"),
        (10, False, 1, "wait"),
        (10, True, 7, "promote"),
    ],
)
def test_the_canary_is_judged_by_outcomes_that_followed_its_rounds(banks, canary_succeeds, days, decision):
    state, events = Serving(canary="new", share=0.5, since=START), []
    for number in range(banks):
        bank = {"tenant": "t", "bank": str(number), "received": START.timestamp() + 1, "time": START}
        arm = state.release_for(bank_key("t", str(number)))
        events += [Outcome(**bank, id=f"e{n}", task=f"early-{n}", success=arm == "new") for n in range(5)]
        events.append(Turn(**bank, text=""))
        events.append(Evolved(**bank, epoch=0, round=0, turns=[], edits=[], release=arm))
        success = canary_succeeds or arm == "base"
        first = Outcome(**bank, id="first", task="k", success=not success)
        stale = Outcome(
            **bank | {"time": START - timedelta(days=1)}, id="stale", task="k", success=not success
        )
        events += [first, Outcome(**bank, id="second", task="k", success=success), first, stale]
        events += [Outcome(**bank, id=f"late{n}", task=f"early-{n}", success=not success) for n in range(5)]
    tally = counted(canary.CanaryOutcomes(state, load_settings(), START), events)
    found = canary.compare(tally, load_settings(), START + timedelta(days=days))
    assert (found.decision, found.canary_banks + found.live_banks) == (decision, banks)
    assert len(counted(tally, [Erase(tenant="t", bank="0")]).success_rates()) == banks - 1


def test_a_poll_reads_only_what_is_new_and_counts_it_once(tmp_path, monkeypatch):
    def poll(*tasks):
        with store.connect() as kw:
            kw.send({"type": "outcome", "bank": "a", "task": name, "success": True} for name in tasks)
        starts.clear()
        watcher.tick()
        return starts[-1], counts[-1]

    def spied_read(journal, number, after, until):
        starts.append(after)
        return read(journal, number, after, until)

    def spied_due(signals, *_):
        counts.append(Counts.total(signals.since_policy.values()).outcomes)
        return []

    starts, counts, read = [], [], RocksJournal.read
    monkeypatch.setattr(RocksJournal, "read", spied_read)
    monkeypatch.setattr(scheduler, "due", spied_due)
    store = Store(load_settings(data=tmp_path))
    watcher = Watcher(store, print)
    assert [poll("1", "2"), poll(), poll("3")] == [(0, 2), (2, 2), (2, 3)]


def test_activity_has_no_text_and_no_other_tenant_and_refuses_a_foreign_cursor(tmp_path):
    with serving(tmp_path) as server, keepworth.connect(url=server.url) as kw:
        kw.bank("a").add("I keep bees.")
        kw.bank("a").outcome("t", True, feedback="Mind the bees.")
        kw.tenant("other").bank("a").outcome("t", False)
        kw.flush()
        lines = list(kw.call(ReadActivity()))
        assert sorted(json.loads(line)["type"] for line in lines) == ["cursor", "evolved", "outcome", "turn"]
        assert b"bees" not in b"".join(lines)
        with pytest.raises(ConflictError, match="another journal"):
            list(kw.call(ReadActivity(after=Cursor("another", [0]))))


def test_a_canary_becomes_live_and_a_rollback_sticks_across_restarts(open_store, llm):
    def tick():
        Watcher(open_store(watch_outcomes=1, watch_guideline_s=0, canary_s=0), print).tick()
        return open_store().call(ListReleases())

    name = tick().serving.canary
    assert name and tick().serving.live == name
    open_store().call(RollBackRelease())
    llm.requests.clear()
    assert len(tick().releases) == 1 and not llm.requests

    llm.script = script(RULE)
    with open_store().connect() as kw:
        kw.send(task("someone", "new", "Anything?"))
    found = tick()
    assert [view.status for view in found.releases] == ["candidate", "rolled back"]
    assert (found.serving.live, found.serving.canary) == ("base", None)


def test_a_failed_loop_waits_ever_longer_across_restarts_and_lets_the_other_run(open_store, monkeypatch):
    def fail(stage):
        def train(*_):
            tried.append(stage)
            raise UnavailableError("The model is away.")

        monkeypatch.setattr(scheduler.commands, f"train_{stage}", train)

    def poll(patient=True):
        tried.clear()
        with suppress(UnavailableError):
            Watcher(store, print).tick(patient=patient)
        return tried, json.loads((store.folder / "watch.json").read_text())["failed"]["guideline"]["wait_s"]

    tried, store = [], open_store(watch_outcomes=1, policy_model="m", watch_poll_s=100)
    fail("guideline"), fail("policy")
    assert poll() == (["guideline"], 200)
    assert poll() == (["policy"], 200)
    assert poll() == ([], 200)
    assert poll(patient=False) == (["guideline"], 400)
    monkeypatch.setattr(scheduler, "time", SimpleNamespace(time=lambda: time.time() - DAY_S))
    assert poll(patient=False) == (["guideline"], 800)
    assert poll() == (["guideline"], 1600)


def test_sigterm_ends_a_watcher_that_waits_on_a_model(open_store):
    def never(_):
        asked.set()
        done.wait(120)
        return "{}"

    asked, done = threading.Event(), threading.Event()
    with scripted_model(never) as llm:
        settings = llm.settings | GATE | {"data": open_store().settings.data, "watch_outcomes": 1}
        with subprocess.Popen(
            [*KEEPWORTH, "train", "watch"], env=os.environ | as_environment(settings)
        ) as watch:
            try:
                assert asked.wait(60)
                watch.terminate()
                assert watch.wait(40) == 143
            finally:
                done.set()
                watch.kill()


def test_two_trainers_never_run_at_once(tmp_path):
    with serving(tmp_path / "server") as server:
        here, elsewhere = (Store(load_settings(url=server.url, data=tmp_path / name)) for name in "ab")
        with here.claimed():
            with pytest.raises(ConflictError, match="Another process"), Store(here.settings).claimed():
                pass
            with pytest.raises(ConflictError, match="Another trainer"), elsewhere.claimed():
                pass
            here.check({}, now=True)
        here.call(ClaimTraining(owner="killed", seconds=1e-6))
        with elsewhere.claimed():
            pass


def test_the_guideline_loop_needs_no_torch():
    modules = "keepworth.cli.train, keepworth.trainer.releases.scheduler"
    code = f"import sys, {modules}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_on_kafka_from_events_to_a_promotion_and_a_rollback(kafka, llm, tmp_path):  # noqa: F811
    settings = kafka | llm.settings | GATE | {"data": tmp_path, "watch_outcomes": 40, "watch_poll_s": 0.5}
    environment, port = as_environment(settings | {"canary_share": 1}), free_port()

    def release_of_a_new_round(bank):
        kw.bank(bank).add("A kiwi gives me a rash.")
        kw.flush()
        (event,) = (event for event in kw.export(bank) if event["type"] == "evolved")
        return event["release"], len(kw.bank(bank).memories())

    with serving(tmp_path, env=environment), keepworth.connect(tmp_path) as kw:
        with keepworth.Producer(kafka["kafka"], kafka_prefix=kafka["kafka_prefix"]) as producer:
            for kind in ("turn", "retrieval", "outcome"):  # Nothing orders one topic against another.
                producer.send(event for event in users() if event["type"] == kind)
                eventually(lambda count=f"{kind}s": getattr(kw.status(), count) == 40, kind)
        for guideline, reason in (("Be kind.", "no better"), (HARMFUL, "worse")):
            refused = gate_guideline(Store(load_settings(**settings)), print, guideline).release
            with pytest.raises(ConflictError, match=reason):
                kw.call(PromoteRelease(id=refused.id))
        assert release_of_a_new_round("before") == ("base", 0)

        command = [*KEEPWORTH, "train", "watch", "--metrics-port", str(port)]
        with subprocess.Popen(
            command, env=os.environ | environment, stdout=subprocess.PIPE, text=True
        ) as watch:
            try:
                said = next(
                    line for line in watch.stdout if "now serves 100%" in line or "again later" in line
                )
                assert "now serves" in said
                name = said.split()[0]
                page = httpx.get(f"http://127.0.0.1:{port}/metrics").text
                assert 'keepworth_training_runs_total{result="promoted"} 1.0' in page
                assert "Another process is watching" in run_cli("train", "watch", env=environment).stderr
                assert release_of_a_new_round("during") == (name, 1)
                assert run_cli("releases", "rollback", env=environment).returncode == 0
                assert release_of_a_new_round("after") == ("base", 0)
            finally:
                watch.kill()
