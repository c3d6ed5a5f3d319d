"""Writes events straight to Kafka's public topics, with no server and no folder."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Self

from msgspec.structs import replace

from keepworth.processors.intake.admit import Arrival, Intake
from keepworth.processors.intake.success_rate import Baselines
from keepworth.schemas.api.status import Caller, Receipt, Refusal
from keepworth.schemas.errors import InvalidError
from keepworth.schemas.events import Dead, Event, Outcome, Retrieval, encode_event, type_of
from keepworth.schemas.settings import load_settings
from keepworth.sdk.encoding import batches, encoded
from keepworth.sdk.fork_safety import Owner
from keepworth.sdk.writer import BankWriter

try:
    from keepworth.streams.kafka.admin import Cluster
    from keepworth.streams.kafka.producer import BY_KEY, Outgoing, Sender
    from keepworth.streams.kafka.public_topics import admit_public, public_topics
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("Producer needs the `kafka` extra: install `keepworth[kafka]`.") from error


class _NoBaselines(Baselines):
    def stamp(self, event: Retrieval | Outcome) -> None:
        """Leave the expected success to a worker, which sees every producer's outcomes."""


class Producer:
    """Safe to share between threads. Keyword arguments are settings, such as `tenant` or `kafka_tls`."""

    def __init__(self, brokers: str | Sequence[str] | None = None, **settings: Any) -> None:
        if brokers:
            settings["kafka"] = brokers if isinstance(brokers, str) else ",".join(brokers)
        self.settings = load_settings(**settings)
        if not self.settings.kafka:
            raise InvalidError("A Producer needs brokers; pass them as host:port, or set KEEPWORTH_KAFKA.")
        self._intake = Intake(_NoBaselines())
        self._topics = {kind: topic.name for kind, topic in public_topics(Cluster(self.settings)).items()}
        self._sender: Sender | None = Sender(self.settings, self.settings.timeout_s)
        self._owner = Owner(self._sender, "make a Producer in each process")

    def bank(self, name: str) -> BankWriter:
        """A bank's `add`, `retrieval` and `outcome`."""
        return BankWriter(name, self.send)

    def send(self, events: Iterable[Mapping[str, Any]]) -> Receipt:
        """Write turns, retrievals and outcomes, durably on return. The bad ones become dead letters."""
        if self._sender is None:
            raise InvalidError("This Producer is closed; make a new one.")
        self._owner.require()
        total = Receipt()
        for lines in batches(encoded(events)):
            # The topics keep what they are given, so secrets are redacted here and not only by a worker.
            arrival = Arrival(Caller(self.settings.tenant), datetime.now(UTC))
            numbered = enumerate(lines, total.accepted + total.refused + 1)
            admitted = [
                admit_public(self._intake, line, arrival, "", f"event {n} of its batch")
                for n, line in numbered
            ]
            self._sender.send([self._record(event) for event in admitted])
            refusals = [Refusal(event.source, event.reason) for event in admitted if isinstance(event, Dead)]
            total.add(Receipt(len(admitted) - len(refusals), len(refusals), refusals))
        return total

    def flush(self, timeout: float | None = None) -> None:
        """Returns at once: no call leaves anything unsent. A connection's `flush` waits for the workers."""

    def close(self) -> None:
        sender, self._sender = self._sender, None
        if sender and not self._owner.inherited:
            sender.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _record(self, event: Event) -> Outgoing:
        """Omits what a worker's intake sets. The key keeps a bank's events of a kind in order."""
        bare = replace(event, v=0, received=0.0, mark=0)
        topic = self._topics["turn" if isinstance(event, Dead) else type_of(event)]
        return topic, BY_KEY, event.key.hex().encode(), encode_event(bare)
