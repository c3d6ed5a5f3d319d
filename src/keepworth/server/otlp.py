"""OTLP/HTTP: an OpenTelemetry exporter or collector sends GenAI spans and log events straight in."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote

import msgspec
from google.protobuf.json_format import MessageToDict, MessageToJson
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from keepworth.processors.intake.spelling import plain, plain_keys
from keepworth.schemas import limits
from keepworth.schemas.api.status import Caller, Receipt
from keepworth.schemas.errors import InvalidError, TooLargeError
from keepworth.sdk.encoding import encoded, send_in_batches
from keepworth.server.auth import Guard
from keepworth.server.capacity import Capacity
from keepworth.server.requests import read_body, unpacked
from keepworth.streams.importers import Options
from keepworth.streams.importers.files.json_records import decoded
from keepworth.streams.importers.otlp_buffer import Receiver
from keepworth.streams.importers.records import Event, reason_for
from keepworth.streams.stages.intake import IntakeStage

_PROTOBUF, _JSON = "application/x-protobuf", "application/json"


class _Signal(NamedTuple):
    """`levels` leads from a request down to its spans or log records."""

    request: Any
    response: Any
    levels: tuple[str, str, str]


_SIGNALS = {
    "traces": _Signal(
        traces.ExportTraceServiceRequest,
        traces.ExportTraceServiceResponse,
        ("resource_spans", "scope_spans", "spans"),
    ),
    "logs": _Signal(
        logs.ExportLogsServiceRequest,
        logs.ExportLogsServiceResponse,
        ("resource_logs", "scope_logs", "log_records"),
    ),
}


class _Endpoint:
    def __init__(self, intake: IntakeStage, guard: Guard) -> None:
        self._intake, self._guard, self._capacity = intake, guard, Capacity()
        self._tenants: dict[str, Receiver] = {}

    async def receive(self, request: Request) -> Response:
        caller = self._guard.caller(request, "write")
        media = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if media not in (_PROTOBUF, _JSON):
            raise HTTPException(415, f"OTLP takes Content-Type {_PROTOBUF} or {_JSON}")
        if request.headers.get("content-encoding", "identity").lower() not in ("identity", "gzip"):
            raise HTTPException(415, "OTLP takes Content-Encoding gzip, or none")
        signal = _SIGNALS[request.url.path.rpartition("/")[2]]
        options, body = _options(request), await read_body(request)
        receipt = await self._capacity.run(
            lambda: self._take(_export(body, media, signal), options, caller), caller.tenant
        )
        answer = signal.response()
        if receipt.refused:
            setattr(answer.partial_success, f"rejected_{signal.levels[-1]}", receipt.refused)
            answer.partial_success.error_message = receipt.refusals[0].reason
        content = answer.SerializeToString() if media == _PROTOBUF else MessageToJson(answer, indent=None)
        return Response(content, media_type=media)

    def _take(self, export: dict[str, Any], options: Options, caller: Caller) -> Receipt:
        receiver = self._tenants.setdefault(caller.tenant, Receiver())
        with receiver.lock:
            events, dismissals = receiver.read(export, options) if export else ([], [])
            receipt = self._send(events, caller)
            self._send(dismissals, Caller(caller.tenant, "admin"))  # Only of letters that this route filed.
        return receipt

    def _send(self, events: list[Event], caller: Caller) -> Receipt:
        return send_in_batches(encoded(events), lambda batch: self._intake.send(batch, caller))


def routes(intake: IntakeStage, guard: Guard) -> list[BaseRoute]:
    endpoint = _Endpoint(intake, guard)
    return [Route(f"/v1/{signal}", endpoint.receive, methods=["POST"]) for signal in _SIGNALS]


def _options(request: Request) -> Options:
    """Each flag of `ingest` is a header, such as `Keepworth-Bank-Field`, since exporters can set those."""
    headers = {
        name: request.headers.get(f"keepworth-{name.replace('_', '-')}") for name in Options.__struct_fields__
    }
    try:
        return msgspec.convert({name: unquote(value) for name, value in headers.items() if value}, Options)
    except ValueError as error:
        raise InvalidError(reason_for(error)) from None


def _export(body: bytes, media: str, signal: _Signal) -> dict[str, Any]:
    body = unpacked(body)
    if media == _PROTOBUF:
        try:
            message = signal.request.FromString(body)
        except DecodeError:
            raise InvalidError("The body is not an OTLP export request in protobuf.") from None
        _require_few(message, signal, getattr)
        return dict(MessageToDict(message))
    export = decoded(body)
    if isinstance(export, Exception):
        raise export if isinstance(export, InvalidError) else InvalidError(reason_for(export))
    if not isinstance(export, dict) or (export and plain(signal.levels[0]) not in plain_keys(export)):
        raise InvalidError(
            f"The body is not an OTLP export request of {signal.levels[-1].replace('_', ' ')}."
        )
    _require_few(export, signal, _json_list)
    return export


def _require_few(request: Any, signal: _Signal, children: Callable[[Any, str], Sequence[Any]]) -> None:
    items = [request]
    for level in signal.levels:
        lists = [children(item, level) for item in items]
        if sum(map(len, lists)) > limits.BATCH_EVENTS:
            raise TooLargeError(f"A request holds at most {limits.BATCH_EVENTS:,} spans or log records.")
        items = [item for some in lists for item in some]


def _json_list(item: Any, name: str) -> Sequence[Any]:
    found = plain_keys(item).get(plain(name)) if isinstance(item, dict) else None
    return found if isinstance(found, list) else []
