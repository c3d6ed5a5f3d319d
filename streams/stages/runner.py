"""The runner: the one place that starts a thread or wakes a stage.

Each stage has a thread of its own, so a slow one delays no other. In the embedded host that thread repeats
the stage's step (`start`). On Kafka, Faust's services await the steps (`serve`), which still
execute on that thread, because they block.
"""

import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue
from typing import TypeVar

from keepworth.schemas.api.status import Problem
from keepworth.streams.failures import describe, log
from keepworth.streams.stages.base import Stage

T = TypeVar("T")
R = TypeVar("R")
Notices = Callable[[], Sequence[Problem]]
SWITCH_INTERVAL_S = 0.001
UNNEEDED_IDLE_S = 5.0
MIN_BACKOFF_S, MAX_BACKOFF_S = 0.1, 10.0


def spawn(name: str, work: Callable[[], object]) -> threading.Thread:
    """Start a daemon thread, so that a program which forgets to close its connection can still exit."""
    thread = threading.Thread(target=work, name=f"keepworth-{name}", daemon=True)
    thread.start()
    return thread


def map_in_threads(name: str, work: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """For work that releases the GIL. The items are dealt out, and the caller's thread has a share."""
    if (threads := min(threads, len(items))) < 2 or not threading.main_thread().is_alive():
        return list(map(work, items))  # Python starts no pool while it is exiting.

    def do_share(first: int) -> list[R]:
        return list(map(work, items[first::threads]))

    with ThreadPoolExecutor(threads - 1, f"keepworth-{name}") as pool:
        others = pool.map(do_share, range(1, threads))
        shares = [do_share(0), *others]
    return [shares[at % threads][at // threads] for at in range(len(items))]


class Runner:
    """Stages are named in every call, so one can be wired to another that is added later, or never."""

    def __init__(self) -> None:
        self._jobs: dict[str, _Job] = {}
        # A recall gives up the GIL at each call to a store, and by default waits 5 ms to get it back from
        # each busy stage. The setting is the whole process's, and is only ever lowered.
        sys.setswitchinterval(min(sys.getswitchinterval(), SWITCH_INTERVAL_S))

    @property
    def stages(self) -> list[Stage]:
        """In the order added, without the chores."""
        return [job.stage for job in list(self._jobs.values()) if not isinstance(job.stage, _Chore)]

    def add(
        self,
        stage: Stage,
        *,
        wakes: Sequence[str] = (),
        when: Callable[[], bool] = lambda: True,
        idle_s: float = 1.0,
        gather_s: float = 0.0,
        notices: Notices = tuple,
    ) -> None:
        """After a step that did work, the stages in `wakes` are woken, each only if its own `when` says so.

        An idle stage steps every `idle_s`, less often while `when` is false, or with 0 does its own waiting.
        For `gather_s` after it has worked, a `nudge` leaves it be. `notices` names trouble that it is
        handling by itself, without raising.
        """

        def wake_followers() -> None:
            for name in wakes:
                if (job := self._jobs.get(name)) and job.when():
                    job.wake()

        self._jobs[stage.name] = _Job(stage, when, notices, wake_followers, idle_s, gather_s)

    def every(self, seconds: float, name: str, chore: Callable[[], object]) -> None:
        """Start repeating a chore. Its failures are logged, but hold up no event, so they are no problems."""
        self.add(_Chore(name, chore), idle_s=seconds)
        self.start(name)

    def start(self, *names: str) -> None:
        """Have each of these stages repeat its step on its own thread."""
        for name in names:
            self._jobs[name].start()

    async def serve(self, name: str) -> None:
        """Repeat a stage's step from an event loop, until cancelled or stopped."""
        await self._jobs[name].serve()

    def offload(self, name: str, work: Callable[[], object]) -> None:
        """Run a stage's slow call on a thread that nothing waits for, and then wake the stage."""

        def run() -> None:
            work()
            self.wake(name)

        spawn(f"{name}-call", run)

    def wake(self, *names: str) -> None:
        for name in names:
            if job := self._jobs.get(name):
                job.wake()

    def nudge(self, name: str) -> None:
        """Wake a stage for work that nobody waits for, and that is cheaper in batches."""
        if (job := self._jobs.get(name)) and not job.gathering:
            job.wake()

    def failure(self, name: str) -> str | None:
        """Why the stage's latest step failed, if it did."""
        return self._jobs[name].failure

    def problems(self) -> list[Problem]:
        jobs = [self._jobs[stage.name] for stage in self.stages]
        return list(dict.fromkeys(each for job in jobs for each in (job.failure, *job.notices()) if each))

    def stop(self, *names: str) -> None:
        """Let these stages, or else all, finish the step in hand and take no other."""
        jobs = [self._jobs[name] for name in names or list(self._jobs)]
        for job in jobs:
            job.ask_to_stop()
        for job in jobs:
            job.join()


@dataclass(frozen=True)
class _Chore:
    name: str
    work: Callable[[], object]

    def step(self) -> bool:
        self.work()
        return False


@dataclass
class _Job:
    """A stage with its thread, its wake-up and its back-off."""

    stage: Stage
    when: Callable[[], bool]
    notices: Notices
    on_work: Callable[[], None]
    idle_s: float
    gather_s: float

    def __post_init__(self) -> None:
        self.failure: str | None = None
        self.gathering = False
        self._backoff_s = 0.0
        self._woken, self._stopping = threading.Event(), threading.Event()
        self._wake_service: Callable[[], object] | None = None
        self._requests: SimpleQueue[Future[None] | None] = SimpleQueue()
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        self._thread = spawn(self.stage.name, self._repeat)

    def wake(self) -> None:
        if not self._woken.is_set():
            self._woken.set()
            if wake_service := self._wake_service:
                with suppress(RuntimeError):  # The event loop has just closed.
                    wake_service()

    def ask_to_stop(self) -> None:
        self._stopping.set()
        self._requests.put(None)
        self.wake()

    def join(self) -> None:
        if self._thread:
            self._thread.join()

    async def serve(self) -> None:
        import asyncio  # Only Kafka mode should pay for this import.

        loop, woken = asyncio.get_running_loop(), asyncio.Event()
        self._wake_service = lambda: loop.call_soon_threadsafe(woken.set)
        while not self._stopping.is_set():
            woken.clear()
            self._woken.clear()
            self._thread = self._thread or spawn(self.stage.name, self._answer_requests)
            self._requests.put(drained := Future[None]())
            await asyncio.wrap_future(drained)
            if self.failure:
                await asyncio.sleep(self._backoff_s)
            else:
                timer = loop.call_later(self._pause_s(), woken.set)
                await woken.wait()
                timer.cancel()

    def _answer_requests(self) -> None:
        while request := self._requests.get():
            if request.set_running_or_notify_cancel():
                self._drain()
                request.set_result(None)

    def _repeat(self) -> None:
        while not self._stopping.is_set():
            self._woken.clear()
            was_gathering, self.gathering = self.gathering, self._drain() and self.gather_s > 0
            if self.failure:
                self._stopping.wait(self._backoff_s)
            elif was_gathering and not self.gathering:
                continue  # A nudge may have been ignored since the last step.
            elif not self._stopping.is_set():
                self._woken.wait(self.gather_s if self.gathering else self._pause_s())

    def _pause_s(self) -> float:
        return self.idle_s if self.when() else max(self.idle_s, UNNEEDED_IDLE_S)

    def _drain(self) -> bool:
        """Step until there is no work, and say whether there was any."""
        worked = False
        while not self._stopping.is_set():
            if self._attempt():
                worked = True
            elif self.idle_s or self.failure:
                break
        return worked

    def _attempt(self) -> bool:
        try:
            worked = self.stage.step()
        except Exception as error:
            if (failure := describe(error)) != self.failure:
                log.warning("keepworth-%s will retry: %s", self.stage.name, failure)
            self.failure = failure
            self._backoff_s = min(max(2 * self._backoff_s, MIN_BACKOFF_S), MAX_BACKOFF_S)
            return False
        self.failure, self._backoff_s = None, 0.0
        if worked:
            self.on_work()
        return worked
