"""Keepworth alone on the work that it shares with mem0, at that size and at ten times.

The two sizes take turns, each in a process of its own, so that a slow spell of the machine hits both. Banks
for recall are loaded with random vectors, which an exact search reads as fast as real ones.
"""

import statistics
import tempfile
from contextlib import closing
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from benchmarks.latency import random_vectors
from benchmarks.measure import command_line, in_new_process, p95_ms, print_table, questions, statements
from benchmarks.versus_mem0 import Ours, adding, extract, importing
from keepworth.trainer.evaluation.sets import locomo
from tests.support.models import scripted_model

ROUNDS, ADD_ROUNDS = 3, 9  # About one `add` in twenty waits for the indexer, so its p95 is unsteady.


def copies(histories, times):
    """Each copy has other users and other words, so that no cache of embeddings helps."""
    return [
        replace(each, id=f"{each.id}-{n}", turns=[replace(t, text=marked(t.text, n)) for t in each.turns])
        for n in range(times)
        for each in histories
    ]


def marked(text, number):
    return text.replace(".", f" {number}.").replace("!", f" {number}!") + f" ({number})"


def load(folder, model_url, users, each):
    said = statements(2)
    with random_vectors(), closing(Ours(folder, model_url)) as store:
        for user in range(users):
            store.load(str(user), islice(said, each))
        store.settle()


def recalling(folder, model_url, users, calls):
    asked = questions(3)
    with closing(Ours(folder, model_url)) as store:
        return (p95_ms(lambda n: store.recall(str(n % users), next(asked)), calls),)


def medians(work, usual, large, rounds):
    taken = [in_new_process(work, *inputs)[0] for _ in range(rounds) for inputs in (usual, large)]
    return statistics.median(taken[::2]), statistics.median(taken[1::2])


def recall_medians(model_url, shapes, calls):
    with tempfile.TemporaryDirectory() as folder:
        inputs = []
        for number, (users, each) in enumerate(shapes):
            in_new_process(load, f"{folder}/{number}", model_url, users, each)
            inputs.append((f"{folder}/{number}", model_url, users, calls))
        return medians(recalling, *inputs, ROUNDS)


def row(name, usual, large, items):
    """`items` is how many times as many items the timed work takes in or searches."""
    return name, usual, large, f"{large / usual:.2f}x", f"{large / usual / items:.2f}x"


def rows(url, size, calls, histories):
    adds = medians(adding, (Ours, url, calls), (Ours, url, 10 * calls), ADD_ROUNDS)
    yield row(f"Durable `add`, {calls:,} calls, p95 in ms", *adds, 1)
    if histories:
        imports = medians(importing, *((Ours, url, copies(histories, n)) for n in (1, 10)), ROUNDS)
        yield row("Importing LoCoMo until searchable, in s", *imports, 10)
    spread = recall_medians(url, [(size // 100, 100), (size // 10, 100)], calls)
    yield row(f"Recall, {size:,} memories at 100 a user, p95 in ms", *spread, 1)
    together = recall_medians(url, [(1, size), (1, 10 * size)], calls)
    yield row(f"Recall, {size:,} memories in one bank, p95 in ms", *together, 10)


def main():
    parser = command_line(__doc__)
    parser.add_argument("--locomo", type=Path, help="LoCoMo's JSON file")
    options = parser.parse_args()
    size, calls = (200, 20) if options.quick else (10_000, 200)
    histories = list(locomo.load(options.locomo))[: 1 if options.quick else None] if options.locomo else []
    with scripted_model(extract) as model:
        headings = ("Work", "Usual size", "Ten times", "Growth", "Growth per item")
        print_table(headings, rows(model.url, size, calls, histories))


if __name__ == "__main__":
    main()
