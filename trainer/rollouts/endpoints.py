"""The models of a run, behind one batch call: a server's here, and local weights in `gmpo`."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import msgspec
from msgspec import Struct
from pydantic import HttpUrl, SecretStr
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from keepworth.schemas.errors import KeepworthError, UnavailableError
from keepworth.schemas.settings.training import TrainingSettings
from keepworth.schemas.stored.releases import PromptForm
from keepworth.schemas.stored.usage import Role
from keepworth.streams.models.chat import ChatClient, Completion, ModelOutageError, RefusedPromptError
from keepworth.trainer.rollouts.meter import Meter

Messages = list[dict[str, str]]
Schema = Mapping[str, Any]
Schemas = Schema | Sequence[Schema | None] | None  # One for all the prompts, or one for each.
_TRIES = 5


class Sample(Struct):
    """A reply as tokens. `logprobs` are the sampler's own, if it is not the model being trained."""

    prompt: list[int]
    completion: list[int]
    logprobs: list[float] | None = None


class Reply(Struct):
    text: str
    finished: bool = True
    sample: Sample | None = None


class Model(Protocol):
    def __call__(
        self, prompts: Sequence[Messages], tokens: int, temperature: float = 0.0, schema: Schemas = None
    ) -> list[Reply]:
        """One reply for each prompt, of at most `tokens` tokens."""


@dataclass
class Adapted:
    """A writer that must be asked in the form that its adapter was trained in."""

    model: Model
    form: PromptForm

    def __call__(
        self, prompts: Sequence[Messages], tokens: int, temperature: float = 0.0, schema: Schemas = None
    ) -> list[Reply]:
        return self.model(prompts, tokens, temperature, schema)


class BudgetSpentError(KeepworthError):
    """The next batch of calls would pass the budget."""


@dataclass
class Budget:
    calls: float = float("inf")
    spent: int = 0

    def spend(self, calls: int) -> None:
        if self.spent + calls > self.calls:
            raise BudgetSpentError(f"The budget of {self.calls:,.0f} model calls is spent.")
        self.spent += calls


@dataclass
class Endpoint:
    """A model on an OpenAI-compatible server, or a LoRA adapter there. `role` prefixes its settings."""

    client: ChatClient
    budget: Budget = field(default_factory=Budget)
    concurrency: int = 1
    tenant: str | None = None
    role: str = "LLM"
    adapter: Path | None = None
    count: Callable[[Completion], None] = lambda _: None

    def __call__(
        self, prompts: Sequence[Messages], tokens: int, temperature: float = 0.0, schema: Schemas = None
    ) -> list[Reply]:
        # At temperature 0 a prompt is asked once, which also gives equal memories equal answers.
        keys: Sequence[object] = (
            list(range(len(prompts))) if temperature else list(map(msgspec.json.encode, prompts))
        )
        schemas = schema if isinstance(schema, Sequence) else [schema] * len(prompts)
        distinct = dict(zip(keys, zip(prompts, schemas, strict=True), strict=True))
        self.budget.spend(len(distinct))
        pool = ThreadPoolExecutor(self.concurrency)
        try:
            answers = list(pool.map(lambda p: self.ask(p[0], tokens, temperature, p[1]), distinct.values()))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        refusals = [answer for answer in answers if isinstance(answer, RefusedPromptError)]
        if len(refusals) == len(answers) > 1:  # One prompt may be poison; all of them point at a setting.
            raise refusals[0]
        replies = [
            Reply(a.text, a.finished) if isinstance(a, Completion) else Reply("", False) for a in answers
        ]
        by_key = dict(zip(distinct, replies, strict=True))
        return [by_key[key] for key in keys]

    def ask(
        self, prompt: Messages, tokens: int, temperature: float = 0.0, schema: Schema | None = None
    ) -> Completion | RefusedPromptError:
        """One prompt, outside the budget. It returns a refusal, and raises an outage that lasts."""
        name = self.adapter.name if self.adapter else None
        retrying = Retrying(
            retry=retry_if_exception(self._should_retry),
            wait=wait_exponential(multiplier=0.25, exp_base=3),
            stop=stop_after_attempt(_TRIES),
            reraise=True,
        )
        options = {"schema": schema, "max_tokens": tokens, "temperature": temperature, "tenant": self.tenant}
        try:
            completion = retrying(self.client.complete, prompt, model=name, **options)
        except RefusedPromptError as error:
            return error
        except ModelOutageError as error:
            raise UnavailableError(str(error).replace("KEEPWORTH_LLM", f"KEEPWORTH_{self.role}")) from None
        self.count(completion)
        return completion

    def _should_retry(self, error: BaseException) -> bool:
        if not isinstance(error, ModelOutageError):
            return False
        if error.status == 404 and self.adapter:  # The server has not met the adapter, or has restarted.
            self.client.load_adapter(self.adapter.name, str(self.adapter))
            return True
        return error.status not in (400, 401, 402, 403, 404, 422)


class Servers:
    """The endpoints that the settings name, on one budget. A role with no server at all is None."""

    def __init__(self, settings: TrainingSettings, tenant: str, meter: Meter | None = None) -> None:
        self.budget, self._meter = Budget(), meter or Meter()
        self._settings, self._tenant = settings, tenant
        self._clients: list[ChatClient] = []
        self.policy = self._open("policy", None, None, None, {})
        self.critic = self._open(
            "critic",
            settings.critic_url,
            settings.critic_model,
            settings.critic_api_key,
            settings.critic_options,
        )
        self.answerer = self._open(
            "answerer",
            settings.answerer_url,
            settings.answerer_model,
            settings.answerer_api_key,
            settings.answerer_options,
        )
        self.judge = self.critic if settings.judged else None

    def close(self) -> None:
        for client in self._clients:
            client.close()

    def _open(
        self,
        purpose: Role,
        url: HttpUrl | None,
        model: str | None,
        key: SecretStr | None,
        options: Mapping[str, Any],
    ) -> Endpoint | None:
        """The policy's key and options go to the policy's server alone."""
        settings, role = self._settings, purpose.upper()
        if url:
            client = ChatClient(str(url), model, key, settings.llm_timeout_s, options)
        elif settings.llm_url:
            role, client = "LLM", ChatClient.for_policy(settings.llm_url, settings, model, options)
        else:
            return None
        self._clients.append(client)
        count = partial(self._meter.count, purpose)
        return Endpoint(client, self.budget, settings.llm_concurrency, self._tenant, role, count=count)
