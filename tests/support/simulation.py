"""The embedded host as production assembles it, stepped in random orders, and crashed around every write."""

import random
import zlib
from contextlib import ExitStack, suppress

import numpy as np
import pytest

from keepworth.schemas.api.status import Caller
from keepworth.schemas.errors import UnavailableError
from keepworth.schemas.settings import load_settings
from keepworth.streams.hosts.embedded import assemble
from keepworth.streams.journal.rocksdb import RocksJournal
from keepworth.streams.stages.runner import Runner
from keepworth.streams.storage.rocksdb import Rocks

SETTLE = object()  # In place of a batch: wait until no stage has work.


class Crash(BaseException):
    pass


class Fuse:
    """It blows after each of these numbers of ticks in turn."""

    def __init__(self, *blows_at):
        self.left, *self.later = blows_at

    def around(self, write):
        def guarded(*args):
            self.tick()
            write(*args)
            self.tick()

        return guarded

    def tick(self):
        self.left -= 1
        if self.left == 0:
            self.left = self.later.pop(0) if self.later else 0
            raise Crash


class VolatileIndex:
    """Loses whatever was not synced, as Edge may."""

    def __init__(self, fuse):
        self.points, self.synced = {}, {}
        for name in ("upsert", "delete", "erase", "scrub", "sync"):
            setattr(self, name, fuse.around(getattr(self, name)))

    def crash(self):
        self.points = dict(self.synced)

    def upsert(self, points):
        self.points |= {p.id: p for p in points if self.points.get(p.id, p).version <= p.version}

    def delete(self, ids, version=None):
        self.points = {name: p for name, p in self.points.items() if name not in ids}

    def erase(self, bank, epoch):
        self.points = {name: p for name, p in self.points.items() if p.bank != bank or p.epoch >= epoch}

    def scrub(self, banks):
        self.synced = dict(self.points)

    def sync(self):
        self.synced = dict(self.points)

    def fetch(self, ids):
        return {name: (p.epoch, p.body) for name in ids if (p := self.points.get(name))}

    def vectors(self, ids):
        return {name: (p.embedded, p.dense) for name in ids if (p := self.points.get(name)) and p.dense}

    def search(self, searches):
        return [[] for _ in searches]

    def scroll(self, group, limit, after=None):
        return [p.body for p in self.points.values() if p.group == group], None


class HashEmbedder:
    name = "hash"

    def embed(self, texts):
        rows = [np.random.default_rng(zlib.crc32(text.encode())).normal(size=64) for text in texts]
        return np.array([row / np.linalg.norm(row) for row in rows], dtype=np.float32).reshape(-1, 64)


def settle(host, draw):
    """Step the stages in a random order, as threads might, until none has work."""
    stages = host.runner.stages
    # Publishing progress is not work, but a purge may be waiting for it. So it takes two idle passes.
    while any(sum(stage.step() for stage in draw.sample(stages, len(stages))) for _ in range(2)):
        pass


def run(folder, batches, fuse, seed, observe):
    """Send each batch until it is acknowledged, as a client does, and restart the host when it crashes."""
    settings, draw = load_settings(data=folder, idle_s=0), random.Random(seed)
    index, unacknowledged = VolatileIndex(fuse), list(batches)
    while True:
        opened = []
        with ExitStack() as process, suppress(Crash):
            process.callback(close_all, opened)
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(Rocks, "write", fuse.around(Rocks.write))
                patch.setattr(Rocks, "__init__", remembering(Rocks.__init__, opened))
                journal = RocksJournal(folder / "journal")
                # A crash runs no clean-up, so the host's resources are never closed.
                host = assemble(settings, journal, index, HashEmbedder(), Runner(), ExitStack())
                while unacknowledged:
                    if unacknowledged[0] is SETTLE:
                        settle(host, draw)
                        unacknowledged.pop(0)
                        continue
                    receipt = host.node.intake.send(unacknowledged[0], Caller())
                    assert receipt.refused == receipt.erased
                    unacknowledged.pop(0)
                    for stage in draw.choices(host.runner.stages, k=12):  # Some work is left for later.
                        stage.step()
                settle(host, draw)
            return observe(host.node, host.partitions[0])
        index.crash()


def close_all(stores):
    for rocks in stores:
        with suppress(UnavailableError):  # It was closed already.
            rocks.close()


def remembering(init, opened):
    def remembered(self, *args, **options):
        init(self, *args, **options)
        opened.append(self)

    return remembered
