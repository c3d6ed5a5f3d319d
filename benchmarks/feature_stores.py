"""A store of a given size behind each interface, and the work that times each feature on it."""

import json
import os
import random
import statistics
import subprocess
import time
from functools import cached_property
from itertools import count, islice

import psutil

import keepworth
from benchmarks.measure import questions, seconds, statements
from keepworth.calls.messages import AddMessages
from keepworth.sdk.backup import back_up
from tests.support.kafka import fresh_topics
from tests.support.processes import KEEPWORTH, serving

BANKS, TURNS, TASKS = 10, 500, 2_000
LESSONS = ITEMS = 100  # In each round of their imports.
# The features that name a memory, and the status that it must have.
NAMING = dict.fromkeys(("update", "correct", "forget", "delete memory"), "active") | {"restore": "forgotten"}


def turns(size):
    said = statements(size)
    for number in range(int(TURNS * size)):
        yield {
            "type": "turn",
            "bank": str(number % BANKS),
            "conversation": str(number // 200),
            "text": next(said),
            "metadata": {"agent": number // BANKS % 5},
        }


def tasks(size):
    rng = random.Random(size)
    for task in range(int(TASKS * size)):
        shared = {"bank": str(task % BANKS), "task": str(task)}
        memories = [{"id": f"kb-{n}"} for n in rng.sample(range(max(8, int(50 * size))), 8)]
        yield {"type": "retrieval", "memories": memories, **shared}
        yield {"type": "outcome", "success": rng.random() < 0.6, **shared}


def taught(size, round):
    asked = questions(round)
    for number in range(int(LESSONS * size)):
        shared = {"bank": str(number % 5), "task": f"taught-{round}-{number}"}
        yield {"type": "retrieval", "memories": [], "query": next(asked), **shared}
        yield {"type": "outcome", "success": False, "feedback": advice(number), "teach": "playbook", **shared}


def advice(number):
    return f"Send it to desk {number % 20}."


class Connected:
    """Through the SDK: on a folder, against `serve`, or on Kafka with a `Producer` for the writes."""

    def __init__(self, interface, size, folder, stack, brokers):
        target, self._process = folder / "data", psutil.Process()
        settings = fresh_topics(brokers) if interface == "Kafka" else {}
        if interface == "HTTP":
            server = stack.enter_context(serving(target))
            target, self._process = server.url, psutil.Process(server.process.pid)
        self._kw = kw = stack.enter_context(keepworth.connect(target, **settings))
        writer = stack.enter_context(keepworth.Producer(**settings)) if settings else kw
        self._bank = bank = kw.bank("0")
        asked, said, numbers = questions(1), statements(-1), count(1)
        talkers = count(1)
        bank.recall("load the model")
        self._work = {
            "import turns": lambda: (writer.send(turns(size)), kw.flush()),
            "import outcomes": lambda: (writer.send(tasks(size)), kw.flush()),
            "recall": lambda: bank.recall(next(asked)),
            "recall where": lambda: bank.recall(next(asked), where={"agent": 1}),
            "rerank": lambda: bank.rerank([f"kb-{n}" for n in range(30)]),
            "why": lambda: bank.why("kb-1"),
            "status": kw.status,
            "memories": bank.memories,
            "page of memories": lambda: bank.memories(where={"agent": 1}, limit=25),
            "profile": bank.profile,
            "report": kw.report,
            "remember": lambda: bank.remember(next(said), metadata={"agent": 1}),
            "update": lambda: bank.remember(next(said), id=self._names.pop()),
            "correct": lambda: bank.correct(self._names.pop(), next(said)),
            "forget": lambda: bank.forget(self._names.pop()),
            "restore": lambda: bank.govern("restore", self._names.pop()),
            "export": lambda: sum(1 for _ in kw.export()),
            "backup": lambda: back_up(kw, folder / f"{next(numbers)}.gz"),
            "replay": kw.replay,
            "add": lambda: writer.bank("0").add(next(said)),
            "outcome": lambda: writer.bank("0").outcome(f"late-{next(numbers)}", True),
            "delete memory": lambda: bank.delete(memory=self._names.pop()),
            "delete conversation": lambda: kw.bank(str(next(talkers))).delete(conversation="0"),
            "erase": lambda: kw.bank(str(self._spare_banks.pop())).erase(),
            "import lessons": lambda: (writer.send(taught(size, next(numbers))), kw.flush()),
            "recall also": lambda: bank.recall(next(asked), also=["playbook"]),
            "teach": lambda: writer.bank("0").outcome(
                f"late-{next(numbers)}", False, feedback=advice(1), teach="playbook"
            ),
            "messages": lambda: kw.call(
                AddMessages(bank="0", messages=[{"role": "user", "content": next(said)}])
            ),
            "instruct": lambda: kw.instruct(off=["plans"] if next(numbers) % 2 else []),
            "usage": kw.usage,
            "store: import": lambda: self._put_items(int(ITEMS * size), said),
            "store: put": lambda: self._store.put(
                ("users", "0"), f"new-{next(numbers)}", {"text": next(said)}
            ),
            "store: get": lambda: self._store.get(("users", "0"), "0", refresh_ttl=False),
            "store: get and renew": lambda: self._store.get(("users", "0"), "0"),
            "store: query": lambda: self._search(query=next(asked)),
            "store: query with a filter": lambda: self._search(
                query=next(asked), filter={"agent": {"$gt": 3}}
            ),
            "store: list": self._search,
            "store: namespaces": lambda: self._store.list_namespaces(prefix=("users",)),
            "store: delete": lambda: self._store.delete(("users", "0"), str(next(self._doomed))),
        }
        self._spare_banks, self._keys, self._doomed = list(range(BANKS)), count(), count(0, BANKS)

    @cached_property
    def _store(self):
        """Imported late, so that LangGraph's memory is not in the other rows."""
        from keepworth.integrations.langgraph import KeepworthStore

        return KeepworthStore(self._kw, index={"fields": ["text"]})

    def _put_items(self, items, said):
        from langgraph.store.base import PutOp

        self._store.batch(
            PutOp(("users", str(n % BANKS)), str(n), {"text": next(said), "agent": n // BANKS % 5}, ttl=600)
            for n in islice(self._keys, items)
        )

    def _search(self, **options):
        return self._store.search(("users", "0"), refresh_ttl=False, **options)

    def time(self, feature, calls):
        """The median seconds of a call, and the MB resident in the process that does the work."""
        if feature in NAMING:
            self._names = [
                memory.id
                for memory in self._bank.memories(status=NAMING[feature])
                if memory.text and not memory.version_of
            ]
        if feature == "store: import":
            self._store.list_namespaces()  # Loads LangGraph.
        taken = statistics.median(seconds(self._work[feature]) for _ in range(calls))
        self._kw.flush()  # What the calls left to do must not fall into the other store's timing.
        return taken, self._process.memory_info().rss / 2**20


def written(path, events):
    path.write_text("".join(json.dumps(event) + "\n" for event in events))
    return path


class Commands:
    """Through the command line, on a folder that no server holds."""

    def __init__(self, interface, size, folder, stack, brokers):
        self._data, numbers, spare_banks = folder / "data", count(1), list(range(BANKS))
        talkers = count(1)
        for name, events in (("turns", turns), ("outcomes", tasks)):
            written(folder / name, events(size))
        self._arguments = {
            "import turns": lambda: ["ingest", folder / "turns"],
            "import outcomes": lambda: ["ingest", folder / "outcomes"],
            "recall": lambda: ["recall", "0", next(questions(1))],
            "recall where": lambda: ["recall", "0", next(questions(1)), "--where", "agent=1"],
            "why": lambda: ["why", "0", "kb-1"],
            "status": lambda: ["status"],
            "memories": lambda: ["memories", "0"],
            "page of memories": lambda: ["memories", "0", "--where", "agent=1", "--limit", "25"],
            "profile": lambda: ["profile", "0"],
            "report": lambda: ["report"],
            "remember": lambda: ["remember", "0", f"Keeps {next(numbers)} hens.", "--metadata", "agent=1"],
            "update": lambda: ["remember", "0", f"Keeps {next(numbers)} goats.", "--id", self._a_memory()],
            "correct": lambda: ["correct", "0", self._a_memory(), f"Keeps {next(numbers)} bees."],
            "forget": lambda: ["forget", "0", self._a_memory()],
            "restore": lambda: ["govern", "0", "restore", self._a_memory("forgotten")],
            "export": lambda: ["export"],
            "backup": lambda: ["backup", folder / f"{next(numbers)}.gz"],
            "replay": lambda: ["replay"],
            "delete memory": lambda: ["delete", "0", "--memory", self._a_memory(), "--yes"],
            "delete conversation": lambda: ["delete", str(next(talkers)), "--conversation", "0", "--yes"],
            "erase": lambda: ["erase", str(spare_banks.pop()), "--yes"],
            "import lessons": lambda: ["ingest", written(folder / "lessons", taught(size, next(numbers)))],
            "recall also": lambda: ["recall", "0", next(questions(1)), "--also", "playbook"],
            "instruct": lambda: ["instruct", "--off", "plans" if next(numbers) % 2 else "events"],
            "usage": lambda: ["usage"],
        }

    def time(self, feature, calls):
        """One run's seconds and peak MB, or None if no command has this feature."""
        if feature not in self._arguments:
            return None
        command = [*KEEPWORTH, *self._arguments[feature](), "--data", self._data]
        start = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        assert status == 0, feature
        return time.perf_counter() - start, usage.ru_maxrss / 1024

    def _a_memory(self, status="active"):
        listing = [*KEEPWORTH, "memories", "0", "--status", status, "--json", "--data", self._data]
        memories = json.loads(subprocess.check_output(listing))
        return next(memory["id"] for memory in memories if not memory["version_of"])
