"""The Qdrant server that KEEPWORTH_TEST_QDRANT names: a URL, or a program, which is then run from here."""

import atexit
import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from uuid import uuid4

import httpx

from tests.support.kafka import eventually
from tests.support.ports import free_port

NAMED = os.environ.get("KEEPWORTH_TEST_QDRANT", "")
IS_PROGRAM = bool(NAMED) and "://" not in NAMED


class Server:
    """On loopback, with telemetry off. Its files, under `storage`, survive a restart."""

    def __init__(self):
        self.port, self.folder = free_port(), Path(tempfile.mkdtemp(prefix="keepworth-qdrant-"))
        self.url, self.storage = f"http://127.0.0.1:{self.port}", self.folder / "storage"
        self.process = None

    def start(self):
        options = {
            "SERVICE__HOST": "127.0.0.1",
            "SERVICE__HTTP_PORT": self.port,
            "SERVICE__GRPC_PORT": free_port(),
            "TELEMETRY_DISABLED": "true",
            "LOG_LEVEL": "WARN",
            "STORAGE__WAL__WAL_CAPACITY_MB": 1,
        }
        environment = os.environ | {f"QDRANT__{name}": str(value) for name, value in options.items()}
        with (self.folder / "output").open("ab") as out:
            self.process = subprocess.Popen([NAMED], cwd=self.folder, env=environment, stdout=out, stderr=out)
        with httpx.Client() as http:

            def answers():
                assert self.process.poll() is None, (self.folder / "output").read_text()
                with suppress(httpx.TransportError):
                    return http.get(f"{self.url}/readyz").is_success

            eventually(answers, "the Qdrant server")
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)


@cache
def own_server():
    """The one server of a test run, started on first use."""
    server = Server()
    atexit.register(server.close)
    return server.start()


def fresh_collection():
    """Settings, as keyword arguments, that name a collection which nothing has used."""
    key = os.environ.get("KEEPWORTH_TEST_QDRANT_API_KEY")
    settings = {
        "qdrant": own_server().url if IS_PROGRAM else NAMED,
        "qdrant_collection": f"test-{uuid4().hex}",
    }
    return settings | ({"qdrant_api_key": key} if key else {})
