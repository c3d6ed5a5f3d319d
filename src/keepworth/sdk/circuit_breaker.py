"""Calls to Keepworth that must never hold up or break an agent."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from keepworth.schemas.errors import InvalidError
from keepworth.streams.failures import log

T = TypeVar("T")
OPEN_S = 5.0
CALLS_IN_FLIGHT = 256


class CircuitBreaker:
    """After a failure or a late answer it opens for a while, in which callers go on without Keepworth."""

    def __init__(self) -> None:
        self._slots = threading.Semaphore(CALLS_IN_FLIGHT)
        self._open_until = 0.0

    @property
    def is_open(self) -> bool:
        return time.monotonic() < self._open_until

    def run(self, what: str, work: Callable[[], T], timeout_s: float) -> T | None:
        """The answer, or None if it failed or is late. Late work carries on in the background."""
        try:
            return self._start(what, work).result(timeout_s)
        except TimeoutError:
            self._timed_out(what, timeout_s)
            return None

    async def run_async(self, what: str, work: Callable[[], T], timeout_s: float) -> T | None:
        try:
            return await asyncio.wait_for(asyncio.wrap_future(self._start(what, work)), timeout_s)
        except TimeoutError:
            self._timed_out(what, timeout_s)
            return None

    def _start(self, what: str, work: Callable[[], T]) -> Future[T | None]:
        answer: Future[T | None] = Future()
        answer.set_running_or_notify_cancel()
        if self._slots.acquire(blocking=False):
            # A pool's threads are joined at exit, so a hung server would keep the agent's process alive.
            threading.Thread(target=lambda: answer.set_result(self._attempt(what, work)), daemon=True).start()
        else:
            log.warning("Keepworth did not %s: %d calls already await it.", what, CALLS_IN_FLIGHT)
            answer.set_result(None)
        return answer

    def _attempt(self, what: str, work: Callable[[], T]) -> T | None:
        try:
            return work()
        except Exception as error:
            log.warning("Keepworth did not %s: %s", what, error)
            if not isinstance(error, InvalidError):  # One user's bad input must not cost others their memory.
                self._open_until = time.monotonic() + OPEN_S
            return None
        finally:
            self._slots.release()

    def _timed_out(self, what: str, timeout_s: float) -> None:
        log.warning("Keepworth did not %s within %g s; the agent goes on without waiting.", what, timeout_s)
        self._open_until = time.monotonic() + OPEN_S
