"""The methods that Keepworth is compared with. Like Keepworth, none of them sees system messages."""

from collections.abc import Iterable, Iterator

import numpy as np

from keepworth.processors.policy.llm.prompt import FIRST_GUIDELINE
from keepworth.processors.text.tokens import clip, estimate_tokens
from keepworth.schemas.events import Turn
from keepworth.schemas.settings import Settings
from keepworth.streams.models.chat import Completion
from keepworth.streams.models.embedder import Embedder
from keepworth.trainer.evaluation.cases import History
from keepworth.trainer.evaluation.evidence_measures import Notes, Prepared, evidence_found, stages
from keepworth.trainer.evaluation.scoring import without_thoughts
from keepworth.trainer.rollouts.endpoints import Endpoint

_REWRITE = (
    "You keep a profile of a user. Read the profile and the new turns, then reply with the whole updated "
    f"profile and nothing else.\n\n{FIRST_GUIDELINE}"
)


def no_memory(history: History) -> Prepared:
    return Prepared([Notes(question) for question in history.questions])


def longest_option(history: History) -> Prepared:
    """Shows how much of an accuracy can be had without reading anything."""
    notes = []
    for question in history.questions:
        if lengths := [len(option) for option in question.options]:
            notes.append(Notes(question, reply=chr(ord("A") + lengths.index(max(lengths)))))
    return Prepared(notes)


def long_context(history: History, tokens: int) -> Prepared:
    """As many of the latest turns as fit."""
    notes = []
    for question in history.questions:
        latest = next(_batches(reversed(_spoken(history.turns[: question.after])), tokens), [])
        notes.append(Notes(question, "\n".join(reversed(latest))))
    return Prepared(notes)


def rag(history: History, embedder: Embedder, k: int) -> Prepared:
    """The `k` turns nearest the question by the same embedder, each embedded with its speaker's name."""
    turns = _spoken(history.turns)
    vectors = embedder.embed(
        [f"{turn.speaker}: {turn.text}" if turn.speaker else turn.text for turn in turns]
    )
    notes = []
    for question in history.questions:
        known = len(_spoken(history.turns[: question.after]))
        cosines = vectors[:known] @ embedder.embed([question.text])[0] if known else np.zeros(0)
        nearest = np.argsort(-cosines)[:k].tolist()
        measures = evidence_found(f"recall@{k}", question, (turns[at].id for at in nearest))
        notes.append(Notes(question, "\n".join(_line(turns[at]) for at in sorted(nearest)), measures))
    return Prepared(notes)


def rewrite(history: History, model: Endpoint, settings: Settings) -> Prepared:
    """MemCoE's way, untrained: for each chunk the model writes the whole profile anew."""
    prepared, profile = Prepared(), ""
    for turns, questions in stages(history):
        for chunk in _batches(_spoken(turns), settings.chunk_tokens):
            content = "\n".join(["Profile:", profile or "empty", "", "Turns:", *chunk])
            messages = [{"role": "system", "content": _REWRITE}, {"role": "user", "content": content}]
            if isinstance(reply := model.ask(messages, settings.llm_reply_tokens), Completion):
                profile = without_thoughts(reply.text)
                prepared.writing_tokens += reply.prompt_tokens + reply.completion_tokens
            else:
                prepared.refused += 1
        prepared.notes += [Notes(question, profile) for question in questions]
    return prepared


def _spoken(turns: Iterable[Turn]) -> list[Turn]:
    return [turn for turn in turns if turn.role in ("user", "assistant")]


def _line(turn: Turn) -> str:
    return f"{turn.time.date()} {turn.speaker or turn.role}: {turn.text}"


def _batches(turns: Iterable[Turn], tokens: int) -> Iterator[list[str]]:
    lines: list[str] = []
    used = 0
    for line in (clip(_line(turn), tokens) for turn in turns):
        if lines and used + estimate_tokens(line) > tokens:
            yield lines
            lines, used = [], 0
        lines.append(line)
        used += estimate_tokens(line)
    if lines:
        yield lines
