"""Every shape gives the same turns, and outcomes come only from what the user calls success."""

import csv
import gzip
import json
from datetime import UTC, datetime

import pytest

from keepworth.processors.intake.messages import spoken_turns
from keepworth.schemas.errors import InvalidError
from keepworth.streams.importers import Options, read_record
from tests.support import logs
from tests.support.logs import BANK, PLAIN, SAID, SHAPES, lines, observation, score, span, traces


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("name", SHAPES)
def test_every_shape_gives_the_same_turns(reading, name, packed):
    content = SHAPES[name].encode()
    result = reading(gzip.compress(content), f"{name}.gz") if packed else reading(content, name)
    assert (result.said, result.dead, result.problems) == (SAID, [], [])
    assert {event["bank"] for event in result.events} == {BANK}
    assert len({event["id"] for event in result.events}) == len(result.events)


def test_a_history_has_the_same_ids_in_every_shape(reading):
    names = ["openai.jsonl", "openai-requests.jsonl", "anthropic.jsonl", "sharegpt.json", "otel.jsonl"]
    ids = {
        tuple(event["id"] for event in reading(SHAPES[name]).events if event["role"] != "tool")
        for name in [*names, "langfuse.jsonl"]
    }
    assert len(ids) == 1


@pytest.mark.parametrize("messages", [logs.OPENAI, logs.ANTHROPIC, logs.PARTS])
def test_add_takes_only_what_was_said(messages):
    assert [(turn["role"], turn["text"]) for turn in spoken_turns(messages)] == SAID


def test_content_may_be_missing_null_or_odd(reading):
    odd = [{"role": "user"}, {"role": "user", "content": None}, {"role": "user", "content": [{}, None]}]
    result = reading(lines({"user": BANK, "messages": [*odd, {"role": "user", "content": 42}]}))
    assert (result.said, result.dead) == ([("user", "42")], [])


def test_the_record_s_own_user_outranks_its_metadata(reading):
    record = {"user": "a", "metadata": {"user_id": "b", "bank": "b"}, "messages": PLAIN}
    assert {event["bank"] for event in reading(lines(record)).events} == {"a"}


def test_a_reply_cannot_choose_the_bank(reading):
    record = {"messages": PLAIN[:1], "response": json.dumps({"user_id": "b"})}
    assert {event["bank"] for event in reading(lines(record), default_bank="a").events} == {"a"}


def test_what_is_passed_over_is_counted(reading):
    embedding = {"user": BANK, "model": "text-embedding-3-small", "input": ["I am a manual."]}
    for content in (lines(embedding), "", "user,role,text\na,user,\n"):
        result = reading(content, "a.log")
        assert (result.events, result.skipped.total()) == ([], 1)


def test_bank_flags(reading):
    log = lines({"user": "a", "messages": PLAIN[:1]}, PLAIN[:1], {"type": "turn", "bank": "b", "text": "Hi"})
    assert [event["bank"] for event in reading(log, bank="x").events] == ["x", "b"]
    assert [event["bank"] for event in reading(log, default_bank="x").events] == ["a", "x", "b"]


@pytest.mark.parametrize(
    ("record", "seen", "flag"),
    [
        ({"messages": PLAIN}, "names no user", "--bank"),
        ({"user": "null", "messages": PLAIN}, "names no user", "--bank"),
        ({"who": "a", "chat": PLAIN}, "`who`, `chat`", "--messages-field"),
        ({"user": "a", "sender": "Pim", "text": "Hello"}, "'Pim'", "--roles"),
        (score(), "`stars` is 4", "--success"),
        (score(data_type="BOOLEAN", name="toxic", value=1), "`toxic`", "--success"),
    ],
)
def test_a_file_that_wants_a_flag_gets_one_message(reading, record, seen, flag):
    result = reading(lines(*[record] * 3))
    (problem,) = result.problems
    assert result.events == []
    assert "log.jsonl:1" in problem and seen in problem and flag in problem


def test_named_fields(reading):
    runs = [
        {"task_id": 7, "trial": trial, "reward": trial, "at": logs.NOON, "info": {"who": BANK}, "chat": PLAIN}
        for trial in (0, 1)
    ]
    fields = {"bank_field": "info.who", "task_field": "task_id,trial", "time_field": "at"}
    result = reading(json.dumps(runs), messages_field="chat", success_field="reward", **fields)
    assert [(outcome["task"], outcome["success"]) for outcome in result.outcomes] == [("7/0", 0), ("7/1", 1)]
    assert result.said == SAID
    assert {event["time"] for event in result.events} == {datetime(2026, 1, 1, 12, tzinfo=UTC)}


def test_named_columns_and_roles(reading):
    content = "client;who;said\n5;Ines;yes\n5;Pim;Done.\n"
    result = reading(
        content,
        "a.csv",
        bank_field="client",
        role_field="who",
        text_field="said",
        roles="Pim=assistant,*=user",
    )
    assert result.said == [("user", "yes"), ("assistant", "Done.")]
    pairs = reading("ask,answer\nyes,Done.\nyes,Done.\n", "b.csv", bank="a", messages_field="ask,answer")
    assert pairs.said == 2 * result.said


@pytest.mark.parametrize("prompt", ['{"port": 80}', '[{"name": "x"}] is my config. Why does it fail?'])
def test_a_bare_prompt_that_looks_like_json_stays_text(reading, prompt):
    for record, flags in (
        ({"input": prompt, "output": "Hm."}, {}),
        ({"ask": prompt, "answer": "Hm."}, {"messages_field": "ask,answer"}),
    ):
        assert reading(lines(record), bank="a", **flags).said == [("user", prompt), ("assistant", "Hm.")]


@pytest.mark.parametrize("written", [dict, json.dumps])
def test_the_body_of_a_failed_call_is_no_reply(reading, written):
    failure = written({"error": {"message": "Rate limit reached.", "type": "tokens"}})
    record = {"messages": [{"role": "user", "content": "Hello."}], "response": failure}
    assert reading(lines(record), bank="a").said == [("user", "Hello.")]


def test_a_field_that_is_named_as_the_words_is_no_id(reading):
    pair = {"user": "I live in Ghent.", "assistant": "Noted."}
    flags = {"messages_field": "user,assistant"}
    assert "names no user" in reading(lines(pair), **flags).problems[0]
    assert {event["bank"] for event in reading(lines(pair | {"username": BANK}), **flags).events} == {BANK}
    chat = reading(lines({"user": BANK, "conversation": json.dumps(PLAIN)}), messages_field="conversation")
    assert chat.said == SAID and "conversation" not in chat.events[0]


def test_a_mistyped_field_is_reported(reading):
    (problem,) = reading(SHAPES["openai.jsonl"], success_field="rewrad").problems
    assert "--success-field 'rewrad'" in problem


@pytest.mark.parametrize(
    ("rule", "fields", "success"),
    [
        ("stars>=4", {}, 1),
        ("stars>4", {}, 0),
        ("stars=1..5", {}, 0.75),
        ("stars=5..1", {}, 0.25),
        ("stars=4,5", {}, 1),
        ("stars", {"value": 0.4}, 0.4),
        ("stars", {"value": 1, "string_value": "True", "data_type": "BOOLEAN"}, 1),
        ("stars=false", {"value": 1, "string_value": "True", "data_type": "BOOLEAN"}, 0),
        ("stars=Good", {"value": 0, "string_value": "good", "data_type": "CATEGORICAL"}, 1),
        ("stars=1", {"value": 1, "string_value": "bad", "data_type": "CATEGORICAL"}, 0),
    ],
)
def test_a_score_joins_its_trace_in_either_order(reading, rule, fields, success):
    for records in ([observation(), score(**fields)], [score(**fields), observation()]):
        (outcome,) = reading(lines(*records), success_field=rule).outcomes
        assert (outcome["bank"], outcome["task"], outcome["success"]) == (BANK, "t1", success)


@pytest.mark.parametrize("fields", [{}, {"value": 1, "string_value": "bad", "data_type": "CATEGORICAL"}])
def test_a_scale_is_never_guessed(reading, fields):
    result = reading(lines(observation(), score(**fields)), success_field="stars")
    assert result.outcomes == [] and "say what counts as success" in result.dead[0]["reason"]


@pytest.mark.parametrize("rule", ["=1", "stars>=", "stars>=many", "stars=3..3", "stars>1..2"])
def test_a_malformed_rule_is_refused(rule):
    with pytest.raises(InvalidError, match="--success takes"):
        Options(success_field=rule)


def test_legacy_langfuse_takes_the_user_from_the_trace(reading):
    trace = {
        "id": "t1",
        "timestamp": "2026-01-01 12:00:00",
        "project_id": "p",
        "user_id": BANK,
        "input": '"yes"',
    }
    alone = trace | {"id": "t2", "input": '"I row on Sundays."', "output": '"Noted."'}
    result = reading(lines(observation(user_id=None), trace, alone))
    assert result.said == [*SAID, ("user", "I row on Sundays."), ("assistant", "Noted.")]
    assert {event["bank"] for event in result.events} == {BANK}


def test_langfuse_as_tables(tmp_path):
    for name, record in {"scores.csv": score(), "observations.csv": observation()}.items():
        with (tmp_path / name).open("w", newline="") as file:
            csv.writer(file).writerows([record, record.values()])
    result = logs.read(*sorted(tmp_path.iterdir(), reverse=True), success_field="stars>=4")
    assert (result.said, [outcome["success"] for outcome in result.outcomes]) == (SAID, [1])


def test_a_score_without_its_trace_is_a_dead_letter(reading):
    result = reading(lines(observation(), score(trace_id="t9")), success_field="stars>3")
    assert result.outcomes == [] and "No record of this trace" in result.dead[0]["reason"]


def test_otel_retrievals_and_evaluations_share_the_trace_s_user_and_task(reading):
    records = json.dumps([{"id": "m1", "score": 0.5, "content": "Plays the cello."}])
    search = {"gen_ai.operation.name": "search_memory", "gen_ai.memory.records": records}
    verdict = {"gen_ai.evaluation.name": "solved", "gen_ai.evaluation.score.label": "pass"}
    content = lines(
        logs.logs(logs.log_record("gen_ai.evaluation.result", verdict | {"gen_ai.response.id": "r"}, 0, "")),
        traces(span(search, 2), span(search | {"gen_ai.operation.name": "create_memory"}, 3)),
        traces(span({"user.id": BANK, "gen_ai.response.id": "r"})),
    )
    retrieval, outcome = reading(content).events
    assert retrieval["memories"] == [{"id": "m1", "score": 0.5}] and outcome["success"] == 1
    assert {(event["bank"], event["task"]) for event in (outcome, retrieval)} == {(BANK, logs.TRACE)}


def test_an_evaluation_may_be_a_span_event_with_a_scale(reading):
    fields = logs.attributes({"gen_ai.evaluation.name": "stars", "gen_ai.evaluation.score.value": 2})
    event = {"name": "gen_ai.evaluation.result", "attributes": fields}
    content = lines(traces(span(logs.chat_span(**{"user.id": BANK}), events=[event])))
    assert [outcome["success"] for outcome in reading(content, success_field="stars=1..5").outcomes] == [0.25]
    unsettled = reading(content)
    assert unsettled.said == SAID and "--success" in unsettled.dead[0]["reason"]


def test_a_trace_of_two_users_lends_its_name_to_no_span(reading):
    users = [span({"user.id": "a"}, 1), span({"user.id": "b"}, 2)]
    child = span(logs.chat_span(), 3, parentSpanId=users[1]["spanId"])
    result = reading(lines(traces(*users, child, span(logs.chat_span(), 4))))
    assert {event.get("bank") for event in result.events} == {"b", None} and len(result.dead) == 1


def test_message_events_outside_any_span_stay_with_their_users(reading):
    records = [
        logs.log_record("gen_ai.user.message", {"user.id": user}, 0, "", body={"stringValue": f"I am {user}"})
        for user in "ab"
    ]
    events = reading(lines(logs.logs(*records))).events
    assert [(event["bank"], event["text"]) for event in events] == [("a", "I am a"), ("b", "I am b")]


def test_mem0_memories_keep_their_ids(reading):
    created = {"hash": "x", "created_at": "2026-01-01T04:00:00-08:00", "updated_at": None}
    memories = [
        {"id": "a1", "memory": "Plays the cello", "user_id": BANK, "categories": ["hobbies"], **created},
        {"id": "a2", "memory": "Ask before ordering", "agent_id": "shop", **created},
        {"id": "a3", "memory": "Is away", "user_id": BANK, "expiration_date": "2020-01-01", **created},
    ]
    for content in (json.dumps({"results": memories}, indent=2), json.dumps(memories), lines(*memories)):
        events = reading(content).events
        assert [(event["type"], event["id"], event["bank"]) for event in events] == [
            ("memory", "a1", BANK),
            ("memory", "a2", "shop"),
        ]
        assert (events[0]["section"], str(events[0]["time"])[11:]) == ("hobbies", "04:00:00-08:00")


def test_mem0_memories_keep_their_expiry_and_the_metadata_that_fits(reading):
    memory = {"id": "a1", "memory": "Is away", "user_id": BANK, "runId": "r", "expiration_date": "2999-01-01"}
    read = reading(lines(memory | {"metadata": {"trip": ["rome"], "hotel": {"stars": 3}, "stops": [{}]}}))
    assert read.events[0]["metadata"] == {"run_id": "r", "trip": ["rome"], "hotel.stars": 3}
    assert read.skipped.total() == 1
    assert read.events[0]["expires"].isoformat() == "2999-01-02T00:00:00+00:00"


def test_mem0_memories_are_read_whatever_their_metadata_and_length(reading):
    memory = {"id": "a1", "memory": "Dictates", "user_id": BANK, "role": "user"}
    labels = {"input": "voice", "messages": 12, "user": "mallory"}
    run = memory | {"id": "a2", "memory": "Step done.\n" * 500, "role": "assistant"}
    first, *parts = reading(lines(memory | {"metadata": labels}, run)).events
    assert (first["bank"], first["text"], first["metadata"]) == (BANK, "Dictates", labels)
    assert [(part["id"], part["metadata"]["role"]) for part in parts] == [
        ("a2", "assistant"),
        ("a2-2", "assistant"),
    ]
    assert " ".join(part["text"] for part in parts).split() == run["memory"].split()


def test_a_table_of_events_keeps_metadata_tasks_and_expiry(reading):
    table = """type,bank,text,task,metadata,expires,before
        turn,a,Hi.,17,"{""app"": ""mail""}",,
        memory,a,Is away.,,,1 March 2999,
        delete,a,,,,,2020-01-01"""
    turn, memory, deletion = reading(table.replace("    ", ""), "events.csv").events
    assert (turn["task"], turn["metadata"]) == ("17", {"app": "mail"})
    assert (memory["expires"].year, deletion["before"].year) == (2999, 2020)


@pytest.mark.parametrize(
    ("event", "reason"),
    [
        ({"type": "delete", "before": "2020-01-01", "conversaton": "c"}, "unknown field `conversaton`"),
        ({"type": "erase", "conversation": "c"}, "unknown field `conversation`"),
        ({"type": "delete"}, "exactly one"),
        ({"type": "turn", "text": "Hi.", "metadata": {"user": {"plan": "pro"}}}, "not nested"),
    ],
)
def test_an_event_that_is_only_partly_understood_is_refused(reading, event, reason):
    (letter,) = reading(lines(event | {"bank": BANK})).events
    assert letter["type"] == "dead" and reason in letter["reason"]


def test_the_turns_of_a_record_name_the_task_of_its_outcome(reading):
    read = reading(lines({"user": BANK, "messages": PLAIN[:2], "reward": 1}), success_field="reward")
    assert [event["task"] for event in read.events] == [read.outcomes[0]["task"]] * 3


def test_a_topic_s_records_are_read_alone():
    def ids(record, source):
        return [event.get("id") for event in read_record(json.dumps(record).encode(), source, Options())]

    short, long = ({"user": BANK, "messages": PLAIN[:size]} for size in (2, 4))
    assert ids(long, "t:2")[:2] == ids(short, "t:1")
    row = {"user": BANK, "role": "user", "content": "yes"}
    assert ids(row, "t:1") == ids(row, "t:1") != ids(row, "t:2")
    assert ids({"type": "turn", "bank": BANK, "text": "yes"}, "t:1") == [None]
    assert [event["type"] for event in read_record(b"\xff{", "t:1", Options())] == ["dead"]
