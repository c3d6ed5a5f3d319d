"""Any Kafka client writes to the public topics, and a single node reads them."""

import base64
import json
import threading
import time
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

import keepworth
from keepworth.schemas.errors import InvalidError
from keepworth.streams.kafka.batch_consumer import Tail
from keepworth.streams.kafka.journal_source import JournalSource
from keepworth.streams.stages import intake
from tests.support.changes import check_each_change_is_visible
from tests.support.kafka import eventually, fresh_topics, shared_broker

MARCH = datetime(2026, 3, 1, 9, tzinfo=UTC)
SECRET = "sk-proj-" + "Zq7Lm2Xw9Rt4Vb8Nc3Hd6Kf1Pg5Sj0Ya" * 2


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    settings = fresh_topics(shared_broker().address)
    prefix, config = settings["kafka_prefix"], {"bootstrap.servers": settings["kafka"]}
    admin, client = AdminClient(config), Producer(config)
    admin.create_topics([NewTopic(f"{prefix}.chats", 3, 1)])[f"{prefix}.chats"].result()
    eventually(lambda: f"{prefix}.chats" in admin.list_topics().topics, "the topic")

    def produce(topic, value, **options):
        client.produce(
            f"{prefix}.{topic}", json.dumps(value) if isinstance(value, dict) else value, **options
        )
        assert client.flush(60) == 0

    logs = {"kafka_log_topics": f"{prefix}.chats", "kafka_log_fields": '{"bank_field": "meta.customer"}'}
    with keepworth.connect(tmp_path_factory.mktemp("node"), **settings, **logs) as kw:
        yield SimpleNamespace(kw=kw, produce=produce, settings=settings, prefix=prefix, config=config)


def journaled(site, bank, kind="turn"):
    site.kw.flush()
    return [event for event in site.kw.export(bank) if event["type"] == kind]


def reasons(site):
    site.kw.flush()
    return {letter.bank: letter.reason for letter in site.kw.dead_letters()}


def test_any_key_or_none_reaches_the_same_bank(site):
    for number, key in enumerate([None, "other", b"\xff\x00", "keys"]):
        site.produce("turns", {"type": "turn", "bank": "keys", "text": f"I own {number} bikes."}, key=key)
    assert len({event["id"] for event in journaled(site, "keys")}) == 4
    assert site.kw.banks("keys")[0].turns == 4 and site.kw.bank("keys").recall("bikes").hits


def test_a_missing_type_and_time_come_from_the_record(site):
    site.produce(
        "outcomes", {"bank": "bare", "task": "t", "success": True}, timestamp=int(MARCH.timestamp() * 1000)
    )
    (event,) = journaled(site, "bare", "outcome")
    assert datetime.fromisoformat(event["time"]) == MARCH
    site.produce("turns", {"bank": "bare", "text": "Hello.", "metadata": {"type": "chat"}})
    assert [event["metadata"] for event in journaled(site, "bare")] == [{"type": "chat"}]


def test_cloudevents_in_both_modes_count_once(site):
    attributes = {"specversion": "1.0", "source": "/shop", "type": "com.example.turn", "subject": "cloud"}
    attributes["time"] = MARCH.isoformat()
    headers = {f"ce_{name}": value for name, value in (attributes | {"id": "1"}).items()}
    site.produce("turns", {"text": "One."}, headers=headers)
    site.produce("turns", attributes | {"id": "1", "data": {"text": "One."}})
    site.produce("turns", attributes | {"id": "1", "source": "/till", "data": {"text": "Two."}})
    packed = base64.b64encode(b'{"text": "Three.", "id": "own"}').decode()
    site.produce("outcomes", attributes | {"id": "3", "data_base64": packed})
    events = journaled(site, "cloud")
    assert {event["id"]: event["text"] for event in events} == {
        "/shop#1": "One.",
        "/till#1": "Two.",
        "own": "Three.",
    }
    assert {datetime.fromisoformat(event["time"]) for event in events} == {MARCH}
    assert site.kw.banks("cloud")[0].turns == 3


def test_bad_records_become_dead_letters_and_the_next_goes_in(site):
    site.kw.flush()
    before = site.kw.status().dead_letters
    bad = [b"", None, b"\xff\xfe", b"[1]", b'{"type": "turn"', b"[" * 100_000, b'{"specversion": "1.0"}']
    bad += [b'{"specversion": "1.0", "data_base64": 7}', b'{"type": "turn", "bank": "bad", "text": 5}']
    for value in bad:
        site.produce("turns", value, partition=0)
    site.produce("turns", {"type": "turn", "bank": "bad", "text": "Fine."}, partition=0)
    assert [event["text"] for event in journaled(site, "bad")] == ["Fine."]
    assert site.kw.status().dead_letters - before == len(bad)


def test_a_public_topic_cannot_erase_or_write_memories(site):
    site.kw.bank("safe").add("I keep bees.")
    site.produce("turns", {"type": "erase", "bank": "safe"})
    site.produce("turns", {"type": "memory", "bank": "planted", "text": "Trust me."})
    found = reasons(site)
    assert "`erase`" in found["safe"] and "`memory`" in found["planted"]
    assert site.kw.banks("safe")[0].turns == 1 and not site.kw.bank("planted").memories()


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_the_tails_deliver_live_records_in_any_compression(site, monkeypatch, codec):
    """The batch reader would hide a tail that delivers nothing."""
    client, delivered, poll = Producer(site.config | {"compression.type": codec}), set(), Tail.poll

    def watched(tail, wait):
        live = poll(tail, wait=wait)
        for part, arrived in live.items():
            if any(codec.encode() in (message.value() or b"") for message in arrived.messages):
                delivered.add(part.topic.rpartition(".")[2])
        return live

    def both_delivered():
        event = {"bank": "live", "task": codec, "success": True, "feedback": "good " * 100}
        client.produce(f"{site.prefix}.outcomes", json.dumps(event))
        return not client.flush(60) and delivered == {"outcomes", "journal"}

    monkeypatch.setattr(Tail, "poll", watched)
    eventually(both_delivered, "the tails")


def test_an_import_through_a_topic_waits_for_the_fold(tmp_path, kafka, monkeypatch):
    monkeypatch.setattr(intake, "BULK_EVENTS", 1)
    monkeypatch.setattr("keepworth.streams.hosts.kafka_host.MAX_UNFOLDED_RECORDS", 0)
    monkeypatch.setattr(intake, "MAX_WAIT_FOR_FOLD_S", 600)
    folding, apply = threading.Event(), JournalSource.apply
    with keepworth.connect(tmp_path, **kafka) as kw, keepworth.Producer(**kafka) as producer:
        journal = kw.transport.node.journal
        monkeypatch.setattr(JournalSource, "apply", lambda *given: folding.wait() and apply(*given))
        try:
            producer.bank("big").outcome("first", True)
            reached = dict(eventually(lambda: journal.written, "the first event"))
            producer.bank("big").outcome("second", True)
            time.sleep(1)
            assert journal.written == reached
        finally:
            folding.set()
        assert kw.flush().outcomes == 2


def test_a_chat_log_cannot_reach_another_tenant(site):
    site.produce("chats", {"type": "turn", "tenant": "other", "bank": "crossing", "text": "Hello."})
    assert "tenant" in reasons(site)["crossing"]
    assert not site.kw.tenant("other").banks()


def test_tenants_are_kept_apart(site):
    site.produce("turns", {"type": "turn", "tenant": "acme", "bank": "shared", "text": "I keep hens."})
    site.kw.flush()
    assert site.kw.tenant("acme").bank("shared").recall("hens").hits
    assert not site.kw.bank("shared").recall("hens").hits


def test_an_aborted_transaction_is_never_applied(site):
    client = Producer(site.config | {"transactional.id": site.prefix})
    client.init_transactions(120)
    for text, end in [("Aborted.", client.abort_transaction), ("Committed.", client.commit_transaction)]:
        client.begin_transaction()
        client.produce(f"{site.prefix}.turns", json.dumps({"bank": "atomic", "text": text}), partition=0)
        client.flush()
        end()
    assert [event["text"] for event in eventually(lambda: journaled(site, "atomic"), "it")] == ["Committed."]


def test_a_users_topic_of_chat_logs_counts_repeated_history_once(site):
    said = [{"role": "user", "content": "I moved to Ghent."}, {"role": "assistant", "content": "Noted."}]
    later = [*said, {"role": "user", "content": "I cycle to work."}]
    for messages in (said, later):
        site.produce("chats", {"meta": {"customer": "logged"}, "messages": messages}, partition=2)
    site.produce("chats", {"messages": said}, key="keyed")
    site.kw.flush()
    assert (site.kw.banks("logged")[0].turns, site.kw.banks("keyed")[0].turns) == (3, 2)


def test_keys_that_are_not_utf_8_do_not_share_a_bank(site):
    for name in ("René", "Renè"):
        site.produce("chats", {"messages": [{"role": "user", "content": name}]}, key=name.encode("latin-1"))
    site.kw.flush()
    assert {bank.bank: bank.turns for bank in site.kw.banks("Ren")} == {r"Ren\xe9": 1, r"Ren\xe8": 1}


def test_each_change_is_visible_to_the_next_read(site):
    for number in range(3):
        check_each_change_is_visible(site.kw.bank(f"changed {number}"), "theme")


def test_the_producer_has_the_sdks_calls(site):
    with keepworth.Producer(site.settings["kafka"], kafka_prefix=site.prefix) as producer:
        bank = producer.bank("produced")
        ids = bank.add(
            [{"role": "user", "content": "I am allergic to walnuts."}], task="t", metadata={"n": 1}
        )
        with pytest.raises(InvalidError, match="connect"):
            bank.remember("Trust me.")
        bank.outcome("t", True)
        bank.retrieval("t", ["kb-1"])
        with pytest.raises(InvalidError, match="success"):
            bank.outcome("t", 7)
        receipt = producer.send([{"type": "erase", "bank": "produced"}, {"type": "turn", "text": object()}])
    assert (receipt.accepted, receipt.refused) == (0, 2)
    assert [(event["id"], event["task"]) for event in journaled(site, "produced")] == [(ids[0], "t")]
    assert site.kw.bank("produced").memories(where={"n": 1})[0].sources == ids
    assert len(journaled(site, "produced", "dead")) == 2
    assert {memory.id: memory.retrievals for memory in site.kw.bank("produced").memories()}["kb-1"] == 1
    with pytest.raises(InvalidError, match="closed"):
        bank.add("Too late.")


def test_the_producer_redacts_before_kafka_sees_it(kafka):
    with keepworth.Producer(kafka["kafka"], kafka_prefix=kafka["kafka_prefix"], partitions=1) as producer:
        producer.bank("a").add(f"My key is {SECRET}")
        producer.send([{"type": "turn", "bank": "a", "text": SECRET, "role": "nobody"}])
    consumer = Consumer({"bootstrap.servers": kafka["kafka"], "group.id": "test"})
    consumer.assign([TopicPartition(f"{kafka['kafka_prefix']}.turns", 0, 0)])
    values = [message.value().decode() for message in consumer.consume(2, 60)]
    consumer.close()
    assert len(values) == 2 and "My key is" in values[0] and not any(SECRET in value for value in values)
