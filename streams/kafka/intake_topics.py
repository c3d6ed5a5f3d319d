"""The topics that intake reads, and how far it has journaled them."""

from collections.abc import Collection, Mapping

from keepworth.schemas.errors import InvalidError
from keepworth.streams.journal.kafka import KafkaJournal
from keepworth.streams.kafka.admin import Topic
from keepworth.streams.kafka.checkpoints import topic_name
from keepworth.streams.kafka.config import Part
from keepworth.streams.kafka.group_offsets import GroupOffsets
from keepworth.streams.kafka.public_topics import public_topics


class IntakeTopics:
    """Positions are a consumer group's offsets, so the usual Kafka tools show intake's lag."""

    def __init__(self, journal: KafkaJournal) -> None:
        self.cluster = journal.cluster
        public = public_topics(self.cluster)
        self.kinds = {topic.name: kind for kind, topic in public.items()}
        self.by_name = {topic.name: topic for topic in public.values()}
        self._journal = journal
        self._offsets = GroupOffsets(self.cluster, f"{self.cluster.settings.kafka_prefix}.intake")
        for name in self.cluster.settings.kafka_log_topics:
            if name in self.kinds or name in (journal.topic, topic_name(journal)):
                raise InvalidError(f"kafka_log_topics names {name}, which is one of Keepworth's own topics.")
            self.refresh(name)

    @property
    def parts(self) -> list[Part]:
        return [part for topic in self.by_name.values() for part in topic.parts]

    def refresh(self, name: str) -> Topic:
        """A topic may have gained partitions, or have been created again."""
        topic = self.cluster.describe(name)
        if topic is None:
            raise InvalidError(f"Kafka has no topic {name}; create it, or correct kafka_log_topics.")
        self.by_name[name] = topic
        return topic

    def positions(self, parts: Collection[Part]) -> dict[Part, int]:
        """Leaves out a position that was reached in another topic of that name, or for another journal."""
        committed = self._offsets.committed(parts).items()
        return {part: at for part, (at, note) in committed if note == self._note(self.by_name[part.topic].id)}

    def commit(self, positions: Mapping[Part, int], topic_ids: Mapping[Part, str]) -> None:
        noted = {part: (position, self._note(topic_ids[part])) for part, position in positions.items()}
        self._offsets.commit(noted)

    def ends(self) -> list[int]:
        """Where each partition ends now."""
        for name in list(self.by_name):
            self.refresh(name)
        parts = self.parts
        ends = self.cluster.ends(parts)
        return [ends[part] for part in parts]

    def waiting(self, ends: list[int]) -> int:
        """How many records up to these ends are not yet in the journal."""
        if len(ends) != len(parts := self.parts):
            raise InvalidError("That barrier is not one that these topics gave out; flush again.")
        positions = self.positions(parts)
        return sum(max(0, end - positions.get(part, 0)) for part, end in zip(parts, ends, strict=True))

    def close(self) -> None:
        self._offsets.close()

    def _note(self, topic_id: str) -> str:
        return f"{topic_id} {self._journal.identity}"
