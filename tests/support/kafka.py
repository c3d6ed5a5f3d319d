"""A real Apache Kafka for tests. Import the `broker` and `kafka` fixtures to use them."""

import atexit
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from uuid import uuid4

import pytest

from tests.support.ports import free_port
from tests.support.processes import need_program

LAUNCHER = Path(__file__).parents[2] / "deploy" / "kafka" / "broker.py"


def eventually(condition, what, wait_s=240):
    """The condition's first true value."""
    deadline = time.monotonic() + wait_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return value


def found_in(paths, words):
    """The words, text or bytes, that are in any of the files, or None if one went while it was being read."""
    with suppress(FileNotFoundError):
        contents = [piece for path in paths if path.is_file() for piece in _written_pieces(path)]
        return {word for word in words if any(os.fsencode(word) in content for content in contents)}


def _written_pieces(path):
    """Most of a Qdrant server's files are holes."""
    with path.open("rb", buffering=0) as file:
        end = 0
        while True:
            try:
                start = file.seek(end, os.SEEK_DATA)
                end = file.seek(start, os.SEEK_HOLE)
            except OSError:  # No data follows.
                return
            yield os.pread(file.fileno(), end - start, start)


def live_values(journal, topic):
    """The values that compaction will leave in a topic."""
    latest = {}
    for part, end in journal.cluster.ends(journal.cluster.describe(topic).parts).items():
        for messages, _ in journal.reader.read(part, 0, end):
            latest |= {(part, message.key()): message.value() for message in messages}
    return list(filter(None, latest.values()))


class Broker:
    """One broker on a free port. Its files, under `logs`, survive a restart."""

    def __init__(self, properties=None, arguments=()):
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.folder = Path(tempfile.mkdtemp(prefix="keepworth-kafka-"))
        self.logs = self.folder / "logs"
        self.properties, self.arguments = properties or {}, arguments
        self.process = None

    def start(self):
        return self.launch().ready()

    def launch(self):
        command = [sys.executable, LAUNCHER, f"--port={self.port}", f"--data={self.folder}", *self.arguments]
        command += [f"--set={name}={value}" for name, value in self.properties.items()]
        with (self.folder / "output").open("ab") as output:
            self.process = subprocess.Popen(command, stdout=output, stderr=output, process_group=0)
        return self

    def ready(self):
        from confluent_kafka import KafkaException
        from confluent_kafka.admin import AdminClient

        admin = AdminClient(
            {"bootstrap.servers": self.address, "log_level": 0, "reconnect.backoff.max.ms": 500}
        )

        def answers():
            assert self.process.poll() is None, (self.folder / "output").read_text()
            with suppress(KafkaException):
                return self.port in {broker.port for broker in admin.list_topics(timeout=1).brokers.values()}

        eventually(answers, "the broker", 240)
        return self

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def close(self):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()


@contextmanager
def cluster_of(size):
    """Yields that many brokers, which replicate each other."""
    controllers = ["--controllers", *(f"127.0.0.1:{free_port()}" for _ in range(size))]
    with ExitStack() as stack:
        brokers = [Broker(arguments=[f"--node={n + 1}", *controllers]) for n in range(size)]
        for each in brokers:
            stack.callback(each.launch().close)
        yield [each.ready() for each in brokers]


def addresses(brokers):
    return ",".join(each.address for each in brokers)


@cache
def shared_broker():
    """The one broker of a test run, started on first use."""
    need_program("java")
    need_program("mvn")
    started = Broker().__enter__()
    atexit.register(started.close)
    return started


def fresh_topics(address, **settings):
    """Settings, as keyword arguments, that name topics which nothing has used."""
    return {"kafka": address, "kafka_prefix": f"test-{uuid4().hex[:12]}", "partitions": 2, **settings}


def as_environment(settings):
    return {f"KEEPWORTH_{name.upper()}": str(value) for name, value in settings.items()}


@pytest.fixture
def broker():
    return shared_broker()


@pytest.fixture
def kafka():
    return fresh_topics(shared_broker().address)
