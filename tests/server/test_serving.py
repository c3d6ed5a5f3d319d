"""Servers in this process, where a test can make the store fail."""

import socket

import httpx
import pytest

import keepworth
from keepworth.schemas.errors import UnavailableError
from keepworth.schemas.events import Turn
from keepworth.schemas.settings import load_settings
from keepworth.server.probes import probes
from keepworth.server.run import sharing
from keepworth.streams.storage.data_folder import holder_of


@pytest.mark.parametrize(
    ("events", "error", "sentence"),
    [
        (0, UnavailableError("The journal is down."), "journal is down"),
        (1500, KeyError("quince"), "No answer"),
    ],
    ids=["at once", "midway"],
)
def test_a_failed_export_is_an_error_and_logs_no_user_text(kw, monkeypatch, capfd, events, error, sentence):
    def failing(*_):
        yield from [Turn(bank="a", text="Hi.")] * events
        raise error

    monkeypatch.setattr("keepworth.calls.journal.read_events", failing)
    with (
        sharing(kw.transport.host),
        keepworth.connect(kw.settings.data) as remote,
        pytest.raises(UnavailableError, match=sentence),
    ):
        list(remote.export())
    assert "quince" not in capfd.readouterr().err


def test_a_key_from_a_file_may_end_in_a_newline(kw):
    with sharing(kw.transport.host):
        holder = holder_of(kw.settings.data)
        with keepworth.connect(holder.url, api_key=f"{holder.token}\n") as remote:
            assert remote.status().banks == 0


def test_a_worker_listens_on_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("needs IPv6")
    with probes(load_settings(host="::1", port=0), lambda: None) as url:
        assert httpx.get(f"{url}/readyz", trust_env=False).json() == {"status": "ready"}
