"""Chat logs: a record that holds a whole conversation, or a row that holds one message."""

import re
from collections.abc import Iterable
from typing import Any

from keepworth.processors.intake.messages import ROLE_KEYS, TEXT_KEYS
from keepworth.processors.intake.spelling import first_of, plain, plain_keys
from keepworth.streams.importers.fields import HISTORIES, Fields, unpacked
from keepworth.streams.importers.formats.turns import REPLIES, TurnReader
from keepworth.streams.importers.records import Event, NeedsFlagError, ParsedRecord
from keepworth.streams.importers.values import is_nothing, name_of

SPEAKERS = (*ROLE_KEYS, "speaker")
_MESSAGE_KEY = re.compile(rf'"(?:{"|".join((*SPEAKERS, *TEXT_KEYS, "call_?id"))})"\s*:', re.IGNORECASE)


def read_chat(fields: Fields) -> ParsedRecord | None:
    """A request with its history and perhaps its reply; None if the record has no history."""
    options, top = fields.options, fields.top
    history, reply = _exchange(fields)
    if history is None:
        return None
    parsed = fields.parsed("ShareGPT" if "conversations" in top else "chat requests")
    reader, is_chat = turn_reader(fields, parsed), is_chat_model(fields)
    turns = reader.history(history) + reader.reply(reply) if is_chat else []
    if not turns:
        if not parsed.skipped:
            parsed.skipped.append("requests in which no one spoke")
    elif options.messages_field and isinstance(history, str):
        parsed.events = turns  # A bare prompt and reply go on from the row before.
    else:
        parsed.turns, parsed.after = turns, _continued(fields, parsed)
    if "conversations" in top:
        parsed.conversation = parsed.conversation or name_of(top.get("id"))
    parsed.events = parsed.events + outcomes(fields, turns)
    return parsed


def is_chat_model(fields: Fields) -> bool:
    """A gateway also logs calls to embed or moderate, whose `input` no user said."""
    model = str(fields.find(("model", "providedmodelname")))
    return "embed" not in model and "moderation" not in model


def is_row(fields: Fields) -> bool:
    top, options = fields.top, fields.options
    if options.role_field or options.text_field:
        return fields.at(options.role_field or options.text_field or "") is not None
    spoken = "*" in options.role_names or any(key in top for key in SPEAKERS)
    return isinstance(top.get("message"), dict) or (spoken and any(key in top for key in TEXT_KEYS))


def read_row(fields: Fields) -> ParsedRecord:
    options, top = fields.options, fields.top
    message = plain_keys(top["message"]) if isinstance(top.get("message"), dict) else dict(top)
    if options.role_field:
        message["role"] = fields.at(options.role_field)
    if options.text_field:
        message["content"] = fields.at(options.text_field) or []
    elif not any(key in message for key in TEXT_KEYS):
        raise NeedsFlagError("The record has no `content` or `text`; name its field with --text-field.")
    if message.get("speaker") and not any(key in message for key in ROLE_KEYS):
        named = options.role_names.get(plain(str(message["speaker"])))
        message |= {"role": named, "speaker": None} if named else {"role": "user"}
    parsed = fields.parsed("rows of messages")
    parsed.occasion = fields.name(None, ("messageid", "uuid"))
    turns = [turn for turn in turn_reader(fields, parsed).message(message) if "said" not in turn]
    parsed.events = turns + outcomes(fields, turns)
    return parsed


def outcomes(fields: Fields, turns: Iterable[Event] = ()) -> list[Event]:
    """The outcome in the field that the user named, if this record has one."""
    rule = fields.options.success
    if rule is None or is_nothing(value := fields.at(rule.name)):
        return []
    outcome: Event = {"type": "outcome", "success": rule.judge(value)}
    if replies := [turn["text"] for turn in turns if turn["role"] == "assistant"]:
        outcome["response"] = replies[-1]
    if context := fields.name(fields.options.context_field):
        outcome["context"] = context
    return [outcome]


def turn_reader(fields: Fields, parsed: ParsedRecord) -> TurnReader:
    """Tool calls are kept only where an outcome may be learned from."""
    rule = fields.options.success
    is_task = bool(parsed.task) or (rule is not None and not is_nothing(fields.at(rule.name)))
    return TurnReader(fields.options, parsed.skipped, tools=is_task)


def _exchange(fields: Fields) -> tuple[Any, Any]:
    top = fields.top
    if paths := fields.options.messages_field:
        asked, _, answered = paths.partition(",")
        return _history(fields.at(asked)), fields.at(answered) if answered else None
    history = top["conversation"] if isinstance(top.get("conversation"), list) else fields.find(HISTORIES)
    if isinstance(history, str) and is_row(fields):
        return None, None
    # Anthropic's reply may be logged in the same object as its request.
    return _history(history), top if top.get("role") == "assistant" else first_of(top, REPLIES)


def _history(value: Any) -> Any:
    """A cell may hold messages as JSON. A bare prompt may be JSON too, or begin like it, and stays text."""
    is_prompt = isinstance(value, str) and value.strip() != "[]" and not _MESSAGE_KEY.search(value)
    return value if is_prompt else unpacked(value)


def _continued(fields: Fields, parsed: ParsedRecord) -> str | None:
    """What a request goes on from, where the Responses API keeps the history."""
    if previous := fields.name(None, ("previousresponseid",)):
        return previous
    if any("input" in scope and scope.get("conversation") for scope in fields.scopes):
        return fields.name(None, ("id",)) or (parsed.time.isoformat() if parsed.time else None)
    return None
