"""Real workers in child processes, around one shared index.

KEEPWORTH_TEST_QDRANT names a Qdrant server for them. Without it, one process holds a Qdrant Edge index and
lends it to the others in the server adapter's place. Run as a module, this is that process, or `keepworth`
with the stand-in.
"""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from multiprocessing.managers import BaseManager
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit
from uuid import uuid4

import httpx

from keepworth.schemas.errors import UnavailableError
from keepworth.streams.index.base import Answers
from tests.support import qdrant
from tests.support.kafka import as_environment, eventually

ROOT = Path(__file__).parents[2]
MODULE = [sys.executable, "-m", "tests.support.workers"]
ADAPTER = "keepworth.streams.index.qdrant_server"


class _Manager(BaseManager):
    pass


class _Held:
    """The index as its holder serves it. A client's `close` leaves it open for the others."""

    def __init__(self, folder):
        self._folder, self._index = Path(folder), None
        self._busy = threading.Lock()

    def call(self, name, *args, **options):
        with self._busy:
            if hasattr(self, name):
                return getattr(self, name)(*args, **options)
            if self._index is None:
                raise UnavailableError("The Qdrant server has no such collection.")
            return getattr(self._index, name)(*args, **options)

    def open(self, dimensions):
        from keepworth.streams.index.embedded import EdgeIndex

        if self._index is None:
            if not self._folder.exists():
                EdgeIndex.create(self._folder, dimensions)
            self._index = EdgeIndex(self._folder)

    def read(self, searches, ids, linked):
        if self._index is None:
            raise UnavailableError("The Qdrant server has no such collection.")
        return Answers(self._index.search(searches), self._index.fetch(ids))

    def clean_up(self, every_s):
        """Edge has scrubbed already."""

    def drop(self):
        self._shut()
        shutil.rmtree(self._folder, ignore_errors=True)

    def copy(self):
        self._shut()
        copy = f"{self._folder}-{uuid4().hex}"
        subprocess.run(["cp", "-r", self._folder, copy], check=True)  # It keeps sparse files sparse.
        self.open(None)
        return copy

    def restore(self, copy):
        self.drop()
        subprocess.run(["cp", "-r", copy, self._folder], check=True)
        self.open(None)

    def _shut(self):
        if self._index:
            self._index.sync()
            self._index.close()
        self._index = None

    def close(self):
        pass


class _Lent:
    def __init__(self, settings):
        _Manager.register("index")
        manager = _Manager(("127.0.0.1", urlsplit(settings.qdrant).port), authkey=b"tests")
        manager.connect()
        self._held = manager.index()

    def __getattr__(self, name):
        return lambda *args, **options: self._held.call(name, *args, **options)


def _open(settings, dimensions):
    index = _Lent(settings)
    index.open(dimensions)
    return index


STAND_IN = SimpleNamespace(open_server_index=_open, drop_server_index=lambda settings: _Lent(settings).drop())


def use_stand_in():
    if not qdrant.NAMED:
        sys.modules[ADAPTER] = STAND_IN


class Storage:
    """What an operator can do to the shared index behind the nodes' backs."""

    def __init__(self, settings):
        self._lent = None if qdrant.NAMED else _Lent(SimpleNamespace(**settings))
        self._url = f"{settings['qdrant']}/collections/{settings.get('qdrant_collection')}"
        self._headers = {"api-key": key} if (key := settings.get("qdrant_api_key")) else {}

    def wipe(self):
        return self._lent.drop() if self._lent else self._ask("DELETE", "")

    def copy(self):
        if self._lent:
            return self._lent.copy()
        name = self._ask("POST", "/snapshots").json()["result"]["name"]
        copy = self._ask("GET", f"/snapshots/{name}").content
        self._ask("DELETE", f"/snapshots/{name}")
        return copy

    def restore(self, copy):
        if self._lent:
            return self._lent.restore(copy)
        return self._ask("POST", "/snapshots/upload?priority=snapshot", files={"snapshot": copy})

    def _ask(self, method, path, **options):
        answer = httpx.request(method, self._url + path, headers=self._headers, timeout=300, **options)
        return answer.raise_for_status()


@contextmanager
def shared_index(folder):
    """Yields the settings that reach it, from this process or a `Worker`."""
    if qdrant.NAMED:
        settings = qdrant.fresh_collection()
        try:
            yield settings
        finally:
            Storage(settings).wipe()
        return
    with subprocess.Popen([*MODULE, "hold", folder], stdout=subprocess.PIPE, text=True, cwd=ROOT) as holder:
        real = sys.modules.pop(ADAPTER, None)
        sys.modules[ADAPTER] = STAND_IN
        try:
            yield {"qdrant": holder.stdout.readline().strip()}
        finally:
            holder.kill()
            del sys.modules[ADAPTER]
            if real:
                sys.modules[ADAPTER] = real


class Worker:
    """A `keepworth worker`. Its standard error goes to a file beside its folder."""

    COMMAND, GREETING = "worker", "The worker is at "

    def __init__(self, folder, settings):
        self.folder, self.settings = Path(folder), settings
        self.log = self.folder.with_suffix(".log")
        self.process = self._url = None

    def start(self):
        command = [*MODULE, self.COMMAND, "--data", self.folder, "--port", "0"]
        environment = os.environ | as_environment(self.settings)
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=log, text=True, env=environment, cwd=ROOT
            )
        self._url = None
        return self

    @property
    def url(self):
        if self._url is None:
            line = self.process.stdout.readline()
            assert line.startswith(self.GREETING), self.log.read_text()
            self._url = line.split()[-1]
        return self._url

    def is_ready(self):
        assert self.process.poll() is None, self.log.read_text()
        with suppress(httpx.TimeoutException):
            return httpx.get(f"{self.url}/readyz", timeout=30).status_code == 200

    def ready(self):
        eventually(lambda: self.is_ready() or time.sleep(0.4), f"{self.folder.name} to be ready", 600)
        return self

    def checkpoints(self, result):
        """How many it has saved, restored and so on since it started."""
        page = httpx.get(f"{self.url}/metrics", timeout=60).text
        return int(float(page.partition(f'keepworth_checkpoints_total{{result="{result}"}}')[2].split()[0]))

    def partitions(self):
        return {int(path.name) for path in (self.folder / "tables").glob("[0-9]*")}

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        self.process.stdout.close()
        return self.process.wait(120)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)


class ApiNode(Worker):
    """A `keepworth serve` that runs no stages, given a shared index."""

    COMMAND, GREETING = "serve", "Keepworth is at "


def _hold(folder):
    held = _Held(folder)
    _Manager.register("index", lambda: held, exposed=["call"])
    server = _Manager(("127.0.0.1", 0), authkey=b"tests").get_server()
    print(f"http://127.0.0.1:{server.address[1]}", flush=True)
    server.serve_forever()


if __name__ == "__main__":
    if sys.argv[1] == "hold":
        _hold(sys.argv[2])
    else:
        from keepworth.cli import main

        use_stand_in()
        main()
