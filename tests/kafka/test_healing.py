"""The shared index is rolled back and wiped under a worker and API nodes, none of which is restarted."""

import shutil
import signal
from contextlib import closing, suppress
from functools import partial
from types import SimpleNamespace

import httpx
import pytest

import keepworth
from keepworth.calls.api_keys import CreateKey, RevokeKey
from keepworth.schemas.errors import UnauthorizedError, UnavailableError
from keepworth.schemas.settings import load_settings
from keepworth.server.auth import Guard
from tests.support import qdrant
from tests.support.kafka import eventually
from tests.support.workers import ApiNode, Storage, Worker, shared_index


def recalled(kw, bank):
    return {hit.text for hit in kw.bank(bank).recall("What do I keep?", min_relevance=0).hits}


def assert_refuses_reads(kw):
    for read in (lambda: recalled(kw, "ann"), lambda: recalled(kw, "bob"), kw.banks, lambda: [*kw.export()]):
        with pytest.raises(UnavailableError):
            read()


def assert_keys_hold(kw, kept, revoked):
    """For a server that starts now, on loopback and with no operator's key."""
    node = kw.transport.node
    guard = Guard(load_settings(), node.journal, node.index, node.progress)

    def ask(key):
        return guard.caller(SimpleNamespace(headers={"authorization": f"Bearer {key}"}), "read")

    assert ask(kept.key).scope == "read"
    for key in ("", revoked.key):
        with pytest.raises(UnauthorizedError):
            ask(key)


def first_answer(kw, bank):
    def answer():
        with suppress(UnavailableError):
            return [recalled(kw, bank)]

    return eventually(answer, "the index to be filled again", 120)[0]


def test_a_damaged_index_answers_nothing_keeps_the_keys_and_heals(tmp_path, kafka):
    with shared_index(tmp_path / "index") as index, Worker(tmp_path / "worker", kafka | index) as worker:
        settings, storage = kafka | index, Storage(index)
        with keepworth.connect(**settings) as kw:
            kw.bank("ann").add("I keep bees.")
            kw.bank("bob").add("I keep goats.")
            kw.flush()
            kept, revoked = (kw.call(CreateKey(scope="read")) for _ in range(2))
            before, copy = recalled(kw, "ann"), storage.copy()
            kw.call(RevokeKey(id=revoked.info.id))
            receipt = kw.bank("bob").erase()
            assert before and receipt.complete and "the Qdrant server's files" in receipt.remains_in

            for damage in (lambda: storage.restore(copy), storage.wipe):
                worker.process.send_signal(signal.SIGSTOP)
                damage()
                assert_refuses_reads(kw)
                with closing(keepworth.connect(**settings)) as newcomer:
                    assert_refuses_reads(newcomer)
                    assert_keys_hold(newcomer, kept, revoked)
                    assert any("reads resume" in problem for problem in newcomer.status().problems)
                worker.process.send_signal(signal.SIGCONT)
                assert first_answer(kw, "ann") == before and recalled(kw, "bob") == set()

            storage.wipe()  # With the worker running, and writing to whatever takes its place.
            kw.bank("cy").add("I keep hens.")
            assert first_answer(kw, "ann") == before
            assert kw.flush().turns == 2 and recalled(kw, "cy") and kw.replay().agrees


@pytest.mark.timeout(900)
@pytest.mark.skipif(not qdrant.IS_PROGRAM, reason="KEEPWORTH_TEST_QDRANT names no program")
def test_no_state_of_the_server_opens_the_api(tmp_path, kafka):
    def statuses(node):
        with httpx.Client(base_url=node.url, timeout=120) as http:
            answers = [http.get(f"/v1/{path}") for path in ("export", "banks", "status", "keys")]
            answers += [
                http.post("/v1/banks/ann/recall", json={"query": "bees"}),
                http.post("/v1/events", json=[]),
            ]
        return {answer.status_code for answer in answers}

    def lose_the_disk():
        shutil.rmtree(server.storage)
        server.start()

    server = qdrant.own_server()
    with shared_index(tmp_path / "index") as index, Worker(tmp_path / "worker", kafka | index) as worker:
        settings, storage = kafka | index, Storage(index)
        with keepworth.connect(**settings) as kw, ApiNode(tmp_path / "api", settings) as running:
            kw.bank("ann").add("I keep bees.")
            kw.flush()
            keyless = storage.copy()
            assert 200 in statuses(running)
            kw.call(CreateKey(scope="read"))
            eventually(lambda: statuses(running) == {401}, "the key to be known")
            worker.process.send_signal(signal.SIGSTOP)
            resume = partial(worker.process.send_signal, signal.SIGCONT)
            for change in (
                lambda: storage.restore(keyless),
                storage.wipe,
                server.kill,
                lose_the_disk,
                resume,
            ):
                change()
                assert statuses(running) == {401}
                if change != server.kill:  # No node starts without the server.
                    with ApiNode(tmp_path / "new", settings) as new:
                        assert statuses(new) <= {401, 503}
            assert first_answer(kw, "ann") and statuses(running) == {401}
