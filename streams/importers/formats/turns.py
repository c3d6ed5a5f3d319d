"""A request's history and its reply as turns, with a reason for each message that gives none."""

import re
from collections.abc import Mapping
from typing import Any

from keepworth.processors.intake.messages import (
    SPOKEN,
    UnknownRoleError,
    message_fields,
    message_turns,
    spoken_turn,
    unspoken_role,
)
from keepworth.processors.intake.spelling import first_of, plain_keys
from keepworth.streams.importers.fields import RESPONSES, TIMES, unpacked
from keepworth.streams.importers.options import Options
from keepworth.streams.importers.records import Event, NeedsFlagError
from keepworth.streams.importers.values import name_of, time_of

REPLIES = ("choices", "candidates", "generations", "output", *RESPONSES, "completion")
OTHER_CHOICES = "further choices of a reply"
_NO_WORDS = "messages with no words, such as images, reasoning or a tool's definition"
_RESPONSE_BODY = re.compile(
    r'\W{0,8}\{.{0,500}?"choices":\s*\[\s*\{\s*"(?:index|message|finish_reason)"', re.DOTALL
)
_UNSPOKEN = {"system": "system prompts", "tool": "tool calls and results that belong to no task"}


class TurnReader:
    """Tool turns are read only if they will be kept. `skipped` gains a reason for each message left out."""

    def __init__(self, options: Options, skipped: list[str], *, tools: bool = True) -> None:
        self.options, self.skipped, self._tools = options, skipped, tools
        self._roles = options.role_names

    def history(self, history: Any) -> list[Event]:
        turns: list[Event] = []
        for item in history if isinstance(history, list) else [history]:
            if type(item) is dict and self._take_simple(item, turns):
                continue
            message = message_fields(item)
            for turn in self.message(message):
                time = turn["role"] != "tool" and time_of(first_of(message, TIMES), self.options.dates)
                turns.append(turn | {"time": time} if time else turn)
        return turns

    def reply(self, reply: Any) -> list[Event]:
        """The assistant's turns in a response body, a list of output items, a message or plain text."""
        if isinstance(reply, str):
            reply = _reply_object(reply)
            if isinstance(reply, str) and _RESPONSE_BODY.match(reply):
                self.skipped.append("responses whose JSON is malformed or cut short")
                return []
        if isinstance(reply, dict):
            body = plain_keys(reply)
            if "role" not in body and (inner := first_of(body, ("body", *REPLIES))) is not None:
                return self.reply(inner)
            is_message = "role" in body or "content" in body or isinstance(body.get("message"), dict)
            reply = [reply] if is_message or body.get("type") == "constructor" else []
        elif not isinstance(reply, list):
            reply = [reply] if isinstance(reply, str) else []
        if reply and isinstance(reply[0], list):  # LangChain has a list of choices for each prompt.
            reply = reply[0]
        items = [{"content": item} if isinstance(item, str) else message_fields(item) for item in reply]
        if items and (chosen := _chosen(items[0])) is not None:
            self.skipped += [OTHER_CHOICES] * (len(items) - 1)
            items = [chosen]
        elif items and all(item.get("type") in ("text", "thinking", "tool_use") for item in items):
            items = [{"content": items}]
        authored = (
            item if "role" in item or "type" in item else item | {"role": "assistant"} for item in items
        )
        return [turn for item in authored for turn in self.message(item) if turn["role"] != "user"]

    def message(self, message: Mapping[str, Any]) -> list[Event]:
        turns: list[Event] = []
        if self._take_simple(message, turns):
            return turns
        try:
            if self._tools:
                turns = message_turns(message, self._roles)
                if turns and turns[0]["role"] == "tool" and isinstance(message.get("content"), str):
                    # Calls that were written as text still count as a turn in the ids of later ones.
                    spoken = spoken_turn(message, self._roles)
                    turns[:0] = [spoken | {"said": ""}] if spoken else []
            else:
                turns = [turn] if (turn := spoken_turn(message, self._roles)) else []
        except UnknownRoleError as error:
            raise NeedsFlagError(f"{error} Say who speaks with --role-field, or --roles NAME=user.") from None
        if not turns:
            self.skipped.append(_UNSPOKEN.get(unspoken_role(message, self._roles), _NO_WORDS))
        for turn in turns:
            turn["text"] = turn["text"].strip()  # Apps trim a reply before they send it back as history.
            if "speaker" in turn and turn["role"] != "tool":
                turn["speaker"] = name_of(turn["speaker"])
        return turns

    def _take_simple(self, message: Mapping[str, Any], turns: list[Event]) -> bool:
        """Most messages are a role and one text, repeated in each request. This short way halves the time."""
        if len(message) != 2 or type(role := message.get("role")) is not str:
            return False
        text = message.get("content") or message.get("parts")
        if type(text) is not str:
            part = text[0] if type(text) is list and len(text) == 1 else None
            if type(part) is not dict or len(part) != 2 or part.get("type") != "text":
                return False
            if type(text := part.get("content") or part.get("text")) is not str:
                return False
        if (role := self._roles.get(role, "")) in SPOKEN and (text := text.strip()) and text[0] not in "[{":
            turns.append({"type": "turn", "role": role, "text": text})
            return True
        if role == "system":
            self.skipped.append(_UNSPOKEN[role])
        return role == "system"


def _chosen(item: Mapping[str, Any]) -> dict[str, Any] | None:
    """The message in a choice, as OpenAI, Gemini and LangChain wrap it; None if this is no choice."""
    if isinstance(item.get("message"), dict):
        return message_fields(item["message"])
    if "role" not in item and isinstance(content := item.get("content"), dict) and "parts" in content:
        return message_fields(content)
    return {"content": item.get("text")} if "generationinfo" in item else None


def _reply_object(text: str) -> Any:
    """A reply may be a message written as JSON, or the model's own JSON, which is then its text."""
    try:
        value = unpacked(text)
    except ValueError:
        return text
    first = value[0] if isinstance(value, list) and value else value
    keys = plain_keys(first) if isinstance(first, dict) else {"role": None}
    is_gemini = "candidates" in keys and not keys.keys().isdisjoint(("usagemetadata", "modelversion"))
    is_failure = keys.keys() == {"error"} and isinstance(keys["error"], dict)
    is_message = keys.keys() & {"role", "choices", "output", "type", "finishreason"}
    return value if is_gemini or is_failure or is_message else text
