"""How many requests a recall makes of a Qdrant server, beside reading step by step.

KEEPWORTH_TEST_QDRANT names the server. A LoCoMo conversation is the bank, and a playbook is searched too.
"""

import tempfile
from collections import Counter
from pathlib import Path
from statistics import fmean

import pytest
from qdrant_client import models

import keepworth
from benchmarks.measure import command_line, print_table
from keepworth.trainer.evaluation import sets
from keepworth.trainer.evaluation.keepworth_method import send_turns
from tests.support.indexes import compare_recalls, use_server_index

STRICT = models.StrictModeConfig(
    enabled=True,
    search_max_batchsize=5,
    max_query_limit=1_000,
    search_allow_exact=False,
    unindexed_filtering_retrieve=False,
    unindexed_filtering_update=False,
)


def row(name, kw, questions, **options):
    stepwise, together, same = zip(*(compare_recalls(kw, "a", q, **options) for q in questions), strict=True)
    counts = ", ".join(f"{count} x {n}" for n, count in sorted(Counter(together).items()))
    return [name, f"{fmean(stepwise):.1f}", counts, f"{sum(same)} of {len(same)}"]


def measure(kw, history, asked):
    questions = [each.text for each in history.questions[:: len(history.questions) // asked]][:asked]
    send_turns(kw, "a", history.turns)
    kw.flush()
    yield row("Plain", kw, questions)
    for number, question in enumerate(questions[:5]):
        kw.bank("a").recall(question, task=f"t-{number}")
        kw.bank("a").outcome(f"t-{number}", True, feedback=f"Check the date of {question}", teach="playbook")
    kw.flush()
    yield row("With evidence and a playbook", kw, questions, also=["playbook"])
    index = kw.transport.node.index
    index._client.update_collection(index._collection, strict_mode_config=STRICT)
    index.create(0)
    yield row("Strict mode, with evidence", kw, questions)
    yield row("Strict mode, and a playbook", kw, questions, also=["playbook"])


def main():
    parser = command_line(__doc__)
    parser.add_argument("locomo", type=Path)
    options = parser.parse_args()
    history = next(iter(sets.load("locomo", options.locomo)))
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        use_server_index(patch)
        with keepworth.connect(folder, flush_timeout_s=600, timeout_s=120) as kw:
            rows = list(measure(kw, history, 5 if options.quick else 20))
    print_table(["Recall", "Mean requests, step by step", "Recalls x requests", "Same hits"], rows)


if __name__ == "__main__":
    main()
