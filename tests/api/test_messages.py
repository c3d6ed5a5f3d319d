"""`POST /v1/banks/{bank}/messages` is `add`."""

from uuid import uuid4

import httpx
import pytest

import keepworth

CALL = {"id": "c1", "type": "function", "function": {"name": "find_seat", "arguments": "{}"}}
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "An aisle seat, please."}]},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "14C"},
    {"choices": [{"message": {"role": "assistant", "content": "You have 14C."}}]},
]
OPTIONS = {"conversation": "c", "speaker": "Ann", "time": "2026-03-01T19:30:00-08:00", "metadata": {"a": 1}}
SAME = ("role", "text", "speaker", "conversation", "task", "metadata", "utc_offset_min")


@pytest.fixture
def post(server):
    bank = uuid4().hex
    with keepworth.connect(server.url) as kw:
        yield lambda **body: httpx.post(f"{server.url}/v1/banks/{bank}/messages", json=body), kw, bank


@pytest.mark.parametrize("options", [{}, OPTIONS, OPTIONS | {"task": "t"}], ids=["bare", "labelled", "task"])
@pytest.mark.parametrize("messages", ["Hello.", CHAT[1], CHAT], ids=["text", "message", "chat"])
def test_it_journals_what_add_does(post, messages, options):
    send, kw, bank = post
    ids = send(messages=messages, **options).json()["ids"]
    assert len(ids) == len(kw.bank(f"{bank}-sdk").add(messages, **options))
    ours, theirs = (list(kw.export(name)) for name in (bank, f"{bank}-sdk"))
    assert [[turn.get(name) for name in SAME] for turn in ours] == [[*map(turn.get, SAME)] for turn in theirs]
    assert ids == [turn["id"] for turn in ours if turn.get("role") != "tool"]


def test_a_retry_counts_once(post):
    send, kw, bank = post
    assert send(messages=CHAT, event_id="e").json() == send(messages=CHAT, event_id="e").json()
    kw.flush()
    assert (kw.banks(bank)[0].turns, kw.dead_letters()) == (2, [])


@pytest.mark.parametrize(
    "body",
    [
        {},
        {"messages": 7},
        {"messages": [{"role": "wizard", "content": "Hello."}]},
        {"messages": [{"body": "Hello."}]},
        {"messages": "Hello.", "user_id": "ann"},
        {"messages": "Hello.", "metadata": {"a": {"b": 1}}},
    ],
)
def test_a_mistake_is_refused_whole(post, body):
    send, kw, bank = post
    assert (send(**body).status_code, list(kw.export(bank))) == (400, [])
