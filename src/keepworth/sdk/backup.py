"""Backups. The journal is the whole truth, so a backup is a gzipped export with a header."""

import gzip
import os
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from hashlib import file_digest
from pathlib import Path
from tempfile import mkstemp

import msgspec

from keepworth.calls.journal import Export, GetRestore, MarkRestore
from keepworth.processors.intake.admit import UNREADABLE, parse
from keepworth.schemas.api.status import Receipt
from keepworth.schemas.errors import ConflictError, InvalidError
from keepworth.schemas.events import FORMAT, Event, decode_event
from keepworth.schemas.stored.restores import UNFINISHED
from keepworth.sdk.client import Keepworth
from keepworth.sdk.encoding import batches, send_in_batches
from keepworth.sdk.transport import Local
from keepworth.streams.storage.data_folder import whole_or_refused
from keepworth.streams.storage.files import sync_path


class _Header(msgspec.Struct):
    keepworth_backup: int


def back_up(kw: Keepworth, path: Path) -> int:
    """Write every event acknowledged so far, while the store runs. The file appears whole or not at all."""
    _require_unused(path)
    if UNFINISHED in kw.status().problems:
        raise ConflictError(UNFINISHED)
    count = 0
    descriptor, draft = mkstemp(dir=path.parent, prefix=f"{path.name}.", suffix=".partial")
    try:
        with os.fdopen(descriptor, "wb") as file, gzip.GzipFile("", "wb", 3, file) as packed:
            packed.write(msgspec.json.encode(_Header(FORMAT)) + b"\n")
            for batch in batches(kw.call(Export())):
                packed.write(b"\n".join([*batch, b""]))
                count += len(batch)
        sync_path(Path(draft))
        _require_unused(path)  # A hard link would check this, but many network mounts have none.
        Path(draft).rename(path)
    finally:
        Path(draft).unlink(missing_ok=True)
    sync_path(path.parent)
    return count


def restore(kw: Keepworth, path: Path) -> Receipt:
    """Load a backup into an empty store. A file that would not load whole is refused before any of it is.

    If this is cut short, a folder refuses to open. Any other store refuses reads until a second try ends.
    """
    in_folder = isinstance(kw.transport, Local) and not kw.settings.kafka
    # An unfinished folder is later emptied, so there every tenant counts.
    exported = kw.transport.call(Export(), None if in_folder else kw.settings.tenant)
    held = Counter(_identity(decode_event(line)) for line in exported)
    with path.open("rb") as file:
        backup = file_digest(file, "sha256").hexdigest()
    _require_loadable(path, held, resumed=kw.call(GetRestore()).backup == backup)
    with whole_or_refused(kw.settings.data) if in_folder else _marked(kw, backup):
        return send_in_batches(
            _unsent(path, held), lambda batch: kw.transport.send(batch, kw.settings.tenant)
        )


def _require_unused(path: Path) -> None:
    if path.exists():
        raise ConflictError(f"{path} already exists; choose a new name for the backup.")


@contextmanager
def _marked(kw: Keepworth, backup: str) -> Iterator[None]:
    """The mark stays if the restore fails or is killed."""
    kw.call(MarkRestore(backup=backup))
    yield
    kw.call(MarkRestore())


def _require_loadable(path: Path, held: Counter[int], *, resumed: bool) -> None:
    """One refused event would take later ones with it, such as the rounds that follow a turn.

    A store whose restore is `resumed` may have taken other writes meanwhile.
    """
    now, foreign, number, problem = datetime.now(UTC), held.copy(), 0, None
    for number, line in enumerate(_lines(path), 1):  # To the end, where gzip's checksum is.
        try:
            if (identity := _identity(parse(line, now))) in foreign:
                foreign[identity] -= 1
        except UNREADABLE as error:
            problem = problem or f"Event {number:,} of {path} would be refused ({error}); none was loaded."
    if held and not resumed and (+foreign or held.total() == number):
        raise ConflictError("The store is not empty; restore into a new folder with --data.")
    if problem:
        raise InvalidError(problem)


def _unsent(path: Path, held: Counter[int]) -> Iterator[bytes]:
    for line in _lines(path):
        if held and held[identity := _identity(decode_event(line))] > 0:
            held[identity] -= 1
        else:
            yield line


def _identity(event: Event) -> int:
    return hash((type(event), event.key, event.id, event.time))


def _lines(path: Path) -> Iterator[bytes]:
    try:
        with gzip.open(path) as packed:
            if msgspec.json.decode(packed.readline(100), type=_Header).keepworth_backup > FORMAT:
                raise ConflictError(f"{path} was written by a newer Keepworth; upgrade this one to read it.")
            yield from (line.rstrip(b"\n") for line in packed)
    except (gzip.BadGzipFile, EOFError, zlib.error, msgspec.DecodeError) as error:
        raise InvalidError(f"{path} is not a whole Keepworth backup ({error}).") from None
