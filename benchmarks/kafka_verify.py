"""The fault run's verifier: a process of its own, which shares no logic with the fold.

It counts what the ledger says Kafka acknowledged, and prints each way in which the store disagrees.
"""

import json
import math
import sys
from collections import Counter, defaultdict
from pathlib import Path

import keepworth
from tests.support import workers

SECRET = "Jf9Zq2Xh6"  # Said only in conversations that are then deleted.


def expected(ledger):
    """By bank: events of each type, each memory's tasks and successes, and what was said."""
    counts, said, retrieved, results = Counter(), defaultdict(list), {}, {}
    for event in map(json.loads, ledger.read_text().splitlines()):
        bank = event["bank"]
        counts[bank, event["type"]] += 1
        if event["type"] == "turn":
            said[bank] += [] if SECRET in event["text"] else [event["text"]]
        elif event["type"] == "retrieval":
            retrieved[bank, event["task"]] = [memory["id"] for memory in event["memories"]]
        else:
            results[bank, event["task"]] = event["success"]
    credits = defaultdict(lambda: defaultdict(list))
    for bank, task in retrieved.keys() & results.keys():
        for name in retrieved[bank, task]:
            credits[bank][name].append(results[bank, task])
    return counts, credits, said


def mismatches(kw, ledger):
    counts, credits, said = expected(ledger)
    doomed = {json.loads(line)["bank"] for line in ledger.read_text().splitlines() if SECRET in line}
    banks = kw.banks(limit=10_000)
    found = {
        (b.bank, kind): getattr(b, f"{kind}s") for b in banks for kind in ("turn", "retrieval", "outcome")
    }
    for key in counts.keys() | found.keys():
        if counts[key] != found.get(key, 0):
            yield f"{key}: sent {counts[key]}, counted {found.get(key, 0)}"
    for bank in {bank for bank, _ in counts}:
        memories = {memory.id: memory for memory in kw.bank(bank).memories(history=True)}
        for name, results in credits[bank].items():
            memory, worth = memories.get(name), sum(results) / len(results)
            if not (
                memory
                and memory.retrievals == len(results)
                and math.isclose(memory.worth, worth, abs_tol=1e-6)
            ):
                yield f"{bank} {name}: {len(results)} tasks and worth {worth}, but the store has {memory}"
        written = sorted((memory.text, len(memory.sources)) for memory in memories.values() if memory.text)
        if written != sorted((text, 1) for text in said[bank]):
            yield f"{bank}: {len(said[bank])} turns became {len(written)} memories"
    status = kw.status()
    if status.dead_letters or status.pending_turns:
        yield f"{status.dead_letters} dead letters and {status.pending_turns} pending turns"
    if any(SECRET in json.dumps(event) for event in kw.export()):
        yield "deleted text is in the journal"
    for bank in doomed:
        if any(SECRET in hit.text for hit in kw.bank(bank).recall(f"I hide {SECRET}.", min_relevance=0).hits):
            yield f"{bank}: deleted text is recalled"
    if kw.dead_letters():
        yield "a deleted dead letter is listed"
    if not kw.replay().agrees:
        yield "a replay gives another digest"


if __name__ == "__main__":
    workers.use_stand_in()
    with keepworth.connect() as connection:
        for line in mismatches(connection, Path(sys.argv[1])):
            print(line)
