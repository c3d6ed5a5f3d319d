"""Recognises a record's shape. Each record is judged alone, so a file or a topic may mix them."""

from collections.abc import Iterable, Mapping
from typing import Any

from keepworth.processors.intake.messages import TEXT_KEYS
from keepworth.processors.intake.spelling import plain, plain_keys
from keepworth.streams.importers.fields import BANKS, CONVERSATIONS, HISTORIES, Fields
from keepworth.streams.importers.formats import chat, chat_exports, langfuse, langsmith, litellm, native, otel
from keepworth.streams.importers.options import Options
from keepworth.streams.importers.records import NeedsFlagError, ParsedRecord

ENVELOPES = ("results", "data", "events", "memories", "rows", "records", "items", "runs")
# A record may have a list named like a page's, as a LangSmith run has `events`.
_RECORD_SIGNS = {"type", "runtype", "trace", "mapping", "chatmessages", "memory", *HISTORIES, *TEXT_KEYS}


def parsed_records_in(fields: Fields) -> Iterable[ParsedRecord]:
    top = fields.top
    if native.is_event(fields) and "messages" not in top:
        return [native.read_event(fields)]
    if not otel.OTLP_KEYS.isdisjoint(top):
        return otel.read_otlp(fields)
    if not fields.options.messages_field:
        if langsmith.is_langsmith(fields):
            return langsmith.read_langsmith(fields)
        if langfuse.is_langfuse(fields):
            return langfuse.read_langfuse(fields)
        if chat_exports.is_export(fields):
            return [chat_exports.read_export(fields)]
        if litellm.is_spend_log(fields):
            fields = litellm.as_request_log(fields)
    if native.is_mem0(fields):
        return [native.read_mem0(fields)]
    if request := chat.read_chat(fields):
        return [request]
    if chat.is_row(fields):
        return [chat.read_row(fields)]
    if outcomes := chat.outcomes(fields):
        parsed = fields.parsed("rows of outcomes")
        parsed.events = outcomes
        return [parsed]
    raise NeedsFlagError(
        f"No known shape has the fields {names_of(fields.record)}; name the list of messages with "
        "--messages-field, or a row's parts with --role-field and --text-field."
    )


def parts_of(value: Any, options: Options) -> list[Any] | None:
    """The records in a list, or in a page of an API such as `{"results": [...]}`; None for a lone record."""
    if isinstance(value, list):
        return None if _is_history(value) else value
    if not isinstance(value, dict) or options.messages_field or "type" in value:
        return None
    page = plain_keys(value)
    if not _RECORD_SIGNS.isdisjoint(page):
        return None
    items = next((item for key, item in page.items() if type(item) is list and key in ENVELOPES), None)
    if items is None:
        return None
    owner = {key: page[key] for key in BANKS if key in page}
    return [owner | item if _is_ownerless(item) else item for item in items] if owner else items


def _is_ownerless(item: Any) -> bool:
    return isinstance(item, dict) and plain_keys(item).keys().isdisjoint(BANKS)


def _is_history(items: list[Any]) -> bool:
    """A bare list of messages is one conversation, unless they say whose they are, as rows do."""
    if not items or not isinstance(items[0], dict):
        return False
    keys = plain_keys(items[0]).keys()
    return bool(keys & {"role", "from"}) and not keys & {*BANKS, *CONVERSATIONS}


def is_header(names: Iterable[str], options: Options) -> bool:
    """Whether a table's row names the columns of any shape."""
    keys = set(map(plain, names))
    named = (options.messages_field, options.text_field, options.success.name if options.success else None)
    for path in filter(None, named):
        first = path.partition(",")[0]
        if plain(first) in keys or plain(first.partition(".")[0]) in keys:
            return True
    signs = (_RECORD_SIGNS - {"type", "trace"}) | {"datatype", "task", "request"}
    others = {*BANKS, *CONVERSATIONS, *chat.SPEAKERS, "type", "id", "name", "output", "response"}
    return bool(keys & signs) and bool(keys & others or len(keys) == 1 or options.role_field)


def names_of(record: Mapping[str, Any] | Iterable[str]) -> str:
    names = [f"`{name[:30]}`" for name in record]
    return ", ".join(names[:12]) + (" and more" if len(names) > 12 else "") or "(none)"
