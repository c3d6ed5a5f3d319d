"""The messages in what a tracer recorded as a step's input or output, which can be any function's data.

Only what plainly is a message, or a question or answer under a usual name, is taken for someone's words.
"""

import ast
import json
import re
from contextlib import suppress
from typing import Any

from keepworth.processors.intake.messages import ROLE_KEYS, ROLES, TEXT_KEYS, message_fields
from keepworth.processors.intake.spelling import first_of, plain, plain_keys
from keepworth.processors.intake.tool_turns import listed_calls
from keepworth.streams.importers.fields import DECODER, HISTORIES, unpacked
from keepworth.streams.importers.formats.turns import REPLIES

_QUESTIONS = (*HISTORIES, "prompt", "question", "query", "message", "userinput", "usermessage", "kwargs")
_ANSWERS = (*REPLIES, "answer", "reply", "replies", "message", "messages", "content", "text")
_PRINTED_CHARS = 200_000  # Python's parser needs a hundred times the memory of its input.
_USUAL = {"role", "content"}
# LlamaIndex and Semantic Kernel have their own names for a message's parts, and for a part's type.
_PARTS = {"blocks": "block_type", "items": "content_type"}
_NO_REPLY = ("None", "null")
# Some tracers print each message as Python would, and others join them all into one text.
_STRING = r"""(?:'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+")"""
_PRINTED = re.compile(rf"role=(?P<role>{_STRING}) content=(?P<content>{_STRING}|None)?")
_PRINTED_TOOL = re.compile(rf" name=(?:{_STRING}|None) tool_call_id=(?P<call>{_STRING})")
_LABELS = (
    re.compile(r"^(system|developer|user|assistant|tool|function): ", re.MULTILINE),
    re.compile(r"^(System|Human|AI|Tool|Function): ", re.MULTILINE),
)


def decoded(value: Any) -> Any:
    """Exports write a value as JSON even if it is plain text, and some tracers as Python prints it."""
    if isinstance(value, str) and (value.startswith('"') or value == "null"):
        with suppress(ValueError):
            value = DECODER.decode(value)
    if isinstance(value, str) and value.startswith(("{'", "[{'")):
        return _literal(value) if len(value) <= _PRINTED_CHARS else None
    return unpacked(value)


def request_messages(value: Any) -> list[Any]:
    """No messages if the input is other data."""
    return _with_tool_roles(_messages(decoded(value)))


def reply_of(value: Any) -> Any:
    """What `TurnReader.reply` takes; None if the output is other data."""
    with suppress(ValueError):  # A plain reply may well begin like JSON.
        value = decoded(value)
    while isinstance(value, dict) and not _is_message(value := _usual(value)):
        body = plain_keys(value)
        name = next((name for name in ("body", *_ANSWERS) if body.get(name) not in (None, "", [])), "")
        if name == "messages" and isinstance(body[name], list):
            return _after_the_user(body[name])
        if name == "content" or body.get("toolcalls"):
            return value
        value = body.get(name) if name else None
    if isinstance(value, list) and all(isinstance(item, dict) and "toolName" in item for item in value):
        return {"role": "assistant", "tool_calls": value}  # Vercel's AI SDK
    if isinstance(value, list):
        return [_usual(item) if isinstance(item, dict) else item for item in value]
    return None if value in _NO_REPLY else value


def _messages(value: Any) -> list[Any]:
    if isinstance(value, dict):
        if _is_message(value):
            return [value]
        inner = first_of(plain_keys(value), _QUESTIONS)
        with suppress(ValueError):  # A question may well begin like JSON.
            inner = unpacked(inner)
        return _messages(inner)
    if isinstance(value, str):
        return _transcript(value)
    if not isinstance(value, list):
        return []
    if len(value) == 1 and isinstance(value[0], list) and not _is_pair(value[0]):
        return _messages(value[0])  # LangChain sends a batch of one.
    return [item if type(item) is dict and item.keys() >= _USUAL else _message(item) for item in value]


def _with_tool_roles(messages: list[Any]) -> list[Any]:
    """Langfuse's LangChain handler writes a tool's name in the place of its message's role."""
    tools: set[str] = set()
    for place, message in enumerate(messages):
        if not isinstance(message, dict) or not isinstance(role := message.get("role"), str):
            continue
        if role not in ROLES and role in tools:
            messages[place] = message | {"role": "tool", "name": role}
        elif "tool_calls" in message or "additional_kwargs" in message:
            tools.update(call.get("speaker", "") for call in listed_calls(plain_keys(message)))
    return messages


def _is_message(value: dict[str, Any]) -> bool:
    if value.get("role") and "content" in value:
        return True
    fields = message_fields(value)
    speaks = first_of(fields, ROLE_KEYS) or plain(str(fields.get("type"))) in ROLES
    return bool(speaks) and not fields.keys().isdisjoint((*TEXT_KEYS, "toolcalls"))


def _is_pair(item: Any) -> bool:
    return isinstance(item, list) and len(item) == 2 and isinstance(item[0], str) and item[0] in ROLES


def _message(item: Any) -> Any:
    if _is_pair(item):
        return {"role": item[0], "content": item[1]}
    if isinstance(item, dict) and item.keys() == {"parts"}:  # Gemini's default role.
        return item | {"role": "user"}
    if isinstance(item, dict):
        return _usual(item)
    if not isinstance(item, str) or not (match := _PRINTED.match(item)):
        return item
    message = {name: _literal(text) for name, text in match.groupdict().items()}
    tool = _PRINTED_TOOL.match(item, match.end())
    return message | {"tool_call_id": _literal(tool["call"])} if tool else message


def _usual(message: dict[str, Any]) -> dict[str, Any]:
    """With its `role` and `content` under those names. AutoGen and Spring AI give the role as a type."""
    if "role" not in message:
        kind = str(message.get("messageType") or message.get("type"))
        role = kind.removesuffix("Message").lower()
        return message | {"role": role} if role in ROLES and role != message.get("type") else message
    for name, kind in _PARTS.items():
        if "content" not in message and isinstance(parts := message.get(name), list):
            typed = [{"type": part.get(kind), **part} for part in parts if isinstance(part, dict)]
            return message | {"content": typed}
    return message


def _literal(text: str | None) -> Any:
    with suppress(ValueError, SyntaxError, TypeError, MemoryError):
        # By way of JSON, since a literal may also hold bytes, sets, or keys that are not text.
        return json.loads(json.dumps(ast.literal_eval(text or "None")))
    return None


def _transcript(text: str) -> list[Any]:
    """A tool's output may hold a line that looks like a label, so a text with any is not read."""
    labels = next((labels for labels in _LABELS if labels.match(text)), None)
    if labels is None:
        return [_message(text)] if text.strip() else []
    _, *parts = labels.split(text)
    pairs = list(zip(parts[::2], map(str.strip, parts[1::2]), strict=True))
    if any(ROLES[role.lower()] == "tool" for role, _ in pairs):
        return []
    return [{"role": role, "content": None if words in _NO_REPLY else words} for role, words in pairs]


def _after_the_user(messages: list[Any]) -> list[Any]:
    """An agent's output may be its whole state, of which only the end is new."""
    messages = [message for message in map(_message, messages) if isinstance(message, dict)]
    for place in reversed(range(len(messages))):
        fields = message_fields(messages[place])
        if ROLES.get(plain(str(first_of(fields, (*ROLE_KEYS, "type"))))) == "user":
            return messages[place + 1 :]
    return messages
