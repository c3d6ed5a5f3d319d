"""The brokers' administrative side: topics, the ends of their partitions, and groups."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from confluent_kafka import (
    ConsumerGroupState,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec  # type: ignore[attr-defined]

from keepworth.schemas.errors import ConflictError, InvalidError, UnavailableError
from keepworth.schemas.settings.kafka import KafkaSettings
from keepworth.streams.failures import log
from keepworth.streams.kafka.config import RECORD_BYTES, Part, client_config, reported

T = TypeVar("T")
SAFE_REPLICAS = 3
MAX_WAIT_S = 60
_REFUSALS = (KafkaError._AUTHENTICATION, KafkaError._SSL)
_VACANT = (ConsumerGroupState.EMPTY, ConsumerGroupState.DEAD)
_ATTEMPT_S = 1.0
_WRONG_BROKER = (
    KafkaError._TIMED_OUT,
    KafkaError._TIMED_OUT_QUEUE,
    KafkaError._TRANSPORT,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.OFFSET_NOT_AVAILABLE,
)
_FORBIDDEN = (KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG)
# Managed services fix some settings, and set minimums for the ages. These can be done without, at this cost.
_LATE = "deleted text may stay on the brokers for longer"
_DISPENSABLE = {
    "segment.ms": _LATE,
    "max.compaction.lag.ms": _LATE,
    "min.insync.replicas": "see that the cluster's own value is a majority of the replicas",
    "unclean.leader.election.enable": "see that the cluster has it off, or acknowledged events can be lost",
}
_LONGER_AGES_MS = [minutes * 60_000 for minutes in (10, 60, 4 * 60, 6 * 60, 24 * 60, 7 * 24 * 60)]


class Topic(NamedTuple):
    """A topic that is deleted and created again keeps its name and gets a new `id`."""

    name: str
    id: str
    partitions: int

    @property
    def parts(self) -> list[Part]:
        return [Part(self.name, number) for number in range(self.partitions)]


class Cluster:
    """Safe to call from any thread."""

    def __init__(self, settings: KafkaSettings) -> None:
        self.settings = settings
        # An API node must answer before its own client gives up.
        self.wait_s = min(MAX_WAIT_S, settings.timeout_s / 3)
        self._errors: dict[int, str] = {}
        self._checked: set[Topic] = set()
        errors = self._errors
        config = client_config(settings)
        config["error_cb"] = lambda error: errors.update({error.code(): error.str()})
        with reported("be set up"):
            self._admin = AdminClient(config)
        self._brokers = self._connect()

    def describe(self, name: str, wait_s: float | None = None) -> Topic | None:
        def ask(attempt_s: float) -> Any:
            asked = self._admin.describe_topics(TopicCollection([name]), request_timeout=attempt_s)
            return _result(asked[name], KafkaError.UNKNOWN_TOPIC_OR_PART)

        with reported(f"describe the topic {name}"):
            found = self._ask_live_broker(ask, [name], wait_s)
        return found and Topic(name, str(found.topic_id), len(found.partitions))

    def ensure(self, name: str, config: Mapping[str, object], partitions: int | None = None) -> Topic:
        """The topic, created with this configuration, or the nearest that is allowed, unless it exists."""
        if topic := self.describe(name):
            return topic
        alone = self._brokers == 1 and "," not in str(self.settings.kafka)
        replicas = self.settings.kafka_replicas or (1 if alone else SAFE_REPLICAS)
        safe = {
            "max.message.bytes": RECORD_BYTES,
            "min.insync.replicas": replicas // 2 + 1,
            "unclean.leader.election.enable": "false",
        }
        entries = {key: str(value) for key, value in {**config, **safe}.items()}
        shape = name, partitions or self.settings.partitions, replicas
        with reported(f"create the topic {name}"):
            if self._create(shape, entries) and (
                refusal := self._create(shape, self._allowed(shape, entries))
            ):
                raise InvalidError(f"Kafka refused to create {name} ({refusal}); create it yourself.")
        deadline = time.monotonic() + 3 * self.wait_s
        while time.monotonic() < deadline:  # The brokers learn of a new topic after the controller does.
            with suppress(UnavailableError):
                if (topic := self.describe(name)) and self.ends(topic.parts):
                    return topic
            time.sleep(0.05)
        raise UnavailableError(f"Kafka created the topic {name}, but its partitions have no leaders yet.")

    def ensure_compacted(self, name: str, partitions: int | None = None) -> Topic:
        """One that exists must be compacted, and have room for our records and partitions."""
        age_ms = self.settings.kafka_compaction_s * 1000
        wanted = {"cleanup.policy": "compact", "segment.ms": age_ms, "max.compaction.lag.ms": age_ms}
        topic = self.ensure(name, wanted, partitions)
        if topic not in self._checked:
            self.require_compacted(topic, partitions)
            self._checked.add(topic)
        return topic

    def require_compacted(self, topic: Topic, partitions: int | None = None) -> None:
        name, config = topic.name, self.config(topic.name)
        if config["cleanup.policy"] != "compact":
            raise ConflictError(
                f"The topic {name} has cleanup.policy={config['cleanup.policy']}, "
                "which would delete memory; set it to compact."
            )
        if int(config["max.message.bytes"]) < RECORD_BYTES:
            raise ConflictError(f"The topic {name} needs max.message.bytes of {RECORD_BYTES} or more.")
        if topic.partitions < (partitions or 0):
            raise ConflictError(f"The topic {name} needs {partitions} partitions; add them, or delete it.")

    def replicas(self, name: str) -> tuple[int, int]:
        """The fewest replicas that any partition has, and the fewest that are in sync."""
        with reported(f"describe the topic {name}"):
            parts = self._admin.list_topics(name, timeout=self.wait_s).topics[name].partitions.values()
        return min(len(part.replicas) for part in parts), min(len(part.isrs) for part in parts)

    def config(self, name: str) -> dict[str, str]:
        resource = ConfigResource(ConfigResource.Type.TOPIC, name)

        def ask(attempt_s: float) -> Any:
            return self._admin.describe_configs([resource], request_timeout=attempt_s)[resource].result()

        with reported(f"describe the topic {name}"):
            return {key: entry.value for key, entry in self._ask_live_broker(ask, [name]).items()}

    def ends(self, parts: Collection[Part]) -> dict[Part, int]:
        """The position of each partition's last record, short of any open transaction."""
        return self._offsets(parts, OffsetSpec.latest())  # type: ignore[no-untyped-call]

    def starts(self, parts: Collection[Part]) -> dict[Part, int]:
        """The position before each partition's first record that retention has left."""
        return self._offsets(parts, OffsetSpec.earliest())  # type: ignore[no-untyped-call]

    def has_members(self, group: str) -> bool:
        with reported("list its groups"):
            groups = self._admin.list_consumer_groups(request_timeout=self.wait_s).result().valid
        return any(found.group_id == group and found.state not in _VACANT for found in groups)

    def _connect(self) -> int:
        """Count the brokers. The library only times out, so the cause comes from its error callback."""
        deadline = time.monotonic() + self.wait_s
        while True:
            try:
                return len(self._admin.list_topics(timeout=1).brokers)
            except KafkaException:
                self._admin.poll(0)
            if refusals := [self._errors[code] for code in _REFUSALS if code in self._errors]:
                raise InvalidError(f"Kafka refused the connection; check TLS and SASL. {refusals[0]}")
            if time.monotonic() >= deadline:
                raise UnavailableError(
                    f"No Kafka broker answers at {self.settings.kafka}; "
                    "check the address, and whether it needs kafka_tls or kafka_username."
                )

    def _create(
        self, shape: tuple[str, int, int], config: dict[str, str], *, trial: bool = False
    ) -> str | None:
        """Returns Kafka's reason if it forbids the configuration. `shape` is name, partitions and replicas.

        Kafka places replicas on a broker that is down too, so only one that has never run is missed.
        """
        name, _, replicas = shape

        def ask(attempt_s: float) -> None:
            wanted = [NewTopic(*shape, config=config)]
            asked = self._admin.create_topics(wanted, request_timeout=attempt_s, validate_only=trial)
            _result(asked[name], KafkaError.TOPIC_ALREADY_EXISTS)

        try:
            self._ask_live_broker(ask, [name], 3 * self.wait_s)
        except KafkaException as error:
            if error.args[0].code() == KafkaError.INVALID_REPLICATION_FACTOR:
                raise UnavailableError(
                    f"Kafka has too few brokers for {replicas} replicas of {name}; start the others, "
                    "or set kafka_replicas if the cluster has no more."
                ) from None
            if error.args[0].code() not in _FORBIDDEN:
                raise
            return str(error.args[0].str()).rstrip(".")
        return None

    def _allowed(self, shape: tuple[str, int, int], wanted: dict[str, str]) -> dict[str, str]:
        """Ask about each setting in turn, and say what becomes of each that is refused."""
        allowed: dict[str, str] = {}
        for key, value in wanted.items():
            if not (reason := self._create(shape, allowed | {key: value}, trial=True)):
                allowed[key] = value
                continue
            refused = f"Kafka refused {key}={value} for {shape[0]} ({reason})"
            if key not in _DISPENSABLE:
                raise InvalidError(
                    f"{refused}, which Keepworth needs; allow it, or create the topic yourself."
                )
            for age in (str(age) for age in _LONGER_AGES_MS if key.endswith(".ms") and age > int(value)):
                if not self._create(shape, allowed | {key: age}, trial=True):
                    allowed[key] = age
                    break
            log.warning("%s. It is %s; %s.", refused, allowed.get(key, "left unset"), _DISPENSABLE[key])
        return allowed

    def _offsets(self, parts: Collection[Part], spec: OffsetSpec) -> dict[Part, int]:
        def ask(attempt_s: float) -> dict[Part, int]:
            asked = self._admin.list_offsets(
                {TopicPartition(*part): spec for part in parts},
                isolation_level=IsolationLevel.READ_COMMITTED,
                request_timeout=attempt_s,
            )
            found = {Part(at.topic, at.partition): answer.result().offset for at, answer in asked.items()}
            if min(found.values()) < 0:  # The library's answer, with no error, if the leader dies meanwhile.
                raise KafkaException(KafkaError(KafkaError.LEADER_NOT_AVAILABLE))
            return found

        if not parts:
            return {}
        self._admin.poll(0)  # Its log lines queue up until they are served.
        with reported("say where its partitions end"):
            return self._ask_live_broker(ask, {part.topic for part in parts})

    def _ask_live_broker(
        self, ask: Callable[[float], T], topics: Iterable[str], wait_s: float | None = None
    ) -> T:
        """The library sends a request to the controller or leader that it last heard of, even a dead one.

        So attempts are short, and between them any broker that is up is asked who those are now.
        """
        deadline, attempt_s = time.monotonic() + (wait_s or self.wait_s), _ATTEMPT_S
        while True:
            try:
                return ask(max(0.1, min(attempt_s, deadline - time.monotonic())))
            except KafkaException as error:
                if error.args[0].code() not in _WRONG_BROKER or time.monotonic() + 0.1 >= deadline:
                    raise
            time.sleep(0.1)
            attempt_s += _ATTEMPT_S / 2  # A broker may be merely slow.
            try:
                for name in topics:
                    self._admin.list_topics(
                        name, timeout=max(0.1, min(attempt_s, deadline - time.monotonic()))
                    )
            except KafkaException as error:
                if error.args[0].code() == KafkaError._TRANSPORT:  # None is up.
                    raise


def _result(future: Any, harmless: int) -> Any:
    try:
        return future.result()
    except KafkaException as error:
        if error.args[0].code() != harmless:
            raise
        return None
