"""A change returns what the fold decided, and is refused if the version that it saw is stale."""

from datetime import UTC, datetime

import httpx
import msgspec
import pytest

import keepworth
from keepworth.calls.corrections import Correct
from keepworth.calls.dead_letters import DismissDeadLetter, RetryDeadLetter
from keepworth.calls.governance import Decide, _archive
from keepworth.schemas.api.reports import ReviewItem
from keepworth.schemas.api.status import Caller
from keepworth.schemas.errors import ConflictError, NotFoundError, PendingError, UnavailableError
from keepworth.schemas.stored.tables import RESULTS
from tests.support.folding import catch_up

CHANGES = {
    "update": lambda bank, version: bank.remember("Lives in Namur.", id="m", version=version),
    "correct": lambda bank, version: bank.correct("m", "Lives in Bruges.", version=version),
    "forget": lambda bank, version: bank.forget("m", version=version),
    "archive": lambda bank, version: bank.govern("archive", "m", versions={"m": version}),
    "keep": lambda bank, version: bank.govern("keep", "m", versions={"m": version}),
}


def retry(kw, letter, **mended):
    raw = msgspec.json.encode(msgspec.json.decode(letter.raw) | mended).decode() if mended else None
    return kw.call(RetryDeadLetter(id=letter.id, bank=letter.bank, raw=raw))


def test_after_any_change_every_other_from_the_same_page_is_refused(kw):
    for name, first in CHANGES.items():
        bank = kw.bank(name)
        bank.remember("Lives in Ghent.", id="m", version=0)
        seen = bank.memories()[0].version
        first(bank, seen)
        after = bank.why("m").memory
        for second in (*CHANGES.values(), lambda bank, version: bank.delete(memory="m", version=version)):
            with pytest.raises(ConflictError, match="has changed since you read it"):
                second(bank, seen)
        assert bank.why("m").memory == after
    assert kw.dead_letters() == []


def test_a_result_has_the_version_for_the_next_change_and_outcomes_leave_it_alone(kw):
    bank = kw.bank("a")
    bank.remember("Lives in Ghent.", id="m")
    archived = bank.govern("archive", "m")
    bank.retrieval("t", ["m"])
    bank.outcome("t", False)
    restored = bank.govern("restore", "m", versions=archived.versions)
    corrected = bank.correct("m", "Lives in Bruges.", version=restored.versions["m"])
    assert corrected.versions == {"m": bank.memories()[0].version}


def test_a_retry_gets_the_answer_that_the_first_try_got(kw):
    bank = kw.bank("a")
    bank.remember("Lives in Ghent.", id="m")
    seen = bank.memories()[0].version
    applied = Decide(bank="a", action="pin", memories=["m"], versions={"m": seen}, event_id="e1")
    refused = Correct(bank="a", id="m", text="Lives in Bruges.", version=seen, event_id="e2")
    assert kw.call(applied) == kw.call(applied)
    for _ in range(2):
        with pytest.raises(ConflictError):
            kw.call(refused)


def test_a_dead_letter_goes_only_when_its_retry_is_applied(kw):
    kw.send([{"type": "turn", "bank": "reused", "id": "x", "text": text} for text in ("One.", "Two.")])
    kw.send([{"type": "forget", "bank": "early", "memory": "m"}])
    kw.send([{"type": "correct", "bank": "mended", "memory": "typo", "text": "Keeps goats."}])
    kw.flush()
    letters = {letter.bank: letter for letter in kw.dead_letters()}
    for bank, error in (("reused", ConflictError), ("early", NotFoundError), ("mended", NotFoundError)):
        with pytest.raises(error):
            retry(kw, letters[bank])
    assert {letter.bank: letter for letter in kw.dead_letters()} == letters

    for bank in ("early", "mended"):
        kw.bank(bank).remember("Keeps bees.", id="m")
    retry(kw, letters["reused"], id="y")
    retry(kw, letters["early"])
    retry(kw, letters["mended"], memory="m")
    assert kw.dead_letters() == [] and kw.flush().turns == 2
    assert [[m.text for m in kw.bank(bank).memories()] for bank in ("early", "mended")] == [
        [],
        ["Keeps goats."],
    ]


def test_a_retried_turn_keeps_its_arrival_time(kw):
    kw.transport.send([b'{"type": "turn", "bank": "a", "text": "Hi.", "role": "oracle"}'], kw.settings.tenant)
    kw.flush()
    (letter,) = kw.dead_letters()
    retry(kw, letter, role="user")
    (turn,) = (event for event in kw.export() if event["type"] == "turn")
    assert datetime.fromisoformat(turn["time"]) == letter.time


@pytest.mark.parametrize("bad", [b'"type": "turn", "text": 7', b'"type": "forget", "memory": "none"'])
def test_bad_input_gets_a_new_letter_after_a_dismissal_but_not_from_an_export(kw, bad):
    for _ in range(2):
        kw.transport.send([b'{"bank": "a", "id": "x", %s}' % bad], kw.settings.tenant)
        kw.flush()
        (letter,) = kw.dead_letters()
        kw.call(DismissDeadLetter(id=letter.id, bank="a"))
    kw.send(list(kw.export()))
    assert kw.flush().dead_letters == 0


def test_a_misspelt_field_does_not_reset_the_whole_bank(kw):
    receipt = kw.send([{"type": "govern", "bank": "a", "action": "reset", "memory": "m"}])
    assert receipt.refused == 1 and "memory" in receipt.refusals[0].reason


def test_a_change_that_the_fold_has_not_reached_is_an_error_and_a_late_refusal_a_letter(tmp_path):
    with keepworth.connect(tmp_path, timeout_s=1.5) as kw:
        bank, host = kw.bank("a"), kw.transport.host
        kw.send(
            [{"type": "memory", "bank": "a", "id": name, "text": f"Has a {name}."} for name in ("cat", "dog")]
        )
        kw.flush()
        host.runner.stop("fold")
        for change in (lambda: bank.forget("cat"), lambda: bank.forget("dog", version=99)):
            with pytest.raises(PendingError):
                change()
        catch_up(host.partitions[0], host.node.journal)
        host.node.progress.await_all(30)
        assert [memory.id for memory in bank.memories()] == ["dog"]
        assert ["has changed" in letter.reason for letter in kw.dead_letters()] == [True]


def test_a_sweep_spares_what_was_decided_on_meanwhile_and_old_results_expire(tmp_path, monkeypatch):
    monkeypatch.setattr("keepworth.processors.fold.results.KEPT_S", 0)
    with keepworth.connect(tmp_path) as kw:
        bank, node = kw.bank("a"), kw.transport.node
        for name in "xyz":
            bank.remember(f"Tip {name}.", id=name)
        queue = [ReviewItem("a", memory, datetime.now(UTC), "") for memory in bank.memories()]
        bank.govern("keep", "y")
        assert {item.memory.id for item in _archive(node, Caller(), "a", queue, "swept")} == {"x", "z"}
        assert bank.why("y").memory.status == "active"
        assert len(list(node.reader("default", "a").all(RESULTS))) == 1


@pytest.mark.parametrize(
    "answer",
    [
        {"status_code": 502, "html": "<h1>Bad Gateway</h1>"},
        {"status_code": 504, "json": {"error": "upstream timed out"}},
        {"status_code": 524, "json": ["timeout"]},
    ],
)
def test_a_proxy_s_failure_is_an_outage_and_a_write_is_retried(server, monkeypatch, answer):
    with keepworth.connect(server.url, tenant=f"proxied {answer['status_code']}") as kw:

        def fail_once():
            def send(request, **options):
                monkeypatch.undo()
                return httpx.Response(**answer)

            monkeypatch.setattr(kw.transport._http, "send", send)

        fail_once()
        with pytest.raises(UnavailableError, match="in front of it") as raised:
            kw.status()
        assert not isinstance(raised.value, PendingError)
        fail_once()
        kw.bank("a").add("Hello.")
        assert kw.flush().turns == 1


def test_status_names_a_task_id_that_stands_for_many_tasks(kw):
    bank = kw.bank("a")
    for number in range(8):
        bank.retrieval("many recalls", [f"tip {number}"])
        bank.outcome("revised often", number / 10)
    assert kw.flush().problems == []
    for number in range(8):
        bank.retrieval("chat", ["good" if number % 2 else "bad"])
        bank.outcome("chat", bool(number % 2))
    (problem,) = kw.flush().problems
    assert "'chat'" in problem and "8 outcomes" in problem and kw.tenant("other").status().problems == []
    bank.erase()
    assert kw.status().problems == []


def test_the_reason_for_a_refused_edit_can_be_read(kw):
    said = {"type": "turn", "bank": "a", "id": "t", "text": "You own a yacht.", "role": "assistant"}
    edits = [{"op": "add", "text": "Owns a yacht.", "turns": ["t"]}]
    round = {"type": "evolved", "bank": "a", "epoch": 0, "round": 0, "turns": ["t"], "edits": edits}
    kw.send([said | {"exported": True}, round])
    kw.flush()
    (edit,) = kw.refused_edits()
    assert (edit.bank, edit.turns, edit.reason) == ("a", ["t"], "it rests only on the assistant's words")
    assert (
        kw.refused_edits("a") == [edit] and kw.refused_edits("b") == kw.tenant("other").refused_edits() == []
    )
