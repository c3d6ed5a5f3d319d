"""Workers on real Kafka under seeded faults, while events stream in. A separate verifier then counts.

KEEPWORTH_TEST_QDRANT names a Qdrant server, or its program, which can then be killed too. Without it the
workers share a Qdrant Edge index in its place. A deletion or an erasure is under way during every fault. The
model is scripted.
"""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from pathlib import Path

from confluent_kafka import KafkaException, Producer

import keepworth
from benchmarks.kafka_load import tasks
from benchmarks.kafka_verify import SECRET
from benchmarks.measure import command_line, print_table
from keepworth.schemas.errors import UnavailableError
from tests.support import qdrant
from tests.support.kafka import addresses, as_environment, cluster_of, eventually, found_in, fresh_topics
from tests.support.models import Fault, keep_every_turn, scripted_model
from tests.support.workers import ROOT, Storage, Worker, shared_index

FAULTS = ("kill", "freeze", "wipe", "join_and_leave", "restart_broker", "resend", "model_outage")
INDEX_FAULTS, CLUSTER_FAULTS = ("wipe_index", "roll_back_index"), ("lose_broker", "freeze_broker")
SERVER_FAULTS = ("kill_index", "lose_index_disk")
PARTITIONS = 6
TURN_EVERY = 50
SPREAD_S = 2.0


@dataclass
class Report:
    faults: Counter
    repeats: int
    restores: int
    mismatches: list


def traffic(events, seed):
    """A quarter of the events have no id, so only the record's place keeps intake from doubling them."""
    draw = random.Random(seed)
    for number, event in enumerate(islice(tasks(seed), events)):
        if number % TURN_EVERY == 1:
            event = {
                "type": "turn",
                "id": f"m-{number}",
                "bank": event["bank"],
                "text": f"I own item {number}.",
            }
        if draw.random() < 0.25:
            del event["id"]
        yield event


class Run:
    """Each fault is a method. It strikes while a share of the traffic is on its way."""

    def __init__(self, folder, workers, brokers, seed, session_s, stack):
        self.folder, self.stack, self.draw = folder, stack, random.Random(seed)
        self.brokers = stack.enter_context(cluster_of(brokers))
        self.model = stack.enter_context(scripted_model())
        self.settings = fresh_topics(
            addresses(self.brokers),
            partitions=PARTITIONS,
            kafka_session_s=session_s,
            kafka_compaction_s=60,
            decay=1,
        )
        self.settings |= self.model.settings | {"idle_s": 0.2}
        self.settings |= stack.enter_context(shared_index(folder / "index"))
        self.storage = Storage(self.settings)
        self.kw = stack.enter_context(keepworth.connect(**self.settings))
        self.workers = [self.hire(f"worker-{number}") for number in range(workers)]
        config = {"enable.idempotence": True, "message.timeout.ms": 0, "reconnect.backoff.max.ms": 500}
        self.producer = Producer(config | {"bootstrap.servers": addresses(self.brokers), "log_level": 0})
        self.sent, self.half_sent, self.served_deleted = [], threading.Event(), []

    def hire(self, name):
        return self.stack.enter_context(Worker(self.folder / name, self.settings))

    def produce(self, events):
        """With no key, so a bank's events are spread over every intake."""
        errors, slices = [], 20
        for number in range(slices):
            for event in events[number::slices]:
                topic = f"{self.settings['kafka_prefix']}.{event['type']}s"
                self.producer.produce(
                    topic, json.dumps(event), on_delivery=lambda error, _: errors.append(error)
                )
            if number == slices // 2:
                self.half_sent.set()
            time.sleep(SPREAD_S / slices)
        assert self.producer.flush(300) == 0 and not any(errors), set(errors)

    def strike(self, fault, events):
        self.half_sent.clear()
        deletion = self.say_secret()
        with ThreadPoolExecutor(2) as pool:
            sending = pool.submit(self.produce, events)
            self.half_sent.wait(60)
            deleting = pool.submit(self.send, deletion)
            time.sleep(self.draw.random() / 2)
            getattr(self, fault)(self.draw.choice(self.workers))
            sending.result()
            deleting.result()
        self.sent += events

    def kill(self, worker):
        worker.stop(signal.SIGKILL)
        worker.start()

    def wipe(self, worker):
        worker.stop(signal.SIGKILL)
        shutil.rmtree(worker.folder, ignore_errors=True)
        worker.start()

    def say_secret(self):
        """In a conversation of a busy bank, or in a bank of its own. Returns the event that destroys it."""
        name, erased = f"doomed-{self.draw.getrandbits(64):x}", self.draw.random() < 0.3
        where = {"bank": name if erased else f"user-{self.draw.randrange(PARTITIONS)}", "conversation": name}
        turn = {"type": "turn", "id": name, "text": f"I hide {SECRET} in {name}.", **where}
        self.send(turn, {"type": "turn", "id": f"{name}-refused", "text": [SECRET], **where})
        if erased:
            return {"type": "erase", "id": name, "bank": name}
        self.sent.append(turn)
        return {"type": "delete", "id": name, **where}

    def freeze(self, worker):
        """It wakes after the others have taken all of its partitions and worked past it."""
        worker.ready()
        others = [other for other in self.workers if other is not worker]
        worker.process.send_signal(signal.SIGSTOP)
        try:
            taken = lambda: len(set().union(*(other.partitions() for other in others))) == PARTITIONS  # noqa: E731
            eventually(taken, "the takeover", 300)
            self.flush()
        finally:
            worker.process.send_signal(signal.SIGCONT)

    def join_and_leave(self, worker):
        joined = self.hire(f"worker-{len(self.sent)}-joined").ready()
        worker.ready()
        assert worker.stop() == 0, worker.log.read_text()
        self.workers[self.workers.index(worker)] = joined

    def restart_broker(self, _):
        self.await_workers()
        broker = self.leader()
        broker.kill()
        broker.start()

    def lose_broker(self, _):
        """The others must carry on without it."""
        self.await_workers()
        broker = self.leader()
        broker.kill()
        self.flush()
        broker.start()

    def freeze_broker(self, _):
        self.await_workers()
        group = self.leader().process.pid
        os.killpg(group, signal.SIGSTOP)
        try:
            self.flush()
        finally:
            os.killpg(group, signal.SIGCONT)

    def leader(self):
        """The broker that leads one of the journal's partitions."""
        topic, number = f"{self.settings['kafka_prefix']}.journal", self.draw.randrange(PARTITIONS)

        def found():
            with suppress(KafkaException, KeyError):
                node = self.producer.list_topics(topic, 5).topics[topic].partitions[number].leader
                return node > 0 and self.brokers[node - 1]

        return eventually(found, "a leader")

    def wipe_index(self, _):
        self.await_workers()
        self.storage.wipe()

    def kill_index(self, _):
        self.await_workers()
        qdrant.own_server().kill()
        qdrant.own_server().start()

    def lose_index_disk(self, _):
        self.await_workers()
        qdrant.own_server().kill()
        shutil.rmtree(qdrant.own_server().storage)
        qdrant.own_server().start()

    def roll_back_index(self, _):
        """To a copy that has a conversation which was deleted since."""
        self.await_workers()
        deletion = self.say_secret()
        self.flush()
        copy, bank = self.storage.copy(), self.kw.bank(deletion["bank"])
        self.send(deletion)
        self.flush()
        self.storage.restore(copy)
        hits = self.retried(lambda: bank.recall(f"I hide {SECRET}.", k=50, min_relevance=0)).hits
        self.served_deleted += [f"a rollback served {hit.id}" for hit in hits if deletion["id"] in hit.text]

    def await_workers(self):
        """One that is still starting would exit in an outage, for its supervisor to start again."""
        for worker in self.workers:
            worker.ready()

    def resend(self, _):
        named = [event for event in self.sent if "id" in event]
        self.produce(self.draw.sample(named, min(len(named), 2_000)))

    def model_outage(self, _):
        asked = len(self.model.requests)
        self.model.script = lambda _: Fault(503)
        turn = {"type": "turn", "bank": "user-0", "text": f"I saw outage {len(self.sent)}."}
        self.produce([turn])
        self.sent.append(turn)
        eventually(lambda: len(self.model.requests) > asked + 1, "the model to be tried twice", 300)
        self.model.script = keep_every_turn

    def send(self, *events):
        self.retried(lambda: self.kw.send(events))

    def flush(self):
        return self.retried(self.kw.flush)

    def retried(self, call):
        def answer():
            with suppress(UnavailableError):
                return call()

        return eventually(answer, "an answer", 600)

    def verify(self):
        ledger = self.folder / "ledger.jsonl"
        ledger.write_text("".join(f"{json.dumps(event)}\n" for event in self.sent))
        command = [sys.executable, "-m", "benchmarks.kafka_verify", ledger]
        environment = os.environ | as_environment(self.settings)
        found = subprocess.check_output(command, cwd=ROOT, env=environment, text=True).splitlines()
        return [*self.served_deleted, *found, *self.left_in_qdrant()]

    def left_in_qdrant(self):
        def clean():
            time.sleep(2)
            return found_in(qdrant.own_server().storage.rglob("*"), {SECRET}) == set()

        try:
            eventually(lambda: not qdrant.IS_PROGRAM or clean(), "a rewrite", 400)
        except AssertionError:
            yield "deleted text is in the Qdrant server's files"


def run(events, workers, faults, seed, session_s=10, say=lambda _: None, brokers=1):
    kinds = FAULTS + INDEX_FAULTS + (CLUSTER_FAULTS if brokers >= 3 else ())
    kinds += SERVER_FAULTS if qdrant.IS_PROGRAM else ()
    plan = list(islice(cycle(kinds), faults))
    random.Random(seed).shuffle(plan)
    stream = list(traffic(events, seed))
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        stack.callback(lambda: say("".join(log.read_text() for log in sorted(Path(folder).glob("*.log")))))
        world = Run(Path(folder), workers, brokers, seed, session_s, stack)
        world.await_workers()
        for number, fault in enumerate(plan):
            world.strike(fault, stream[number * events // faults : (number + 1) * events // faults])
            say(f"{number + 1}. {fault}, {len(world.sent):,} events sent")
        status = world.flush()
        restores = sum(worker.ready().checkpoints("restored") for worker in world.workers)
        return Report(Counter(plan), status.counts.get("duplicates", 0), restores, world.verify())


def main():
    parser = command_line(__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--session-s", type=float, default=10, help="raise it on a busy machine")
    parser.add_argument("--brokers", type=int, default=1, help="with 3, topics are replicated")
    parser.add_argument("--faults", type=int, default=24)
    parser.add_argument("--events", type=int, default=200_000)
    parser.add_argument("--workers", type=int, default=3)
    options = parser.parse_args()
    size = (4_000, 2, len(FAULTS)) if options.quick else (options.events, options.workers, options.faults)
    say = partial(print, file=sys.stderr, flush=True)
    report = run(*size, options.seed, options.session_s, say, options.brokers)
    print_table(
        ["Events", "Workers", "Faults", "Repeats dropped", "Restores by the last workers", "Mismatches"],
        [[f"{figure:,}" for figure in (*size, report.repeats, report.restores, len(report.mismatches))]],
    )
    sys.exit("\n".join(report.mismatches[:20]) or None)


if __name__ == "__main__":
    main()
