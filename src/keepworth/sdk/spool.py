"""Turns that `wrap_openai` could not deliver. They wait on the caller's disk, and are sent when they can be.

Text is written only after a send has failed or run late, redacted, and where only this user can read it.
A file holds one call's turns, which have ids, so sending it twice or from two processes counts them once.
"""

import atexit
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from hashlib import blake2b
from pathlib import Path
from typing import Any
from uuid import uuid4
from weakref import WeakSet

import msgspec

from keepworth.calls.deletion import CheckErasure
from keepworth.processors.intake.redact import redact, redact_metadata
from keepworth.schemas import limits
from keepworth.schemas.bank_keys import DEFAULT_TENANT
from keepworth.schemas.errors import KeepworthError, UnavailableError
from keepworth.schemas.settings import Settings
from keepworth.sdk.encoding import batches, encode, encoded
from keepworth.sdk.transport import Transport
from keepworth.streams.failures import describe, log
from keepworth.streams.storage.files import write_whole

RETRY_S, CLOSE_WAIT_S = 2.0, 2.0
_RECOUNT_S, _FILES_AT_ONCE, _BLOCK_BYTES = 5.0, 200, 4096
Turns = list[dict[str, Any]]


class _Stored(msgspec.Struct):
    tenant: str | None
    bank: str
    turns: Turns


@dataclass
class Parcel:
    """One call's turns, as events."""

    tenant: str | None
    bank: str
    turns: Turns
    sent: bool = False
    serial: str = field(default_factory=lambda: f"{time.time_ns():020}{uuid4().hex[:8]}")

    @property
    def name(self) -> str:
        return f"{self.serial}-{_address(self.tenant, self.bank)}.json"


class Spool:
    """One for each connection. Safe to share between threads."""

    def __init__(self, transport: Transport, settings: Settings) -> None:
        self.folder = spool_folder(settings)
        self._transport = transport
        self._waiting: set[str] = set()  # The addresses of the banks that have files.
        self._bytes, self._counted_at = 0, -_RECOUNT_S
        self._reset()
        _spools.add(self)

    def holds(self, parcel: Parcel) -> bool:
        """Whether earlier turns of its bank are waiting, which it must not overtake."""
        return _address(parcel.tenant, parcel.bank) in self._waiting

    def deliver(self, parcel: Parcel) -> bool:
        """Send it now. It may be kept meanwhile, if that takes too long."""
        self._in_flight.add(parcel.name)
        try:
            self._send(parcel.tenant, parcel.turns)
            parcel.sent = True
            _remove(self.folder / parcel.name)
        finally:
            self._in_flight.discard(parcel.name)
        return True

    def keep(self, parcel: Parcel) -> None:
        """It never raises, since the agent must go on."""
        try:
            self._write(parcel)
        except (OSError, ValueError, UnavailableError) as error:
            log.error("%d turns are lost, as %s cannot keep them: %s", len(parcel.turns), self.folder, error)
            return
        if parcel.sent:
            _remove(self.folder / parcel.name)
        self._waiting.add(_address(parcel.tenant, parcel.bank))
        self._start()

    def resume(self) -> None:
        """Start sending what an earlier process left."""
        _remove_expired(self.folder.parent)
        if waiting := self._files():
            self._waiting.update(waiting)
            self._start()

    def send_waiting(self) -> None:
        """One bank's refusal does not hold up another's turns, but an outage ends the attempt."""
        refusal = None
        with self._sending:
            files = self._files()
            for address in self._waiting.copy() | files.keys():
                try:
                    if self._send_files(files.get(address, [])):
                        self._waiting.discard(address)
                except UnavailableError:
                    raise
                except KeepworthError as error:
                    refusal = error
        if refusal:
            raise refusal

    @contextmanager
    def deleting(
        self, tenant: str | None, bank: str, is_deleted: Callable[[dict[str, Any]], bool]
    ) -> Iterator[None]:
        """Around a deletion. Waiting turns are sent first, for it to reach, or else deleted here."""
        address = _address(tenant, bank)
        if address not in self._files():
            yield
            return
        with self._sending:
            with suppress(KeepworthError):
                self._send_files(self._files().get(address, []))
            yield
            for path in self._files().get(address, []):
                if (stored := _read(path)) and any(map(is_deleted, stored.turns)):
                    _remove(path)

    def close(self) -> None:
        """An attempt that is under way gets a moment to end, or a short script might never send anything."""
        atexit.unregister(self.close)
        self._closing.set()
        if sender := self._sender:
            sender.join(CLOSE_WAIT_S)

    def _reset(self) -> None:
        self._in_flight: set[str] = set()
        self._sending, self._starting = threading.Lock(), threading.Lock()
        self._closing = threading.Event()
        self._sender: threading.Thread | None = None

    def _write(self, parcel: Parcel) -> None:
        content = encode(_Stored(parcel.tenant, parcel.bank, list(map(_redacted, parcel.turns))))
        for folder in (self.folder.parent, self.folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _is_private(self.folder):
            raise UnavailableError("other users can reach it")
        if time.monotonic() - self._counted_at >= _RECOUNT_S:
            self._bytes, self._counted_at = _size_of(self.folder), time.monotonic()
        if self._bytes + len(content) > limits.SPOOL_BYTES:
            raise UnavailableError(f"it is full, at {limits.SPOOL_BYTES:,} bytes")
        write_whole(self.folder / parcel.name, content, private=True)
        self._bytes += max(len(content), _BLOCK_BYTES)

    def _start(self) -> None:
        with self._starting:
            if self._sender is None and not self._closing.is_set():
                self._sender = threading.Thread(target=self._retry, name="keepworth-spool", daemon=True)
                self._sender.start()
                atexit.register(self.close)

    def _retry(self) -> None:
        reported = None
        while True:
            try:
                self.send_waiting()
            except Exception as error:
                if (problem := describe(error)) != reported and not self._closing.is_set():
                    log.warning("Turns wait in %s, and will be sent later: %s", self.folder, problem)
                reported = problem
            with self._starting:
                files = self._files()
                self._waiting = set(files)
                if not files:
                    self._sender = None
                    atexit.unregister(self.close)
                    return
            if self._closing.wait(RETRY_S + sum(map(len, files.values())) / 1_000):  # Listing takes time.
                return
            _remove_expired(self.folder.parent)

    def _files(self) -> dict[str, list[Path]]:
        """By their bank's address, oldest first. Another user could have put anything in an open folder."""
        files: dict[str, list[Path]] = {}
        with suppress(OSError):
            for path in sorted(self.folder.glob("*-*.json")) if _is_private(self.folder) else ():
                files.setdefault(path.stem.rpartition("-")[2], []).append(path)
        return files

    def _send_files(self, paths: list[Path]) -> bool:
        """One bank's. False if they must wait for a first try that has not ended."""
        if any(path.name in self._in_flight for path in paths):
            return False
        for start in range(0, len(paths), _FILES_AT_ONCE):
            some = paths[start : start + _FILES_AT_ONCE]
            if stored := list(filter(None, map(_read, some))):
                tenant, turns = stored[0].tenant, [turn for each in stored for turn in each.turns]
                erased_at = self._transport.call(CheckErasure(bank=stored[0].bank), tenant).erased_at
                self._send(tenant, [turn for turn in turns if not (erased_at and said_at(turn) <= erased_at)])
            for path in some:
                _remove(path)
        return True

    def _send(self, tenant: str | None, turns: Turns) -> None:
        for batch in batches(encoded(turns)):
            if refusals := self._transport.send(batch, tenant).refusals:
                log.warning("Keepworth refused a turn: %s", refusals[0].reason)


def spool_folder(settings: Settings) -> Path:
    """Each store and API key has its own, so that turns never go to another store or tenant."""
    if not (settings.url or settings.kafka):
        return (
            settings.spool / _hashed(settings.data) if settings.spool else settings.data / "spool" / "turns"
        )
    state = Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"))  # noqa: PTH111
    key = settings.api_key and settings.api_key.get_secret_value()
    store = (settings.url.rstrip("/"), key) if settings.url else (settings.kafka, settings.kafka_prefix)
    return (settings.spool or state / "keepworth" / "spool") / _hashed(*store)


def said_at(turn: dict[str, Any]) -> datetime:
    return datetime.fromisoformat(turn["time"])


def _redacted(turn: dict[str, Any]) -> dict[str, Any]:
    metadata = {"metadata": redact_metadata(turn["metadata"])} if turn.get("metadata") else {}
    return turn | metadata | {"text": redact(turn["text"].encode(errors="replace").decode())}


def _read(path: Path) -> _Stored | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=_Stored)
    except FileNotFoundError:  # Another process has sent it.
        return None
    except ValueError:
        log.error("%s is damaged, so its turns are lost.", path)
        return None


def _remove_expired(root: Path) -> None:
    """In every store's folder, since nothing else would reach those of a server or key that is no more."""
    oldest = f"{time.time_ns() - limits.SPOOL_DAYS * 86_400 * 10**9:020}"
    with suppress(OSError):
        expired = [path for path in root.glob(f"*/{'[0-9]' * 20}*-*.json*") if path.name < oldest]
        for path in expired:
            _remove(path)
        if expired:
            log.error("The turns of %d calls waited too long in %s, and are lost.", len(expired), root)


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def _size_of(folder: Path) -> int:
    total = 0
    for entry in os.scandir(folder):
        with suppress(FileNotFoundError):
            total += max(entry.stat().st_size, _BLOCK_BYTES)
    return total


def _is_private(folder: Path) -> bool:
    found = folder.lstat()
    return found.st_uid == os.getuid() and not found.st_mode & 0o077


def _address(tenant: str | None, bank: str) -> str:
    return _hashed(tenant or DEFAULT_TENANT, bank)


def _hashed(*parts: object) -> str:
    return blake2b(ascii(list(map(str, parts))).encode(), digest_size=12).hexdigest()


def _after_fork() -> None:
    for spool in _spools:
        spool._reset()


_spools: WeakSet[Spool] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
