"""Episodes: a bank's turns up to a query, that query, and what was wanted of it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime
from hashlib import blake2b
from typing import Literal, get_args

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from keepworth.processors.policy.chunks import readable
from keepworth.processors.text.tokens import estimate_tokens
from keepworth.schemas.events import Edit
from keepworth.schemas.settings.training import TrainingSettings
from keepworth.schemas.stored.releases import DataRange
from keepworth.schemas.stored.rows import Memory, TurnRow
from keepworth.streams.models.embedder import Embedder
from keepworth.trainer.evaluation.cases import Question

Split = Literal["train", "validation", "gate"]
SPLITS: tuple[Split, ...] = ("train", "validation", "gate")
Kind = Literal["task", "repeat", "question", "remember", "correct", "forget", "verdict"]


class Episode(Struct):
    """`bank` is the opaque key. With no answer in `question` it is a logged negative, for MGI alone.

    The answer of an `unwanted` one must not be recalled. `conversation` is set if the split is by those.
    """

    bank: str
    time: datetime
    turns: list[TurnRow]
    question: Question
    feedback: str = ""
    response: str = ""
    recalled: list[str] = []
    kind: Kind = "task"
    unwanted: bool = False
    conversation: str = ""

    @property
    def is_question(self) -> bool:
        """Whether a model has to answer it. The target of the others is a statement to be recalled."""
        return self.kind in ("task", "question")

    @property
    def unit(self) -> str:
        """The opaque key of what it is held out with, and counted with at the gate."""
        return self.conversation or self.bank


class Demonstration(Struct):
    """A logged round: what a policy saw, and its accepted edits. The chunk follows on from `earlier`."""

    bank: str
    chunk: list[TurnRow]
    view: list[Memory]
    edits: list[Edit]
    earlier: list[TurnRow] = []
    release: str = ""


class Dataset(Struct):
    """`epochs` has each journal bank's epoch from before it was read. `unusable` counts by reason.

    `askable` has the texts of turns that a model could write questions about, by bank.
    """

    held_out_share: float
    episodes: list[Episode] = []
    demonstrations: list[Demonstration] = []
    epochs: dict[str, int] = {}
    unusable: Counter[str] = field(default_factory=Counter)
    askable: dict[str, list[str]] = {}
    by_conversation: bool = False

    def split_of(self, unit: str) -> Split:
        """Drawn from the key alone, so that a bank held out once is held out in every run."""
        draw = int(unit[8:16], 16) / 2**32
        if draw < self.held_out_share:
            return "gate"
        return "validation" if draw < 2 * self.held_out_share else "train"

    def split(self, name: Split) -> list[Episode]:
        """The split's episodes that have a target."""
        return [e for e in self.episodes if e.question.answer and self.split_of(e.unit) == name]

    def negatives(self) -> list[Episode]:
        return [e for e in self.episodes if not e.question.answer and self.split_of(e.unit) == "train"]

    def sizes(self) -> list[tuple[str, int, int]]:
        """Each part's name, episodes and banks."""
        parts: dict[str, list[Episode]] = {name: self.split(name) for name in SPLITS}
        parts["logged negatives"] = self.negatives()
        return [(name, len(part), len({episode.bank for episode in part})) for name, part in parts.items()]

    def kinds(self) -> list[tuple[str, int, int]]:
        """Each kind's name, its episodes with a target, and its logged negatives."""
        counts = Counter((episode.kind, bool(episode.question.answer)) for episode in self.episodes)
        return [(kind, counts[kind, True], counts[kind, False]) for kind in get_args(Kind)]

    def units(self, name: Split) -> int:
        return len({episode.unit for episode in self.split(name)})

    def fit_for_gate(self, least: int) -> "Dataset":
        """Split by conversation, if that holds enough out and the split by bank does not."""
        if self.units("gate") >= least:
            return self
        placed = [replace(episode, conversation=_first_said_in(episode)) for episode in self.episodes]
        for episode in placed:
            if self.split_of(episode.unit) != "gate":
                episode.turns = [
                    turn for turn in episode.turns if self._split_at(episode.bank, turn) != "gate"
                ]
        shown = [
            each
            for each in self.demonstrations
            if all(self._split_at(each.bank, turn) != "gate" for turn in (*each.chunk, *each.earlier))
        ]
        other = replace(self, episodes=placed, demonstrations=shown, by_conversation=True)
        return other if other.units("gate") >= least else self

    def _split_at(self, bank: str, turn: TurnRow) -> Split:
        return self.split_of(_conversation_key(bank, conversation_of(turn)))

    def learned_epochs(self) -> dict[str, int]:
        """The banks that can shape a release. Those at the gate only judge it."""
        return {b: e for b, e in self.epochs.items() if self.by_conversation or self.split_of(b) != "gate"}

    def range(self) -> DataRange:
        times = [episode.time for episode in self.episodes]
        return DataRange(len(times), len({episode.bank for episode in self.episodes}), min(times), max(times))


def conversation_of(turn: TurnRow) -> str:
    """Turns that name none have one for each task, or else for each day."""
    return turn.conversation or turn.task or turn.local_time.date().isoformat()


def _first_said_in(episode: Episode) -> str:
    """The conversation in which its answer was first said, so that one fact lies in one split."""
    evidence = episode.question.evidence_turns
    turns = [turn for turn in episode.turns if turn.id in evidence] or episode.turns[-1:]
    return _conversation_key(episode.bank, conversation_of(turns[0]) if turns else episode.question.id)


def _conversation_key(bank: str, conversation: str) -> str:
    return blake2b(f"{bank} {conversation}".encode(), digest_size=16).hexdigest()


def history(
    turns: Iterable[TurnRow], query: str, settings: TrainingSettings, embedder: Embedder
) -> list[TurnRow]:
    """What the writer reads. It never sees the question, which an agent logs just before it recalls."""
    shown = [turn for turn in turns if readable(turn)]
    while shown and shown[-1].text.split() == query.split():
        shown.pop()
    if sum(estimate_tokens(turn.text) for turn in shown) <= settings.train_history_tokens:
        return shown
    return _snippets(shown, query, settings, embedder)


def _snippets(
    turns: Sequence[TurnRow], query: str, settings: TrainingSettings, embedder: Embedder
) -> list[TurnRow]:
    """MemCoE's retrieval mode: the turns nearest the query, each with its reply, in their first order."""
    vectors = embedder.embed([query, *(turn.text for turn in turns)])
    kept: set[int] = set()
    left = settings.train_history_tokens
    for best in np.argsort(-vectors[1:] @ vectors[0], kind="stable")[: settings.train_snippets].tolist():
        first = best - 1 if turns[best].role == "assistant" and best else best
        snippet = {first, min(first + 1, len(turns) - 1)} - kept
        cost = sum(min(estimate_tokens(turns[at].text), settings.chunk_tokens) for at in snippet)
        if cost <= left or not kept:
            kept, left = kept | snippet, left - cost
    return [turns[at] for at in sorted(kept)]
