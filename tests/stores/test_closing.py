"""A store that is closed while another thread compacts it can be opened again."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from time import sleep

from keepworth.schemas.errors import UnavailableError
from keepworth.streams.storage.rocksdb import Rocks


def test_closing_waits_for_a_compaction(tmp_path):
    def compact():
        with suppress(UnavailableError):
            for _ in range(200):
                rocks.scrub()

    rocks = Rocks(tmp_path, synced=False)
    rocks.write((b"k%d" % number, os.urandom(1_000)) for number in range(2_000))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(compact)
        sleep(0.05)
        rocks.close()
    with closing(Rocks(tmp_path, synced=False)) as again:
        assert again.get(b"k7")
