"""Requests and replies of OpenAI's two APIs: where the turns are, and where memory goes."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from itertools import takewhile
from typing import Any

from keepworth.processors.intake.messages import ROLES, spoken_turns, trajectory_turns
from keepworth.processors.intake.spelling import plain
from keepworth.processors.intake.tool_turns import Turn, is_result


class Exchange(ABC):
    """One call to a model. The caller's own lists and messages are never changed."""

    messages_field: str

    def __init__(self, request: dict[str, Any]) -> None:
        self.request = request
        given = request.get(self.messages_field)
        if isinstance(given, Iterable) and not isinstance(given, str | Mapping):
            given = request[self.messages_field] = list(given)  # A generator can be read only once.
            self.messages = [_fields(message) for message in given]
        else:
            self.messages = [{"role": "user", "content": given}] if isinstance(given, str) else []
        self.turns: list[Turn] = list(spoken_turns(self.messages))
        self.query: str = next((t["text"] for t in reversed(self.turns) if t["role"] == "user"), "")
        last = self.messages[-1] if self.messages else {}
        self.answered_tool_call: str = last.get("tool_call_id") or last.get("call_id") or ""
        self.tool_calls: list[str] = []
        self._reply: list[Turn] = []
        self._request_taken = False

    def take_request(self, last_sent: list[Turn], last_answered: str) -> list[Turn]:
        """The turns after the model last acted, less any that the call before this one already sent."""
        if self._request_taken:
            return []
        self._request_taken = True
        acted = [n for n, message in enumerate(self.messages) if _from_model(message)]
        fresh = sum(1 for _ in spoken_turns(self.messages[acted[-1] + 1 if acted else 0 :]))
        repeated = len(last_sent) if self.turns[: len(last_sent)] == last_sent else 0
        steps = self._tool_steps() if self.answered_tool_call not in ("", last_answered) else []
        return steps + self.turns[max(len(self.turns) - fresh, repeated) :]

    def take_reply(self) -> list[Turn]:
        reply, self._reply = self._reply, []
        return reply

    def request_with(self, memory: str) -> dict[str, Any]:
        return self.request | self._placed(memory) if memory and self.messages else self.request

    def _tool_steps(self) -> list[Turn]:
        """The results that end the request, and the calls that they answer."""
        results = sum(1 for _ in takewhile(_is_tool_result, reversed(self.messages)))
        calls = sum(1 for _ in takewhile(_is_tool_call, reversed(self.messages[: -results or None])))
        last_round = self.messages[len(self.messages) - results - calls :]
        return [turn for turn in trajectory_turns(last_round) if turn["role"] == "tool"]

    @abstractmethod
    def read_reply(self, reply: Any) -> None: ...

    @abstractmethod
    def read_chunk(self, chunk: Any, task: str) -> bool:
        """True once the reply is whole. The SDK's stream helpers copy `task_id` to their final reply."""

    @abstractmethod
    def _placed(self, memory: str) -> dict[str, Any]: ...


class ChatExchange(Exchange):
    """Chat Completions. Of several choices, the first is the one logged."""

    messages_field = "messages"
    _streamed = ""

    def read_reply(self, reply: Any) -> None:
        for choice in (getattr(reply, "choices", None) or [])[:1]:
            self._reply = _said(self._read(choice.message))

    def read_chunk(self, chunk: Any, task: str) -> bool:
        chunk.task_id = task
        for choice in chunk.choices or []:
            if not choice.index:
                self._streamed += self._read(choice.delta)
                if choice.finish_reason:
                    self._reply, self._streamed = _said(self._streamed), ""
                    return True
        return False

    def _read(self, message: Any) -> str:
        self.tool_calls += [call.id for call in getattr(message, "tool_calls", None) or [] if call.id]
        content = getattr(message, "content", None)
        return content if isinstance(content, str) else ""

    def _placed(self, memory: str) -> dict[str, Any]:
        """Many chat templates take one system message at most, so memory joins the one that is there."""
        first, messages = self.messages[0], self.request["messages"]
        if first.get("role") not in ("system", "developer"):
            return {"messages": [{"role": "system", "content": memory}, *messages]}
        content = first.get("content") or ""
        part = {"type": "text", "text": memory}
        joined = f"{content}\n\n{memory}" if isinstance(content, str) else [*content, part]
        return {"messages": [{**first, "content": joined}, *messages[1:]]}


class ResponsesExchange(Exchange):
    """The Responses API."""

    messages_field = "input"

    def read_reply(self, reply: Any) -> None:
        items = [_fields(item) for item in getattr(reply, "output", None) or []]
        self.tool_calls = [item["call_id"] for item in items if item.get("call_id")]
        self._reply = _said("\n".join(turn["text"] for turn in spoken_turns(items)))
        self._reply += [turn for turn in trajectory_turns(items) if turn["role"] == "tool"]

    def _tool_steps(self) -> list[Turn]:
        """The calls were logged with their reply, since the server may keep them out of the next request."""
        return list(filter(is_result, super()._tool_steps()))

    def read_chunk(self, chunk: Any, task: str) -> bool:
        if chunk.type not in ("response.completed", "response.incomplete"):
            return False
        chunk.response.task_id = task
        self.read_reply(chunk.response)
        return True

    def _placed(self, memory: str) -> dict[str, Any]:
        """The server does not carry instructions over to the next response, so memory does not pile up."""
        return {"instructions": "\n\n".join(filter(None, [self.request.get("instructions"), memory]))}


def _fields(message: Any) -> Mapping[str, Any]:
    """What is not a message, or has a role that Keepworth does not know, is left for the model's server."""
    fields = message.model_dump(warnings=False) if hasattr(message, "model_dump") else message
    return fields if isinstance(fields, Mapping) and plain(str(fields.get("role") or "user")) in ROLES else {}


def _said(reply: str) -> list[Turn]:
    return [{"role": "assistant", "text": reply}] if reply else []


def _is_tool_result(message: Mapping[str, Any]) -> bool:
    return message.get("role") == "tool" or str(message.get("type")).endswith("_output")


def _is_tool_call(message: Mapping[str, Any]) -> bool:
    return bool(message.get("tool_calls") or message.get("call_id")) and not _is_tool_result(message)


def _from_model(message: Mapping[str, Any]) -> bool:
    return message.get("role") in ("assistant", "tool") or "call_id" in message
