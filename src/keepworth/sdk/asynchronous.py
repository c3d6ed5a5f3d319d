"""The asyncio twin of the SDK. Each method runs the blocking one in a thread, so the logic exists once."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Generator
from datetime import datetime
from functools import wraps
from itertools import islice
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from keepworth.sdk.bank import Bank
from keepworth.sdk.client import Keepworth, Target, connect

P = ParamSpec("P")
T = TypeVar("T")


def _twin(method: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def threaded(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.to_thread(lambda: method(self.blocking, *args, **kwargs))

    return threaded


def connect_async(target: Target = None, **settings: Any) -> "AsyncKeepworth":
    """Like `connect`. Use it with `async with`, or await it."""
    return AsyncKeepworth(lambda: connect(target, **settings))


class AsyncBank:
    def __init__(self, blocking: Bank) -> None:
        self.blocking = blocking
        self.name = blocking.name

    add = _twin(Bank.add)
    retrieval = _twin(Bank.retrieval)
    outcome = _twin(Bank.outcome)
    remember = _twin(Bank.remember)
    recall = _twin(Bank.recall)
    rerank = _twin(Bank.rerank)
    govern = _twin(Bank.govern)
    pairs = _twin(Bank.pairs)
    memories = _twin(Bank.memories)
    profile = _twin(Bank.profile)
    why = _twin(Bank.why)
    correct = _twin(Bank.correct)
    forget = _twin(Bank.forget)
    erase = _twin(Bank.erase)
    erasure = _twin(Bank.erasure)
    delete = _twin(Bank.delete)
    last_deletion = _twin(Bank.last_deletion)


class AsyncKeepworth:
    blocking: Keepworth

    def __init__(self, opener: Callable[[], Keepworth]) -> None:
        self._opener = opener

    def bank(self, name: str) -> AsyncBank:
        return AsyncBank(self.blocking.bank(name))

    def tenant(self, name: str) -> "AsyncKeepworth":
        """The same connection, acting for another tenant."""
        other = AsyncKeepworth(self._opener)
        other.blocking = self.blocking.tenant(name)
        return other

    call = _twin(Keepworth.call)
    send = _twin(Keepworth.send)
    flush = _twin(Keepworth.flush)
    status = _twin(Keepworth.status)
    banks = _twin(Keepworth.banks)
    dead_letters = _twin(Keepworth.dead_letters)
    instruct = _twin(Keepworth.instruct)
    refused_edits = _twin(Keepworth.refused_edits)
    reviews = _twin(Keepworth.reviews)
    sweep = _twin(Keepworth.sweep)
    report = _twin(Keepworth.report)
    usage = _twin(Keepworth.usage)
    replay = _twin(Keepworth.replay)
    close = _twin(Keepworth.close)

    async def export(
        self, bank: str | None = None, *, until: datetime | None = None
    ) -> AsyncIterator[dict[str, Any]]:
        """The journal as events that `send` takes back."""
        events = self.blocking.export(bank, until=until)
        while some := await asyncio.to_thread(lambda: list(islice(events, 1000))):
            for event in some:
                yield event

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        if not hasattr(self, "blocking"):
            self.blocking = await asyncio.to_thread(self._opener)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
