"""More frameworks' messages give the user's and the assistant's words, and nothing else."""

import json

import pytest

from tests.support import traces
from tests.support.logs import SYSTEM
from tests.support.traces import ARGS, ASKED, CALL, FOUND, HISTORY, REPLY, TURNS

ITEM = json.loads(ARGS)


def text(words, kind="text"):
    return [{"type": kind, "text": words}]


def haystack(role, part):
    return {"role": role, "meta": {}, "name": None, "content": [part]}


def kernel(role, kind, **fields):
    return {"role": role, "items": [{"content_type": kind, **fields}]}


def spring(kind, words, **fields):
    return {"messageType": kind, "metadata": {"messageType": kind}, "text": words, **fields}


def llama(role, words, **more):
    return {"role": role, "additional_kwargs": more, "blocks": [{"block_type": "text", "text": words}]}


def marked(field, words):
    return f"[[ ## {field} ## ]]\n{words}\n\n"


_HAYSTACK_CALL = {"tool_name": "stock", "arguments": ITEM, "id": "c1"}
# A model call's input and output.
CALLS = {
    "OpenAI Agents": (
        [
            {"role": "user", "content": ASKED},
            {"type": "reasoning", "id": "r1", "summary": text("Hm.", "summary_text")},
            {"type": "function_call", "call_id": "c1", "name": "stock", "arguments": ARGS},
            {"type": "function_call_output", "call_id": "c1", "output": FOUND},
        ],
        {
            "object": "response",
            "instructions": SYSTEM,
            "text": {"format": {"type": "text"}},
            "output": [{"type": "message", "role": "assistant", "content": text(REPLY, "output_text")}],
        },
    ),
    "Bedrock Converse and Strands": (
        {
            "system": [{"text": SYSTEM}],
            "messages": [
                {"role": "user", "content": [{"text": ASKED}]},
                {
                    "role": "assistant",
                    "content": [{"toolUse": {"toolUseId": "c1", "name": "stock", "input": ITEM}}],
                },
                {
                    "role": "user",
                    "content": [{"toolResult": {"toolUseId": "c1", "content": [{"text": FOUND}]}}],
                },
            ],
        },
        {
            "output": {
                "message": {
                    "role": "assistant",
                    "content": [{"reasoningContent": {"reasoningText": {"text": "Hm."}}}, {"text": REPLY}],
                }
            }
        },
    ),
    "Haystack": (
        {
            "messages": [
                haystack("system", {"text": SYSTEM}),
                haystack("user", {"text": ASKED}),
                haystack("assistant", {"tool_call": _HAYSTACK_CALL}),
                haystack("tool", {"tool_call_result": {"result": FOUND, "origin": _HAYSTACK_CALL}}),
            ]
        },
        {"replies": [haystack("assistant", {"text": REPLY})]},
    ),
    "Semantic Kernel": (
        [
            kernel("system", "text", text=SYSTEM),
            kernel("user", "text", text=ASKED),
            kernel("assistant", "function_call", id="c1", name="stock", arguments=ARGS),
            kernel("tool", "function_result", id="c1", name="stock", result=FOUND),
        ],
        [kernel("assistant", "text", text=REPLY)],
    ),
    "AutoGen": (
        {
            "messages": [
                {"type": "SystemMessage", "content": SYSTEM},
                {"type": "UserMessage", "source": "user", "content": ASKED},
                {"type": "AssistantMessage", "source": "shop", "content": [{"id": "c1", **CALL["function"]}]},
                {"type": "FunctionExecutionResultMessage", "content": [{"call_id": "c1", "content": FOUND}]},
            ]
        },
        {"finish_reason": "stop", "content": REPLY, "thought": "Hm."},
    ),
    "smolagents": (
        [
            {"role": "system", "content": text(SYSTEM)},
            {"role": "user", "content": text(f"New task:\n{ASKED}")},
            {"role": "tool-call", "content": text(f"Calling tools:\n{[CALL]}")},
            {"role": "tool-response", "content": text(f"Observation:\n{FOUND}")},
        ],
        {"role": "assistant", "content": REPLY},
    ),
    "smolagents, as the model gets it": (
        [
            {"role": "user", "content": text(f"New task:\n{ASKED}")},
            {"role": "assistant", "content": text(f"Calling tools:\n{[CALL]}")},
            {"role": "user", "content": text(f"Call id: c1\nObservation:\n{FOUND}")},
        ],
        {"role": "assistant", "content": REPLY},
    ),
    "LlamaIndex": (
        {
            "messages": [
                llama("system", SYSTEM),
                llama("user", ASKED),
                llama("assistant", "", tool_calls=[CALL]),
                llama("tool", FOUND, tool_call_id="c1"),
            ]
        },
        {"message": llama("assistant", REPLY), "raw": {}},
    ),
    "Spring AI": (
        [
            spring("SYSTEM", SYSTEM),
            spring("USER", ASKED),
            spring("ASSISTANT", "", toolCalls=[{"id": "c1", "type": "function", **CALL["function"]}]),
            spring("TOOL", "", responses=[{"id": "c1", "name": "stock", "responseData": FOUND}]),
        ],
        [spring("ASSISTANT", REPLY)],
    ),
    "Ollama": (
        {"messages": [*HISTORY[:3], {"role": "tool", "tool_name": "stock", "content": FOUND}]},
        {"done": True, "message": {"role": "assistant", "thinking": "Hm.", "content": REPLY}},
    ),
    "Cohere": (
        [*HISTORY[:2], {"role": "assistant", "tool_plan": "Hm.", "tool_calls": [CALL]}, HISTORY[3]],
        {"finish_reason": "COMPLETE", "message": {"role": "assistant", "content": text(REPLY)}},
    ),
    "Mistral": (
        HISTORY,
        {"role": "assistant", "content": [{"type": "thinking", "thinking": text("Hm.")}, *text(REPLY)]},
    ),
    "thinking in tags": (HISTORY, {"role": "assistant", "content": f"<think>\nHm.\n</think>\n\n{REPLY}"}),
    "DSPy": (
        [
            HISTORY[0],
            {"role": "user", "content": marked("question", "Am I an example?")},
            {"role": "assistant", "content": marked("answer", "You are.")},
            {
                "role": "user",
                "content": marked("context", FOUND)
                + marked("question", ASKED)
                + "Respond with the corresponding output fields, starting with `[[ ## answer ## ]]`.",
            },
        ],
        marked("reasoning", "Hm.") + marked("answer", REPLY) + "[[ ## completed ## ]]",
    ),
}


@pytest.mark.parametrize("framework", CALLS)
def test_a_call_gives_the_words_of_the_user_and_the_assistant(reading, monkeypatch, framework):
    monkeypatch.setitem(traces.FRAMEWORKS, framework, (None, None, ("GENERATION", *CALLS[framework])))
    result = reading(json.dumps(traces.download(framework)))
    assert (result.said, result.dead) == (TURNS[::3], [])
