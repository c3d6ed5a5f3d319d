"""Workers on real Kafka under seeded faults, while events stream in. A separate verifier then counts.

KEEPWORTH_TEST_QDRANT names a Qdrant server, or its program, which can then be killed too. Without it the
workers share a Qdrant Edge index in its place. Faults of the workers, brokers, index and traffic strike
together, while a deletion or an erasure is under way. The model is scripted.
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
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path

from confluent_kafka import KafkaException, Producer

import keepworth
from benchmarks.kafka_load import BANKS, tasks
from benchmarks.kafka_verify import SECRET
from benchmarks.measure import command_line, print_table
from keepworth.schemas.errors import UnavailableError
from tests.support import qdrant
from tests.support.kafka import addresses, as_environment, cluster_of, eventually, found_in, fresh_topics
from tests.support.models import Fault, keep_every_turn, scripted_model
from tests.support.workers import ROOT, Storage, Worker, shared_index

# One fault from each of these strikes at a time.
WORKER_FAULTS = ("kill", "freeze", "wipe", "join_and_leave")
BROKER_FAULTS = ("restart_broker", "lose_broker", "freeze_broker")
INDEX_FAULTS = ("wipe_index", "roll_back_index", "kill_index", "lose_index_disk")
TRAFFIC_FAULTS = ("resend", "model_outage")
PARTITIONS = 4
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
    for number, event in enumerate(islice(tasks(seed, min(BANKS, max(PARTITIONS, events // 400))), events)):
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
    """Each fault is a method, which takes its own random numbers. Several strike amid the traffic."""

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

    def strike(self, faults, events):
        def after_a_moment(series, draw):
            time.sleep(draw.random())
            for place, fault in enumerate(series):
                time.sleep(place and 5 * draw.random())
                getattr(self, fault)(draw)

        self.half_sent.clear()
        deletion = self.say_secret(self.draw)
        with ThreadPoolExecutor(2 + len(faults)) as pool:
            work = [pool.submit(self.produce, events)]
            self.half_sent.wait(60)
            work.append(pool.submit(self.send, deletion))
            work += [pool.submit(after_a_moment, each, random.Random(self.draw.random())) for each in faults]
            for each in as_completed(work):
                each.result()
        self.sent += events
        self.await_workers()

    def say_secret(self, draw):
        """In a conversation of a busy bank, or in a bank of its own. Returns the event that destroys it."""
        name, erased = f"doomed-{draw.getrandbits(64):x}", draw.random() < 0.3
        where = {"bank": name if erased else f"user-{draw.randrange(PARTITIONS)}", "conversation": name}
        turn = {"type": "turn", "id": f"{name}-said", "text": f"I hide {SECRET} in {name}.", **where}
        self.send(turn, {"type": "turn", "id": f"{name}-refused", "text": [SECRET], **where})
        if erased:
            return {"type": "erase", "id": name, "bank": name}
        self.sent.append(turn)
        return {"type": "delete", "id": name, **where}

    def kill(self, draw):
        worker = draw.choice(self.workers)
        worker.stop(signal.SIGKILL)
        self.supervise(worker.start())

    def wipe(self, draw):
        worker = draw.choice(self.workers)
        worker.stop(signal.SIGKILL)
        shutil.rmtree(worker.folder, ignore_errors=True)
        self.supervise(worker.start())

    def freeze(self, draw):
        """It wakes after the others have taken all of its partitions and worked past it."""
        worker = draw.choice(self.workers)
        others = [other for other in self.workers if other is not worker]
        worker.process.send_signal(signal.SIGSTOP)
        try:
            taken = lambda: len(set().union(*(other.partitions() for other in others))) == PARTITIONS  # noqa: E731
            eventually(taken, "the takeover", 600)
            self.flush()
        finally:
            worker.process.send_signal(signal.SIGCONT)

    def join_and_leave(self, draw):
        worker, joined = draw.choice(self.workers), self.hire(f"worker-{len(self.sent)}-joined")
        self.supervise(joined)
        assert worker.stop() == 0, worker.log.read_text()
        self.workers[self.workers.index(worker)] = joined

    def supervise(self, worker):
        """One that starts in an outage exits, and is started again. Once it is up, it must stay up."""
        for _ in range(20):
            with suppress(AssertionError):
                return worker.url
            worker.stop()
            time.sleep(3)
            worker.start()
        raise AssertionError(worker.log.read_text())

    def restart_broker(self, draw):
        broker = self.leader(draw)
        broker.kill()
        broker.start()

    def lose_broker(self, draw):
        """The others must carry on without it."""
        broker = self.leader(draw)
        broker.kill()
        self.flush()
        broker.start()

    def freeze_broker(self, draw):
        group = self.leader(draw).process.pid
        os.killpg(group, signal.SIGSTOP)
        try:
            self.flush()
        finally:
            os.killpg(group, signal.SIGCONT)

    def leader(self, draw):
        """The broker that leads one of the journal's partitions, once all are in sync."""
        topic, number = f"{self.settings['kafka_prefix']}.journal", draw.randrange(PARTITIONS)

        def found():
            with suppress(KafkaException, KeyError):
                part = self.producer.list_topics(topic, 5).topics[topic].partitions[number]
                return (
                    part.leader > 0 and len(part.isrs) == len(self.brokers) and self.brokers[part.leader - 1]
                )

        return eventually(found, "a leader")

    def wipe_index(self, _):
        self.storage.wipe()

    def kill_index(self, _):
        qdrant.own_server().kill()
        qdrant.own_server().start()

    def lose_index_disk(self, _):
        qdrant.own_server().kill()
        shutil.rmtree(qdrant.own_server().storage)
        qdrant.own_server().start()

    def roll_back_index(self, draw):
        """To a copy that has a conversation which was deleted since."""
        deletion = self.say_secret(draw)
        self.flush()
        copy, bank = self.storage.copy(), self.kw.bank(deletion["bank"])
        self.send(deletion)
        self.flush()
        self.storage.restore(copy)
        hits = self.retried(lambda: bank.recall(f"I hide {SECRET}.", k=50, min_relevance=0)).hits
        self.served_deleted += [f"a rollback served {hit.id}" for hit in hits if deletion["id"] in hit.text]

    def await_workers(self):
        for worker in self.workers:
            worker.ready()

    def resend(self, draw):
        named = [event for event in self.sent if "id" in event]
        self.produce(draw.sample(named, min(len(named) // 4, 2_000)))

    def model_outage(self, _):
        asked = len(self.model.requests)
        self.model.script = lambda _: Fault(503)
        turn = {"type": "turn", "bank": "user-0", "text": f"I saw outage {len(self.sent)}."}
        self.produce([turn])
        self.sent.append(turn)
        eventually(lambda: len(self.model.requests) > asked + 1, "the model to be tried twice", 600)
        self.model.script = keep_every_turn

    def send(self, *events):
        self.retried(lambda: self.kw.send(events))

    def flush(self):
        return self.retried(self.kw.flush)

    def retried(self, call):
        def answer():
            try:
                return call()
            except UnavailableError:
                return time.sleep(1)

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


def rounds_of(faults, brokers, seed, twice):
    """Each list of kinds is gone through again and again, in a new order. A lone broker is killed seldom."""
    draw, rounds = random.Random(seed), []

    def shuffled(kinds):
        while True:
            yield from draw.sample(kinds, len(kinds))

    of_brokers = BROKER_FAULTS if brokers >= 3 else ("restart_broker", None, None, None)
    of_index = INDEX_FAULTS if qdrant.IS_PROGRAM else INDEX_FAULTS[:2]
    lanes = [shuffled(kinds) for kinds in (WORKER_FAULTS, of_brokers, of_index, TRAFFIC_FAULTS)]
    again = ["kill", None, "kill_index" if qdrant.IS_PROGRAM else None, None] if twice else [None] * 4
    while faults:
        rounds.append([])
        for lane, second in zip(lanes, again, strict=True):
            if series := [*filter(None, (next(lane), second))][:faults]:
                rounds[-1].append(series)
                faults -= len(series)
    return rounds


def run(events, workers, faults, seed, session_s=10, say=lambda _: None, brokers=1, twice=False):
    rounds = rounds_of(faults, brokers, seed, twice)
    stream = list(traffic(events, seed))
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        stack.callback(lambda: say("".join(log.read_text() for log in sorted(Path(folder).glob("*.log")))))
        world = Run(Path(folder), workers, brokers, seed, session_s, stack)
        world.await_workers()
        for number, together in enumerate(rounds):
            world.strike(
                together, stream[number * events // len(rounds) : (number + 1) * events // len(rounds)]
            )
            say(f"{number + 1}. {', '.join(map(' then '.join, together))}; {len(world.sent):,} events sent")
        status = world.flush()
        restores = sum(worker.ready().checkpoints("restored") for worker in world.workers)
        return Report(
            Counter(chain(*chain(*rounds))), status.counts.get("duplicates", 0), restores, world.verify()
        )


def main():
    parser = command_line(__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--session-s", type=float, default=10, help="raise it on a busy machine")
    parser.add_argument("--brokers", type=int, default=1, help="with 3, topics are replicated")
    parser.add_argument("--faults", type=int, default=40)
    parser.add_argument("--events", type=int, default=200_000)
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--twice", action="store_true", help="also kill workers and Qdrant as they recover")
    options = parser.parse_args()
    size = (4_000, 2, 13) if options.quick else (options.events, options.workers, options.faults)
    say = partial(print, file=sys.stderr, flush=True)
    report = run(*size, options.seed, options.session_s, say, options.brokers, options.twice)
    print_table(
        ["Events", "Workers", "Faults", "Repeats dropped", "Restores by the last workers", "Mismatches"],
        [[f"{figure:,}" for figure in (*size, report.repeats, report.restores, len(report.mismatches))]],
    )
    sys.exit("\n".join(report.mismatches[:20]) or None)


if __name__ == "__main__":
    main()
