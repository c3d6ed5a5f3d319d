"""A client for any OpenAI-compatible chat server. The caller decides when to try again after a failure."""

from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import Any, Self

import httpx
import msgspec
from msgspec import Struct
from pydantic import SecretStr

from keepworth.schemas.settings.policy import PolicySettings
from keepworth.streams.metrics import MODEL_TOKENS
from keepworth.streams.models.chat_answers import (
    Completion,
    ModelOutageError,
    RefusedPromptError,
    read_completion,
)
from keepworth.streams.models.connection import connect

__all__ = ["ChatClient", "Completion", "ModelOutageError", "RefusedPromptError"]

Body = dict[str, Any]
_THINKING_TOKENS = 4096
_HARMLESS = {"role": "user", "content": "This is a test. Reply with any JSON."}


class _Model(Struct):
    id: str
    owned_by: str | None = None
    parent: str | None = None


class _Models(Struct):
    data: list[_Model]


class ChatClient:
    """Safe to share between threads. `options` are merged into each request, where None removes a field.

    Once a server has refused the token limit, the temperature or the schema, it is asked without them.
    """

    def __init__(
        self,
        url: str,
        model: str | None = None,
        api_key: SecretStr | None = None,
        timeout_s: float = 300,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self._http = connect(url, api_key, timeout_s)
        if self._http.base_url.path == "/":
            self._http.base_url = self._http.base_url.join("/v1")
        self._refused_fields: list[str] = []
        self._model, self._options = model, dict(options or {})
        self._listed: list[_Model] | None = None

    @classmethod
    def for_policy(
        cls,
        url: str,
        settings: PolicySettings,
        model: str | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> Self:
        """A client of the policy's server, with its key and options. `model` and `options` change those."""
        name, merged = model or settings.llm_model, {**settings.llm_options, **(options or {})}
        return cls(url, name, settings.llm_api_key, settings.llm_timeout_s, merged)

    def complete(
        self,
        messages: Sequence[Mapping[str, str]],
        *,
        schema: Mapping[str, Any] | None = None,
        max_tokens: int = 1024,
        temperature: float = 0.0,
        model: str | None = None,
        tenant: str | None = None,
    ) -> Completion:
        """`model` names an adapter to use instead. A `tenant` gets a prefix cache of its own on vLLM."""
        body: Body = {"model": model or self._model or self._only_model(), "messages": messages}
        body |= {"max_tokens": max_tokens, "temperature": temperature}
        if schema:
            shape = {"name": "reply", "strict": True, "schema": schema}
            body["response_format"] = {"type": "json_schema", "json_schema": shape}
        if tenant and any(listed.owned_by == "vllm" for listed in self._models()):
            body["cache_salt"] = blake2b(tenant.encode(), digest_size=16).hexdigest()
        refused = [*self._refused_fields]
        for field in refused:
            body = _without(body, field) or body
        while True:
            try:
                completion = self._ask(body)
            except RefusedPromptError as error:
                field = self._field_to_blame(body, error)
                body, refused = _without(body, field) or body, [*refused, field]
            else:
                self._refused_fields = max(self._refused_fields, refused, key=len)
                MODEL_TOKENS.labels("prompt").inc(completion.prompt_tokens)
                MODEL_TOKENS.labels("completion").inc(completion.completion_tokens)
                return completion

    def load_adapter(self, name: str, path: str) -> None:
        """Have vLLM serve a LoRA adapter under this name. The path must be readable on its machine."""
        response = self._send("POST", "load_lora_adapter", {"lora_name": name, "lora_path": path})
        if not response.is_success and "already been loaded" not in response.text:
            raise ModelOutageError(
                f"The model server did not load the adapter {name} (HTTP {response.status_code}); it must be "
                "vLLM with --enable-lora and VLLM_ALLOW_RUNTIME_LORA_UPDATING=1, and see its folder.",
                response.status_code,
            )

    def close(self) -> None:
        self._http.close()

    def _ask(self, body: Body) -> Completion:
        body = {name: value for name, value in (body | self._options).items() if value is not None}
        fields = [name for name in body if name not in ("model", "messages")]
        return read_completion(self._send("POST", "chat/completions", body), body["messages"], fields)

    def _field_to_blame(self, body: Body, refusal: RefusedPromptError) -> str:
        """One that the request can do without. Otherwise it raises: the refusal, or an outage.

        A wrong key, model or option gets the same status as a prompt that is refused for its words. Only a
        second request, with harmless words, tells them apart.
        """
        if refusal.overflow:
            raise refusal
        try:
            self._ask(body | {"messages": [*body["messages"][:-1], _HARMLESS]})
        except RefusedPromptError as error:
            for field in error.named:
                if field not in self._options and _without(body, field):
                    return field
            remedy = "KEEPWORTH_LLM_API_KEY" if error.status == 403 else "KEEPWORTH_LLM_MODEL"
            problem = f"every request (HTTP {error.status or 400}); check {remedy} and the other LLM settings"
            if error.named:
                problem = f"the field `{error.named[0]}`; change or remove it with KEEPWORTH_LLM_OPTIONS"
            raise ModelOutageError(f"The model server refuses {problem}.", error.status) from None
        raise refusal

    def _only_model(self) -> str:
        names = [listed.id for listed in self._models() if listed.parent is None]
        if len(names) != 1:
            self._listed = None
            raise ModelOutageError(
                "The model server does not list exactly one model; set KEEPWORTH_LLM_MODEL."
            )
        return names[0]

    def _models(self) -> list[_Model]:
        if (listed := self._listed) is None:
            response = self._send("GET", "models")
            try:
                listed = msgspec.json.decode(response.content, type=_Models).data
            except ValueError:
                listed = []
            if response.is_success or response.status_code in (404, 405, 501):  # Anything else may pass.
                self._listed = listed
        return listed

    def _send(self, method: str, path: str, body: Mapping[str, Any] | None = None) -> httpx.Response:
        try:
            return self._http.request(method, path, json=body)
        except httpx.HTTPError as error:
            self._listed = None  # Another server may answer next.
            message = f"The model server at KEEPWORTH_LLM_URL did not answer ({type(error).__name__})."
            raise ModelOutageError(message, slow=isinstance(error, httpx.ReadTimeout)) from None


def _without(body: Body, field: str) -> Body | None:
    """The nearest request that a server which refuses this field may take, if there is one."""
    rest = {name: value for name, value in body.items() if name != field}
    if field not in body or field not in ("max_tokens", "temperature", "response_format"):
        return None
    if field == "max_tokens":  # OpenAI's reasoning models, whose limit also covers their thinking.
        return {"max_completion_tokens": body[field] + _THINKING_TOKENS} | rest
    if field == "response_format" and body[field]["type"] == "json_schema":
        return rest | {field: {"type": "json_object"}}
    return rest
