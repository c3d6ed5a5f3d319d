"""Deferred values read back at once, and the files always hold some earlier state of the whole store."""

import random
from contextlib import closing

import pytest

from keepworth.streams.storage import write_back
from keepworth.streams.storage.rocksdb import reading
from keepworth.streams.storage.write_back import WriteBackRocks

KEYS = [b"k%d" % number for number in range(12)]


def on_disk(path):
    with reading(path) as rocks:
        return dict(rocks.scan(b"k")) if rocks else {}


@pytest.mark.parametrize("seed", range(3))
def test_it_reads_as_a_dictionary_and_stores_changes_in_order(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(write_back, "HELD_BYTES", 1_500)
    draw, states = random.Random(seed), [{}]
    with closing(WriteBackRocks(tmp_path)) as rocks:
        for step in range(150):
            values = dict.fromkeys(draw.sample(KEYS, 3), b"%d" % step)
            if draw.random() < 0.8:
                rocks.defer(values)
            else:
                values[draw.choice(KEYS)] = None
                rocks.write(values.items())
            states.append({key: value for key, value in (states[-1] | values).items() if value})
            assert rocks.get_many(KEYS) == list(map(rocks.get, KEYS)) == list(map(states[-1].get, KEYS))
            if step % 50 == 0:
                rocks.sync()
                assert on_disk(tmp_path) == states[-1]
            elif step % 10 == 0:
                assert on_disk(tmp_path) in states
    assert on_disk(tmp_path) == states[-1]
