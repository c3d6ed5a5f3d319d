"""Keepworth and mem0 in turn, on the same input, model and embedder file.

The model is a local server that answers at once, and picks the same sentences for both. mem0 has its default
local store and its `nlp` extra, and embeds through fastembed.
"""

import os
import re
import tempfile
from contextlib import closing, contextmanager
from itertools import groupby, islice
from pathlib import Path

import keepworth
from benchmarks.measure import (
    command_line,
    in_new_process,
    p95_ms,
    print_table,
    questions,
    seconds,
    statements,
)
from keepworth.schemas.settings import load_settings
from keepworth.trainer.evaluation.sets import locomo
from tests.support.models import keeping, scripted_model

EMBEDDER, _, WEIGHTS = load_settings().embedder.partition(":")


def lasting(text):
    return re.findall(r"(?:^|(?<=[.!?:] ))(?:I|I'm|I've|My) [^.!?\n]{20,200}[.!]", text, re.M)[:1]


def extract(request):
    if "## New Messages" in request.text:
        new = request["messages"][-1]["content"].partition("## New Messages")[2].partition("\n## ")[0]
        said = re.split(r"^(?:user|assistant): ", new, flags=re.M)
        return {"memory": [{"id": "0", "text": text} for turn in said for text in lasting(turn)]}
    return keeping(request, {n: text for n, turn in request.asked.items() for text in lasting(turn)})


class Ours:
    def __init__(self, folder, model_url):
        self.kw = keepworth.connect(folder, llm_url=model_url, llm_model="scripted")
        self.settle, self.close = self.kw.flush, self.kw.close

    def add(self, user, said):
        self.kw.bank(user).add([{"role": "user", "name": speaker, "content": text} for speaker, text in said])

    def load(self, user, texts):
        self.kw.send({"type": "memory", "bank": user, "text": text} for text in texts)

    def recall(self, user, query):
        return self.kw.bank(user).recall(query, k=10).hits

    def count(self, user):
        return len(self.kw.bank(user).memories())


class Theirs:
    def __init__(self, folder, model_url):
        os.environ |= {"MEM0_TELEMETRY": "False", "MEM0_DIR": folder, "HF_HUB_DISABLE_TELEMETRY": "1"}
        from fastembed import TextEmbedding
        from fastembed.common.model_description import ModelSource, PoolingType
        from mem0 import Memory

        TextEmbedding.add_custom_model("same", PoolingType.MEAN, True, ModelSource(EMBEDDER), 384, WEIGHTS)
        model = {"model": "scripted", "openai_base_url": model_url, "api_key": "none"}
        store = {"path": f"{folder}/qdrant", "embedding_model_dims": 384, "on_disk": True}
        self.memory = Memory.from_config(
            {
                "llm": {"provider": "openai", "config": model},
                "embedder": {"provider": "fastembed", "config": {"model": "same", "embedding_dims": 384}},
                "vector_store": {"provider": "qdrant", "config": store},
                "history_db_path": f"{folder}/history.db",
            }
        )
        self.close = self.memory.vector_store.client.close

    def add(self, user, said):
        named = [f"{speaker}: {text}" if speaker else text for speaker, text in said]
        self.memory.add([{"role": "user", "content": text} for text in named], user_id=user)

    def load(self, user, texts):
        self.memory.add([{"role": "user", "content": text} for text in texts], user_id=user, infer=False)

    def recall(self, user, query):
        return self.memory.search(query, filters={"user_id": user}, top_k=10)["results"]

    def count(self, user):
        return len(self.memory.get_all(filters={"user_id": user}, top_k=100_000)["results"])

    def settle(self):
        """Its `add` returns only when the work is done."""


@contextmanager
def warmed(side, model_url):
    """Loading models is left out of every timing."""
    with tempfile.TemporaryDirectory() as folder, closing(side(folder, model_url)) as store:
        store.add("warm", [(None, next(statements(0)))])
        store.add("other", [(None, "Forget what I said about my salary.")])  # It loads the writer's judge.
        store.settle()
        assert store.recall("warm", next(statements(0)))
        yield store


def adding(side, model_url, calls):
    said = statements(1)
    with warmed(side, model_url) as store:
        p95 = p95_ms(lambda n: store.add(str(n % 10), [(None, next(said))]), calls)
        store.settle()
        return p95, sum(store.count(str(user)) for user in range(10))


def importing(side, model_url, histories):
    def work():
        for history in histories:
            for _, chat in groupby(history.turns, key=lambda turn: turn.conversation):
                store.add(history.id, [(turn.speaker, turn.text) for turn in chat])
        store.settle()

    with warmed(side, model_url) as store:
        return seconds(work), sum(store.count(history.id) for history in histories)


def recalling(side, model_url, users, each, calls):
    said, asked = statements(2), questions(3)
    with warmed(side, model_url) as store:
        for user in range(users):
            store.load(str(user), list(islice(said, each)))
        store.settle()
        return p95_ms(lambda n: store.recall(str(n % users), next(asked)), calls), users * each


def main():
    parser = command_line(__doc__)
    parser.add_argument("--locomo", type=Path, help="LoCoMo's JSON file")
    parser.add_argument("--only", default="", help="run the rows whose names contain this")
    args = parser.parse_args()
    size, calls = (200, 20) if args.quick else (10_000, 100)
    pairs = [
        ("Durable `add`, p95 in ms", adding, 2 * calls),
        (f"Recall, {size:,} memories over 100 users, p95 in ms", recalling, 100, size // 100, calls),
        (f"Recall, {size:,} memories in one bank, p95 in ms", recalling, 1, size, calls),
    ]
    if args.locomo:
        histories = list(locomo.load(args.locomo))[: 1 if args.quick else None]
        pairs.insert(1, ("Importing LoCoMo until searchable, in s", importing, histories))
    rows = []
    with scripted_model(extract) as model:
        for name, work, *inputs in pairs:
            if args.only in name:
                (ours, kept), (theirs, also) = (
                    in_new_process(work, s, model.url, *inputs) for s in (Ours, Theirs)
                )
                rows.append((name, ours, theirs, f"{theirs / ours:.1f}x", f"{kept:,} / {also:,}"))
    print_table(("Work", "Keepworth", "mem0", "Ratio", "Memories, ours / theirs"), rows)


if __name__ == "__main__":
    main()
