"""The runner schedules a stage alike on its own thread and from an event loop."""

import asyncio
import random
import time
from contextlib import contextmanager

import pytest

from keepworth.schemas.errors import UnavailableError
from keepworth.streams.stages.runner import Runner, spawn
from tests.support.kafka import eventually

NEVER_S = 3600


class Mover:
    """Moves one item a step from one list to another."""

    def __init__(self, name, source, target):
        self.name, self.source, self.target, self.broken = name, source, target, False

    def step(self):
        if self.broken:
            raise UnavailableError("It is broken.")
        if worked := bool(self.source):
            self.target.append(self.source.pop(0))
        return worked


@contextmanager
def on_threads(runner):
    runner.start(*(stage.name for stage in runner.stages))
    yield
    runner.stop()


@contextmanager
def on_a_loop(runner):
    async def serve():
        await asyncio.gather(*(runner.serve(stage.name) for stage in runner.stages))

    loop = spawn("loop", lambda: asyncio.run(serve()))
    yield
    runner.stop()
    loop.join()


@pytest.fixture(params=[on_threads, on_a_loop])
def running(request):
    return request.param


def test_no_wake_up_is_lost_along_a_chain(running):
    runner, first, middle, last = Runner(), [], [], []
    runner.add(Mover("one", first, middle), wakes=["two"], idle_s=NEVER_S)
    runner.add(Mover("two", middle, last), idle_s=NEVER_S)
    with running(runner):
        for item in range(2_000):
            first.append(item)
            runner.wake("one")
        eventually(lambda: len(last) == 2_000, "the last stage")
    assert last == list(range(2_000))


def test_a_failing_stage_is_reported_and_recovers_and_stops_no_other(running):
    runner, mended, other = Runner(), [], []
    broken = Mover("broken", [1], mended)
    broken.broken = True
    runner.add(broken, idle_s=NEVER_S)
    runner.add(Mover("other", [2], other), idle_s=NEVER_S)
    with running(runner):
        eventually(lambda: other and runner.problems() == ["It is broken."], "the report")
        broken.broken = False
        eventually(lambda: mended and not runner.problems(), "the recovery")


def test_a_stage_is_woken_only_when_it_has_work_of_its_own(running):
    runner, first, wanted, stepped = Runner(), [], [], []
    follower = Mover("two", [], [])
    follower.step = lambda: bool(stepped.append(list(wanted)))
    runner.add(Mover("one", first, []), wakes=["two"], idle_s=NEVER_S)
    runner.add(follower, when=lambda: bool(wanted), idle_s=NEVER_S)
    with running(runner):
        eventually(lambda: stepped, "the first step")
        for item in range(20):
            first.append(item)
            runner.wake("one")
        eventually(lambda: not first, "the first stage")
        assert stepped == [[]]
        wanted.append(True)
        first.append(20)
        runner.wake("one")
        eventually(lambda: stepped[-1], "the wake-up")


def test_a_stage_that_has_just_worked_ignores_a_nudge_but_not_a_wake_up():
    runner, waiting, done = Runner(), [1], []
    runner.add(Mover("one", waiting, done), idle_s=NEVER_S, gather_s=NEVER_S)
    with on_threads(runner):
        eventually(lambda: runner._jobs["one"].gathering, "the first step")
        waiting.append(2)
        runner.nudge("one")
        time.sleep(0.2)
        assert done == [1]
        runner.wake("one")
        eventually(lambda: done == [1, 2], "the wake-up")


def test_no_nudge_is_lost():
    runner, waiting, done, draw = Runner(), [], [], random.Random(0)
    runner.add(Mover("one", waiting, done), idle_s=NEVER_S, gather_s=0.0005)
    with on_threads(runner):
        for item in range(300):
            time.sleep(draw.random() / 1000)
            waiting.append(item)
            runner.nudge("one")
            deadline = time.monotonic() + 60
            while waiting:
                assert time.monotonic() < deadline
                time.sleep(0.0001)
    assert done == list(range(300))
