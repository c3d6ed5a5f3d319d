"""Memory for an OpenAI client. The `openai` package is never imported: the caller brings it."""

import asyncio
import inspect
import threading
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import wraps
from typing import Any, TypeVar, cast
from uuid import uuid4
from weakref import WeakKeyDictionary

from msgspec import Struct

from keepworth.calls.recall import OtherBanks
from keepworth.processors.intake.messages import turn_events
from keepworth.schemas import limits
from keepworth.schemas.errors import InvalidError
from keepworth.schemas.events import Metadata
from keepworth.schemas.where import Where, require_valid
from keepworth.sdk.asynchronous import AsyncBank
from keepworth.sdk.bank import Bank
from keepworth.sdk.circuit_breaker import CircuitBreaker
from keepworth.sdk.encoding import bank_names
from keepworth.sdk.openai_shapes import ChatExchange, Exchange, ResponsesExchange
from keepworth.sdk.spool import Parcel
from keepworth.sdk.transport import Transport, checked

Client = TypeVar("Client")
OPEN_TOOL_CALLS = 1_000

# One breaker for each connection, since a server may wrap its client anew for every request.
_breakers: WeakKeyDictionary[Transport, CircuitBreaker] = WeakKeyDictionary()


def wrap_openai(
    client: Client,
    bank: Bank | AsyncBank,
    *,
    conversation: str | None = None,
    task: str | None = None,
    context: str | None = None,
    metadata: Metadata | None = None,
    where: Where | None = None,
    also: str | Iterable[str] = (),
    k: int = 10,
    timeout_s: float = 2.0,
) -> Client:
    """A copy of an `OpenAI` or `AsyncOpenAI` client that recalls from `bank` and logs the new turns to it.

    Every reply and stream has a `task_id` for `bank.outcome`. The turns get `metadata`; `where` and `also`
    are the recall's. If Keepworth fails, or takes longer than `timeout_s`, the call goes through without
    memory, and its turns wait on disk to be sent later.
    """
    blocking = bank.blocking if isinstance(bank, AsyncBank) else bank
    if not isinstance(blocking, Bank):
        raise InvalidError('`wrap_openai` takes a bank, such as `kw.bank("alice")`.')
    if not (hasattr(client, "chat") and hasattr(client, "copy")):
        raise InvalidError("`wrap_openai` takes an `OpenAI` or `AsyncOpenAI` client.")
    options = checked(_Options(metadata, where, bank_names(also)))  # Later, a refusal would only be logged.
    require_valid(options.where)
    breaker = _breakers.setdefault(blocking.client.transport, CircuitBreaker())
    memory = _Memory(blocking, breaker, conversation, task, context, options, k, timeout_s)
    # The class's own `copy` drops an earlier wrapping, so a client never serves two users' banks.
    return cast("Client", _wrap_methods(cast("Any", type(client)).copy(client), memory))


class _Options(Struct):
    metadata: Metadata | None
    where: Where | None
    also: OtherBanks


@dataclass(frozen=True)
class _Task:
    id: str = field(default_factory=lambda: f"task-{uuid4().hex[:16]}")
    prompt: str = ""


@dataclass
class _Memory:
    """What the calls of one wrapped client share."""

    bank: Bank
    breaker: CircuitBreaker
    conversation: str | None
    task: str | None
    context: str | None
    options: _Options
    k: int
    timeout_s: float
    _last_sent: list[dict[str, Any]] = field(default_factory=list)
    _last_answered: str = ""
    _by_tool_call: dict[str, _Task] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def settled_task(self, exchange: Exchange) -> _Task | None:
        """The task, unless a recall must decide it. The rounds of a tool loop are one task."""
        if resumed := self._by_tool_call.get(exchange.answered_tool_call):
            return resumed
        return self.bare_task() if self.breaker.is_open or not exchange.query else None

    def bare_task(self) -> _Task:
        """A new id, so that a late recall earns no credit for memories that the model never saw."""
        return _Task(self.task) if self.task else _Task()

    def recall(self, exchange: Exchange) -> _Task:
        name, query = self.bare_task().id, exchange.query[-limits.QUERY_CHARS :]
        found = self.bank.recall(
            query, self.k, task=name, context=self.context, where=self.options.where, also=self.options.also
        )
        return _Task(name, found.as_prompt())

    def parcel(self, exchange: Exchange, task: _Task) -> Parcel:
        """What is new: the request's last turns once, and the reply when it is whole."""
        with self._lock:
            turns = exchange.take_request(self._last_sent, self._last_answered) + exchange.take_reply()
            self._last_sent, self._last_answered = exchange.turns, exchange.answered_tool_call
            self._by_tool_call.update(dict.fromkeys(exchange.tool_calls, task))
            while len(self._by_tool_call) > OPEN_TOOL_CALLS:
                del self._by_tool_call[next(iter(self._by_tool_call))]
        shared = {"conversation": self.conversation, "time": datetime.now(UTC), "task": task.id}
        events = turn_events(turns, None, bank=self.bank.name, metadata=self.options.metadata, **shared)
        return Parcel(self.bank.client.settings.tenant, self.bank.name, events)

    def sending(self, parcel: Parcel) -> Callable[[], bool] | None:
        """The work of sending it now, unless it must wait its turn in the spool."""
        spool = self.bank.client.spool
        return None if self.breaker.is_open or spool.holds(parcel) else lambda: spool.deliver(parcel)


def _wrap_methods(client: Any, memory: _Memory) -> Any:
    decorate = _asynchronous if inspect.iscoroutinefunction(client.close) else _blocking
    for resource, shape in ((client.chat.completions, ChatExchange), (client.responses, ResponsesExchange)):
        # The `stream` helper and `with_raw_response` go through these two.
        resource.create = decorate(resource.create, shape, memory)
        resource.parse = decorate(resource.parse, shape, memory)
    copy = client.copy
    client.copy = client.with_options = lambda **changes: _wrap_methods(copy(**changes), memory)
    return client


def _blocking(method: Callable[..., Any], shape: type[Exchange], memory: _Memory) -> Callable[..., Any]:
    def log(exchange: Exchange, task: _Task) -> None:
        if (parcel := memory.parcel(exchange, task)).turns:
            send = memory.sending(parcel)
            sent = memory.breaker.run("log the turns", send, memory.timeout_s) if send else None
            if not sent:
                memory.bank.client.spool.keep(parcel)

    def watch(chunks: Iterator[Any], exchange: Exchange, task: _Task) -> Iterator[Any]:
        for chunk in chunks:
            if exchange.read_chunk(chunk, task.id):
                log(exchange, task)
            yield chunk

    @wraps(method)
    def call(**request: Any) -> Any:
        exchange = shape(request)
        task = (
            memory.settled_task(exchange)
            or memory.breaker.run("recall", lambda: memory.recall(exchange), memory.timeout_s)
            or memory.bare_task()
        )
        result = method(**exchange.request_with(task.prompt))
        _follow(result, exchange, task, watch)
        log(exchange, task)
        return result

    return call


def _asynchronous(method: Callable[..., Any], shape: type[Exchange], memory: _Memory) -> Callable[..., Any]:
    async def log(exchange: Exchange, task: _Task) -> None:
        if (parcel := memory.parcel(exchange, task)).turns:
            send = memory.sending(parcel)
            sent = await memory.breaker.run_async("log the turns", send, memory.timeout_s) if send else None
            if not sent:
                await asyncio.to_thread(memory.bank.client.spool.keep, parcel)

    async def watch(chunks: AsyncIterator[Any], exchange: Exchange, task: _Task) -> AsyncIterator[Any]:
        async for chunk in chunks:
            if exchange.read_chunk(chunk, task.id):
                await log(exchange, task)
            yield chunk

    @wraps(method)
    async def call(**request: Any) -> Any:
        exchange = shape(request)
        task = (
            memory.settled_task(exchange)
            or await memory.breaker.run_async("recall", lambda: memory.recall(exchange), memory.timeout_s)
            or memory.bare_task()
        )
        result = await method(**exchange.request_with(task.prompt))
        _follow(result, exchange, task, watch)
        await log(exchange, task)
        return result

    return call


def _follow(result: Any, exchange: Exchange, task: _Task, watch: Callable[..., Any]) -> None:
    """Name the task on a result and read its reply: now, or as the caller draws it from a stream."""
    result.task_id = task.id
    if hasattr(result, "iter_bytes"):  # `with_streaming_response` leaves the body to the caller.
        return
    reply = result.parse() if hasattr(result, "http_response") else result  # A raw response caches this.
    reply.task_id = task.id
    if hasattr(reply, "_iterator"):
        # Swapping the iterator, where a proxy would swap the object, keeps it the SDK's own `Stream`.
        reply._iterator = watch(reply._iterator, exchange, task)
    else:
        exchange.read_reply(reply)
