"""The questions that recall's weights are fitted and checked on, each with what its searches found."""

import csv
import json
import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from keepworth.processors.recall.candidates import Filters
from keepworth.processors.recall.query import read_query
from keepworth.processors.recall.scoring import SearchResults
from keepworth.schemas.events import Turn
from keepworth.schemas.stored.tables import MEMORIES, TURNS
from keepworth.streams.index.base import Search
from keepworth.streams.recall.calibration import calibration_of
from keepworth.streams.recall.search import Searcher, first_seeds
from keepworth.trainer.evaluation import sets
from keepworth.trainer.evaluation.cases import History, Question
from keepworth.trainer.evaluation.keepworth_method import send_turns

FOLDS = 4
OTHER_LANGUAGES = "Chats, other languages"
INTENTS, STORED_PER_INTENT, ASKED_PER_BANK = 30, 8, 500
_HERE = Path(__file__).parent
# Model-written questions of general knowledge. They are put to the first few banks of each English set.
_UNRELATED, _BANKS_ASKED_UNRELATED = (_HERE / "unrelated_requests.txt").read_text().splitlines(), 4


class Bank(NamedTuple):
    """`memories` are stored directly, as ids and texts. Banks of one `history.group` share a fold."""

    set: str
    history: History
    memories: tuple = ()


class Case(NamedTuple):
    """`nearest` is the baseline: by cosine alone, the user's turns, or the memories if there are no turns."""

    set: str
    fold: int
    question: Question
    found: SearchResults
    nearest: list


def banks(data, quick):
    """`quick` takes two banks of each set."""
    chosen = {
        "LoCoMo": list(sets.load("locomo", data / "locomo")),
        "BEAM": list(sets.load("beam", data / "beam")),
        "PrefEval": list(_preferences(data / "prefeval"))[::2],
        "PersonaBench": [h for h in sets.load("personabench", data / "personabench") if "noise_0.0" in h.id],
        "Chats": list(_chats(english=True)),
        OTHER_LANGUAGES: list(_chats(english=False)),
    }
    for name, histories in chosen.items():
        yield from (Bank(name, history) for history in histories[: 2 if quick else None])
    for seed in range(2 if quick else 8):
        yield _banking(data / "banking77" / "train.csv", seed)


def fill(kw, chosen):
    for number, bank in enumerate(chosen):
        send_turns(kw, str(number), bank.history.turns)
        kw.send({"type": "memory", "bank": str(number), "id": n, "text": text} for n, text in bank.memories)
    kw.flush()


def cases(kw, chosen):
    """The questions that have evidence, and those that are unrelated to their bank."""
    groups = list(dict.fromkeys((bank.set, bank.history.group) for bank in chosen))
    seen = Counter()
    for number, bank in enumerate(chosen):
        fold, questions = groups.index((bank.set, bank.history.group)) % FOLDS, bank.history.questions
        seen[bank.set] += 1
        if seen[bank.set] <= _BANKS_ASKED_UNRELATED and bank.set != OTHER_LANGUAGES:
            questions = questions + [Question("", "unrelated", text, "", 0) for text in _UNRELATED]
        for question in questions:
            if question.evidence or question.category == "unrelated":
                yield Case(bank.set, fold, question, *_search(kw.transport.node, str(number), question.text))


def _search(node, bank, text):
    reader = node.reader("default", bank)
    query = read_query(text, reader.row.speakers, datetime.now(UTC))
    read, as_asked = node.embedder.embed([query.text, text])
    found = Searcher(reader, Filters(), None, first_seeds(query, 10)).find(
        query, read, calibration_of(node.embedder)
    )
    table = TURNS if reader.row.turns else MEMORIES
    (listed,) = node.index.search([Search(as_asked, [reader.group(table)], 10)])
    rows = reader.at(table, (point for point, _ in listed))
    return found, [rows[point] for point, _ in listed]


def _preferences(path):
    """Other talk is put first, so that opening the conversation gives nothing away."""
    for history in sets.load("prefeval", path):
        if history.id.startswith("explicit"):
            turns = history.turns
            yield replace(history, turns=[*turns[2:6], *turns[:2], *turns[6:]])


def _chats(english):
    """The first 16 made-up, model-labelled users. A probe's evidence is whichever turns hold its terms."""
    more = [line.split("\t") for line in (_HERE / "chats_probes.tsv").read_text().splitlines()]
    for user in map(json.loads, (_HERE / "chats.jsonl").read_bytes().splitlines()[:16]):
        if (user["language"] == "en") != english:
            continue
        turns = [
            Turn(
                id=f"{number}.{at}",
                time=datetime.fromisoformat(chat["time"]) + timedelta(minutes=at),
                conversation=str(number),
                role=said["role"],
                text=said["text"],
            )
            for number, chat in enumerate(user["chats"])
            for at, said in enumerate(chat["turns"])
        ]
        questions = []
        its = [
            {"kind": "find", "query": q, "terms": [term]} for bank, term, q in more if bank == user["bank"]
        ]
        for probe in user["probes"] + its:
            facts = [[t.id for t in turns if term in t.text.lower()] for term in probe.get("terms", [])]
            questions.append(Question("", probe["kind"], probe["query"], "", len(turns), evidence=facts))
        yield History(user["bank"], user["bank"], turns, questions)


def _banking(path, seed):
    """Some questions of each of 30 intents are stored, and others asked. An id starts with its intent."""
    with path.open(newline="", encoding="utf-8") as lines:
        rows = [(row["category"], row["text"]) for row in csv.DictReader(lines)]
    rng = random.Random(seed)
    rng.shuffle(rows)
    stored = {intent: [] for intent in rng.sample(sorted({intent for intent, _ in rows}), INTENTS)}
    asked = []
    for number, (intent, text) in enumerate(row for row in rows if row[0] in stored):
        if len(stored[intent]) < STORED_PER_INTENT:
            stored[intent].append((f"{intent}/{number}", text))
        else:
            asked.append((intent, text))
    questions = [
        Question("", intent, text, intent, 0, evidence=[[name for name, _ in stored[intent]]])
        for intent, text in rng.sample(asked, ASKED_PER_BANK)
    ]
    memories = tuple(memory for its in stored.values() for memory in its)
    return Bank("Banking77", History(str(seed), str(seed), [], questions), memories)
