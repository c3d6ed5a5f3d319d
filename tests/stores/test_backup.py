"""A restore gives the same store, or none."""

import gzip
import json

import pytest

import keepworth
from keepworth.schemas import limits
from keepworth.schemas.errors import ConflictError, InvalidError
from keepworth.sdk import encoding
from keepworth.sdk.backup import back_up, restore
from keepworth.streams.hosts.repair import discard_unfinished
from tests.support.processes import serving


@pytest.fixture
def backup(closed, tmp_path):
    with keepworth.connect(closed) as kw:
        back_up(kw, tmp_path / "backup.gz")
    return tmp_path / "backup.gz"


def test_an_event_at_the_size_limit_comes_back_from_a_backup_and_an_export(kw, tmp_path):
    event = {"type": "outcome", "bank": "a", "task": "t", "success": 1, "response": ""}
    event["response"] = "x" * (limits.EVENT_BYTES - len(json.dumps(event)))
    lines = [json.dumps(event).encode(), json.dumps(event).encode() + b" "]
    receipt = kw.transport.send(lines, None)
    assert (receipt.accepted, receipt.refused) == (1, 1)
    back_up(kw, tmp_path / "backup.gz")
    with keepworth.connect(tmp_path / "new") as new:
        assert restore(new, tmp_path / "backup.gz").refused == 0
        assert new.send(kw.export()).refused == 0
        assert (new.flush().digest, new.status().outcomes) == (kw.flush().digest, 1)


def test_a_backup_needs_no_hard_links_and_overwrites_nothing(kw, tmp_path, monkeypatch):
    def unsupported(*_):
        raise PermissionError

    monkeypatch.setattr("os.link", unsupported)
    kw.bank("a").outcome("t", True)
    assert back_up(kw, tmp_path / "backup.gz") == 1
    with pytest.raises(ConflictError, match="already exists"):
        back_up(kw, tmp_path / "backup.gz")
    assert [(path.name, path.stat().st_mode & 0o777) for path in tmp_path.glob("b*")] == [
        ("backup.gz", 0o600)
    ]


def test_a_backup_with_an_event_that_would_be_refused_loads_nothing(backup, kw):
    backup.write_bytes(gzip.compress(gzip.decompress(backup.read_bytes()) + b'{"type":"turn"}\n'))
    with pytest.raises(InvalidError, match="none was loaded"):
        restore(kw, backup)
    assert list(kw.export()) == []


def test_another_tenants_events_make_a_folder_not_empty(backup, kw):
    kw.bank("a").outcome("t", True)
    with pytest.raises(ConflictError, match="not empty"):
        restore(kw.tenant("acme"), backup)


def cut_short(kw, backup):
    send = kw.transport.send

    def send_and_die(*args):
        send(*args)
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(encoding, "BATCH_EVENTS", 10)
        patch.setattr(kw.transport, "send", send_and_die)
        restore(kw, backup)


def test_a_folder_whose_restore_was_cut_short_opens_only_after_another(backup, tmp_path, expected):
    with keepworth.connect(tmp_path / "new", passive=True) as kw:
        cut_short(kw, backup)
    with pytest.raises(ConflictError, match="did not finish"):
        keepworth.connect(tmp_path / "new")
    discard_unfinished(tmp_path / "new")
    with keepworth.connect(tmp_path / "new") as kw:
        restore(kw, backup)
    with keepworth.connect(tmp_path / "new") as kw:
        assert kw.flush().digest == expected["digest"]


def test_a_store_that_stays_open_takes_the_rest_of_its_backup(backup, tmp_path, expected):
    with keepworth.connect(tmp_path / "new") as kw:
        cut_short(kw, backup)
        restore(kw, backup)
        assert kw.flush().digest == expected["digest"]
        assert [event["id"] for event in kw.export()] == expected["export"]
    keepworth.connect(tmp_path / "new").close()


def test_a_server_whose_restore_was_cut_short_serves_nothing_until_another(backup, tmp_path, expected):
    with serving(tmp_path / "new") as server, keepworth.connect(server.url) as kw:
        assert kw.bank("a").recall("anything").hits == []
        cut_short(kw, backup)
        for reader in (kw, kw.tenant("another")):
            with pytest.raises(ConflictError, match="restore has not finished"):
                reader.bank("a").recall("anything")
            assert "restore has not finished" in "".join(reader.status().problems)
        with pytest.raises(ConflictError, match="restore has not finished"):
            back_up(kw, tmp_path / "partial.gz")
        kw.bank("meanwhile").outcome("t", True)
        restore(kw, backup)
        assert (kw.flush().digest, kw.status().problems) == (expected["digest"], [])
        assert [e["id"] for e in kw.export() if e.get("bank") != "meanwhile"] == expected["export"]
        kw.bank("a").recall("anything")
        with pytest.raises(ConflictError, match="not empty"):
            restore(kw, backup)
