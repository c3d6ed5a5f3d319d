"""The ASGI application: a route for every call, and the few that are not calls."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import cache, partial
from typing import Any

import anyio
import msgspec
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from keepworth.calls import Call, all_calls
from keepworth.calls.api_keys import CreateKey, RevokeKey
from keepworth.calls.recall import Recall
from keepworth.schemas.errors import KeepworthError, UnavailableError
from keepworth.sdk.encoding import batches
from keepworth.sdk.http_transport import Problem
from keepworth.server import console, otlp, requests
from keepworth.server.auth import Guard
from keepworth.server.capacity import Capacity
from keepworth.server.openapi import openapi
from keepworth.streams.failures import describe, log
from keepworth.streams.hosts.node import Node
from keepworth.streams.metrics import REGISTRY

Endpoint = Callable[[Request], Awaitable[Response]]
READY_WAIT_S = 3
_ADVICE = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}


def create_app(node: Node, guard: Guard, require_ready: Callable[[], None]) -> Starlette:
    writing, probing, scraping = Capacity(), Capacity(), Capacity()

    async def send(request: Request) -> Response:
        caller = guard.caller(request, "write")
        body = await requests.read_body(request)
        return _json(
            await writing.run(
                lambda: node.intake.send(requests.read_events(request, body), caller), caller.tenant
            )
        )

    def endpoint(kind: type[Call[Any]]) -> Endpoint:
        capacity = Capacity()

        async def run(request: Request) -> Response:
            caller = guard.caller(request, kind.route.scope)
            call = requests.read_call(kind, request, await requests.read_body(request))
            answer = await capacity.run(lambda: call.run(node, caller), caller.tenant)
            if kind in (CreateKey, RevokeKey):
                await capacity.run(guard.keyring.read_index, caller.tenant)
            if isinstance(answer, Iterator):
                return await _streamed(answer, capacity, caller.tenant)
            return _json(answer)

        return run

    async def alive(request: Request) -> Response:
        return _json({"status": "alive"})

    async def ready(request: Request) -> Response:
        with anyio.move_on_after(READY_WAIT_S):
            await probing.run(require_ready, abandon=True)
            return _json({"status": "ready"})
        raise UnavailableError(f"The index or the journal did not answer in {READY_WAIT_S} s.")

    async def metrics(request: Request) -> Response:
        return Response(await scraping.run(lambda: generate_latest(REGISTRY)), media_type=CONTENT_TYPE_LATEST)

    described = cache(openapi)
    calls = sorted(all_calls(), key=lambda call: call is not Recall)  # Routes are tried in order.
    return Starlette(
        routes=[
            Route("/v1/events", send, methods=["POST"]),
            *(Route(call.route.path, endpoint(call), methods=[call.route.method]) for call in calls),
            *otlp.routes(node.intake, guard),
            *console.routes(),
            Route("/healthz", alive),
            Route("/readyz", ready),
            Route("/metrics", metrics),
            Route("/openapi.json", lambda _: _json(described())),
        ],
        middleware=[Middleware(_middleware, guard)],
        exception_handlers={HTTPException: _refuse},
    )


class _CutShortError(Exception):
    """A response failed after its status was sent. The server then drops the connection."""


async def _streamed(lines: Iterator[bytes], capacity: Capacity, tenant: str) -> Response:
    """The first block is read before the status is sent, so that a refusal reaches the caller as one."""
    blocks = (b"\n".join([*batch, b""]) for batch in batches(lines))
    read = partial(capacity.run, lambda: next(blocks, b""), tenant)

    async def body(first: bytes) -> AsyncIterator[bytes]:
        yield first
        try:
            while block := await read():
                yield block
        except Exception as error:
            log.error("A response was cut short: %s", describe(error))
            raise _CutShortError from None

    return StreamingResponse(body(await read()), media_type="application/x-ndjson")


def _middleware(app: ASGIApp, /, guard: Guard) -> ASGIApp:
    """Checks each request's origin, and turns errors into responses."""

    async def enter(scope: Scope, receive: Receive, send: Send) -> None:
        # A bank's name may hold a slash, so paths are matched as they were sent.
        scope["path"] = scope["raw_path"].decode("latin-1")
        request = Request(scope)
        try:
            guard.check_origin(request)
            await app(scope, receive, send)
        except (ClientDisconnect, _CutShortError):
            pass
        except Exception as error:  # Left to the server, it would log a message that may quote a user.
            if not isinstance(error, KeepworthError):
                log.error("A request failed: %s", describe(error))
            await _refuse(request, error)(scope, receive, send)

    return enter


def _json(value: Any, status: int = 200) -> Response:
    headers = {
        "Cache-Control": "no-store",
        "X-Content-Type-Options": "nosniff",
        **_ADVICE.get(status, {}),
    }
    return Response(msgspec.json.encode(value), status, headers, "application/json")


def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        response = _json(Problem(f"{error.detail}."), error.status_code)
        response.headers.update(error.headers or {})
        return response
    return _json(Problem(describe(error)), error.http_status if isinstance(error, KeepworthError) else 500)
