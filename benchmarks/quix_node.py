"""A node's work on Quix Streams: the public topics, intake, the fold and the index. `whole_path` runs this.

It is built as Quix's docs advise: `group_by` for the bank, the state store with its changelog, and a batching
sink. Values are bytes, which is quicker than its default JSON. A checkpoint each second keeps results as
fresh as Keepworth's. Prints the number of events in the index after each one.
"""

import sys
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

from quixstreams import Application, message_context
from quixstreams.models import Serializer
from quixstreams.sinks import BatchingSink
from quixstreams.state.rocksdb import RocksDBOptions

from keepworth.processors.fold.dispatch import fold
from keepworth.processors.fold.state import State
from keepworth.processors.intake.admit import Arrival, Intake
from keepworth.schemas.api.status import Caller
from keepworth.schemas.events import decode_event, encode_event
from keepworth.schemas.settings import FoldSettings
from keepworth.schemas.stored.tables import TABLES
from keepworth.streams.index.embedded import EdgeIndex
from keepworth.streams.index.points import current_points

SETTINGS, INTAKE, CALLER = FoldSettings(), Intake(), Caller()


def admitted(raw):
    at = message_context()
    name = f"{at.topic}-{at.partition}-{at.offset}"
    return INTAKE.admit(raw, Arrival(CALLER, datetime.now(UTC)), name, name)


class EventSerializer(Serializer):
    def __call__(self, event, ctx):
        return encode_event(event)


def folded(value, state):
    """Returns the changed rows."""
    rows = State(SETTINGS, SimpleNamespace(get=state.get_bytes))
    fold(rows, decode_event(value), message_context().offset + 1)
    changed = rows.drain()
    for key, row in changed:
        state.delete(key) if row is None else state.set_bytes(key, row)
    return changed


class IndexSink(BatchingSink):
    """Writes each changed row once for each checkpoint."""

    def __init__(self, path):
        super().__init__()
        EdgeIndex.create(path, 384)
        self.index, self.events = EdgeIndex(path), 0

    def write(self, batch):
        rows = {key: row for item in batch for key, row in item.value}
        partition = SimpleNamespace(
            number=batch.partition,
            head=SimpleNamespace(position=batch.start_offset),
            value=rows.get,
            get=lambda table, bank: (row := rows.get(table.key(bank))) and table.decode(row),
        )
        keys = [key for key in rows if TABLES[key[0]].lane]
        self.index.upsert(current_points(partition, keys, self.index, None)[0])
        self.events += batch.size

    def flush(self):
        super().flush()
        self.index.sync()  # Quix is about to commit the offsets.
        print(self.events, flush=True)


def main(brokers, prefix, folder):
    app = Application(
        brokers,
        consumer_group=f"{prefix}-quix",
        auto_offset_reset="earliest",
        commit_interval=1.0,
        state_dir=Path(folder) / "state",
        rocksdb_options=RocksDBOptions(dumps=bytes, loads=bytes),
        loglevel="ERROR",
    )
    retrievals, outcomes = (
        app.dataframe(app.topic(f"{prefix}.{name}", value_deserializer="bytes"))
        for name in ("retrievals", "outcomes")
    )
    events = retrievals.concat(outcomes).apply(admitted)
    by_bank = events.group_by(
        lambda event: event.key,
        name="bank",
        key_serializer="bytes",
        key_deserializer="bytes",
        value_serializer=EventSerializer(),
        value_deserializer="bytes",
    )
    by_bank.apply(folded, stateful=True).sink(IndexSink(Path(folder) / "index"))
    app.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
