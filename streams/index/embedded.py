"""The embedded index: Qdrant Edge searches the vectors, and a RocksDB beside it holds every point's body.

Most points are counters with no vector, and most reads are by id. RocksDB does both several times faster.
"""

import os
import shutil
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import lru_cache
from hashlib import blake2b
from itertools import islice
from pathlib import Path

import msgspec

from keepworth.schemas.errors import DamagedError, UnavailableError
from keepworth.streams.index.base import Point
from keepworth.streams.index.edge.shard import Fingerprint, fingerprint
from keepworth.streams.index.edge.shard_set import ShardSet
from keepworth.streams.storage.damage import note_damage
from keepworth.streams.storage.disk_space import DiskFullError
from keepworth.streams.storage.rocksdb import RESTART_REMEDY, Write, reading
from keepworth.streams.storage.write_back import WriteBackRocks

BODIES = "bodies"
# A point has a fingerprint under this key for as long as the shards' files must hold it unchanged.
_FINGERPRINT = b"f"
_AUDITED_AT_ONCE, _MAX_RECOVERED_POINTS = 64, 12_000
_POINT, _BY_GROUP, _BY_BANK = b"p", b"s", b"b"
# Notes that the files may hold a bank's dropped or overwritten points: only bodies, or vectors too.
_STALE_BODIES, _STALE_VECTORS = b"x", b"y"
_ERASED_AT_ONCE = 2_000


class _Stored(msgspec.Struct, array_like=True, gc=False):
    """`in_shard` stays set once it is, since a crash can undo the shard's deletions."""

    epoch: int
    body: str
    version: int
    group: str
    bank: str
    in_shard: bool


_decode = msgspec.msgpack.Decoder(_Stored).decode
_decode_fingerprint = msgspec.msgpack.Decoder(Fingerprint).decode
_encode = msgspec.msgpack.Encoder().encode


class EdgeIndex:
    def __init__(self, path: Path) -> None:
        self._path, self._writing = path, threading.Lock()
        self._unsynced: dict[str, Fingerprint] = {}
        self._audited = b""
        with ExitStack() as stores:
            self._shards = stores.enter_context(closing(ShardSet(path)))
            self._rocks = stores.enter_context(closing(WriteBackRocks(path / BODIES)))
            self.close = stores.pop_all().close
        self.search = self._shards.search

    @staticmethod
    def create(path: Path, dimensions: int) -> None:
        """Build an empty index beside `path` and move it in, so that a crash leaves no half of one."""
        draft = path.with_suffix(".new")
        shutil.rmtree(draft, ignore_errors=True)
        ShardSet.create(draft, dimensions)
        draft.rename(path)

    def upsert(self, points: Sequence[Point]) -> None:
        keys = [_POINT + point.id.encode() for point in points]
        bodies: dict[bytes, bytes] = {}
        listings: list[Write] = []
        searchable: list[Point] = []
        withdrawn: dict[str, str] = {}
        replaced: dict[str, _Stored] = {}
        with self._writing:
            for point, key, value in zip(points, keys, self._rocks.get_many(keys), strict=True):
                if old := _decode(value) if value else None:
                    if old.version > point.version:
                        continue
                    replaced[point.id] = old
                in_shard = point.dense is not None or point.sparse is not None
                if in_shard:
                    searchable.append(point)
                elif in_shard := old is not None and old.in_shard:
                    withdrawn[point.id] = point.group
                new = _Stored(point.epoch, point.body, point.version, point.group, point.bank, in_shard)
                bodies[key] = _encode(new)
                if old is None or old.group != new.group:
                    listings += [(each, None) for each in _listings(point.id, old)] if old else []
                    listings += [(each, b"") for each in _listings(point.id, new)]
            bodies |= _stale_notes(replaced.values())
            fresh = self._not_in_shards(searchable, replaced)
            searchable = [point for point in searchable if point.id in fresh]
            if not (listings or searchable or withdrawn):  # As with most counters, only the bodies change.
                self._rocks.defer(bodies)
                return
            # First, so that an erasure and a scrub can find whatever the shards hold.
            changing = [*withdrawn, *(point.id for point in searchable if point.id in replaced)]
            self._rocks.write([*bodies.items(), *listings, *self._without_fingerprints(changing)])
            if searchable:
                self._shards.upsert(searchable)
                self._unsynced |= fresh
            if withdrawn:
                self._shards.delete(withdrawn)

    def delete(self, ids: Sequence[str], version: int | None = None) -> None:
        with self._writing:
            stored = self._stored(ids).items()
            self._remove({name: old for name, old in stored if version is None or old.version <= version})

    def erase(self, bank: str, epoch: int) -> None:
        listed = self._listed(_BY_BANK + _hashed(bank))
        while names := list(islice(listed, _ERASED_AT_ONCE)):
            with self._writing:
                self._remove({name: old for name, old in self._stored(names).items() if old.epoch < epoch})

    def scrub(self, banks: Collection[str]) -> None:
        """A note that is renewed meanwhile stays, for the next scrub. Earlier releases kept no notes."""
        keys = [kind + _hashed(bank) for bank in banks for kind in (_STALE_BODIES, _STALE_VECTORS)]
        with self._writing:
            notes = {key: note for key in keys if (note := self._rocks.get(key))}
        unnoted = self._shards.inherited
        if notes or unnoted:
            self._rocks.scrub()
            self._shards.scrub([bank for bank in banks if unnoted or _STALE_VECTORS + _hashed(bank) in notes])
            with self._writing:
                self._rocks.write((key, None) for key, note in notes.items() if self._rocks.get(key) == note)

    def sync(self) -> None:
        with self._writing:
            written = self._unsynced.copy()
        self._rocks.sync()
        self._shards.sync()
        with self._writing:
            if synced := {name: own for name, own in written.items() if self._unsynced.get(name) is own}:
                self._rocks.write((_FINGERPRINT + n.encode(), _encode(own)) for n, own in synced.items())
            for name in synced:
                del self._unsynced[name]

    def audit(self) -> None:
        """Check the next of the bodies, and the next of the vectors against their fingerprints."""
        self._rocks.audit()
        self._audit_vectors()

    def recover(self) -> None:
        """After a crash, when no seal vouches for the files. Most of a large index is left to the audit.

        The copy builds the filters' indexes anew, which fingerprints do not cover.
        """
        for _ in range(_MAX_RECOVERED_POINTS // _AUDITED_AT_ONCE):
            if not self._audit_vectors():
                break
        if self._shards.points <= _MAX_RECOVERED_POINTS and not self._shards.inherited:
            with suppress(DiskFullError):
                self._shards.scrub(self._shards.first_banks)

    def vectors(self, ids: Sequence[str]) -> dict[str, tuple[str, list[float]]]:
        return self._shards.vectors(_groups_in_shards(self._stored(ids)))

    def fetch(self, ids: Sequence[str]) -> dict[str, tuple[int, str]]:
        return {name: (stored.epoch, stored.body) for name, stored in self._stored(ids).items()}

    def scroll(self, group: str, limit: int, after: str | None = None) -> tuple[list[str], str | None]:
        names = list(islice(self._listed(_BY_GROUP + _hashed(group), after or ""), limit + 1))
        following = names.pop() if len(names) > limit else None
        return [stored.body for stored in self._stored(names).values() if stored.group == group], following

    def _stored(self, names: Sequence[str]) -> dict[str, _Stored]:
        values = self._rocks.get_many([_POINT + name.encode() for name in names])
        return {name: _decode(value) for name, value in zip(names, values, strict=True) if value}

    def _listed(self, prefix: bytes, start: str = "") -> Iterator[str]:
        return (key[len(prefix) :].decode() for key, _ in self._rocks.scan(prefix, prefix + start.encode()))

    def _audit_vectors(self) -> bool:
        """Returns whether there are more before it starts again."""
        with self._writing:
            rows = list(islice(self._rocks.scan(_FINGERPRINT, self._audited), _AUDITED_AT_ONCE))
            wanted = {key[1:].decode(): _decode_fingerprint(value) for key, value in rows}
            found: dict[str, Fingerprint] = {}
            with suppress(UnavailableError):
                found = self._shards.fingerprints(_groups_in_shards(self._stored(list(wanted))))
        if not all(name in found and own.matches(found[name]) for name, own in wanted.items()):
            note_damage(self._path)
            reason = "some of its vectors are missing or changed"
            raise DamagedError(f"{self._path} is damaged ({reason}). {RESTART_REMEDY}", reason)
        self._audited = rows[-1][0] + b"\0" if len(rows) == _AUDITED_AT_ONCE else b""
        return bool(self._audited)

    def _not_in_shards(self, points: Sequence[Point], known: Collection[str]) -> dict[str, Fingerprint]:
        """The fingerprints of the points that differ from the shards'. Often only a body has changed."""
        fresh = {point.id: fingerprint(point) for point in points}
        for name in [name for name in fresh if name in known]:
            stored = self._rocks.get(_FINGERPRINT + name.encode())
            old = self._unsynced.get(name) or (stored and _decode_fingerprint(stored))
            if old and old.matches(fresh[name]):
                del fresh[name]
        return fresh

    def _without_fingerprints(self, names: Collection[str]) -> list[Write]:
        """To be written before these points change in the shards."""
        for name in names:
            self._unsynced.pop(name, None)
        return [(_FINGERPRINT + name.encode(), None) for name in names]

    def _remove(self, doomed: dict[str, _Stored]) -> None:
        if in_shards := _groups_in_shards(doomed):
            self._rocks.write(self._without_fingerprints(in_shards))
            self._shards.delete(in_shards)
            self._shards.sync()  # Once the bodies are gone, nothing could find these vectors again.
        keys = (
            key for name, old in doomed.items() for key in (_POINT + name.encode(), *_listings(name, old))
        )
        self._rocks.write([*((key, None) for key in keys), *_stale_notes(doomed.values()).items()])


def stored_body(path: Path, name: str) -> str | None:
    """A point's body from an index that is not open, with no change to its files."""
    with reading(path / BODIES) as rocks:
        value = rocks and rocks.get(_POINT + name.encode())
    return _decode(value).body if value else None


def _groups_in_shards(points: dict[str, _Stored]) -> dict[str, str]:
    return {name: stored.group for name, stored in points.items() if stored.in_shard}


def _stale_notes(replaced: Iterable[_Stored]) -> dict[bytes, bytes]:
    """Each has a new value, by which a scrub tells that it was renewed."""
    notes = {(_STALE_VECTORS if old.in_shard else _STALE_BODIES, old.bank) for old in replaced}
    return dict.fromkeys((kind + _hashed(bank) for kind, bank in notes), os.urandom(8))


def _listings(name: str, stored: _Stored) -> tuple[bytes, bytes]:
    return _BY_GROUP + _hashed(stored.group) + name.encode(), _BY_BANK + _hashed(stored.bank) + name.encode()


@lru_cache(maxsize=4096)
def _hashed(name: str) -> bytes:
    return blake2b(name.encode(), digest_size=16).digest()
