"""OpenTelemetry's GenAI spans and log events, in OTLP's JSON form."""

import re
from base64 import b64decode
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from keepworth.processors.intake.admit import UNREADABLE
from keepworth.processors.intake.spelling import first_of, plain_keys
from keepworth.schemas.errors import InvalidError
from keepworth.streams.importers.fields import Fields, listed
from keepworth.streams.importers.formats.chat import outcomes
from keepworth.streams.importers.formats.span_content import SpanContent, add_evaluation
from keepworth.streams.importers.formats.steps import OTHER_STEP
from keepworth.streams.importers.options import Options
from keepworth.streams.importers.records import ParsedRecord
from keepworth.streams.importers.values import number_of, time_of

OTLP_KEYS = frozenset(("resourcespans", "resourcelogs", "scopespans", "scopelogs"))
_SHAPE = "OpenTelemetry"
_BANKS = (
    "bank",
    "userid",
    "enduserid",
    "enduserpseudoid",
    "langfuseuserid",
    "traceloopassociationpropertiesuserid",
    "aitelemetrymetadatauserid",
)
_CONVERSATIONS = ("genaiconversationid", "sessionid", "langfusesessionid", "aitelemetrymetadatasessionid")
_TIMES = ("starttimeunixnano", "timeunixnano", "observedtimeunixnano")
# Before version 1.37 of the conventions, each message was an event of its own, or all were in two.
_MESSAGE_EVENT = re.compile(r"gen_ai\.(?:(system|user|assistant|tool)\.message|choice)")
_CONTENT_EVENTS = ("gen_ai.content.prompt", "gen_ai.content.completion")
# An event takes its span's user and other labels, but not the span's content.
_CONTENT = re.compile(
    r"(?:gen_ai|llm|input|output|retrieval|openinference|gcp|ai\.(?:prompt|response|toolCall)"
    r"|(?:trace\.)?(?:evaluations|annotations))\."
)

Item = dict[str, Any]


def read_otlp(fields: Fields) -> list[ParsedRecord]:
    """One for each span and event, oldest first, so that a turn takes the time of its first call."""
    resources = listed(first_of(fields.top, ("resourcespans", "resourcelogs")))
    parsed_records: list[ParsedRecord] = []
    for resource in resources or [fields.top]:
        for item in _joined(_items(resource), fields.options):
            try:
                parsed_records += _parsed(item, fields.options)
            except UNREADABLE as error:
                parsed_records.append(ParsedRecord(shape=_SHAPE, error=error))
    return sorted(parsed_records, key=lambda parsed: parsed.time or datetime.min.replace(tzinfo=UTC))


def _items(resource: Item) -> Iterator[Item]:
    """Spans, their events and log records, each with its attributes decoded."""
    about = resource.get("resource")
    shared = _attributes(plain_keys(about).get("attributes")) if isinstance(about, dict) else {}
    for scope in listed(first_of(resource, ("scopespans", "scopelogs"))):
        for item in listed(first_of(scope, ("spans", "logrecords"))):
            item["attributes"] = shared | _attributes(item.get("attributes"))
            events = listed(item.get("events"))
            for event in events:
                if event.get("name") in _CONTENT_EVENTS:
                    item["attributes"] |= _attributes(event.get("attributes"))
            yield item
            for event in (event for event in events if event.get("name") not in _CONTENT_EVENTS):
                ids = {name: item.get(name) for name in ("traceid", "spanid", "parentspanid")}
                inherited = {k: v for k, v in item["attributes"].items() if not _CONTENT.match(k)}
                event["attributes"] = inherited | _attributes(event.get("attributes"))
                yield {_TIMES[2]: first_of(item, _TIMES)} | event | ids | {"eventname": event.get("name")}


def _joined(items: Iterator[Item], options: Options) -> Iterator[Item]:
    """Gather the events that hold one message each into one item for their span, or if none, their user."""
    calls: dict[tuple[str | None, str | None, str | None], Item] = {}
    for item in items:
        name = item.get("eventname") or item["attributes"].get("event.name")
        if not (match := _MESSAGE_EVENT.fullmatch(str(name))):
            yield item
            continue
        body = _any_value(item.get("body")) or item["attributes"]
        span = _hex(item.get("spanid"))
        user = None if span else Fields(item["attributes"], options).bank(_BANKS)
        attributes = calls.setdefault((_hex(item.get("traceid")), span, user), item)["attributes"]
        if match[1]:
            fields = body if isinstance(body, dict) else {"content": body}
            message = {key: fields.get(key) for key in ("content", "tool_calls", "id")}
            attributes.setdefault("history", []).append(message | {"role": match[1]})
        elif isinstance(body, dict):
            attributes.setdefault("gen_ai.output.messages", [body.get("message") or {}])
    for item in calls.values():
        item["attributes"]["gen_ai.input.messages"] = item["attributes"].pop("history", [])
        yield item


def _parsed(item: Item, options: Options) -> list[ParsedRecord]:
    attributes = item["attributes"]
    fields = Fields(attributes, options)
    trace = _hex(item.get("traceid"))
    spans = [f"span {trace}/{span}" for key in ("spanid", "parentspanid") if (span := _hex(item.get(key)))]
    response = fields.name(None, ("genairesponseid",))
    stamp = next((item[key] for key in _TIMES if item.get(key) not in (None, 0, "0")), None)
    parsed = ParsedRecord(
        shape=_SHAPE,
        bank=fields.bank(_BANKS),
        conversation=fields.name(options.conversation_field, _CONVERSATIONS),
        task=fields.name(options.task_field),
        time=fields.time() if options.time_field else time_of(stamp),
        after=fields.name(None, ("genairequestpreviousresponseid",)),
        occasion=spans[0] if spans else None,
        feedback=fields.feedback(),
        trace=trace,
        links=[*spans, *filter(None, (response and f"response {response}", trace and f"trace {trace}"))],
    )
    content = SpanContent(fields, attributes, parsed)
    is_root = len(spans) == 1 and "eventname" not in item
    is_cut = bool(number_of(item.get("droppedattributescount")))
    roots = content.read_turns(span=parsed.occasion, is_root=is_root, is_cut=is_cut)
    parsed.request_user = content.request_user()
    if is_root and not options.bank_field:
        parsed.bank = parsed.bank or parsed.request_user
    parsed.events = content.retrievals() + outcomes(fields, parsed.turns)
    refused = []
    for evaluation in (evaluations := content.evaluations()):
        try:
            add_evaluation(parsed, evaluation, options)
        except InvalidError as error:  # The span's turns still go in.
            refused.append(ParsedRecord(shape=_SHAPE, error=error))
    if not (parsed.turns or parsed.events or parsed.skipped or roots or evaluations):
        parsed.skipped.append(OTHER_STEP)
    return [*roots, parsed, *refused]


def _attributes(pairs: Any) -> Item:
    return {str(pair.get("key")): _any_value(pair.get("value")) for pair in listed(pairs)}


def _any_value(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    kind, inner = next(iter(plain_keys(value).items()), ("", None))
    if kind not in ("arrayvalue", "kvlistvalue"):
        return inner
    if not isinstance(inner, dict):
        raise InvalidError("An attribute's array or map has no `values`.")
    values = plain_keys(inner).get("values")
    return _attributes(values) if kind == "kvlistvalue" else [_any_value(item) for item in listed(values)]


def _hex(name: Any) -> str | None:
    """OTLP writes ids in hex, and protobuf's own JSON mapping in base64. All zeros is no id."""
    text = str(name or "")
    text = b64decode(text).hex() if text.endswith("=") else text.lower()
    return text if text.strip("0") else None
