"""The time from writing an outcome to Kafka until a read over HTTP shows it, at 1,000 events a second.

A single node serves, in its own process. The second row adds turns for a model that takes 5 s a call.
"""

import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice

import psutil

import keepworth
from benchmarks.kafka_load import tasks
from benchmarks.measure import command_line
from tests.support.kafka import Broker, as_environment, fresh_topics
from tests.support.models import keep_every_turn, scripted_model
from tests.support.processes import serving

RATE, TICKS_PER_S = 1_000, 50
PROBE_BANKS, WARM_UP_S, MODEL_S = 8, 5, 5


def load(producer, events, stopping):
    """Returns the rate that was reached."""
    started = time.monotonic()
    for tick in count(1):
        producer.send(islice(events, RATE // TICKS_PER_S))
        if stopping.wait(started + tick / TICKS_PER_S - time.monotonic()):
            break
    return tick * (RATE // TICKS_PER_S) / (time.monotonic() - started)


def probe(kw, producer, name, task, success):
    """It reads the row of evidence that recall ranks by, since a success alone need not move a hit."""

    def is_credited():
        return any(served.task == task for served in kw.bank(name).why("seat").tasks)

    producer.bank(name).retrieval(task, ["seat"])
    started = time.monotonic()
    producer.bank(name).outcome(task, success)
    while not is_credited():
        assert time.monotonic() - started < 120, "the outcome never showed"
        time.sleep(0.03)
    return time.monotonic() - started


def measure(kw, producer, events, seconds, talking):
    stopping, waits = threading.Event(), []
    with ThreadPoolExecutor(1) as pool:
        loading = pool.submit(load, producer, events, stopping)
        try:
            time.sleep(WARM_UP_S)
            deadline = time.monotonic() + seconds
            while time.monotonic() < deadline or len(waits) < 2:
                rounds, bank = divmod(len(waits), PROBE_BANKS)
                if talking:
                    producer.bank(f"user-{bank}").add(f"I own item {len(waits)}.")
                waits.append(probe(kw, producer, f"probe-{bank}", f"{talking}-{rounds}", rounds % 3 > 0))
        finally:
            stopping.set()
    return loading.result(), waits


def slow_model(request):
    time.sleep(MODEL_S)
    return keep_every_turn(request)


def main():
    seconds = 5 if command_line(__doc__).parse_args().quick else 40
    with Broker() as broker, tempfile.TemporaryDirectory() as folder, scripted_model(slow_model) as model:
        settings = fresh_topics(broker.address, partitions=8)
        with (
            serving(folder, env=as_environment(settings | model.settings | {"idle_s": 0.5})) as server,
            keepworth.connect(server.url) as kw,
            keepworth.Producer(**settings) as producer,
        ):
            for bank in range(PROBE_BANKS):
                kw.bank(f"probe-{bank}").remember("Prefers a window seat.", id="seat")
            events, node = tasks(), psutil.Process(server.process.pid)
            print("| Model | Events a second | Outcomes timed | p50 ms | p95 ms | Node's cores |")
            print("|---|---|---|---|---|---|")
            for name, talking in [("idle", False), (f"{MODEL_S} s a call", True)]:
                kw.flush()
                node.cpu_percent()
                rate, waits = measure(kw, producer, events, seconds, talking)
                cuts = statistics.quantiles([1000 * wait for wait in waits], n=20, method="inclusive")
                cores = node.cpu_percent() / 100
                print(
                    f"| {name} | {rate:,.0f} | {len(waits)} | {cuts[9]:.0f} | {cuts[18]:.0f} | {cores:.2f} |"
                )


if __name__ == "__main__":
    main()
