"""The retrievals and outcomes that the Kafka benchmarks share."""

import random
from contextlib import closing
from datetime import UTC, datetime
from itertools import count, islice

import msgspec

from keepworth.processors.intake.admit import Arrival, Intake
from keepworth.schemas.api.status import Caller
from keepworth.schemas.settings import load_settings
from keepworth.streams.journal.kafka import KafkaJournal
from keepworth.streams.kafka.admin import Cluster

BANKS, MEMORIES, RETRIEVED = 100, 50, 8


def tasks(seed=0, banks=BANKS):
    """Without end: a retrieval of 8 of a bank's 50 memories, and its outcome."""
    draw = random.Random(seed)
    names = [f"kb-{number}" for number in range(MEMORIES)]
    for number in count():
        task = {"bank": f"user-{draw.randrange(banks)}", "task": f"t-{number}"}
        memories = [{"id": name} for name in draw.sample(names, RETRIEVED)]
        yield {"type": "retrieval", "id": f"r-{number}", "memories": memories, **task}
        yield {"type": "outcome", "id": f"o-{number}", "success": draw.random() < 0.6, **task}


def admitted(events):
    """Batches of that many events, as intake would journal them."""
    intake, arrival = Intake(), Arrival(Caller(), datetime.now(UTC))
    lines = map(msgspec.json.encode, islice(tasks(), events))
    while batch := [intake.admit(line, arrival, "", "") for line in islice(lines, 5_000)]:
        yield batch


def open_journal(settings):
    return closing(KafkaJournal(Cluster(load_settings(**settings))))


def fill_journal(settings, events):
    with open_journal(settings) as journal:
        for batch in admitted(events):
            journal.append(batch)
