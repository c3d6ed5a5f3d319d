"""What a running node costs in CPU, from a public topic or an HTTP call until the result is in the index.

Each side is a process that has been warmed up, and all of its threads count. The broker and the clients do
not. The sides get the same work at the same time, and each figure is the median of three rounds.
"""

import csv
import os
import random
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path

import psutil

import keepworth
from benchmarks.kafka_load import tasks
from benchmarks.measure import command_line, print_table, questions
from tests.support.kafka import Broker, as_environment, fresh_topics
from tests.support.processes import serving

ROOT = Path(__file__).parents[1]
TICKS_PER_S, AGENTS_BANKS = 50, 50


class Side:
    """`indexed` tells how many retrievals and outcomes reads reflect."""

    def __init__(self, pid, indexed, writer):
        self.process, self.indexed, self.writer = psutil.Process(pid), indexed, writer
        self.events, self.sent = tasks(), 0

    def send(self, events):
        self.writer.send(islice(self.events, events))
        self.sent += events

    def settle(self):
        deadline = time.monotonic() + 900
        while self.indexed() < self.sent:
            assert time.monotonic() < deadline, "a side has stopped"
            time.sleep(0.25)

    def cpu_s(self, work):
        before = sum(self.process.cpu_times()[:2])
        work(self)
        return sum(self.process.cpu_times()[:2]) - before


@contextmanager
def node(source, settings):
    """Without settings it is embedded, and is written to over HTTP."""
    environment = as_environment(settings) | {"PYTHONPATH": str(source)}
    with ExitStack() as stack:
        server = stack.enter_context(
            serving(stack.enter_context(tempfile.TemporaryDirectory()), env=environment)
        )
        kw = stack.enter_context(keepworth.connect(server.url))
        writer = stack.enter_context(keepworth.Producer(**settings)) if settings else kw
        yield Side(server.process.pid, lambda: (now := kw.status()).retrievals + now.outcomes, writer)


@contextmanager
def quix(python, settings):
    with tempfile.TemporaryDirectory() as folder, keepworth.Producer(**settings) as producer:
        command = [python, "-m", "benchmarks.quix_node", settings["kafka"], settings["kafka_prefix"], folder]
        environment = os.environ | {"PYTHONPATH": str(ROOT / "src")}
        counts = Path(folder) / "counts"
        counts.write_text("0\n")
        with (
            counts.open("a") as out,
            subprocess.Popen(command, cwd=ROOT, env=environment, stdout=out) as peer,
        ):
            try:
                yield Side(peer.pid, lambda: int(counts.read_text().split()[-1]), producer)
            finally:
                peer.kill()


def live(rate, seconds):
    def work(side):
        started = time.monotonic()
        for tick in range(1, seconds * TICKS_PER_S + 1):
            side.send(tick * rate // TICKS_PER_S - (tick - 1) * rate // TICKS_PER_S)
            time.sleep(max(0, started + tick / TICKS_PER_S - time.monotonic()))
        side.settle()

    return f"Live Kafka, {rate} events a second", rate * seconds, work


def backlog(events):
    def work(side):
        side.process.suspend()
        try:
            side.send(events)
        finally:
            side.process.resume()
        side.settle()

    return f"A backlog of {events:,} in Kafka", events, work


def agent(steps, messages):
    """A step recalls for the user's message, adds that and a reply, and reports the outcome."""

    def work(side):
        kw = side.writer
        for step in range(side.sent, side.sent + steps):
            bank, task, message = kw.bank(f"user-{step % AGENTS_BANKS}"), f"t-{step}", messages[2 * step]
            bank.recall(message, task=task)
            reply = f"Others have asked this: {messages[2 * step + 1]}"
            bank.add([{"role": "user", "content": message}, {"role": "assistant", "content": reply}])
            bank.outcome(task, step % 5 > 1)
        side.sent += steps
        kw.flush()

    return "Agent steps over HTTP, embedded", steps, work


def read_messages(path):
    """Each is new, so that no cache of embeddings helps."""
    if path is None:
        return list(islice(questions(0), 5_000))
    with path.open(newline="") as file:
        messages = list(dict.fromkeys(row["text"] for row in csv.DictReader(file)))
    return random.Random(0).sample(messages, len(messages))


def compare(sides, warm_up, loads, rounds):
    """For each load, its name and each side's items for each CPU second."""
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        running = [stack.enter_context(side) for side in sides]
        list(pool.map(warm_up[-1], running))
        for name, items, work in loads:
            runs = [list(pool.map(Side.cpu_s, running, [work] * len(running))) for _ in range(rounds)]
            yield name, [items / statistics.median(each) for each in zip(*runs, strict=True)]


def main():
    parser = command_line(__doc__)
    parser.add_argument("--against", type=Path, help="the `src` folder of another checkout")
    parser.add_argument("--quix", metavar="PYTHON", help="an interpreter that has requirements-kafka.txt")
    parser.add_argument("--messages", type=Path, help="a CSV file with a `text` column, such as Banking77")
    parser.add_argument("--only", choices=["kafka", "http"])
    options = parser.parse_args()
    scale, rounds = (4, 1) if options.quick else (1, 3)
    sources = [ROOT / "src", *([options.against.resolve()] if options.against else [])]
    results = []
    if options.only != "http":
        with Broker() as broker:
            sides = [node(source, fresh_topics(broker.address, partitions=8)) for source in sources]
            sides += [quix(options.quix, fresh_topics(broker.address, partitions=8))] if options.quix else []
            loads = [live(500, 20 // scale), live(80, 12 // scale), backlog(40_000 // scale)]
            results += compare(sides, live(1_000, 8), loads, rounds)
    if options.only != "kafka":
        sides = [node(source, {}) for source in sources]
        messages = read_messages(options.messages)
        results += compare(sides, agent(1_000 // scale, messages), [agent(500 // scale, messages)], rounds)
    others = [*["The other"] * bool(options.against), *["Quix Streams"] * bool(options.quix)]
    rows = (
        [name, f"{ours:,.0f}", *(f"{rate:,.0f} ({ours / rate:.2f}x)" for rate in rates)]
        for name, (ours, *rates) in results
    )
    print_table(["For each CPU second", "Keepworth", *others], rows)


if __name__ == "__main__":
    main()
