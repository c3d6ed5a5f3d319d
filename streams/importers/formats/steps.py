"""The steps of a trace that hold turns, whichever tracer wrote them: model calls, tools and the root."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from keepworth.processors.intake import tool_turns
from keepworth.processors.intake.admit import UNREADABLE
from keepworth.processors.intake.messages import with_tool_names
from keepworth.streams.importers.formats import payloads
from keepworth.streams.importers.formats.scratchpads import without_scratchpad
from keepworth.streams.importers.formats.turns import TurnReader
from keepworth.streams.importers.options import Options
from keepworth.streams.importers.records import ParsedRecord
from keepworth.streams.importers.trace_parts import step_order

OTHER_STEP = "steps of a trace that are no model call or tool"
NOT_CHAT = "calls to embed, rerank or moderate"
_UNREAD_INPUT = "model inputs that are not messages, or that join a tool's output to the rest"
_UNREAD_OUTPUT = "model outputs that are data, not words"


def read_call(parsed: ParsedRecord, options: Options, asked: Any, answered: Any) -> None:
    reader, messages = TurnReader(options, parsed.skipped), payloads.request_messages(asked)
    reply = payloads.reply_of(answered)
    history = reader.history(messages)
    parsed.step, parsed.turns = "call", without_scratchpad(history + reader.reply(reply))
    if asked and not messages:
        parsed.skipped.append(_UNREAD_INPUT)
    if answered and reply is None:
        parsed.skipped.append(_UNREAD_OUTPUT)
    if not asked and not answered:
        parsed.skipped.append("model calls with no messages (is content capture on?)")
    if all(turn["role"] == "tool" for turn in history):
        parsed.after = parsed.after or parsed.trace


def read_tool(parsed: ParsedRecord, name: Any, call: Any, arguments: Any, result: Any) -> None:
    about = {"name": name, "id": call}
    if arguments is None and result is None:
        parsed.skipped.append("tool steps with no arguments or result")
        return
    turns = [tool_turns.call_turn(about | {"arguments": _data(arguments)})]
    if result is not None:
        turns.append(tool_turns.result_turn(about, _data(result)))
    parsed.step, parsed.turns, parsed.after = "tool", turns, parsed.trace


def root_steps(parsed: ParsedRecord, options: Options, asked: Any, answered: Any) -> list[ParsedRecord]:
    """The question, and then the question with its answer, so that the steps between go between."""
    reader, history, reply = TurnReader(options, []), [], []
    with suppress(ValueError):  # A trace's input can be any function's arguments.
        history = reader.history(payloads.request_messages(asked))
    with suppress(ValueError):
        reply = reader.reply(payloads.reply_of(answered))
    question = replace(parsed, step="question", turns=history, events=[], skipped=[])
    return [question, replace(question, step="answer", turns=reply and history + reply)]


def whole_trace(
    shape: str, steps: Iterable[Any], read: Callable[[Any], list[ParsedRecord]]
) -> list[ParsedRecord]:
    """A trace that came in one record, in the order in which it ran. A bad step costs only itself."""
    parts: list[ParsedRecord] = []
    for step in steps:
        try:
            parts += read(step)
        except UNREADABLE as error:
            parts.append(ParsedRecord(shape=shape, error=error))
    parts.sort(key=step_order)
    list(with_tool_names(turn for parsed in parts for turn in parsed.turns))  # It changes them in place.
    return [replace(parsed, whole=True) for parsed in parts]


def _data(value: Any) -> Any:
    """A tool's data, without the quoting of an export or the message or result object around it."""
    with suppress(ValueError):
        value = payloads.decoded(value)
    if (
        isinstance(value, dict)
        and len(value) == 1
        and not value.keys().isdisjoint(("input", "output", "content"))
    ):
        (value,) = value.values()
    return (
        value["content"] if isinstance(value, dict) and value.keys() >= {"content", "tool_call_id"} else value
    )
