"""The data folder: one process owns it, and others find that process's server through it."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec
from filelock import Timeout
from msgspec import Struct

from keepworth.schemas.errors import ConflictError, InvalidError
from keepworth.streams.storage.damage import PARTS
from keepworth.streams.storage.disk_space import FOR_ROWS, require_room
from keepworth.streams.storage.files import folder_lock, sync_path, write_whole
from keepworth.streams.storage.format_check import is_stamped, require_stamp
from keepworth.streams.storage.scratch import TRASH, remove_leftovers

_UNFINISHED = "unfinished"


class Holder(Struct):
    """A server adds its address, and a token that only those who can read the folder know."""

    pid: int
    url: str | None = None
    token: str | None = None


@contextmanager
def own_folder(folder: Path) -> Iterator[None]:
    _require_ours(folder)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = folder_lock(folder).acquire()
    except Timeout:
        holder = holder_of(folder)
        who = "This process" if holder and holder.pid == os.getpid() else f"Process {holder and holder.pid}"
        raise ConflictError(
            f"{who} already holds {folder}; close it there, or run `keepworth serve` to share the folder."
        ) from None
    except OSError as error:
        raise InvalidError(f"{folder} cannot be the data folder: {error.strerror}.") from None
    with lock:
        remove_leftovers(folder)
        require_room(folder, FOR_ROWS, "opening the store")
        require_stamp(folder, {})
        announce(folder, Holder(os.getpid()))
        try:
            yield
        finally:
            (folder / "holder.json").unlink(missing_ok=True)


@contextmanager
def kept_closed(folder: Path) -> Iterator[None]:
    """Keep any owner out while the folder is read. Unlike `own_folder`, this writes nothing."""
    with ExitStack() as held:
        with suppress(FileNotFoundError):
            try:
                fcntl.flock(held.enter_context((folder / "lock").open("rb")), fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                raise ConflictError(f"Another process holds {folder}; try again when it is closed.") from None
        yield


def announce(folder: Path, holder: Holder) -> None:
    write_whole(folder / "holder.json", msgspec.json.encode(holder), private=True)


def holder_of(folder: Path) -> Holder | None:
    """The live owner, if any. A killed one leaves its note behind, but not its lock."""
    try:
        holder = msgspec.json.decode((folder / "holder.json").read_bytes(), type=Holder)
        with kept_closed(folder):
            return None
    except ConflictError:
        return holder
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None


@contextmanager
def whole_or_refused(folder: Path) -> Iterator[None]:
    """While an empty folder is being filled. If that fails or is killed, the folder will not open."""
    write_whole(folder / _UNFINISHED, b"")
    sync_path(folder)
    yield
    (folder / _UNFINISHED).unlink()
    sync_path(folder)


def unfinished(folder: Path) -> Path | None:
    """The file that marks a folder as partly filled."""
    return folder / _UNFINISHED if (folder / _UNFINISHED).is_file() and holds_store(folder) else None


def holds_store(folder: Path) -> bool:
    """A journal that was copied on its own is a whole store too."""
    return is_stamped(folder) or is_stamped(folder / "journal")


def _require_ours(folder: Path) -> None:
    """A rebuild deletes folders of these names, so someone else's must never be taken for ours."""
    taken = [name for name in (*PARTS, TRASH, _UNFINISHED) if (folder / name).exists()]
    if taken and not holds_store(folder):
        raise InvalidError(
            f"{folder} is not a Keepworth folder, and its `{taken[0]}` is in the way; choose another."
        )
