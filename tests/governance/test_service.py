"""Governance through the SDK, HTTP and the command line, on real stores."""

import asyncio
import json
from datetime import UTC, datetime, timedelta
from uuid import UUID

import httpx
import numpy as np
import pytest

import keepworth
from benchmarks.governance_worlds import outcome, retrieval
from keepworth.schemas.errors import InvalidError, NotFoundError
from tests.support.processes import run_cli, serving

START = datetime(2026, 1, 1, tzinfo=UTC)


def teach(kw, bank="kb", good=("good", "twin"), bad=("bad",), days=60):
    for day in range(days):
        shared = {"bank": bank, "time": START + timedelta(days=day)}
        kw.send(
            event
            for names, success in ((good, True), (bad, False))
            for event in (
                retrieval(f"{success}-{day}", names, context="billing", **shared),
                outcome(f"{success}-{day}", success, dimensions={"tone": 0.75}, **shared),
            )
        )
    kw.flush()
    return kw.bank(bank)


def test_another_stores_user_can_adopt_governance_alone(kw):
    bank = teach(kw)
    found = [
        {"id": "bad", "score": np.float32(0.9), "memory": "text"},
        {"id": "good", "score": 0.7},
        {"id": 7, "score": 0.6},
    ]
    ranking = bank.rerank(found, 2, task="t")
    assert (ranking.ids, ranking.recorded) == (["good", "7"], True)
    bank.outcome("t", True)
    kw.flush()
    assert {m.id: m.retrievals for m in bank.memories()} == {"good": 61, "twin": 60, "bad": 60, "7": 1}

    why = bank.why("bad")
    assert why.memory.lift_low < why.memory.lift < why.memory.lift_high < 0
    assert [change.status for change in why.changes] == ["review"]
    assert [(served.task, served.success) for served in why.tasks[:5]] == [
        (f"False-{n}", 0) for n in range(59, 54, -1)
    ]
    assert (why.contexts["billing"].retrievals, why.dimensions["tone"].worth) == (60, pytest.approx(0.75))

    report = kw.report()
    assert [f.memory.id for f in report.harmful] == ["bad"] and report.harmful[0].relative_worth < -0.4
    assert {f.memory.id for f in report.helpful} == {"good", "twin"} and report.effect is None
    assert [(pair.first, pair.second) for pair in bank.pairs(isolate=True)] == [("good", "twin")]
    assert bank.why("twin").memory.isolated
    assert kw.replay().agrees


def test_another_stores_ids_may_be_numbers_or_uuids(kw):
    ids = [3, np.int64(4), UUID(int=5)]
    bank, names = kw.bank("kb"), list(map(str, ids))
    for task, found in (("bare", ids), ("mapped", [{"id": each} for each in ids])):
        assert bank.rerank(found).ids == names
        bank.retrieval(task, found)
        bank.outcome(task, True)
    kw.flush()
    assert {memory.id: memory.retrievals for memory in bank.memories()} == dict.fromkeys(names, 2)


def test_scores_of_any_scale_keep_their_order_and_bad_requests_are_refused(kw):
    bank = kw.bank("kb")
    for scores in ((0.2, 0.1, 0.3), (14, 2, 30), (-2, -9, 4), (-2, -9, -1)):
        ranking = bank.rerank(
            [{"id": name, "score": score} for name, score in zip("abc", scores, strict=True)]
        )
        assert ranking.ids == list("cab") and all(0 < item.relevance <= 1 for item in ranking.ranked)
    assert bank.rerank(["b", "a", "b"]).ids == ["b", "a"] and bank.rerank([]).ids == []
    for candidates in ("abc", [{"score": 1}], [3.5], [{"id": None}], [""], ["a"] * 1001):
        with pytest.raises(InvalidError):
            bank.rerank(candidates)
    with pytest.raises(NotFoundError):
        bank.govern("pin", "typo")
    for action, ids, options in [
        ("reset", [], {}),
        ("archive", [], {"everything": True}),
        ("bury", ["a"], {}),
    ]:
        with pytest.raises(InvalidError):
            bank.govern(action, *ids, **options)
    for settings in ({"decay": 2}, {"stage": "govern"}, {"low_worth": 0.9}):
        with pytest.raises(InvalidError):
            kw.replay(**settings)


def test_the_review_queue_spans_a_tenants_banks_and_no_others(kw):
    banks = {name: teach(kw, name, days=40) for name in ("a", "b", "c", "erased")}
    other = kw.tenant("other")
    teach(other, "a", bad=["theirs"], days=40)
    banks["erased"].erase()
    banks["b"].govern("pin", "bad")
    banks["c"].govern("keep", "bad", reason="the tasks were impossible")
    kw.flush()
    assert sorted((item.bank, item.memory.id) for item in kw.reviews().reviews) == [
        ("a", "bad"),
        ("b", "bad"),
    ]
    assert (kw.reviews(limit=1).total, kw.reviews("a").total) == (2, 1)
    assert banks["c"].why("bad").changes[-1].reason == "the tasks were impossible"

    assert kw.sweep(30_000).total == 0
    assert [item.bank for item in kw.sweep(30).reviews] == ["a"]
    assert banks["a"].why("bad").memory.status == "archived"
    assert [item.memory.id for item in other.reviews().reviews] == ["theirs"]
    assert kw.replay().agrees


def test_erasure_leaves_no_task_context_or_foreign_id(tmp_path):
    with keepworth.connect(tmp_path) as kw:
        for n in range(20):
            kw.send([retrieval(f"zqxj-{n}", ["zqxj-id"], bank="a", context="zqxj-context")])
            kw.bank("a").outcome(f"zqxj-{n}", False, dimensions={"zqxj-dimension": 1})
        kw.flush()
        kw.bank("a").erase()
        kw.flush()
    assert [path for path in tmp_path.rglob("*") if path.is_file() and b"zqxj" in path.read_bytes()] == []


def test_recall_and_the_profile_follow_evidence_and_decisions(kw):
    bank, query = kw.bank("kb"), "How do I reset my password?"
    old = bank.remember("To reset a password, use the link on the login page.")
    new = bank.remember("Passwords are now changed in the security app.")
    kw.flush()
    assert [hit.id for hit in bank.recall(query).hits] == [old, new]
    teach(kw, good=[new], bad=[old], days=40)
    assert [hit.id for hit in bank.recall(query).hits] == [new, old]
    bank.govern("archive", old)
    assert [hit.id for hit in bank.recall(query).hits] == [new] and "login" not in bank.profile()
    bank.govern("restore", old)
    assert "login" in bank.profile()
    assert [change.status for change in bank.why(old).changes] == ["review", "archived", "neutral"]


def test_a_forgotten_memory_leaves_the_review_queue(kw):
    name = kw.bank("kb").remember("Refunds take a year.")
    bank = teach(kw, bad=[name], days=40)
    assert kw.reviews().total == 1
    bank.forget(name)
    assert kw.reviews().total == 0


def test_the_async_twin_has_every_method():
    def public(kind):
        return {name for name in dir(kind) if not name.startswith("_")} - {"open"}

    assert public(keepworth.AsyncBank) == public(keepworth.Bank)
    assert public(keepworth.AsyncKeepworth) == public(keepworth.Keepworth)


def test_replay_opens_a_folder_with_its_stored_settings_and_changes_nothing(tmp_path):
    with keepworth.connect(tmp_path, decay=1) as kw:
        teach(kw)
        digest = kw.status().digest

    def replay(*args):
        result = run_cli("replay", "--data", tmp_path, "--json", *args)
        return result.returncode, json.loads(result.stdout)

    code, tried = replay("--min-retrievals", 500, "--limit", 1, "--verify")
    assert (code, tried["settings"], tried["moved"]) == (1, {"min_retrievals": 500}, 3)
    assert [(d["live"]["standing"], d["replayed"]["standing"]) for d in tried["differences"]] == [
        ("review", "neutral")
    ]
    code, same = replay("--verify")
    assert (code, same["digest"], same["changed"]) == (0, digest, 0)


def test_commands_and_http_through_a_running_server(tmp_path):
    def run(*args):
        result = run_cli(*args, "--data", tmp_path)
        assert result.returncode == 0, result.stderr
        return result.stdout

    async def serve_tasks(url):
        async with keepworth.connect_async(url) as kw:
            bank = kw.bank("kb")
            for n in range(40):
                ranking = await bank.rerank(["bad", "good"], 1, task=f"x{n}")
                await bank.outcome(f"x{n}", ranking.ids == ["good"])
            await kw.flush()

    with serving(tmp_path, "--holdout", 0.5, "--decay", 0.9) as server, keepworth.connect(server.url) as kw:
        teach(kw)
        asyncio.run(serve_tasks(server.url))
        reply = httpx.post(
            f"{server.url}/v1/banks/kb/rerank", json={"candidates": [{"id": "bad"}, {"id": "good"}]}
        )
        assert [item["id"] for item in reply.json()["ranked"]] == ["good", "bad"]
        assert "Governance changes task success by +" in run("report")
        assert "Under review: 1" in run("review")
        assert "twin" in run("pairs", "kb", "--overlap", 0.5)
        run("govern", "kb", "demote", "bad", "--reason", "out of date")
        assert "out of date" in run("why", "kb", "bad")
        earlier = run("replay", "--until", "2026-01-05", "--weighting", "hybrid")
        assert "weighting=hybrid: 3 memories would change" in earlier
        assert kw.bank("kb").why("bad").memory.standing == "demoted"
