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
REST_S = 5.0
CALLS_IN_FLIGHT = 256


class CircuitBreaker:
    """After a failure or a late answer it opens for a while, and no caller waits on it meanwhile."""

    def __init__(self) -> None:
        self._room = threading.Semaphore(CALLS_IN_FLIGHT)
        self._rests_until = 0.0

    @property
    def resting(self) -> bool:
        return time.monotonic() < self._rests_until

    def run(self, what: str, work: Callable[[], T], timeout_s: float) -> T | None:
        """The answer, or None if it failed or is late. Late work carries on in the background."""
        resting, answer = self.resting, self._start(what, work)
        try:
            return None if resting else answer.result(timeout_s)
        except TimeoutError:
            self._rest(what, timeout_s)
            return None

    async def run_async(self, what: str, work: Callable[[], T], timeout_s: float) -> T | None:
        resting, answer = self.resting, self._start(what, work)
        try:
            return None if resting else await asyncio.wait_for(asyncio.wrap_future(answer), timeout_s)
        except TimeoutError:
            self._rest(what, timeout_s)
            return None

    def _start(self, what: str, work: Callable[[], T]) -> Future[T | None]:
        answer: Future[T | None] = Future()
        answer.set_running_or_notify_cancel()
        if self._room.acquire(blocking=False):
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
                self._rests_until = time.monotonic() + REST_S
            return None
        finally:
            self._room.release()

    def _rest(self, what: str, timeout_s: float) -> None:
        log.warning("Keepworth did not %s within %g s; the agent goes on without waiting.", what, timeout_s)
        self._rests_until = time.monotonic() + REST_S
