"""The last few tasks that a memory served, packed into bytes so that its row stays cheap to change.

An entry is the task's id and then a trailer, so the log can be cut at its old end and read from its new one.
"""

from collections.abc import Iterator
from struct import Struct

from keepworth.schemas.stored.evidence import TaskOutcome

KEPT_BYTES = 144  # Three tasks named by UUID, and more with shorter ids.
_TRAILER = Struct("<fIH")


def entry(task: str, result: TaskOutcome) -> bytes:
    name = task.encode()
    return name + _TRAILER.pack(result.success, int(result.time) if result.time > 0 else 0, len(name))


def read(log: bytes) -> Iterator[tuple[str, float, int]]:
    """Each whole entry's task, success and Unix time, the newest first."""
    end = len(log) - _TRAILER.size
    while end >= 0:
        success, time, size = _TRAILER.unpack_from(log, end)
        if size > end:
            return
        yield log[end - size : end].decode(), round(success, 6), time
        end -= size + _TRAILER.size
