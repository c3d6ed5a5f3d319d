"""Has a Qdrant server rewrite a collection's files, which hold deleted and overwritten points until then.

The server has no call for that, and vacuums only large segments with many deletions. But it rebuilds every
segment from its live points when the payloads' memory placement changes. And it drops the older files of
its write-ahead log once newer ones have filled. Reads and writes go on meanwhile.
"""

from collections.abc import Callable

from qdrant_client import QdrantClient, models

_MB = 1 << 20
# A file of the log grows past its capacity for a large write, which can leave this much of it free.
_MAX_SPARE_MB = 16


class FileRewrite:
    """It covers all that was deleted before it was made. Others that run at once, or break off, do no harm.

    `write` stores a text in place of the one before.
    """

    def __init__(self, client: QdrantClient, collection: str, write: Callable[[str], None]) -> None:
        self._client, self._collection = client, collection
        log = client.get_collection(collection).config.wal_config
        capacity, kept = (log.wal_capacity_mb, log.wal_retain_closed or 1) if log else (32, 1)
        for _ in range(max(capacity, _MAX_SPARE_MB) + kept * capacity + 1):
            write(" " * _MB)
        write("")
        work = self._work()
        # A segment that is being built has its optimization's id, and may have copied deleted points.
        self._old = _segments(work) | {str(each.uuid) for each in work.running}

    def advance(self) -> bool:
        """Call it every few seconds, until it returns True for finished."""
        work = self._work()
        if self._old.isdisjoint(_segments(work)):
            return True
        if not (work.running or work.queued):
            params = self._client.get_collection(self._collection).config.params
            memory = params.payload and params.payload.memory
            cold = memory == models.Memory.COLD if memory else params.on_disk_payload is not False
            other = models.PayloadStorageParams(memory=models.Memory.CACHED if cold else models.Memory.COLD)
            change = models.CollectionParamsDiff(payload=other)
            self._client.update_collection(self._collection, collection_params=change)
        return False

    def _work(self) -> models.OptimizationsResponse:
        return self._client.get_optimizations(self._collection, with_=["queued", "idle_segments"])


def _segments(work: models.OptimizationsResponse) -> set[str]:
    running = [segment for each in work.running for segment in each.segments]
    queued = [segment for each in work.queued or () for segment in each.segments]
    return {str(segment.uuid) for segment in (*running, *queued, *(work.idle_segments or ()))}
