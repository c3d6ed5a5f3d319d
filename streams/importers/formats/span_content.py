"""What a span's attributes hold, in the conventions of OpenTelemetry, OpenInference and their kin."""

import re
from collections import defaultdict
from contextlib import suppress
from typing import Any

from keepworth.processors.intake.spelling import first_of, plain, plain_keys
from keepworth.processors.intake.tool_turns import is_result
from keepworth.streams.importers.fields import Fields, listed, unpacked
from keepworth.streams.importers.formats import steps
from keepworth.streams.importers.formats.scores import add_outcome, add_score
from keepworth.streams.importers.formats.scratchpads import without_scratchpad
from keepworth.streams.importers.formats.turns import OTHER_CHOICES, TurnReader
from keepworth.streams.importers.options import Options
from keepworth.streams.importers.records import Event, ParsedRecord
from keepworth.streams.importers.spill import digest_of
from keepworth.streams.importers.values import label_of, name_of, number_of

Attributes = dict[str, Any]
_KINDS = ("gen_ai.operation.name", "openinference.span.kind", "llm.request.type", "traceloop.span.kind")
_NOT_CHAT = ("embeddings", "embedding", "rerank", "reranker", "moderation")
# A call's input and output whole: from older conventions, Vercel's AI SDK and Google's ADK.
_INPUTS = ("gen_ai.prompt", "ai.prompt.messages", "gcp.vertex.agent.llm_request")
_OUTPUTS = ("gen_ai.completion", "gcp.vertex.agent.llm_response")
_TOOL_NAMES = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
_TOOL_CALLS = ("gen_ai.tool.call.id", "tool_call.id", "ai.toolCall.id")
_TOOL_INPUTS = ("gen_ai.tool.call.arguments", "ai.toolCall.args", "traceloop.entity.input", "input.value")
_TOOL_OUTPUTS = ("gen_ai.tool.call.result", "ai.toolCall.result", "traceloop.entity.output", "output.value")
# A list is flattened into one attribute for each field of each item, under the item's number.
_LISTS = {
    **dict.fromkeys(("gen_ai.prompt", "llm.input_messages"), "asked"),
    **dict.fromkeys(("gen_ai.completion", "llm.output_messages"), "answered"),
    **dict.fromkeys(("evaluations", "annotations", "trace.evaluations", "trace.annotations"), "judged"),
    "retrieval.documents": "retrieved",
    "contents": "content",
    "tool_calls": "tool_calls",
}
_ITEM = re.compile(
    rf"({'|'.join(map(re.escape, _LISTS))})\.(\d{{1,6}})\.(?:(?:message|message_content|tool_call|document|"
    r"evaluation|annotation)\.)?(?:function\.)?(.+)"
)
_VERDICTS = {
    **dict.fromkeys(("pass", "passed", "success", "correct"), 1.0),
    **dict.fromkeys(("fail", "failed", "failure", "incorrect"), 0.0),
}


class SpanContent:
    def __init__(self, fields: Fields, attributes: Attributes, parsed: ParsedRecord) -> None:
        self._fields, self._options = fields, fields.options
        self._attributes, self._parsed, self._lists = attributes, parsed, _lists(attributes)

    def read_turns(self, *, span: str | None, is_root: bool, is_cut: bool) -> list[ParsedRecord]:
        """Gives the parsed record its turns, or returns the steps of a root."""
        attributes, parsed = self._attributes, self._parsed
        kinds = {plain(str(attributes[key])) for key in _KINDS if key in attributes}
        whole = attributes.get("input.value"), attributes.get("output.value")
        asked = unpacked(attributes.get("gen_ai.input.messages")) or self._messages("asked")
        answered = unpacked(attributes.get("gen_ai.output.messages")) or self._messages("answered")
        if not kinds.isdisjoint(_NOT_CHAT) or "embed" in str(attributes.get("gen_ai.request.model")):
            parsed.skipped.append(steps.NOT_CHAT)
        elif not kinds.isdisjoint(("tool", "executetool")) or "ai.toolCall.name" in attributes:
            name, call, *data = (
                first_of(attributes, keys) for keys in (_TOOL_NAMES, _TOOL_CALLS, _TOOL_INPUTS, _TOOL_OUTPUTS)
            )
            steps.read_tool(parsed, name, call or span, *data)
        elif "llm" in kinds and whole[0] and (is_cut or not asked):
            # A span keeps 128 attributes by default, which a long history passes.
            steps.read_call(parsed, self._options, *whole)
            parsed.turns += [] if whole[1] else self._reply(answered)
        elif asked or answered:
            parsed.turns = without_scratchpad(self._reader().history(asked) + self._reply(answered))
            parsed.step = "call"
            if is_cut:
                parsed.skipped.append("attributes past a span's limit, which may have held messages")
        elif (request := first_of(attributes, _INPUTS)) or not kinds.isdisjoint(("chat", "llm")):
            steps.read_call(
                parsed, self._options, request, first_of(attributes, _OUTPUTS) or self._sdk_reply()
            )
        elif is_root and not kinds.isdisjoint(("chain", "agent")):
            return steps.root_steps(parsed, self._options, *whole)
        return []

    def request_user(self) -> str | None:
        """The `user` that the app passed to the model's API."""
        user = first_of(self._attributes, ("gen_ai.user", "llm.user", "gen_ai.request.user"))
        with suppress(ValueError):
            if isinstance(parameters := unpacked(self._attributes.get("llm.invocation_parameters")), dict):
                user = user or first_of(plain_keys(parameters), ("safetyidentifier", "user"))
        return name_of(user)

    def retrievals(self) -> list[Event]:
        top = self._fields.top
        searched = top.get("genaimemoryrecords") if top.get("genaioperationname") == "search_memory" else None
        records = listed(searched or top.get("genairetrievaldocuments"))
        query = first_of(top, ("genaimemoryquerytext", "genairetrievalquerytext"))
        if not records and (records := self._lists.get("retrieved", [])):
            query = self._attributes.get("input.value")
        if not records:
            return []
        memories = [
            {  # The conventions require only a record's content.
                "id": label_of(record.get("id"))
                or f"text-{digest_of(str(record.get('content'))).hex()[:16]}",
                "score": number_of(record.get("score")),
            }
            for record in records
        ]
        context = self._fields.name(self._options.context_field)
        return [{"type": "retrieval", "memories": memories, "query": query, "context": context}]

    def evaluations(self) -> list[Attributes]:
        if "gen_ai.evaluation.name" not in self._attributes:
            return self._lists.get("judged", [])
        keys = {"name": "name", "score": "score.value", "label": "score.label", "explanation": "explanation"}
        return [
            {name: self._attributes.get(f"gen_ai.evaluation.{key}") for name, key in keys.items()}
            | {"alone": True}
        ]

    def _reader(self) -> TurnReader:
        return TurnReader(self._options, self._parsed.skipped)

    def _messages(self, name: str) -> list[Attributes]:
        messages = [_lists(item) | item for item in self._lists.get(name, ())]
        for message in messages:
            if message.get("role") not in ("tool", "function"):
                message.pop("name", None)  # Turns that were imported with no speaker must keep their ids.
            if "function_call_name" in message:
                arguments = message.get("function_call_arguments_json")
                message["function_call"] = {"name": message["function_call_name"], "arguments": arguments}
        return messages

    def _reply(self, messages: Any) -> list[Event]:
        """Output messages are a model's choices, of which the first was shown, or an agent's steps."""
        turns, answered = self._reader().reply(messages), False
        for place, turn in enumerate(turns):
            if answered and turn["role"] != "tool":
                self._parsed.skipped += [OTHER_CHOICES] * (len(turns) - place)
                return turns[:place]
            answered = turn["role"] != "tool" or (answered and not is_result(turn))
        return turns

    def _sdk_reply(self) -> Attributes | None:
        text, calls = self._attributes.get("ai.response.text"), self._attributes.get("ai.response.toolCalls")
        return {"role": "assistant", "content": text, "tool_calls": calls} if text or calls else None


def add_evaluation(parsed: ParsedRecord, evaluation: Attributes, options: Options) -> None:
    name, value, label, comment = map(evaluation.get, ("name", "score", "label", "explanation"))
    if value is None and label is None:
        parsed.skipped.append("evaluations with no score")
    elif options.success is None and (verdict := _VERDICTS.get(plain(str(label)))) is not None:
        add_outcome(parsed, verdict, comment)
    else:
        add_score(parsed, options, str(name), value, label, comment, attached="alone" not in evaluation)


def _lists(attributes: Attributes) -> dict[str, list[Attributes]]:
    lists: dict[str, dict[tuple[str, int], Attributes]] = defaultdict(lambda: defaultdict(dict))
    for key, value in attributes.items():
        if match := _ITEM.fullmatch(key):
            name = _LISTS[match[1]]
            # Two instrumentors on one span number the same messages, but two kinds of evaluation differ.
            lists[name][match[1] if name == "judged" else "", int(match[2])][match[3]] = value
    return {name: [item for _, item in sorted(items.items())] for name, items in lists.items()}
