"""Workers that share the partitions, behind an API node that holds no state."""

import signal
import threading

import httpx
import pytest

import keepworth
from benchmarks.kafka_faults import run
from keepworth.schemas.errors import ConflictError, FlushTimeoutError
from keepworth.schemas.settings import load_settings
from keepworth.streams.hosts import factory
from tests.support.kafka import eventually
from tests.support.models import keep_every_turn, scripted_model
from tests.support.processes import run_cli
from tests.support.workers import Worker, shared_index


def test_workers_share_hand_over_and_rebuild(tmp_path, kafka):
    with shared_index(tmp_path / "index") as qdrant:
        settings = kafka | qdrant
        one, two = Worker(tmp_path / "one", settings), Worker(tmp_path / "two", settings)
        with keepworth.connect(tmp_path / "api", **settings) as kw, keepworth.Producer(**kafka) as producer:
            for number in range(6):
                producer.bank(f"user-{number}").add(f"I live in flat {number}.")
            with pytest.raises(FlushTimeoutError):
                kw.flush(timeout=0.2)
            with one:
                assert (kw.flush().memories, one.partitions()) == (6, {0, 1})
                assert "keepworth_" in httpx.get(f"{one.url}/metrics", timeout=60).text
                with pytest.raises(ConflictError, match="still running"):
                    factory.rebuild(load_settings(**settings))
                with pytest.raises(ConflictError, match="KEEPWORTH_QDRANT"):
                    keepworth.connect(tmp_path / "single", **kafka)
                with two:  # The tables of a partition that moves would be out of an erasure's reach.
                    eventually(lambda: len(one.partitions()) == len(two.partitions()) == 1, "the handover")
                    assert one.stop() == 0
                    producer.bank("user-0").retrieval("t", ["kb"])
                    producer.bank("user-0").outcome("t", True)
                    assert (kw.flush().outcomes, two.partitions()) == (1, {0, 1})
                    assert two.stop(signal.SIGINT) == 0
        assert not (tmp_path / "api").exists()
        assert one.log.read_text() == two.log.read_text() == ""

        one.settings = settings = settings | {"decay": 0.9}
        with one:
            assert one.process.wait(120) != 0 and "replay --rebuild" in one.log.read_text()
        factory.rebuild(load_settings(**settings))
        with one, keepworth.connect(**settings) as kw:
            status = kw.flush()
            assert (status.memories, status.outcomes, status.counts.get("duplicates", 0)) == (6, 1, 0)


def test_a_slow_model_delays_neither_counters_nor_other_banks(tmp_path, kafka):
    asked, answer = threading.Event(), threading.Event()

    def model(request):
        if "slowly" in request.text:
            asked.set()
            answer.wait(240)
        return keep_every_turn(request)

    kafka["partitions"] = 1
    with (
        scripted_model(model) as server,
        keepworth.connect(tmp_path, **kafka, **server.settings, idle_s=0.1) as kw,
        keepworth.Producer(**kafka) as producer,
    ):
        producer.bank("slow").add("I read slowly.")
        assert asked.wait(120)
        producer.bank("slow").retrieval("t", ["kb"])
        producer.bank("slow").outcome("t", True)
        producer.bank("quick").add("I keep bees.")
        eventually(lambda: [m.retrievals for m in kw.bank("slow").memories()] == [1], "the counter")
        eventually(kw.bank("quick").memories, "the other bank's memory")
        assert kw.status().pending_turns <= 2 and not answer.is_set()
        answer.set()
        assert kw.flush().memories == 2


def test_a_worker_without_brokers_says_what_it_needs(tmp_path):
    result = run_cli("worker", "--data", tmp_path)
    assert result.returncode and "KEEPWORTH_KAFKA" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.timeout(600)
def test_faults_lose_and_double_nothing(broker):  # The fixture checks for Java; the run has its own broker.
    report = run(events=4_000, workers=2, faults=13, seed=1, session_s=6)
    assert len(report.faults) >= 9
    assert report.mismatches == []
