import asyncio
import copy
import json
import socket
import subprocess
import sys
import threading

import httpx2
import openai
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keepworth
from keepworth.schemas.errors import InvalidError
from keepworth.sdk import circuit_breaker
from keepworth.sdk.openai_shapes import ChatExchange

FACT = "Alice lives in Ghent."
QUESTION = {"role": "user", "content": "Where does Alice live?"}
EXCHANGE = [("user", QUESTION["content"]), ("assistant", "In Ghent.")]
TOOL_CALL = {"id": "call-1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}


class Model:
    """The far end of a real `openai` client. It speaks both APIs, whole or as server-sent events."""

    def __init__(self):
        self.requests, self.message, self.status = [], {"content": "In Ghent."}, 200

    def client(self, asynchronous=False):
        kinds = (openai.AsyncOpenAI, httpx2.AsyncClient) if asynchronous else (openai.OpenAI, httpx2.Client)
        http = kinds[1](transport=httpx2.MockTransport(self.answer))
        return kinds[0](api_key="unused", base_url="http://model.test/v1", http_client=http, max_retries=0)

    def answer(self, request):
        self.requests.append(body := json.loads(request.content))
        whole, events = self.chat() if "messages" in body else self.response()
        if not body.get("stream"):
            return httpx2.Response(self.status, json=whole)
        text = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        return httpx2.Response(self.status, text=text, headers={"Content-Type": "text/event-stream"})

    def chat(self):
        def reply(kind, finish=None, **choice):
            choices = [{"index": 0, "finish_reason": finish, **choice}]
            return {"id": "c", "object": kind, "created": 1, "model": "m", "choices": choices}

        deltas = [{"role": "assistant"}, *({"content": letter} for letter in self.message["content"] or "")]
        chunks = [reply("chat.completion.chunk", delta=delta) for delta in deltas]
        last = reply("chat.completion.chunk", "stop", delta={})
        whole = reply("chat.completion", "stop", message={"role": "assistant", **self.message})
        return whole, [*chunks, last, last | {"choices": []}]

    def response(self):
        part = {"type": "output_text", "text": self.message["content"], "annotations": []}
        whole = {
            "id": "r",
            "output": [{"type": "message", "id": "m", "role": "assistant", "content": [part]}],
        }
        started = {"type": "response.created", "response": whole | {"output": []}}
        return whole, [started, {"type": "response.completed", "response": whole}]


@pytest.fixture
def model():
    return Model()


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with keepworth.connect(tmp_path_factory.mktemp("memory")) as kw:
        yield kw


@pytest.fixture
def bank(store, request):
    bank = store.bank(request.node.name)
    bank.remember(FACT, id="home")
    store.flush()
    return bank


def wrap(client, bank, **options):
    return keepworth.wrap_openai(client, bank, **{"timeout_s": 120, **options})


def journaled(bank, kind):
    return [event for event in bank.client.export(bank.name) if event["type"] == kind]


def said(bank):
    return [(turn.get("role", "user"), turn["text"]) for turn in journaled(bank, "turn")]


def ask(client, *messages, **options):
    return client.chat.completions.create(model="m", messages=list(messages or [QUESTION]), **options)


def drained(stream):
    with stream:
        assert list(stream)
    return stream


def from_helper(manager, final):
    with manager as stream:
        return getattr(stream, final)()


WAYS = {
    "create": ask,
    "stream": lambda c: drained(ask(c, stream=True)),
    "with options": lambda c: ask(c.with_options(timeout=5).copy()),
    "generator": lambda c: c.chat.completions.create(model="m", messages=iter([QUESTION])),
    "raw": lambda c: c.chat.completions.with_raw_response.create(model="m", messages=[QUESTION]).parse(),
    "helper": lambda c: from_helper(
        c.chat.completions.stream(model="m", messages=[QUESTION]), "get_final_completion"
    ),
    "responses": lambda c: c.responses.create(model="m", input=QUESTION["content"]),
    "responses stream": lambda c: drained(c.responses.create(model="m", input=[QUESTION], stream=True)),
    "responses helper": lambda c: from_helper(
        c.responses.stream(model="m", input=[QUESTION]), "get_final_response"
    ),
}


def check_the_loop_closes(bank, model, task):
    assert FACT in json.dumps(model.requests[-1])
    assert said(bank) == EXCHANGE
    bank.outcome(task, success=True)
    bank.client.flush()
    assert bank.why("home").memory.retrievals == 1


@pytest.mark.parametrize("way", WAYS)
def test_a_call_gets_memory_logs_its_turns_and_names_its_task(bank, model, way):
    check_the_loop_closes(bank, model, WAYS[way](wrap(model.client(), bank)).task_id)


def test_turns_get_their_task_and_metadata_so_a_deletion_reaches_the_feedback(bank, model):
    labels = {"app": "mail"}
    reply = ask(wrap(model.client(), bank, conversation="c", metadata=labels, where=labels))
    assert FACT not in json.dumps(model.requests[-1])
    assert [(turn["task"], turn["metadata"]) for turn in journaled(bank, "turn")] == [
        (reply.task_id, labels)
    ] * 2
    bank.outcome(reply.task_id, False, feedback="Alice moved.")
    assert bank.delete(conversation="c").complete
    assert "Alice" not in json.dumps([journaled(bank, kind) for kind in ("turn", "retrieval", "outcome")])
    with pytest.raises(InvalidError, match="not nested"):
        wrap(model.client(), bank, metadata={"user": labels})


@pytest.mark.parametrize("stream", [False, True])
def test_so_does_an_async_call(bank, model, stream):
    async def run():
        async with wrap(model.client(asynchronous=True), keepworth.AsyncBank(bank)) as client:
            reply = await ask(client, stream=stream)
            if stream:
                assert isinstance(reply, openai.AsyncStream)
                parts = [choice.delta.content or "" async for chunk in reply for choice in chunk.choices]
                assert "".join(parts) == "In Ghent."
            return reply.task_id

    check_the_loop_closes(bank, model, asyncio.run(run()))


def test_structured_output_is_still_parsed(bank, model):
    class Place(pydantic.BaseModel):
        city: str

    model.message = {"content": '{"city": "Ghent"}'}
    client = wrap(model.client(), bank, task="ticket-7", context="geography", conversation="c-1")
    reply = client.chat.completions.parse(model="m", messages=[QUESTION], response_format=Place)
    assert (reply.choices[0].message.parsed.city, reply.task_id) == ("Ghent", "ticket-7")
    assert [(r["task"], r["context"]) for r in journaled(bank, "retrieval")] == [("ticket-7", "geography")]
    assert {turn["conversation"] for turn in journaled(bank, "turn")} == {"c-1"}


def test_history_and_system_prompts_are_not_logged_and_the_callers_list_is_untouched(bank, model):
    client = wrap(model.client(), bank)
    messages = [{"role": "system", "content": "Be brief."}, QUESTION]
    before = copy.deepcopy(messages)
    first = client.chat.completions.create(model="m", messages=messages)
    assert messages == before
    again = "Does Alice still live there?"
    messages += [first.choices[0].message, {"role": "user", "content": [{"type": "text", "text": again}]}]
    second = ask(wrap(model.client(), bank), *messages)
    assert said(bank) == [*EXCHANGE, ("user", again), EXCHANGE[1]]
    assert first.task_id != second.task_id
    (system,) = (m["content"] for m in model.requests[-1]["messages"] if m["role"] == "system")
    assert system.startswith("Be brief.\n\n")


def test_a_tool_loop_is_one_task_with_one_recall(bank, model):
    client = wrap(model.client(), bank)
    model.message = {"content": None, "tool_calls": [TOOL_CALL]}
    first = ask(client)
    model.message = {"content": "In Ghent."}
    result = {"role": "tool", "tool_call_id": "call-1", "content": "Rain."}
    second = ask(client, QUESTION, first.choices[0].message, result)
    assert second.task_id == first.task_id
    ask(client, QUESTION, first.choices[0].message, result)  # A second try logs no step again.
    steps = [("tool", "call weather({})"), ("tool", "result: Rain.")]
    assert said(bank) == [EXCHANGE[0], *steps, EXCHANGE[1], EXCHANGE[1]]
    assert {turn["task"] for turn in journaled(bank, "turn")} == {first.task_id}
    assert len(journaled(bank, "retrieval")) == 1
    assert model.requests[0]["messages"][0] == model.requests[1]["messages"][0]


def test_the_responses_api_logs_each_tool_step_once_and_a_playbook_joins_the_prompt(bank, model):
    bank.client.bank("playbook").remember("Say which country Alice lives in.")
    client, call = wrap(model.client(), bank, also="playbook"), {"call_id": "c", "name": "weather"}
    calling = {"id": "r", "output": [{"type": "function_call", "arguments": "{}", **call}]}
    model.response = lambda: (calling, [])
    client.responses.create(model="m", input=[QUESTION])
    del model.response
    result = {"type": "function_call_output", "call_id": "c", "output": "Rain."}
    client.responses.create(model="m", input=[QUESTION, *calling["output"], result])
    assert said(bank) == [EXCHANGE[0], ("tool", "call weather({})"), ("tool", "result: Rain."), EXCHANGE[1]]
    assert "which country" in model.requests[1]["instructions"]


def test_a_retry_and_a_second_answer_log_the_question_once(bank, model):
    client = wrap(model.client(), bank)
    model.status = 500
    with pytest.raises(openai.InternalServerError):
        ask(client)
    model.status = 200
    assert ask(client).task_id != ask(client).task_id
    assert said(bank) == [*EXCHANGE, EXCHANGE[1]]


@given(st.lists(st.tuples(st.integers(1, 3), st.integers(1, 2), st.booleans()), max_size=8))
def test_each_user_turn_is_new_once_however_the_history_is_resent(rounds):
    history, last_sent, logged = [], [], []
    for asked, tries, keeps_reply in rounds:
        history += [{"role": "user", "content": f"turn {len(history) + n}"} for n in range(asked)]
        for _ in range(tries):
            exchange = ChatExchange({"messages": history})
            logged += [turn["text"] for turn in exchange.take_request(last_sent, "")]
            last_sent = exchange.turns
        history += [{"role": "assistant", "content": "Yes."}] * keeps_reply
    assert logged == [message["content"] for message in history if message["role"] == "user"]


def test_an_abandoned_stream_logs_the_question_but_not_half_an_answer(bank, model):
    with ask(wrap(model.client(), bank), stream=True) as stream:
        next(stream), next(stream)
    assert said(bank) == EXCHANGE[:1]


def test_wrapping_leaves_the_client_alone_and_wrapping_again_swaps_the_bank(bank, model):
    plain, other = model.client(), bank.client.bank("someone else")
    ask(wrap(wrap(plain, bank), other))
    ask(plain)
    assert [request["messages"] for request in model.requests] == [[QUESTION], [QUESTION]]
    assert (said(bank), said(other)) == ([], EXCHANGE)


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("trouble", ["refuses", "hangs"])
def test_the_call_goes_through_when_keepworth_does_not(model, trouble, asynchronous, caplog, monkeypatch):
    monkeypatch.setattr(circuit_breaker, "OPEN_S", 3600)
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if trouble == "hangs":
            port.listen()
        kw = keepworth.connect(f"http://127.0.0.1:{port.getsockname()[1]}", timeout_s=3600)
        # The second wait outlasts the test, so the second call returns only if it does not wait at all.
        for timeout_s in (0.2, 3600):
            reply = ask(wrap(model.client(asynchronous), kw.bank("alice"), timeout_s=timeout_s))
            reply = asyncio.run(reply) if asynchronous else reply
            assert (reply.choices[0].message.content, bool(reply.task_id)) == ("In Ghent.", True)
        kw.close()
    assert [request["messages"] for request in model.requests] == [[QUESTION], [QUESTION]]
    assert "Keepworth did not recall" in caplog.text
    assert "Alice" not in caplog.text


def test_a_late_recall_earns_no_credit_and_memory_returns_once_the_breaker_closes(bank, model, monkeypatch):
    monkeypatch.setattr(circuit_breaker, "OPEN_S", 0)
    let_go, finished, recall = threading.Event(), threading.Event(), bank.recall

    def slow(*args, **options):
        let_go.wait()
        found = recall(*args, **options)
        finished.set()
        return found

    monkeypatch.setattr(bank, "recall", slow)
    reply = ask(wrap(model.client(), bank, timeout_s=0.05))
    let_go.set()
    finished.wait()
    assert journaled(bank, "retrieval")[0]["task"] != reply.task_id
    ask(wrap(model.client(), bank))
    assert [FACT in json.dumps(request) for request in model.requests] == [False, True]


def test_wrong_arguments_get_a_sentence(bank, model):
    with pytest.raises(InvalidError, match="takes a bank"):
        keepworth.wrap_openai(model.client(), "alice")
    with pytest.raises(InvalidError, match="AsyncOpenAI"):
        keepworth.wrap_openai(object(), bank)


def test_the_wrapper_does_not_import_openai():
    code = "import sys, keepworth; keepworth.wrap_openai; print('openai' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_the_core_reaches_the_model_when_nothing_else_is_relevant(bank, model):
    bank.govern("pin", "home")
    ask(wrap(model.client(), bank), {"role": "user", "content": "What is the boiling point of mercury?"})
    assert FACT in model.requests[0]["messages"][0]["content"]


def test_a_role_that_only_the_models_server_knows_goes_through_unlogged(bank, model):
    control = {"role": "control", "content": "thinking"}
    check_the_loop_closes(bank, model, ask(wrap(model.client(), bank), control, QUESTION).task_id)
    assert control in model.requests[0]["messages"]
