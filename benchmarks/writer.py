"""What the extractive policy costs beside embedding, what it keeps of real traffic, and what the core costs.

DATA is the folder with `prefeval`, `locomo`, `beam`, `tau-bench` and `banking77`. Times are CPU times.
"""

import csv
import json
import tempfile
import time
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np

import keepworth
from benchmarks.measure import command_line
from keepworth.processors.policy.extractive.classifier import Classifier
from keepworth.processors.policy.extractive.extract import extract
from keepworth.processors.policy.extractive.forgetting import find_request
from keepworth.processors.policy.extractive.scoring import expect_turns
from keepworth.processors.policy.extractive.statements import statements
from keepworth.schemas.stored.rows import TurnRow
from keepworth.streams.models.embedder import CachingEmbedder
from keepworth.streams.models.onnx import OnnxModel
from keepworth.streams.models.writer import ENCODER, load_classifier
from keepworth.streams.recall import banks

CHATS, OTHER_CHATS = (
    [json.loads(line) for line in Path(__file__).with_name(name).read_bytes().splitlines()]
    for name in ("chats.jsonl", "chats_held_out.jsonl")
)


def histories_of(users):
    return [[(t["role"], t["text"]) for c in user["chats"] for t in c["turns"]] for user in users]


def rows_of(messages):
    now = datetime.now(UTC)
    return [
        TurnRow(str(at), at, now, role, text, previous=str(at - 1))
        for at, (role, text) in enumerate(messages)
    ]


def write(histories, model):
    """The memories, and the policy's time over that of embedding the users' turns, which are then cached."""
    embedder = CachingEmbedder(ENCODER, model.run)
    classifier = Classifier(
        load_classifier().weights, lambda text: embedder.embed([text])[0], load_classifier().judge
    )

    vector = cache(classifier.encode)  # The policy, too, holds a round's vectors by their ids.

    def alike(memory, others):
        return (np.array([vector(m.text) for m in others]) @ vector(memory.text)).tolist() if others else []

    memories, embedding, writing = [], 0.0, 0.0
    for rows in map(rows_of, histories):
        turns, find = [row for row in rows if row.role == "user"], {row.id: row for row in rows}.get
        start = time.process_time()
        for turn in turns:
            embedder.embed([turn.text])
        middle = time.process_time()
        expect_turns((turn.text for turn in turns), classifier)
        turns = [turn for turn in turns if not find_request(turn, classifier)]
        said = [(turn, each) for turn in turns for each in statements(turn, find, classifier)]
        embedder.embed([each.text for _, each in said])
        classifier.expect(each.text for _, each in said)
        memories += [edit.text for edit in extract(bytes(16), said, [], alike, classifier)]
        embedding, writing = embedding + middle - start, writing + time.process_time() - middle
    return memories, writing / embedding


def false_alarms(texts):
    """The turns that are taken for requests to forget, of which these sets have none."""
    classifier, found = load_classifier(), []
    for start in range(0, len(texts), 100):
        turns = rows_of(("user", text) for text in texts[start : start + 100])
        expect_turns((turn.text for turn in turns), classifier)
        found += [turn.text for turn in turns if find_request(turn, classifier)]
    return found


def real_turns(data):
    """Users' turns in five public sets."""

    def said(node):
        if isinstance(node, dict) and (node.get("role") == "user" or "dia_id" in node):
            yield (node.get("content") or node.get("text", "")).partition("->->")[0].strip()
        elif isinstance(node, dict | list):
            for child in node.values() if isinstance(node, dict) else node:
                yield from said(child)

    with (data / "banking77" / "train.csv").open(encoding="utf-8") as file:
        texts = [row["text"] for row in csv.DictReader(file)]
    for pattern in (
        "beam/*/chat.json",
        "tau-bench/*.json",
        "locomo/*.json",
        "prefeval/filtered_inter_turns.json",
    ):
        texts += [text for file in sorted(data.glob(pattern)) for text in said(json.loads(file.read_bytes()))]
    return texts


def core_cost():
    """A recall's time with the core over its time without, taking turns, in one bank of all the chats."""
    spent = {True: 0.0, False: 0.0}
    with (
        tempfile.TemporaryDirectory() as folder,
        keepworth.connect(folder, llm_url=None, flush_timeout_s=600) as kw,
    ):
        bank = kw.bank("all")
        bank.add([turn for user in CHATS[:8] for chat in user["chats"] for turn in chat["turns"]])
        kw.flush()
        for number, query in enumerate(probe["query"] for user in CHATS[:16] for probe in user["probes"]):
            for with_core in (number % 2 == 0, number % 2 == 1):
                with patch.object(
                    banks, "_with_core", banks._with_core if with_core else lambda found, *_: found
                ):
                    start = time.thread_time()
                    bank.recall(f"{query} {'.' * with_core}".strip())  # Two texts, so that both are embedded.
                    spent[with_core] += time.thread_time() - start
    return spent[True] / spent[False]


def main():
    parser = command_line(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "--show",
        action="store_true",
        help="list the memories of PrefEval's distractors, and the false alarms",
    )
    options = parser.parse_args()
    distractors = json.loads((options.data / "prefeval" / "filtered_inter_turns.json").read_bytes())
    locomo = json.loads(next((options.data / "locomo").glob("*.json")).read_bytes())[0]["conversation"]
    sets = {
        "Labelled chats": histories_of(CHATS),
        "LoCoMo": [[("user", t["text"]) for chat in locomo.values() if isinstance(chat, list) for t in chat]],
        "Distractors": [[(t["role"], t["content"]) for t in chat["conversation"]] for chat in distractors],
    }
    model = OnnxModel(ENCODER)
    write(histories_of(OTHER_CHATS), model)  # Loads the models, and the words for dates in most languages.
    for name, histories in sets.items():
        memories, ratio = write(histories, model)
        turns = sum(role == "user" for history in histories for role, _ in history)
        print(
            f"{name}: {len(memories)} memories from {turns} turns, at {ratio:.2f} embeddings a turn",
            flush=True,
        )
    alarms = false_alarms(texts := real_turns(options.data))
    print(f"{len(alarms)} of {len(texts)} turns in public sets are taken for requests to forget.")
    if options.show:
        print(*memories, "", *alarms, sep="\n")
    print(f"A recall with the core takes {core_cost():.2f} times as long.")


if __name__ == "__main__":
    main()
