"""The `llm` policy: a model on an OpenAI-compatible server decides on each turn, given a draft of edits."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from keepworth.processors.policy.chunks import Proposal
from keepworth.processors.policy.llm import checks
from keepworth.processors.policy.llm.forms import FORMS
from keepworth.processors.policy.llm.prompt import FIRST_GUIDELINE, Background, Prompt
from keepworth.processors.policy.llm.replies import BadReplyError, Decision
from keepworth.processors.policy.llm.round import build_prompt, earlier_turns, probe_prompt, proposal_from
from keepworth.processors.policy.retries import TRIES_PER_TURN
from keepworth.schemas.errors import UnavailableError
from keepworth.schemas.settings.policy import PolicySettings
from keepworth.schemas.stored.rows import TurnRow
from keepworth.schemas.stored.tables import TURNS
from keepworth.streams import metrics
from keepworth.streams.failures import log
from keepworth.streams.index import releases
from keepworth.streams.index.bank_reader import BankReader
from keepworth.streams.index.base import Index
from keepworth.streams.index.neighbours import Vectors, nearest
from keepworth.streams.models.chat import ChatClient, Completion, ModelOutageError, RefusedPromptError
from keepworth.streams.models.embedder import Embedder
from keepworth.streams.models.writer import load_classifier
from keepworth.streams.policies.base import ModelCall, Round
from keepworth.streams.policies.extractive import ExtractivePolicy

_RETRY_TEMPERATURE = 0.5  # At zero, a second try would repeat the first.


def prompt_for(round: Round, guideline: str, chunk_tokens: int, index: Index, embedder: Embedder) -> Prompt:
    """The trainer's rollouts build their prompts here too."""

    def neighbours(turns: Sequence[TurnRow], most: int) -> list[list[str]]:
        reader = BankReader(index, round.bank.tenant, round.key)
        return nearest(reader, Vectors(reader, embedder, TURNS).of(turns), most)

    # What the model chokes on may be beside the turn, so its last tries show it alone.
    alone = round.limits.failures >= TRIES_PER_TURN // 2
    # A turn that is still pending, and not in the round, is one that a user asked not to keep.
    earlier = [turn for turn in earlier_turns(round.turns, round.turn) if turn.number < round.bank.cursor]
    draft = ExtractivePolicy(index, embedder).propose(round).edits
    return build_prompt(
        guideline,
        round.turns,
        [] if alone else round.memories(),
        round.bank.rounds,
        neighbours,
        Background(round.instructions(), draft, [] if alone else earlier),
        chunk_tokens,
        round.limits.turn_tokens,
        round.is_pinned,
    )


class LlmPolicy:
    def __init__(
        self, url: str, settings: PolicySettings, adapter_root: Path, index: Index, embedder: Embedder
    ) -> None:
        self._adapter_root = adapter_root
        self._settings, self._index, self._embedder = settings, index, embedder
        self._chat = ChatClient.for_policy(url, settings)
        self._loaded: set[str] = set()
        self._told: set[str] = set()

    def propose(self, round: Round) -> Proposal | ModelCall:
        served = releases.release_for_bank(self._index, self._adapter_root, round.bank.tenant, round.key)
        if served.notice and served.notice not in self._told:
            self._told.add(served.notice)
            log.warning("%s", served.notice)
        guideline = FIRST_GUIDELINE if served.guideline is None else served.guideline
        prompt = prompt_for(round, guideline, self._settings.chunk_tokens, self._index, self._embedder)
        if not prompt.asked:
            return Proposal([], [], served.release)
        checked = self._settings.llm_rule_checks and served.prompt == "round"
        rules = checks.checkable_rules(guideline, prompt.background.instructions) if checked else []
        return partial(self._ask, round, prompt, served, rules)

    def close(self) -> None:
        self._chat.close()

    def _ask(
        self, round: Round, prompt: Prompt, served: releases.BankRelease, rules: list[checks.Rule]
    ) -> Proposal | None:
        try:
            try:
                checks.correct_guesses([prompt], rules, partial(self._check, round, served))
                decisions = self._decisions(round, prompt, served)
            except (BadReplyError, RefusedPromptError) as error:
                return self._after_failure(round, prompt, served, error)
        except UnavailableError:
            metrics.MODEL_REPLIES.labels("unavailable").inc()
            raise
        metrics.MODEL_REPLIES.labels("ok").inc()
        return proposal_from(
            decisions, prompt, round.key, round.memories(), load_classifier(), served.release
        )

    def _check(
        self, round: Round, served: releases.BankRelease, prompts: list[list[dict[str, str]]]
    ) -> list[str]:
        return [self._complete(round, served, each, checks.CHECK_TOKENS).text for each in prompts]

    def _after_failure(
        self,
        round: Round,
        prompt: Prompt,
        served: releases.BankRelease,
        error: BadReplyError | RefusedPromptError,
    ) -> Proposal | None:
        """A turn is blamed only while the model can answer about a harmless one. Else it is an outage."""
        limits = round.limits
        empty = isinstance(error, BadReplyError) and error.empty
        if empty or limits.failures >= TRIES_PER_TURN - 2:
            try:
                self._decisions(round, probe_prompt(prompt), served)
            except (BadReplyError, RefusedPromptError) as problem:
                limits.failures, limits.turn_tokens = 0, self._settings.chunk_tokens
                raise ModelOutageError(_useless_model(problem)) from None
        metrics.MODEL_REPLIES.labels("invalid").inc()
        if limits.fail(len(round.turns), error.overflow):
            return None
        return Proposal([], [], served.release, f"{error} The turn is kept, but gave no memory.")

    def _decisions(self, round: Round, prompt: Prompt, served: releases.BankRelease) -> list[Decision]:
        form, decisions = FORMS[served.prompt], []
        for part in form.split(prompt):
            tokens = self._settings.llm_reply_tokens
            completion = self._complete(round, served, part.messages, tokens, form.schema(part))
            if not completion.finished:
                raise BadReplyError("The model's reply was cut off.", overflow=True)
            decisions += form.parse(completion.text, part)
        return decisions

    def _complete(
        self,
        round: Round,
        served: releases.BankRelease,
        messages: list[dict[str, str]],
        tokens: int,
        schema: dict[str, Any] | None = None,
    ) -> Completion:
        limits = round.limits
        adapter = served.adapter.name if served.adapter else None
        if adapter and adapter not in self._loaded:
            self._chat.load_adapter(adapter, str(served.adapter))
            self._loaded.add(adapter)
        try:
            with metrics.MODEL_SECONDS.time():
                completion = self._chat.complete(
                    messages,
                    schema=schema,
                    max_tokens=tokens,
                    temperature=_RETRY_TEMPERATURE if limits.failures else 0.0,
                    model=adapter,
                    tenant=round.bank.tenant,
                )
        except ModelOutageError as error:
            if error.status == 404 and adapter:  # A restarted server has forgotten it.
                self._loaded.discard(adapter)
                raise ModelOutageError(
                    f"The model server lacks the adapter {adapter}; reloading it."
                ) from None
            if error.slow and len(round.turns) > 1:
                limits.halve(len(round.turns))
            raise
        limits.prompt_tokens += completion.prompt_tokens
        limits.completion_tokens += completion.completion_tokens
        return completion


def _useless_model(problem: BadReplyError | RefusedPromptError) -> str:
    if isinstance(problem, BadReplyError):
        remedy = "raise KEEPWORTH_LLM_REPLY_TOKENS" if problem.overflow else "check the server and its model"
    elif problem.overflow:
        remedy = "raise the server's context size or lower KEEPWORTH_LLM_REPLY_TOKENS"
    else:
        remedy = "check the guideline and the instructions"
    return f"Even a test prompt fails, so {remedy}. {problem}"
