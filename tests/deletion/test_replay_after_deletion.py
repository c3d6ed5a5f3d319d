"""Any mix of edits, people's changes, retries and deletions replays exactly from the purged journal."""

import random
import re
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from itertools import count

import msgspec
import pytest

from keepworth.processors.intake.admit import Arrival, Intake
from keepworth.processors.policy.chunks import Proposal, evolved
from keepworth.processors.policy.memory_ids import name_memories
from keepworth.schemas.api.status import Caller
from keepworth.schemas.bank_keys import bank_key
from keepworth.schemas.events import Edit, encode_event
from keepworth.schemas.settings import FoldSettings
from keepworth.schemas.stored.rows import CURRENT
from keepworth.schemas.stored.tables import BANKS, MEMORIES, PENDING, PURGES, TABLES, TURNS
from keepworth.streams.journal.rocksdb import RocksJournal
from keepworth.streams.tables.journal_purge import purge_bank
from keepworth.streams.tables.partition import Partition
from keepworth.streams.tables.replay import replayed
from tests.support.folding import catch_up

KEY, START, SETTINGS = bank_key("default", "b"), datetime(2026, 1, 1, tzinfo=UTC), FoldSettings()
SECRET = re.compile(rb"\d+secret")


class CrashError(Exception):
    pass


class World:
    """Every text has a word of its own, so that what is left of it can be traced."""

    def __init__(self, folder, seed):
        self.rng, self.numbers, self.intake = random.Random(seed), count(1000), Intake()
        self.journal = RocksJournal(folder / "journal")
        self.partition = Partition(folder / "tables", 0, SETTINGS)
        self.format_1, self.sent, self.in_flight = seed % 3 == 0, [], None

    def close(self):
        self.partition.close()
        self.journal.close()

    def word(self):
        return f"{next(self.numbers)}secret"

    def time(self):
        return START + timedelta(hours=len(self.sent) + self.rng.choice([0, 0, 0, -30]))

    def rows(self, table):
        return sorted((row for _, row in self.partition.scan(table, KEY)), key=lambda row: row.id)

    def some_memory(self):
        return self.rng.choice([memory.id for memory in self.rows(MEMORIES)] or ["none"])

    def append(self, event):
        self.sent.append(event)
        self.journal.append([event])
        catch_up(self.partition, self.journal)

    def send(self, kind, **fields):
        stamps = {"v": 1, "received": 1.0} if self.format_1 else {}
        raw = msgspec.json.encode({"type": kind, "bank": "b", "time": self.time(), **stamps, **fields})
        self.append(
            self.intake.admit(raw, Arrival(Caller(), datetime.now(UTC)), f"e{len(self.sent)}", "a test")
        )

    def turn(self):
        rng = self.rng
        said = [row.text for row in (*self.rows(TURNS), *self.rows(MEMORIES)) if "secret" in row.text]
        text = rng.choice(
            [self.word(), self.word(), f"{self.word()} {self.word()}", "ok", " ", *said[:1], *said[-2:]]
        )
        extras = (
            {"metadata": {"tag": self.word()}, "task": f"t{rng.randrange(6)}"} if rng.random() < 0.5 else {}
        )
        role = rng.choice(["user", "user", "user", "assistant", "tool"])
        self.send("turn", text=text, role=role, conversation=f"c{rng.randrange(5)}", **extras)

    def propose(self):
        row, rng = self.partition.get(BANKS, KEY), self.rng
        if row is None or row.cursor == row.turns:
            return
        queued = [self.partition.get(PENDING, KEY, str(n)) for n in range(row.cursor, row.turns)]
        chunk = [self.partition.get(TURNS, KEY, pending.turn) for pending in queued]
        memories = [memory for memory in self.rows(MEMORIES) if memory.status != "deleted"]
        edits = [self.edit(turn, chunk, memories) for turn in chunk for _ in range(rng.choice([1, 1, 2]))]
        if not self.format_1:
            name_memories(KEY, edits, chunk, memories)
        self.in_flight = evolved(row, chunk, Proposal(edits, [memory.id for memory in memories], "model"))

    def edit(self, turn, chunk, memories):
        rng = self.rng
        current = [memory for memory in memories if memory.status in CURRENT]
        op = (
            rng.choice(["add", "add", "add", "replace", "merge", "merge", "confirm", "forget"])
            if current[1:]
            else "add"
        )
        targets = rng.sample(current, {"add": rng.randrange(2) * bool(current), "merge": 2}.get(op, 1))
        text = "" if op in ("confirm", "forget") else rng.choice([*turn.text.split(), "x" * 5_000][:2])
        if op == "merge":
            text = " ".join(memory.text for memory in targets[: rng.choice([1, 2, 2, 2])])[:200]
        cited = [turn.id, *(other.id for other in rng.sample(chunk, rng.random() < 0.2))]
        reason = turn.text if rng.random() < 0.3 else ""
        return Edit(op, text, memories=[memory.id for memory in targets], turns=cited, reason=reason)

    def commit(self):
        if self.in_flight:
            self.append(self.in_flight)
            self.in_flight = None

    def evolve(self):
        self.propose()
        self.commit()

    def new_text(self, name):
        known = self.partition.get(MEMORIES, KEY, name)
        return known.text if known and known.status != "deleted" and self.rng.random() < 0.3 else self.word()

    def remember(self):
        name = self.rng.choice(["a", "b", self.some_memory()])
        address = {"id": f"given{len(self.sent)}"} if self.format_1 else {"memory": name}
        extras = {"metadata": {"tag": self.word()}} if self.rng.random() < 0.4 else {}
        self.send("memory", text=self.new_text(name), **address, **extras)

    def correct(self):
        name = self.some_memory()
        self.send("correct", memory=name, text=self.new_text(name))

    def forget(self):
        turn = self.rng.choice([turn.id for turn in self.rows(TURNS)] or ["none"])
        self.send("forget", memory=self.rng.choice([self.some_memory(), self.some_memory(), turn]))

    def govern(self):
        self.send(
            "govern", action=self.rng.choice(["restore", "restore", "pin"]), memories=[self.some_memory()]
        )

    def task(self):
        name = f"t{self.rng.randrange(6)}"
        self.send("retrieval", task=name, memories=[{"id": self.some_memory()}], query=self.word())
        self.send("outcome", task=name, success=self.rng.random(), feedback=self.word())

    def mistake(self):
        known = self.rng.choice([turn.id for turn in self.rows(TURNS)] or ["none"])
        wrong = self.rng.choice([{"role": "oracle"}, {"id": known}])
        self.send("turn", text=self.word(), conversation=f"c{self.rng.randrange(5)}", **wrong)

    def retry(self):
        if self.sent:
            self.append(self.rng.choice(self.sent))

    def delete(self):
        rng, self.format_1 = self.rng, False
        turn = rng.choice([turn.id for turn in self.rows(TURNS)] or ["none"])
        before = self.time() - timedelta(hours=rng.randrange(60))
        named = [{"memory": self.some_memory()}] * 2 + [{"conversation": f"c{rng.randrange(5)}"}] * 2
        named += [{"memory": turn}, {"before": before}, {"before": before, "keep_memories": True}]
        self.send("delete", **rng.choice(named))

    def purge(self, crash_after=None):
        rewrite, writes = self.journal.rewrite, count()

        def crashing(*arguments):
            if next(writes) == crash_after:
                raise CrashError
            rewrite(*arguments)

        self.journal.rewrite = crashing
        with suppress(CrashError):
            for key, note in list(self.partition.scan(PURGES)):
                purge_bank(self.journal, self.partition, KEY, self.partition.get(BANKS, KEY), note)
                self.partition.finish_purges([(key, note)], self.partition.head.position)
        self.journal.rewrite = rewrite

    def assert_replays(self):
        with replayed(self.journal, 0, self.journal.end(0), SETTINGS) as again:
            for table in (table for table in TABLES.values() if table.digested):
                assert dict(again.scan(table)) == dict(self.partition.scan(table))
            assert again.get(BANKS, KEY).memories == sum(m.status in CURRENT for m in self.rows(MEMORIES))
            assert again.head.digest == self.partition.head.digest == self.partition.scanned_digest()

    def secrets(self):
        journal = (
            value for records, _ in self.journal.read(0, 0, self.journal.end(0)) for _, value in records
        )
        tables = (
            msgspec.json.encode(row) for table in TABLES.values() for _, row in self.partition.scan(table)
        )
        return set(SECRET.findall(b" ".join([*journal, *tables])))

    def play(self, steps):
        moves = {
            self.turn: 10,
            self.evolve: 4,
            self.propose: 1,
            self.commit: 1,
            self.remember: 2,
            self.correct: 2,
        }
        moves |= {self.forget: 2, self.govern: 2, self.task: 1, self.mistake: 1, self.retry: 2}
        for _ in range(steps):
            self.rng.choices(list(moves), list(moves.values()))[0]()


@pytest.mark.parametrize("seed", range(12))
def test_a_replay_agrees_after_every_deletion_and_nothing_outlives_them_all(tmp_path, seed):
    with closing(World(tmp_path, seed)) as world:
        world.play(40)
        for _ in range(6):
            world.delete()
            world.play(world.rng.randrange(8))
            world.purge(crash_after=world.rng.choice([None, None, 1, 2]))
            world.assert_replays()
            world.play(10)
        world.send("delete", before=START + timedelta(days=300))
        world.commit()
        for event in world.rng.sample(world.sent, 20):
            world.append(event)
        world.purge()
        world.assert_replays()
        assert world.secrets() == set()


@pytest.mark.parametrize("seed", range(12))
def test_deleting_every_conversation_leaves_only_what_people_wrote_or_no_conversation_had(tmp_path, seed):
    with closing(World(tmp_path, seed)) as world:
        for _ in range(50):
            world.rng.choice(
                [world.turn] * 4 + [world.evolve] * 2 + [world.forget, world.mistake, world.retry]
            )()
        world.propose()
        for number in world.rng.sample(range(5), 5):
            world.send("delete", conversation=f"c{number}")
            world.purge()
            world.assert_replays()
        world.commit()
        world.purge()
        assert world.secrets() == set()
        assert {memory.status for memory in world.rows(MEMORIES)} == {"deleted"}
        assert SECRET.search(b"".join(map(encode_event, world.sent)))
