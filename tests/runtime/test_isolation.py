"""Slow work never queues another tenant, a forget or a health check. The tests hold that work at a gate."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
import uvicorn

import keepworth
from keepworth.calls.corrections import Forget
from keepworth.calls.status import Flush
from keepworth.schemas.api.status import Caller
from keepworth.schemas.errors import NotFoundError
from keepworth.schemas.stored.tables import TURNS
from keepworth.server import app
from keepworth.server.auth import Guard
from keepworth.server.capacity import THREADS_PER_TENANT
from keepworth.streams.hosts import embedded
from keepworth.streams.stages import evolver
from keepworth.streams.stages.intake import BULK_EVENTS
from keepworth.streams.stages.runner import spawn
from tests.support.folding import catch_up
from tests.support.kafka import eventually
from tests.support.models import keep_every_turn, scripted_model
from tests.support.ports import free_port
from tests.support.prometheus import until_it_passes

IMPORTED = 2_000


class GatedEmbedder:
    """Each call that holds imported text waits for a permit."""

    name = "gated"

    def __init__(self):
        self.permits, self.calls = threading.Semaphore(0), []

    def embed(self, texts):
        self.calls.append(texts)
        if any("imported" in text for text in texts):
            self.permits.acquire()
        return np.full((len(texts), 4), 0.5, dtype=np.float32)

    def open(self):
        self.permits.release(100_000)


@pytest.fixture
def gate(monkeypatch):
    embedder = GatedEmbedder()
    monkeypatch.setattr(embedded, "open_embedder", lambda _: embedder)
    return embedder


@pytest.fixture
def kw(tmp_path, gate):
    with keepworth.connect(tmp_path, timeout_s=300) as connection:
        yield connection
        gate.open()


def start_import(kw, gate, bank="big"):
    turn = {"type": "turn", "bank": bank, "role": "assistant"}
    kw.send(turn | {"id": f"t{number}", "text": f"Line {number} was imported."} for number in range(IMPORTED))
    eventually(lambda: any("imported" in text for call in gate.calls for text in call), "the first slice")


def recalled(bank, query):
    return [hit.text for hit in bank.recall(query).hits]


@pytest.mark.parametrize("importer", ["other", "default"])
def test_an_add_waits_for_one_slice_of_an_import_and_no_more(kw, gate, importer):
    start_import(kw.tenant(importer), gate)
    (turn,) = kw.bank("ana").add([{"role": "assistant", "content": "The hive is heavy."}])
    eventually(lambda: kw.banks("ana"), "the fold")
    gate.permits.release(2)
    eventually(lambda: recalled(kw.bank("ana"), "hive"), "the turn")
    assert kw.bank("ana").why(turn) and kw.status().lag > 0
    assert kw.tenant(importer).status().lag > 0
    eventually(lambda: kw.tenant("third").status().lag == 0, "a tenant that sent nothing to have no lag")


def test_one_very_long_turn_is_embedded_in_slices_too(kw, gate):
    lines = [f"Line {number} was imported. {'And so on. ' * 45}" for number in range(100)]
    kw.tenant("other").bank("big").add([{"role": "assistant", "content": "\n\n".join(lines)}])
    eventually(lambda: any("imported" in text for call in gate.calls for text in call), "the first slice")
    kw.bank("ana").add([{"role": "assistant", "content": "The hive is heavy."}])
    eventually(lambda: kw.banks("ana"), "the fold")
    gate.permits.release()
    eventually(lambda: recalled(kw.bank("ana"), "hive"), "the turn")
    assert not any(text.strip().startswith("Line 50 ") for call in gate.calls for text in call)
    gate.open()
    kw.flush()
    embedded_texts = Counter(text.strip() for call in gate.calls for text in call)
    assert {embedded_texts[line.strip()] for line in lines} == {1}


@pytest.mark.parametrize("importer", ["other", "default"])
def test_a_person_s_change_passes_an_import_into_many_banks(kw, gate, importer):
    memory = {"type": "memory", "text": "This was imported."}
    kw.tenant(importer).send(memory | {"bank": ("ana", f"b{n}")[n % 2]} for n in range(IMPORTED))
    eventually(lambda: gate.calls and kw.tenant(importer).status().memories == IMPORTED, "the import's fold")
    ana = kw.bank("ana")
    ana.forget(ana_fact := _past_the_gate(kw, gate, lambda: ana.remember("Keeps bees.")))
    _past_the_gate(kw, gate, lambda: ana.govern("restore", ana_fact))
    assert "Keeps bees." in recalled(ana, "bees")
    _past_the_gate(kw, gate, lambda: ana.correct(ana_fact, "Keeps goats."))
    assert "Keeps goats." in recalled(ana, "goats") and kw.status().lag > 0


def _past_the_gate(kw, gate, change):
    """Once the change is folded, let two slices of the import through."""
    host = kw.transport.host
    (partition,), end = host.partitions.ready(), host.node.journal.end(0)
    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(change)
        eventually(lambda: partition.head.position > end, "the fold")
        gate.permits.release(2)
        return done.result(30)


@pytest.mark.parametrize(("importer", "bank"), [("other", "big"), ("default", "ana")])
def test_a_forget_is_in_force_while_embedding_stands_still(kw, gate, importer, bank):
    ana = kw.bank("ana")
    ana.remember("Has epilepsy.", id="fact")
    kw.flush()
    start_import(kw.tenant(importer), gate, bank)
    assert recalled(ana, "epilepsy") == ["Has epilepsy."]
    assert kw.call(Forget(bank="ana", id="fact")).visible
    assert recalled(ana, "epilepsy") == []
    gate.open()
    kw.flush()
    assert "Has epilepsy." not in recalled(ana, "epilepsy")


def test_a_turn_that_is_queued_or_being_embedded_can_be_forgotten(kw, gate):
    start_import(kw, gate)
    doomed = ["t0", f"t{IMPORTED - 1}"]
    assert all(kw.call(Forget(bank="big", id=name)).visible for name in doomed)
    with pytest.raises(NotFoundError):
        kw.bank("big").forget("never-sent")
    assert kw.dead_letters() == []
    gate.open()
    kw.flush()
    # All vectors tie here, so a recall picks among the turns by chance, and the index is asked instead.
    reader = kw.transport.node.reader("default", "big")
    for number in (0, 1, IMPORTED - 1):
        assert bool(reader.index.vectors([reader.point_id(TURNS, f"t{number}")])) == (number == 1)
    assert not {f"Line {n} was imported." for n in (0, IMPORTED - 1)} & {*recalled(kw.bank("big"), "0 1999")}


def test_a_key_s_flush_waits_for_its_own_tenant_and_an_operator_s_for_all(kw, gate):
    kw.bank("ana").remember("Keeps bees.")
    kw.flush()
    start_import(kw.tenant("other"), gate)
    node = kw.transport.node
    assert Flush(wait_s=60).run(node, Caller("default", "write")).done
    assert not Flush(wait_s=0.1).run(node, Caller("other", "write")).done
    assert not Flush(wait_s=0.1).run(node, Caller("default", "operator")).done


def test_an_import_cannot_run_far_ahead_of_the_fold_and_an_add_passes_it(kw, monkeypatch):
    monkeypatch.setattr("keepworth.streams.hosts.embedded.MAX_UNFOLDED_RECORDS", BULK_EVENTS - 1)
    host, outcome = kw.transport.host, {"type": "outcome", "bank": "big", "task": "t", "success": 1}
    host.runner.stop("fold")
    kw.send([outcome] * BULK_EVENTS)
    with ThreadPoolExecutor(1) as pool:
        second = pool.submit(kw.send, [outcome] * BULK_EVENTS)
        assert not wait([second], 0.5).done
        kw.bank("ana").outcome("t", True)
        assert host.node.journal.end(0) == BULK_EVENTS + 1
        catch_up(host.partitions[0], host.node.journal, BULK_EVENTS + 1)
        assert second.result().accepted == BULK_EVENTS


def test_a_purge_that_takes_long_delays_only_its_receipt(kw, monkeypatch):
    purging, finish = threading.Event(), threading.Event()
    monkeypatch.setattr(kw.transport.node.journal, "scrub", lambda *_: purging.set() or finish.wait())
    with ThreadPoolExecutor(1) as pool, ExitStack() as stack:
        stack.callback(finish.set)
        receipt = pool.submit(kw.tenant("other").bank("gone").erase)
        purging.wait()
        kw.bank("ana").add("I keep bees.")
        assert Flush(wait_s=60).run(kw.transport.node, Caller("default", "write")).status.memories == 1
        assert not receipt.done()
        finish.set()
        assert receipt.result().complete


def test_one_tenant_s_hung_model_calls_stop_no_other_and_are_noticed(tmp_path, gate, monkeypatch):
    monkeypatch.setattr(evolver, "SILENT_MODEL_S", 0.5)
    answer = threading.Event()

    def script(request):
        if "hang" in request.turns.values():
            answer.wait()
        return keep_every_turn(request)

    with scripted_model(script) as model, keepworth.connect(tmp_path, idle_s=0, **model.settings) as kw:
        kw.tenant("stuck").send({"type": "turn", "bank": str(n), "text": "hang"} for n in range(20))
        eventually(lambda: len(model.requests) == kw.settings.llm_concurrency, "every slot")
        kw.send({"type": "turn", "bank": str(number), "text": "I keep bees."} for number in range(30))
        eventually(lambda: kw.status().memories == 30, "the other tenant")
        eventually(lambda: "has not answered" in "".join(kw.status().problems), "the notice")
        assert kw.tenant("stuck").status().problems and not kw.tenant("default").status().problems
        assert len(model.requests) == kw.settings.llm_concurrency + 30
        answer.set()
        assert kw.flush().memories == 50
        eventually(lambda: not kw.status().problems, "the notice to end")


@contextmanager
def served(kw):
    node, port = kw.transport.node, free_port()
    guard = Guard(node.settings, node.journal, node.index, node.progress)
    application = app.create_app(node, guard, kw.transport.host.require_ready)
    server = uvicorn.Server(
        uvicorn.Config(application, port=port, lifespan="off", ws="none", log_config=None)
    )
    thread = spawn("test-server", server.run)
    eventually(lambda: server.started, "the server")
    unlimited = httpx.Limits(max_connections=None)
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, limits=unlimited) as http:
        yield http
    server.should_exit = True
    thread.join()


@pytest.mark.parametrize(("path", "body"), [("/v1/flush", {}), ("/v1/banks/ana/recall", {"query": "bees"})])
def test_requests_that_hang_leave_threads_for_health_checks_writes_and_other_tenants(
    kw, monkeypatch, path, body
):
    thaw, stuck, index = threading.Event(), [], kw.transport.node.index

    def frozen(read):
        def waiting(*args):
            if threading.current_thread().name.startswith("AnyIO") and not thaw.is_set():
                stuck.append(args)
                thaw.wait()
            return read(*args)

        return waiting

    monkeypatch.setattr(app, "READY_WAIT_S", 0.1)
    with served(kw) as http, ThreadPoolExecutor(50) as pool, ExitStack() as stack:
        stack.callback(thaw.set)
        for name in ("fetch", "scroll"):
            monkeypatch.setattr(index, name, frozen(getattr(index, name)))
        hanging = [pool.submit(http.post, path, json=body) for _ in range(THREADS_PER_TENANT + 5)]
        eventually(lambda: len(stuck) == THREADS_PER_TENANT, "the tenant's threads")
        hanging.append(pool.submit(http.post, path, json=body, headers={"Keepworth-Tenant": "other"}))
        eventually(lambda: len(stuck) == THREADS_PER_TENANT + 1, "the other tenant's thread")
        assert [http.get(probe).status_code for probe in ("/healthz", "/readyz", "/metrics")] == [
            200,
            503,
            200,
        ]
        assert (
            http.post("/v1/events", json={"type": "turn", "bank": "b", "text": "Hi."}).json()["accepted"] == 1
        )
        thaw.set()
        assert {request.result().status_code for request in hanging} == {200}


def test_the_evolver_looks_at_a_waiting_bank_a_fixed_number_of_times(kw, monkeypatch):
    looks, due = [], evolver.Evolver._due
    monkeypatch.setattr(evolver.Evolver, "_due", lambda *args: looks.append(1) or due(*args))
    monkeypatch.setattr(evolver, "_SLICE_S", 0.001)
    kw.send({"type": "turn", "bank": str(number), "role": "system", "text": "Hi."} for number in range(3_000))
    assert kw.flush().pending_turns == 0
    assert 3_000 <= len(looks) <= 3 * 3_000


def test_a_new_banks_first_turn_is_found_while_the_counters_pause(kw):
    kw.transport.host.runner.stop("counters")
    kw.bank("new").add("I keep bees.")
    for attempt in until_it_passes():
        with attempt:
            assert [hit.text for hit in kw.bank("new").recall("Who keeps bees?").hits] == ["I keep bees."]


def test_a_change_waits_for_its_own_event_and_not_for_an_import_behind_it(kw, monkeypatch):
    bank, journal = kw.bank("ana"), kw.transport.node.journal
    name = bank.remember("I keep two beehives.")
    end = journal.end
    with monkeypatch.context() as patch:  # To a caller, the journal always ends past what has been folded.
        patch.setattr(
            kw.transport.node.progress, "_journal", SimpleNamespace(partitions=1, end=lambda n: end(n) + 1)
        )
        assert bank.forget(name).visible
    assert bank.recall("beehives").hits == []
