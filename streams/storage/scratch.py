"""Folders that hold users' text for a while. No erasure looks into them, so none may outlast its process."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

from keepworth.schemas.errors import ConflictError
from keepworth.streams.storage.files import folder_lock

TRASH, _SCRATCH = "trash", "scratch"
_PREFIX = "keepworth-scratch-"


@contextmanager
def scratch_folder(data: Path | None) -> Iterator[Path]:
    """It lies in the data folder. A node that has none uses the system's, and locks what it is using."""
    if data:
        (data / _SCRATCH).mkdir(exist_ok=True)
    else:
        remove_abandoned()
    with TemporaryDirectory(prefix=_PREFIX, dir=data and data / _SCRATCH) as name, folder_lock(Path(name)):
        (folder := Path(name, "files")).mkdir()
        yield folder


def scratch_in_use(data: Path) -> bool:
    return any((data / _SCRATCH).glob(f"{_PREFIX}*"))


def discard(folder: Path, data: Path) -> None:
    """Remove a folder so that a crash leaves all of it in place, or none."""
    if folder.is_symlink():  # Removing only the link would leave its text where no erasure reaches.
        raise ConflictError(
            f"{folder} must be replaced, but is a link; delete it and the folder that it leads to."
        )
    shutil.rmtree(data / TRASH, ignore_errors=True)
    if folder.exists():  # RocksDB may still be removing its own files, hence the ignored errors.
        shutil.rmtree(folder.rename(data / TRASH), ignore_errors=True)


def remove_leftovers(data: Path) -> None:
    """For a folder's new owner: whatever the last one was discarding or using when it was killed."""
    for path in [*data.glob(TRASH), *(data / _SCRATCH).glob(f"{_PREFIX}*")]:
        shutil.rmtree(path)


def remove_abandoned() -> None:
    """The same in the system's temporary folder. A process has its lock before it makes `files`."""
    for files in Path(gettempdir()).glob(f"{_PREFIX}*/files"):
        with suppress(OSError):  # A lock that is held raises `TimeoutError`.
            if files.parent.lstat().st_uid == os.getuid():
                with folder_lock(files.parent):
                    shutil.rmtree(files.parent)
