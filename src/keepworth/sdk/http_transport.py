"""Calls over HTTP."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any, TypeVar, cast
from urllib.parse import quote, urlencode

import httpx
import msgspec
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_random_exponential

from keepworth.calls import Call
from keepworth.schemas import limits
from keepworth.schemas.addresses import is_loopback
from keepworth.schemas.api.status import Receipt
from keepworth.schemas.errors import (
    InvalidError,
    KeepworthError,
    PendingError,
    RateLimitError,
    TooLargeError,
    UnavailableError,
    error_for,
)
from keepworth.sdk.encoding import encode
from keepworth.sdk.transport import CLOSED, checked

T = TypeVar("T")
TENANT_HEADER = "Keepworth-Tenant"
_GATEWAY_FAILURES = (408, 502, 504)


class Remote:
    def __init__(self, url: str, api_key: str | None, timeout_s: float) -> None:
        headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._connect = partial(
            httpx.Client,
            base_url=url,
            headers=headers,
            timeout=timeout_s,
            trust_env=not is_loopback(httpx.URL(url).host),  # A proxy must never see the folder's token.
            verify=url.startswith("https"),  # Loading certificates is slow, and plain HTTP needs none.
        )
        self._client, self._pid = self._connect(), os.getpid()

    @property
    def _http(self) -> httpx.Client:
        """A forked process gets connections of its own, or it could read the answers meant for another."""
        if self._client.is_closed:
            raise InvalidError(CLOSED)
        if self._pid != os.getpid():
            self._client, self._pid = self._connect(), os.getpid()
        return self._client

    def call(self, call: Call[T], tenant: str | None) -> T:
        method, path, scope = call.route
        fields: dict[str, Any] = msgspec.to_builtins(checked(call))
        for name in [name for name in fields if f"{{{name}}}" in path]:
            path = path.replace(f"{{{name}}}", quote(str(fields.pop(name)), safe="").replace(".", "%2E"))
        fields = {name: value for name, value in fields.items() if value is not None}
        request = self._http.build_request(
            method,
            path,
            params=_query(fields) if method == "GET" else None,
            json=None if method == "GET" else fields,
            headers=_tenant_header(tenant),
            timeout=None if scope == "operator" else httpx.USE_CLIENT_DEFAULT,  # These read whole journals.
        )
        if call.streams_lines():
            return cast("T", self._lines(request))
        answer = self._retried(request) if fields.get("event_id") else self._answer(request)
        return cast("T", msgspec.json.decode(answer, type=call.answer_type()))

    def send(self, lines: Sequence[bytes], tenant: str | None) -> Receipt:
        headers = {"Content-Type": "application/x-ndjson", **_tenant_header(tenant)}
        request = self._http.build_request("POST", "/v1/events", content=b"\n".join(lines), headers=headers)
        return msgspec.json.decode(self._retried(request), type=Receipt)

    def close(self) -> None:
        if not self._client.is_closed:
            self._http.close()

    def _retried(self, request: httpx.Request) -> bytes:
        """For requests whose events have ids, so that trying again cannot count one twice."""
        retrying = Retrying(
            retry=retry_if_exception(_is_outage),
            wait=wait_random_exponential(0.2, max=2),
            stop=stop_after_attempt(5),
            reraise=True,
        )
        return retrying(self._answer, request)

    def _answer(self, request: httpx.Request) -> bytes:
        with self._response(request) as response:
            return response.read()

    def _lines(self, request: httpx.Request) -> Iterator[bytes]:
        rest = b""  # httpx's own line splitting also breaks at characters that JSON strings may hold.
        with self._response(request) as response:
            for block in response.iter_bytes():
                *lines, rest = (rest + block).split(b"\n")
                yield from lines

    @contextmanager
    def _response(self, request: httpx.Request) -> Iterator[httpx.Response]:
        try:
            with closing(self._http.send(request, stream=True)) as response:
                if not response.is_success:
                    response.read()
                    raise _error_in(response)
                yield response
        except httpx.TransportError as error:
            raise UnavailableError(f"No answer from Keepworth at {self._http.base_url}: {error}.") from error


class Problem(msgspec.Struct, forbid_unknown_fields=True):
    """A refusal by Keepworth: one sentence with the cause and, if there is one, the remedy."""

    error: str


def _error_in(response: httpx.Response) -> KeepworthError:
    """A proxy's failure says nothing of what became of the request, even if its JSON looks like ours."""
    status = response.status_code
    with suppress(msgspec.DecodeError, UnicodeError):
        message = msgspec.json.decode(response.content, type=Problem).error
        if status not in _GATEWAY_FAILURES or message == PendingError.CHANGE:
            return error_for(status, message)
    if response.is_server_error or status in _GATEWAY_FAILURES:
        return UnavailableError(f"No answer from Keepworth: something in front of it said {status}.")
    return error_for(status, f"The server said {status}.")


def _is_outage(error: BaseException) -> bool:
    return isinstance(error, UnavailableError | RateLimitError) and not isinstance(error, PendingError)


def _query(fields: dict[str, Any]) -> dict[str, Any]:
    """A filter such as `where` travels as JSON."""
    query = {name: encode(v).decode() if isinstance(v, dict) else v for name, v in fields.items()}
    if len(urlencode(query)) > limits.URL_QUERY_BYTES:
        raise TooLargeError(f"The filters take over {limits.URL_QUERY_BYTES:,} bytes in a URL; use fewer.")
    return query


def _tenant_header(tenant: str | None) -> dict[str, str]:
    return {TENANT_HEADER: quote(tenant)} if tenant else {}
