"""Chat messages as turns, as OpenAI, Anthropic, Gemini, ShareGPT, LangChain and OpenTelemetry write them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from uuid import uuid4

from keepworth.processors.intake import tool_turns
from keepworth.processors.intake.spelling import first_of, mended, plain, plain_keys
from keepworth.processors.intake.tool_turns import Turn
from keepworth.schemas.errors import InvalidError

Messages = str | Mapping[str, Any] | Iterable[Any]
SPOKEN = ("user", "assistant")
ROLES = {
    **dict.fromkeys(("user", "human", "customer"), "user"),
    **dict.fromkeys(("assistant", "ai", "gpt", "chatgpt", "model", "bot", "chatbot", "agent"), "assistant"),
    "aimessagechunk": "assistant",
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "toolcall", "toolresult", "toolresponse", "observation", "ipython"), "tool"),
    **dict.fromkeys(("function", "functioncall", "functionresponse"), "tool"),
}
ROLE_KEYS = ("role", "from", "sender", "author")
TEXT_KEYS = ("content", "text", "value", "parts", "message")
_CALLERS = ("functioncall", "toolcall")  # ShareGPT gives a call a role of its own.
_TEXT_PARTS = ("text", "inputtext", "outputtext")


class UnknownRoleError(InvalidError):
    """A role is never guessed, since a tool's words or the assistant's could be taken for the user's."""


def turn_events(messages: Messages, speaker: str | None = None, **shared: Any) -> list[dict[str, Any]]:
    """New messages as turn events. The `shared` fields that are not None go on each.

    `speaker` names the user. Tool calls and results are kept only for a `task`, which they may explain.
    """
    turns = (trajectory_turns if shared.get("task") else spoken_turns)(added_messages(messages))
    shared = {name: value for name, value in shared.items() if value is not None}
    events = [
        {"id": uuid4().hex, "new_id": "id" not in turn, **shared, **turn, "text": mended(turn["text"])}
        for turn in turns
    ]
    for event in events if speaker else ():
        if event["role"] == "user":
            event.setdefault("speaker", speaker)
    return events


def spoken_turns(messages: Iterable[Any]) -> Iterator[dict[str, Any]]:
    """What users and assistants said. System prompts, tool calls and tool results are not their words."""
    return filter(None, map(spoken_turn, map(message_fields, messages)))


def trajectory_turns(messages: Iterable[Any]) -> Iterator[Turn]:
    """What was said, and each tool call and result as a turn with the role `tool`, in order."""
    turns = (turn for message in messages for turn in message_turns(message_fields(message)))
    return (tool_turns.bounded(turn) if turn["role"] == "tool" else turn for turn in with_tool_names(turns))


def added_messages(messages: Messages) -> Iterator[Any]:
    """The messages in what `add` was given: a message or a model's whole reply, or several of those."""
    # A client's own object is one message, though it iterates over its fields.
    alone = isinstance(messages, str | bytes | Mapping) or hasattr(messages, "model_dump")
    for item in messages if isinstance(messages, Iterable) and not alone else [messages]:
        fields = message_fields(item)
        if fields.get("object") == "response":
            yield from fields.get("output") or ()
        elif not fields.keys().isdisjoint((*ROLE_KEYS, *TEXT_KEYS, "type")):
            yield fields
        elif isinstance(choices := first_of(fields, ("choices", "candidates")), list):
            # Only the first choice was shown to the user.
            yield from (first_of(message_fields(choice), ("message", "content")) for choice in choices[:1])
        else:
            raise InvalidError("A message needs a `role` and `content`; this one has neither.")


def message_fields(message: Any) -> dict[str, Any]:
    """A message's fields under their plain names. A bare string is the user's."""
    if isinstance(message, str):
        return {"role": "user", "content": message}
    if not isinstance(message, dict):
        message = message.model_dump() if hasattr(message, "model_dump") else message
        if not isinstance(message, Mapping):
            kind = type(message).__name__
            raise InvalidError(f"A message is a string or has a role and content; got {kind}.")
    fields = plain_keys(message)
    return _unwrapped(fields) if "kwargs" in fields or "data" in fields else fields


def message_turns(fields: Mapping[str, Any], roles: Mapping[str, str] = ROLES) -> list[Turn]:
    """One message's turns. Those of tools are still whole; `tool_turns.bounded` makes them fit to store."""
    content, name = first_of(fields, TEXT_KEYS), _role_name(fields)
    role = roles.get(plain(str(name or fields.get("type"))))
    if fields.get("type") == "turn" and role == "tool" and isinstance(content, str):
        return [{key: fields[key] for key in ("type", "role", "text", "speaker") if fields.get(key)}]
    if name is None and (turns := tool_turns.part_turns(fields)):
        return turns
    if role in ("assistant", "tool"):
        certain = plain(str(name)) in _CALLERS
        if calls := tool_turns.written_calls(content, certain=certain):
            return calls
    spoken, turns = None if role == "tool" else spoken_turn(fields, roles), []
    for part in content if isinstance(content, list | tuple) else ():
        if found := [] if part is None else _part_turns(part):
            turns += found
        elif spoken and text_of(part):  # A message's words are one turn, where the first of them stand.
            turns.append(spoken)
            spoken = None
    if role == "tool" and not any(map(tool_turns.is_result, turns)) and not tool_turns.is_definition(content):
        return tool_turns.listed_calls(fields) or [tool_turns.result_turn(fields, content)]
    # LangChain lists the calls that are in the content as well.
    listed = [] if any(turn["role"] == "tool" for turn in turns) else tool_turns.listed_calls(fields)
    return [*turns, *filter(None, [spoken]), *listed]


def unspoken_role(fields: Mapping[str, Any], roles: Mapping[str, str] = ROLES) -> str:
    """Whose a message is in which no one spoke: `system`, `tool`, or "" if it is just empty."""
    if roles.get(plain(str(_role_name(fields) or fields.get("type")))) == "system":
        return "system"
    return "tool" if message_turns(fields, roles) else ""


def with_tool_names(turns: Iterable[Turn]) -> Iterator[Turn]:
    """Most APIs name the tool only in the call, and give its result the call's id."""
    names: dict[str, str] = {}
    for turn in turns:
        if call := turn.get("call"):
            if "speaker" in turn:
                names[call] = turn["speaker"]
            elif call in names:
                turn["speaker"] = names[call]
        yield turn


def spoken_turn(fields: Mapping[str, Any], roles: Mapping[str, str] = ROLES) -> dict[str, Any] | None:
    """The turn in one message, if a user or an assistant said anything in it."""
    text = text_of(first_of(fields, TEXT_KEYS))
    if not text.strip() or (role := _role_of(fields, roles)) not in SPOKEN:
        return None
    turn = {"type": "turn", "role": role, "text": text}
    if speaker := fields.get("name") or fields.get("speaker"):
        turn["speaker"] = speaker
    return turn


def text_of(content: Any) -> str:
    """The words in a message's content, without its images, reasoning, tool calls and tool results."""
    if isinstance(content, str):
        return content
    if isinstance(content, list | tuple):
        return "\n".join(filter(None, map(text_of, content)))
    if content is None or isinstance(content, int | float):
        return "" if content is None else str(content)
    part = message_fields(content)
    if plain(str(part.get("type") or "text")) not in _TEXT_PARTS or part.get("thought"):
        return ""
    return text_of(first_of(part, TEXT_KEYS))


def _part_turns(part: Any) -> list[Turn]:
    part = part.model_dump() if hasattr(part, "model_dump") else part
    is_part = isinstance(part, Mapping) and all(isinstance(key, str) for key in part)
    return tool_turns.part_turns(plain_keys(part)) if is_part else []


def _unwrapped(fields: dict[str, Any]) -> dict[str, Any]:
    """LangChain serialises a message as its class and arguments, or as its type and data."""
    if fields.get("type") == "constructor" and isinstance(path := fields.get("id"), list) and path:
        kind, inner = str(path[-1]).removesuffix("Chunk").removesuffix("Message"), fields.get("kwargs")
    else:
        kind, inner = str(fields.get("type")), fields.get("data") if len(fields) == 2 else None
    return plain_keys(inner) | {"type": kind} if isinstance(inner, dict) and "content" in inner else fields


def _role_name(fields: Mapping[str, Any]) -> Any:
    name = first_of(fields, ROLE_KEYS)
    return name.get("role") if isinstance(name, Mapping) else name


def _role_of(fields: Mapping[str, Any], roles: Mapping[str, str]) -> str:
    name = _role_name(fields)
    if name is None and (kind := plain(str(fields.get("type") or "message"))) != "message":
        return roles.get(kind, "tool")  # Items of the Responses API, such as reasoning, have only a type.
    if role := roles.get(plain(str(name or ""))) or roles.get("*"):
        return role
    if not name:
        raise UnknownRoleError("A message has no role.")
    raise UnknownRoleError(f"The role {str(name)[:40]!r} is not user, assistant, system or tool.")
