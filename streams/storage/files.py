"""Writing small files so that they survive a crash, locking a folder, and checksums of large files."""

import errno
import os
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock
from xxhash import xxh3_64

_BLOCK_BYTES = 64 << 10
_ZEROS = bytes(_BLOCK_BYTES)


def sync_path(path: Path) -> None:
    """Write a file or folder to the disk. Unlike Edge's flush, this lets other threads run."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_whole(path: Path, content: bytes, *, private: bool = False) -> None:
    """A crash leaves the old file or the new one."""
    draft = path.with_name(f"{path.name}.new")
    try:
        draft.touch(mode=0o600 if private else 0o666)
        draft.write_bytes(content)
        sync_path(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def folder_lock(folder: Path) -> FileLock:
    """Acquiring it raises `Timeout` at once if it is held."""
    return FileLock(folder / "lock", blocking=False, thread_local=False)


def checksum(path: Path) -> str:
    """Edge's files are mostly holes, which are not read. A copy that fills them in has the same checksum."""
    with path.open("rb", buffering=0) as file:
        total = xxh3_64(os.fstat(file.fileno()).st_size.to_bytes(8))
        for offset in _blocks_with_data(file.fileno()):
            block = os.pread(file.fileno(), _BLOCK_BYTES, offset)
            if not _ZEROS.startswith(block):
                total.update(offset.to_bytes(8))
                total.update(block)
    return total.hexdigest()


def _blocks_with_data(descriptor: int) -> Iterator[int]:
    offset = 0
    while True:
        try:
            offset = os.lseek(descriptor, offset, os.SEEK_DATA) // _BLOCK_BYTES * _BLOCK_BYTES
        except OSError as error:
            if error.errno == errno.ENXIO:  # There is no more data.
                return
            raise
        yield offset
        offset += _BLOCK_BYTES
