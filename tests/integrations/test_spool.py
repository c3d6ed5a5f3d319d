"""The turns of `wrap_openai` outlast an outage and the process."""

import asyncio
import threading
import time

import pytest

import keepworth
from keepworth.schemas import limits
from keepworth.schemas.errors import UnavailableError
from keepworth.schemas.settings import load_settings
from keepworth.sdk import circuit_breaker, spool
from keepworth.sdk.client import Keepworth
from tests.integrations.test_openai import EXCHANGE, Model, ask, said, wrap


class Link:
    """The way to a real store, as over a network: `gate` may hold a request up, or fail it."""

    def __init__(self, store):
        self._transport, self.gate = store.transport, down

    def call(self, *args):
        self.gate()
        return self._transport.call(*args)

    def send(self, *args):
        self.gate()
        return self._transport.send(*args)

    def close(self):
        pass


def down():
    raise UnavailableError("No answer.")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with keepworth.connect(tmp_path_factory.mktemp("memory")) as kw:
        yield kw


@pytest.fixture
def remote(store, tmp_path, monkeypatch):
    """Connects through a `Link`, as a new process would."""
    monkeypatch.setattr(spool, "RETRY_S", 0.01)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    opened = []

    def connect(gate=down, **settings):
        link = Link(store)
        link.gate = gate
        monkeypatch.setattr("keepworth.sdk.client.open_transport", lambda _: link)
        opened.append(keepworth.connect("http://127.0.0.1:1", **settings))
        return opened[-1]

    yield connect
    for kw in opened:
        kw.close()


@pytest.fixture
def name(request):
    return request.node.name


def up():
    pass


def files(kw):
    return list(kw.spool.folder.glob("*"))


def await_empty(kw):
    deadline = time.monotonic() + 60
    while files(kw) and time.monotonic() < deadline:
        time.sleep(0.01)


@pytest.mark.parametrize("asynchronous", [False, True])
def test_turns_are_sent_in_order_when_the_outage_ends(store, remote, name, asynchronous):
    kw, asked = remote(), [{"role": "user", "content": f"Question {n}?"} for n in range(3)]
    for question in asked:
        reply = ask(wrap(Model().client(asynchronous), kw.bank(name)), question)
        assert asyncio.run(reply) if asynchronous else reply
    assert len(files(kw)) == 3
    kw.transport.gate = up
    await_empty(kw)
    assert said(store.bank(name)) == [turn for q in asked for turn in (("user", q["content"]), EXCHANGE[1])]


def test_the_next_process_sends_them_but_not_with_another_key(store, remote, name):
    with remote(api_key="one") as kw:
        ask(wrap(Model().client(), kw.tenant("acme").bank(name)))
    remote(up, api_key="two").flush()
    assert len(files(kw)) == 1
    await_empty(remote(up, api_key="one"))
    assert (said(store.tenant("acme").bank(name)), said(store.bank(name))) == (EXCHANGE, [])


def test_a_send_that_is_only_late_is_kept_meanwhile_and_not_repeated(store, remote, name, monkeypatch):
    monkeypatch.setattr(circuit_breaker, "OPEN_S", 0)
    let_go = threading.Event()
    kw = remote(let_go.wait)
    ask(wrap(Model().client(), kw.bank(name), timeout_s=0.05))
    assert len(files(kw)) == 1
    let_go.set()
    await_empty(kw)
    kw.flush()
    assert said(store.bank(name)) == EXCHANGE


def test_text_reaches_the_disk_only_in_an_outage_redacted_and_private(remote, name):
    kw = remote(up)
    ask(wrap(Model().client(), kw.bank(name)))
    assert not kw.spool.folder.exists()
    kw.transport.gate = down
    ask(wrap(Model().client(), kw.bank(name)), {"role": "user", "content": "My password is Gx7!kkq29z"})
    (file,) = files(kw)
    assert "password is [redacted]" in file.read_text() and name not in str(file.name)
    assert [path.stat().st_mode & 0o777 for path in (file, file.parent)] == [0o600, 0o700]


def test_an_erasure_by_anyone_keeps_waiting_turns_out(store, remote, name):
    kw = remote()
    ask(wrap(Model().client(), kw.bank(name)))
    store.bank(name).erase()
    kw.transport.gate = up
    kw.flush()
    assert (said(store.bank(name)), files(kw)) == ([], [])


def test_a_deletion_reaches_turns_that_cannot_be_sent(store, name, tmp_path, monkeypatch):
    store.bank(name).add("Hello.", conversation="a")
    kw = Keepworth(store.transport, load_settings(spool=tmp_path))
    with monkeypatch.context() as full_disk:
        full_disk.setattr(store.transport, "send", lambda *_: down())
        for conversation in "ab":
            ask(wrap(Model().client(), kw.bank(name), conversation=conversation))
        kw.bank(name).delete(conversation="a")
        assert ['"conversation":"b"' in file.read_text() for file in files(kw)] == [True]
        kw.bank(name).erase()
        assert files(kw) == []
    kw.spool.close()


def test_the_spool_is_bounded_in_size_and_age_and_says_what_it_loses(remote, name, monkeypatch, caplog):
    monkeypatch.setattr(limits, "SPOOL_BYTES", 6_000)
    with remote() as kw:
        for _ in range(3):
            ask(wrap(Model().client(), kw.bank(name)))
    assert len(files(kw)) == 2 and "it is full" in caplog.text
    monkeypatch.setattr(limits, "SPOOL_DAYS", 0)
    remote(api_key="another")
    assert files(kw) == [] and "2 calls waited too long" in caplog.text
