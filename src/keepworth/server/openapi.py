"""The OpenAPI document, generated from the calls."""

import inspect
from importlib.metadata import version
from typing import Any

import msgspec

from keepworth.calls import all_calls
from keepworth.processors.intake.admit import BANKLESS
from keepworth.schemas.api.status import Receipt
from keepworth.schemas.events import Envelope, Event, WritableEvent
from keepworth.sdk.http_transport import Problem

_ADDRESSING = {
    "bank": "Whose memory it belongs to.",
    "id": "An event that is sent again with its id counts once. By default, a new one.",
    "time": "When it happened, as 2026-03-01T09:00:00Z. By default, when it arrives.",
    "tenant": "By default, the caller's.",
}
# The fields of single kinds of event that a sender leaves out, as it does the rest of the envelope.
_FILLED_IN = ("exported", "expected", "pooled", "trace", "verdict", "successor")


def openapi() -> dict[str, Any]:
    calls = all_calls()
    answers = [Event if call.streams_lines() else call.answer_type() for call in calls]
    (events, receipt, problem, *schemas), components = msgspec.json.schema_components(
        [list[WritableEvent], Receipt, Problem, *answers, *calls], ref_template="#/components/schemas/{name}"
    )
    _open_objects(components)
    for component in components.values():
        if component.get("properties", {}).keys() >= set(Envelope.__struct_fields__):
            _as_sent(component)
    summary = "Journal events: an array, one event, or JSON Lines. Bad ones become dead letters."
    paths = {"/v1/events": {"post": _operation("Send", summary, "write", receipt, problem) | _body(events)}}
    for call, answer, reference in zip(calls, schemas, schemas[len(calls) :], strict=False):
        method, path, scope = call.route
        operation = _operation(call.__name__, inspect.getdoc(call) or "", scope, answer, problem)
        if call.streams_lines():
            operation["responses"]["200"]["content"] = {"application/x-ndjson": {}}
        request = components.pop(reference["$ref"].rpartition("/")[2])
        paths.setdefault(path, {})[method.lower()] = operation | _inputs(request, method, path)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Keepworth", "version": version("keepworth")},
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"key": []}, {}],
    }


def _open_objects(schema: Any) -> None:
    """Generators of types take an object with no stated properties for an empty one."""
    if isinstance(schema, dict) and schema.get("type") == "object" and "properties" not in schema:
        schema.setdefault("additionalProperties", True)
    for part in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        _open_objects(part)


def _as_sent(event: dict[str, Any]) -> None:
    """An event's struct has placeholders for intake to fill in. Describe what a sender must give instead."""
    fields = event["properties"]
    for name, description in _ADDRESSING.items():
        fields[name].pop("default", None)
        fields[name]["description"] = description
    if event["title"] not in (kind.__name__ for kind in BANKLESS):
        event["required"].append("bank")
        fields["bank"]["minLength"] = 1
    filled = fields.keys() & {*Envelope.__struct_fields__, *_FILLED_IN} - _ADDRESSING.keys()
    for name in filled:
        fields[name]["description"] = f"Set by Keepworth. {fields[name].get('description', '')}".strip()
    order = sorted(fields, key=lambda name: (name not in event["required"], name in filled))
    event["properties"] = {name: fields[name] for name in order}


def _operation(name: str, summary: str, scope: str, answer: Any, problem: Any) -> dict[str, Any]:
    responses = {
        "200": {"description": "Done.", "content": {"application/json": {"schema": answer}}},
        "default": {"description": "Refused.", "content": {"application/json": {"schema": problem}}},
    }
    return {"operationId": name, "summary": summary, "x-scope": scope, "responses": responses}


def _inputs(request: dict[str, Any], method: str, path: str) -> dict[str, Any]:
    fields, required = dict(request["properties"]), request["required"]
    places = {name: "path" if f"{{{name}}}" in path else "query" for name in fields}
    parameters = [
        {"name": name, "in": place, "required": name in required, **_shape(name, fields.pop(name))}
        for name, place in places.items()
        if place == "path" or method != "POST"
    ]
    body = request | {"properties": fields, "required": [name for name in required if name in fields]}
    return {"parameters": parameters} | (_body(body) if method == "POST" else {})


def _shape(name: str, schema: Any) -> dict[str, Any]:
    """In a URL, `where` is written as JSON."""
    return {"content": {"application/json": {"schema": schema}}} if name == "where" else {"schema": schema}


def _body(schema: Any) -> dict[str, Any]:
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}
