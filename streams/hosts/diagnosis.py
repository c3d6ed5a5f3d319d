"""Checks of what a node would use, made without starting one. None writes to a store or a server."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from keepworth.schemas.settings import Settings, fold_fingerprint
from keepworth.streams.failures import describe
from keepworth.streams.hosts.factory import require_one_mode
from keepworth.streams.hosts.folder_check import examine
from keepworth.streams.index.embedded import stored_body
from keepworth.streams.index.stamp import STAMP_POINT
from keepworth.streams.models.chat import ChatClient
from keepworth.streams.models.embedder import open_embedder
from keepworth.streams.models.onnx import OnnxModel
from keepworth.streams.storage import disk_space
from keepworth.streams.storage.damage import Seal
from keepworth.streams.storage.data_folder import Holder, holds_store, kept_closed
from keepworth.streams.storage.format_check import read_stamp, require_same

Level = Literal["ok", "warning", "failed"]
Verdicts = Iterator[tuple[Level, str]]
_SAMPLE = "I live in Ghent."
_QUESTION = 'Reply with the JSON object {"ok": true}.'
_SCHEMA = {
    "type": "object",
    "properties": {"ok": {"type": "boolean"}},
    "required": ["ok"],
    "additionalProperties": False,
}


class Finding(Struct):
    """A message that is not `ok` says what to do."""

    level: Level
    subject: str
    message: str


def diagnose(settings: Settings, holder: Holder | None) -> Iterator[Finding]:
    if not settings.qdrant or holds_store(settings.data):
        yield from checked("store", _store(settings, holder))
        yield from checked("disk", _disk(settings.data))
    yield from checked("embedder", _embedder(settings))
    if settings.reranker:
        yield from checked("reranker", _reranker(settings.reranker))
    yield from checked("model", _model(settings))
    if settings.kafka:
        yield from checked("kafka", _kafka(settings))
    if settings.qdrant:
        yield from checked("qdrant", _qdrant(settings))


def checked(subject: str, verdicts: Verdicts) -> Iterator[Finding]:
    """A check that raises has failed, and the others still run."""
    try:
        for level, message in verdicts:
            yield Finding(level, subject, message)
    except Exception as error:
        yield Finding("failed", subject, describe(error))


def _store(settings: Settings, holder: Holder | None) -> Verdicts:
    data = settings.data
    if not holds_store(data):
        yield "warning", f"There is no store in {data} yet. If you have one, name its folder with --data."
        return
    if holder:
        yield "warning", f"Process {holder.pid} has {data} open and audits it. Stop it for a full check."
        return
    with kept_closed(data):
        read_stamp(data)
        require_one_mode(settings, uses_folder=not settings.qdrant)
        seal = Seal(data)
        damaged = examine(data, seal, embedded=not settings.kafka, thorough=True)
        for folder, reason in damaged.items():
            yield (
                "failed",
                f"{folder} is damaged ({reason}). Open the store, and it is rebuilt from the journal.",
            )
        if data / "index" not in damaged:
            _require_built_alike(stored_body(data / "index", STAMP_POINT), settings)
    if not damaged:
        yield "ok", f"The stores in {data} are whole, and agree with each other and with the settings."
    if not seal.present:
        yield "warning", "It was not closed in order. Open it, and its vectors are checked too."
    if data.stat().st_mode & 0o077:
        yield "warning", f"Other users can look into it; run `chmod 700 {data}`."


def _require_built_alike(stamp: str | None, settings: Settings) -> None:
    stored: dict[str, Any] = msgspec.json.decode(stamp or "{}")
    require_same("The index", stored, {"embedder": settings.embedder} | fold_fingerprint(settings))


def _disk(data: Path) -> Verdicts:
    existing = next(path for path in (data, *data.parents) if path.exists())
    disk_space.require_room(existing, disk_space.FOR_EVENTS, "a write")
    free = disk_space.free_bytes(existing)
    needed = disk_space.FOR_EVENTS + max(map(disk_space.used_bytes, data.glob("index/vectors*")), default=0)
    if free < needed:
        yield "warning", f"{free >> 20:,} MB are free, and an erasure needs {needed >> 20:,} MB; free some."
    else:
        yield "ok", f"{free >> 20:,} MB are free."


def _embedder(settings: Settings) -> Verdicts:
    dimensions = open_embedder(settings).embed([_SAMPLE]).shape[1]
    yield "ok", f"{settings.embedder} gives vectors of {dimensions} dimensions."


def _reranker(name: str) -> Verdicts:
    OnnxModel(name).run([(_SAMPLE, _SAMPLE)])
    yield "ok", f"{name} loads and scores."


def _model(settings: Settings) -> Verdicts:
    if not settings.llm_url:
        yield "ok", "None is set, so the built-in policy writes the memories."
        return
    with closing(ChatClient.for_policy(settings.llm_url, settings)) as client:
        question = [{"role": "user", "content": _QUESTION}]
        reply = client.complete(question, schema=_SCHEMA, max_tokens=settings.llm_reply_tokens)
    if '"ok"' in reply.text:
        yield "ok", "It answers in JSON."
    elif reply.finished:
        yield "failed", "It answers, but not with the JSON that was asked for; choose another `llm_model`."
    else:
        yield (
            "failed",
            "Its reply is cut off; raise `llm_reply_tokens`, or turn thinking off in `llm_options`.",
        )


def _kafka(settings: Settings) -> Verdicts:
    require_one_mode(settings, uses_folder=False)
    from keepworth.streams.hosts.kafka_host import workers_group
    from keepworth.streams.kafka.admin import SAFE_REPLICAS, Cluster

    cluster, name = Cluster(settings), f"{settings.kafka_prefix}.journal"
    if not (topic := cluster.describe(name)):
        yield "warning", f"The brokers answer, but have no topic {name}. The first node to start creates it."
        return
    cluster.require_compacted(topic)
    records = sum(cluster.ends(topic.parts).values())
    yield "ok", f"{name} is compacted, and its {topic.partitions} partitions have taken {records:,} records."
    replicas, in_sync = cluster.replicas(name)
    if in_sync < replicas:
        yield "warning", f"Only {in_sync} of a partition's {replicas} replicas are in sync; see the brokers."
    elif replicas < SAFE_REPLICAS:
        yield "warning", f"It has {replicas} replicas; give it {SAFE_REPLICAS} to go on without one broker."
    if settings.qdrant and not cluster.has_members(workers_group(settings)):
        yield "failed", "No worker is running, so nothing new can be recalled; start `keepworth worker`."


def _qdrant(settings: Settings) -> Verdicts:
    require_one_mode(settings, uses_folder=False)
    from keepworth.streams.index.qdrant_server import connect

    with closing(connect(settings)) as index:
        index.require_version()
        if not index.exists():
            yield "warning", f"It has no collection {settings.qdrant_collection}. Start a worker to fill one."
            return
        _, stamp = index.fetch([STAMP_POINT]).get(STAMP_POINT, (0, None))
    _require_built_alike(stamp, settings)
    yield "ok", f"The collection {settings.qdrant_collection} agrees with the settings."
