"""The readers: a stretch of one partition, or the new records of many. Neither joins a group."""

import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from keepworth.schemas.errors import UnavailableError
from keepworth.schemas.settings.kafka import KafkaSettings
from keepworth.streams.kafka.config import Part, client_config, failure, reported

BATCH_RECORDS = 5_000
SEEK_RECORDS = 2_000  # A seek costs about as much as reading this many events.
POLL_S = 0.2
_GATHER_S_PER_RECORD = 0.01


class Pace(NamedTuple):
    """A batch of a hundred costs little more than a batch of ten, so a tail trades some delay for CPU.

    The broker holds each fetch for `fetch_s`. A busy tail then lets records gather for up to `gather_s`.
    """

    fetch_s: float
    gather_s: float


INTAKE_PACE = Pace(0.1, 0.5)
FOLD_PACE = Pace(0, 0.1)  # Calls such as `forget` wait for the fold.


def _reader_config(settings: KafkaSettings) -> dict[str, Any]:
    return client_config(settings) | {
        "group.id": f"{settings.kafka_prefix}.reader",  # The library needs one. It is never joined.
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "auto.offset.reset": "error",
        "isolation.level": "read_committed",
        "queued.max.messages.kbytes": 4 << 10,
        "max.partition.fetch.bytes": 256 << 10,  # These are compressed bytes.
        # The defaults would stall a full queue for a second, and the next read behind a long poll.
        "fetch.queue.backoff.ms": 5,
        "fetch.wait.max.ms": 20,
    }


class BatchConsumer:
    """Safe to call from any thread. Each read in progress has its own consumer, and they are reused."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._wait_s = settings.timeout_s
        self._idle: list[Consumer] = []
        self._closed = False
        self._config = _reader_config(settings) | {"enable.partition.eof": True}

    def read(self, part: Part, after: int, until: int) -> Generator[tuple[list[Message], int], None, None]:
        """Batches of the messages in (after, until], each with the position that it reaches."""
        if after >= until:
            return
        with self._consumer(part, after) as consumer:
            while after < until:
                messages, after = self._batch(consumer, part, after, until)
                yield messages, after

    def fetch(self, part: Part, positions: Sequence[int], max_gap: int = SEEK_RECORDS) -> Iterator[Message]:
        """The messages that exist at these ascending positions. It seeks over any longer gap."""
        for run in _runs(positions, max_gap):
            wanted = set(run)
            with closing(self.read(part, run[0] - 1, run[-1])) as batches:
                for messages, _ in batches:
                    yield from (message for message in messages if position_of(message) in wanted)

    def close(self) -> None:
        self._closed = True
        while self._idle:
            self._idle.pop().close()

    @contextmanager
    def _consumer(self, part: Part, after: int) -> Iterator[Consumer]:
        try:
            consumer = self._idle.pop()
        except IndexError:
            consumer = Consumer(self._config)
        try:
            with reported(f"read {part.topic}"):
                consumer.assign([TopicPartition(*part, after)])
                yield consumer
        finally:
            consumer.unassign()
            self._idle.append(consumer)
            if self._closed:
                self.close()

    def _batch(self, consumer: Consumer, part: Part, after: int, until: int) -> tuple[list[Message], int]:
        """Compaction and transactions leave gaps, so the last offset may be known only from the log's end."""
        deadline = time.monotonic() + self._wait_s
        while time.monotonic() < deadline:
            messages, reached = [], after
            for message in consumer.consume(min(BATCH_RECORDS, until - after), 0.05):
                offset: int = message.offset()  # type: ignore[assignment]
                if (error := message.error()) is None:
                    reached = offset + 1
                    if offset < until:
                        messages.append(message)
                elif error.code() == KafkaError._PARTITION_EOF:
                    reached = max(reached, offset)
                else:
                    raise failure(error, f"read {part.topic}")
            if reached > after:
                return messages, min(reached, until)
        raise UnavailableError(f"Kafka sent nothing from {part.topic} for {self._wait_s:g} s.")


class Arrived(NamedTuple):
    """A partition's messages up to the position `reached`, past which `behind` more are known to lie."""

    messages: list[Message]
    reached: int
    behind: int


class Tail:
    """The new records of many partitions, in batches. For one thread.

    It reports no error: a partition that it cannot read falls behind, and `BatchConsumer` then says why.
    """

    def __init__(self, settings: KafkaSettings, pace: Pace) -> None:
        fetching = {
            "fetch.min.bytes": 64 << 10 if pace.fetch_s else 1,
            "fetch.wait.max.ms": int(1000 * (pace.fetch_s or POLL_S)),
            "queued.max.messages.kbytes": 1 << 10,
        }
        self._consumer = Consumer(_reader_config(settings) | fetching)
        self._positions: dict[Part, int] = {}
        self._max_gather_s, self._gather_s = pace.gather_s, 0.0

    def follow(self, positions: Mapping[Part, int]) -> None:
        """From now on, read these partitions, each from past its position."""
        if positions == self._positions:
            return
        with reported("follow the topics"):
            if old := self._positions.items() - positions.items():
                self._consumer.incremental_unassign([TopicPartition(*part) for part, _ in old])
            new, self._positions = positions.items() - self._positions.items(), dict(positions)
            if new:
                self._consumer.incremental_assign([TopicPartition(*part, after) for part, after in new])

    def poll(self, *, wait: bool) -> dict[Part, Arrived]:
        by_part: dict[tuple[Any, Any], list[Message]] = {}
        with reported("follow the topics"):
            for message in self._gather() if wait else self._consumer.consume(BATCH_RECORDS, 0):
                if message.error() is None:
                    by_part.setdefault((message.topic(), message.partition()), []).append(message)
            return {Part(*part): self._arrived(Part(*part), messages) for part, messages in by_part.items()}

    def close(self) -> None:
        self._consumer.close()

    def _gather(self) -> list[Message]:
        first = self._consumer.consume(1, POLL_S)
        more = self._consumer.consume(BATCH_RECORDS - 1, self._gather_s) if first else []
        self._gather_s = min(self._max_gather_s, _GATHER_S_PER_RECORD * len(more) + self._gather_s / 2)
        return first + more

    def _arrived(self, part: Part, messages: list[Message]) -> Arrived:
        reached = self._positions[part] = position_of(messages[-1])
        _, end = self._consumer.get_watermark_offsets(TopicPartition(*part), cached=True)
        return Arrived(messages, reached, max(0, end - reached))


def position_of(message: Message) -> int:
    return message.offset() + 1  # type: ignore[operator]


def _runs(positions: Sequence[int], max_gap: int) -> list[list[int]]:
    runs: list[list[int]] = []
    for position in positions:
        if not runs or position - runs[-1][-1] > max_gap:
            runs.append([])
        runs[-1].append(position)
    return runs
