"""Runs the methods over a set, a wave of histories at a time."""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from importlib.metadata import version
from itertools import repeat
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from xxhash import xxh3_64_hexdigest

from keepworth.processors.text.tokens import estimate_tokens
from keepworth.schemas.errors import InvalidError
from keepworth.schemas.settings import Settings
from keepworth.streams.models.chat import ChatClient, Completion
from keepworth.streams.models.embedder import open_embedder
from keepworth.trainer.evaluation import baselines, sets
from keepworth.trainer.evaluation.cases import History
from keepworth.trainer.evaluation.evidence_measures import Notes, Prepared
from keepworth.trainer.evaluation.keepworth_method import through_keepworth
from keepworth.trainer.evaluation.results import CaseResult, ResultFile, Scored
from keepworth.trainer.evaluation.scoring import answer_messages, score, without_thoughts
from keepworth.trainer.rollouts.endpoints import Endpoint

_OURS = ("keepworth", "profile")
_WITHOUT_MODEL = (*_OURS, "rag", "longest-option")
METHODS = (*_WITHOUT_MODEL, "no-memory", "long-context", "extractive", "rewrite")
_CHOICE_TOKENS, _ANSWER_TOKENS = 16, 64
_SHAPING_SETTINGS = "llm_model llm_options llm_reply_tokens llm_rule_checks chunk_tokens embedder reranker"


class Plan(Struct, kw_only=True):
    """`histories` and `questions` (for each history) cap a seeded sample. `category` is a prefix."""

    out: Path
    methods: Sequence[str] = ()
    k: int = 10
    context_tokens: int = 24_000
    histories: int | None = None
    questions: int | None = None
    category: str = ""


def evaluate(
    name: str, path: Path, plan: Plan, settings: Settings, progress: Callable[[str], None]
) -> tuple[list[CaseResult], Path]:
    """The results of every method on every history chosen, and the file that keeps them."""
    methods = _methods(plan, settings)
    histories = {_key(history): history for history in _sample(name, path, plan)}
    file = ResultFile(plan.out, name, _setup(plan, settings))
    missing = {key: [each for each in methods if (key, each) not in file.done] for key in histories}
    waiting = [key for key in histories if missing[key]]
    with ExitStack() as resources:
        url = settings.llm_url
        model = (
            Endpoint(resources.enter_context(closing(ChatClient.for_policy(url, settings)))) if url else None
        )
        workers = ThreadPoolExecutor(settings.llm_concurrency if model else 1)
        resources.callback(workers.shutdown, wait=False, cancel_futures=True)
        wave = _Wave(plan, settings, model, workers)
        for start in range(0, len(waiting), settings.llm_concurrency):
            progress(f"{name}: {len(histories) - len(waiting) + start:,} of {len(histories):,} histories")
            keys = waiting[start : start + settings.llm_concurrency]
            for result in wave.run([(key, histories[key], missing[key]) for key in keys]):
                file.add(result)
    return [file.done[key, method] for method in methods for key in histories], file.path


class _Wave(Struct):
    """Runs the histories that are in flight together. A job is a key, its history and the methods due."""

    plan: Plan
    settings: Settings
    model: Endpoint | None
    workers: ThreadPoolExecutor

    def run(self, jobs: list[tuple[str, History, list[str]]]) -> Iterator[CaseResult]:
        """All of a method's questions in the wave go to the model together, to keep a server busy."""
        for batch in self._prepared(jobs):
            answers = [self.workers.map(self._answer, prepared.notes) for *_, prepared in batch]
            yield from (self._scored(*job, its) for job, its in zip(batch, answers, strict=True))

    def _prepared(
        self, jobs: list[tuple[str, History, list[str]]]
    ) -> Iterator[list[tuple[str, History, str, Prepared]]]:
        if ours := [job for job in jobs if set(job[2]) & set(_OURS)]:
            both = through_keepworth([history for _, history, _ in ours], self.settings, self.plan.k)
            pairs = zip(ours, both, strict=True)
            yield [
                (key, history, name, its[name])
                for (key, history, names), its in pairs
                for name in names
                if name in its
            ]
        for name in METHODS[len(_OURS) :]:
            due = {key: history for key, history, names in jobs if name in names}
            prepared = self._baselines(list(due.values()), name) if due else []
            yield [(*job, name, its) for job, its in zip(due.items(), prepared, strict=True)]

    def _baselines(self, histories: list[History], method: str) -> Iterable[Prepared]:
        if method == "extractive":
            no_model = self.settings.model_copy(update={"llm_url": None, "llm_model": None})
            return [both["keepworth"] for both in through_keepworth(histories, no_model, self.plan.k)]
        return self.workers.map(self._baseline, histories, repeat(method))

    def _baseline(self, history: History, method: str) -> Prepared:
        if method == "rag":
            return baselines.rag(history, open_embedder(self.settings), self.plan.k)
        if method == "long-context":
            return baselines.long_context(history, self.plan.context_tokens)
        if method == "rewrite" and self.model:
            return baselines.rewrite(history, self.model, self.settings)
        return (
            baselines.longest_option(history) if method == "longest-option" else baselines.no_memory(history)
        )

    def _scored(
        self,
        key: str,
        history: History,
        method: str,
        prepared: Prepared,
        answers: Iterable[tuple[str | None, int]],
    ) -> CaseResult:
        read = history.turns[: max(question.after for question in history.questions)]
        result = CaseResult(
            key, method, sum(estimate_tokens(turn.text) for turn in read if turn.role != "system")
        )
        result.writing_tokens, result.refused = prepared.writing_tokens, prepared.refused
        for notes, (reply, tokens) in zip(prepared.notes, answers, strict=True):
            question, measures = notes.question, dict(notes.measures)
            if self.model or reply is not None:
                measures["accuracy" if question.options else "f1"] = score(question, reply or "")
                result.refused += reply is None
            result.answering_tokens += tokens
            result.questions.append(Scored(question.id, question.category, measures, reply))
        return result

    def _answer(self, notes: Notes) -> tuple[str | None, int]:
        if notes.reply is not None or self.model is None:
            return notes.reply, 0
        most = _CHOICE_TOKENS if notes.question.options else _ANSWER_TOKENS
        reply = self.model.ask(answer_messages(notes.question, notes.text), most)
        if not isinstance(reply, Completion):
            return None, 0
        return without_thoughts(reply.text), reply.prompt_tokens + reply.completion_tokens


def _methods(plan: Plan, settings: Settings) -> list[str]:
    possible = METHODS if settings.llm_url else _WITHOUT_MODEL
    for method in plan.methods:
        if method not in METHODS:
            raise InvalidError(f"There is no method {method!r}; choose from {', '.join(METHODS)}.")
        if method not in possible:
            raise InvalidError(f"The method {method} needs a model; set KEEPWORTH_LLM_URL.")
    return list(dict.fromkeys(plan.methods or possible))


def _sample(name: str, path: Path, plan: Plan) -> list[History]:
    """A larger cap on histories keeps those of a smaller one, so a run can be extended."""
    histories = []
    for history in sets.load(name, path):
        asked = [question for question in history.questions if question.category.startswith(plan.category)]
        if plan.questions is not None and plan.questions < len(asked):
            asked = random.Random(history.id).sample(asked, plan.questions)
        if asked:
            histories.append(msgspec.structs.replace(history, questions=asked))
    if not histories:
        raise InvalidError(f"No question of {name} has a category that starts with {plan.category!r}.")
    return sorted(histories, key=lambda history: xxh3_64_hexdigest(history.id.encode()))[: plan.histories]


def _key(history: History) -> str:
    return f"{history.id}#{xxh3_64_hexdigest(msgspec.msgpack.encode(history))[:8]}"


def _setup(plan: Plan, settings: Settings) -> dict[str, Any]:
    """What the results depend on. A server's address stands in for a model that is not named."""
    shaping = settings.model_dump(mode="json", include=set(_SHAPING_SETTINGS.split()))
    if not (settings.llm_url and settings.llm_model):
        shaping["llm_model"] = settings.llm_url and xxh3_64_hexdigest(settings.llm_url.encode())
    return shaping | {"keepworth": version("keepworth"), "k": plan.k, "context_tokens": plan.context_tokens}
