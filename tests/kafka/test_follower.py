"""However late the tail is, and wherever a step fails, the source gets each record once and in order."""

import math
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keepworth.streams.kafka import assignment
from keepworth.streams.kafka.assignment import Follower
from keepworth.streams.kafka.batch_consumer import Arrived
from keepworth.streams.kafka.config import Part

PART = Part("topic", 0)
END = 30


class Log:
    """A partition with gaps. Like a real source, it fails without moving its position."""

    def __init__(self, present):
        self.present, self.applied, self.at, self.reads, self.failing = sorted(present), [], 0, 0, False

    def takes(self, part):
        return True

    def open(self, part):
        pass

    def drop(self, part):
        pass

    def position(self, part):
        return self.at

    def sweep(self, parts):
        return dict.fromkeys(parts, self.end)

    def read(self, part, after, until):
        self.reads += 1
        while after < until:
            start, after = after, min(after + 4, until)
            yield [position for position in self.present if start < position <= after], after

    def unpack(self, part, messages, reached):
        return [(messages, reached)]

    def apply(self, batches):
        for _, records, reached, _ in batches:
            if self.failing:
                raise OSError
            self.applied, self.at = self.applied + records, reached


class Tail:
    """It has the log up to `seen`, and like a real one moves on whether or not its records are applied."""

    def __init__(self, log):
        self.log, self.seen, self.positions = log, 0, {}

    def follow(self, positions):
        self.positions = dict(positions)

    def poll(self, wait):
        after = self.positions.get(PART, END)
        if not (records := [position for position in self.log.present if after < position <= self.seen]):
            return {}
        self.positions[PART] = records[-1]
        return {PART: Arrived(records, records[-1], 0)}


@pytest.fixture(autouse=True, scope="module")
def no_pauses():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(assignment, "SWEEP_S", 0)
        patch.setattr(assignment, "BUSY_SWEEP_S", 0)
        yield


def following(log, end=0):
    log.end, tail = end, Tail(log)
    made = Follower("test", log, tail)
    made.assign([PART])
    made.step()
    return made, tail


@given(
    st.sets(st.integers(1, END), min_size=1),
    st.lists(st.integers(0, END) | st.sampled_from(["step", "step", "fail", "move", "arrive"]), max_size=80),
)
def test_each_record_is_applied_once_in_order(present, script):
    log = Log(present)
    made, tail = following(log)
    for action in script:
        if action == "move":
            made.assign([])
            made.step()
            made.assign([PART])
        elif action in ("step", "fail"):
            log.failing = action == "fail"
            with suppress(OSError):
                made.step()
        elif action == "arrive":
            tail.seen = log.end
        else:
            log.end = max(log.end, action)
    log.failing, log.end = False, END
    for _ in range(END):
        made.step()
    assert (log.applied, log.at) == (log.present, END)


def test_a_steady_stream_never_needs_the_reader():
    log = Log(range(1, END))
    made, tail = following(log)
    for position in log.present:
        log.end = tail.seen = position  # Each sweep finds the broker ahead of us.
        made.step()
    assert (log.applied, log.reads) == (log.present, 0)


def test_a_partition_that_fell_behind_returns_to_the_tail(monkeypatch):
    log = Log(range(1, END))
    made, tail = following(log, end=10)
    for position in log.present[10:]:
        monkeypatch.setattr(assignment, "BUSY_SWEEP_S", math.inf if position % 4 else 0)
        log.end = tail.seen = position
        made.step()
    assert log.applied == log.present and 1 <= log.reads <= 2
