"""Langfuse's observations, traces and scores, from a download, a blob export, the API or a table."""

from typing import Any

from keepworth.processors.intake.spelling import plain
from keepworth.streams.importers.fields import Fields
from keepworth.streams.importers.formats import steps
from keepworth.streams.importers.formats.chat import is_chat_model, outcomes
from keepworth.streams.importers.formats.scores import add_score
from keepworth.streams.importers.records import ParsedRecord

_SHAPE = "Langfuse"
_TRACE_KEYS = frozenset(("projectid", "htmlpath", "bookmarked", "observations", "tags", "release"))
_ROOT_KINDS = ("span", "agent", "chain")


def is_langfuse(fields: Fields) -> bool:
    top = fields.top
    is_trace = "id" in top and "timestamp" in top and "input" in top and not _TRACE_KEYS.isdisjoint(top)
    return is_trace or _is_score(top) or _is_observation(top) or _is_download(top)


def read_langfuse(fields: Fields) -> list[ParsedRecord]:
    top, options = fields.top, fields.options
    if _is_score(top):
        return [_score(fields, attached=False)]
    if _is_observation(top):
        return _step(fields)
    if _is_download(top):  # A flag's path may start at the download or at its trace.
        fields = Fields({**top["trace"], **fields.record}, options)
    # The API nests them in the trace, or lists only their ids.
    observations, scores = (_objects(fields.top.get(name)) for name in ("observations", "scores"))
    parts = [fields, *(Fields(item, options) for item in observations + scores)]
    if observations:
        return steps.whole_trace(_SHAPE, parts, _step)
    return [parsed for part in parts for parsed in _step(part)]


def _is_score(top: dict[str, Any]) -> bool:
    return "name" in top and ("datatype" in top or ("value" in top and "traceid" in top))


def _is_observation(top: dict[str, Any]) -> bool:
    return "traceid" in top and "type" in top and "starttime" in top


def _is_download(top: dict[str, Any]) -> bool:
    return isinstance(top.get("trace"), dict) and isinstance(top.get("observations"), list)


def _objects(items: Any) -> list[dict[str, Any]]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _step(fields: Fields) -> list[ParsedRecord]:
    top, options = fields.top, fields.options
    if _is_score(top):
        return [_score(fields, attached=True)]
    kind, trace = (plain(str(top["type"])), "traceid") if _is_observation(top) else ("span", "id")
    parsed = fields.parsed(_SHAPE, ("starttime", "timestamp"))
    _link(parsed, fields, fields.name(None, (trace,)), "id")
    asked, answered, roots = top.get("input"), top.get("output"), []
    if kind == "embedding" or not is_chat_model(fields):
        parsed.skipped.append(steps.NOT_CHAT)
    elif kind == "generation":
        steps.read_call(parsed, options, asked, answered)
    elif kind == "tool":
        steps.read_tool(parsed, top.get("name"), top.get("id"), asked, answered)
    elif kind in _ROOT_KINDS and not fields.name(None, ("parentobservationid",)):
        roots = steps.root_steps(parsed, options, asked, answered)
    else:
        parsed.skipped.append(steps.OTHER_STEP)
    parsed.events = outcomes(fields, (roots or [parsed])[-1].turns)
    return [*roots, parsed]


def _score(fields: Fields, *, attached: bool) -> ParsedRecord:
    top = fields.top
    parsed = fields.parsed(_SHAPE, ("updatedat", "timestamp", "createdat"))
    _link(parsed, fields, fields.name(None, ("traceid",)), "observationid")
    parsed.occasion = fields.name(None, ("id",))
    value, label = top.get("value"), top.get("stringvalue")
    if plain(str(top.get("datatype"))) not in ("numeric", "boolean", "none", ""):
        value, label = None, label or value  # A category's number is only its index.
    add_score(parsed, fields.options, str(top["name"]), value, label, top.get("comment"), attached=attached)
    return parsed


def _link(parsed: ParsedRecord, fields: Fields, trace: str | None, observation: str) -> None:
    parsed.trace = trace or parsed.conversation
    names = {"span": fields.name(None, (observation,)), "trace": trace, "session": parsed.conversation}
    parsed.links = [f"{kind} {name}" for kind, name in names.items() if name]
