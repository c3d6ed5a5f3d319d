"""How a call reaches a node: in this process, or over HTTP."""

import atexit
from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol, TypeVar

import msgspec

from keepworth.calls import Call
from keepworth.schemas.api.status import Caller, Receipt
from keepworth.schemas.errors import InvalidError, decoding_problem
from keepworth.schemas.settings import Settings
from keepworth.sdk.encoding import encode
from keepworth.sdk.fork_safety import Owner
from keepworth.streams.storage.data_folder import holder_of

if TYPE_CHECKING:
    from keepworth.streams.hosts.host import Host
    from keepworth.streams.hosts.node import Node

T = TypeVar("T")
S = TypeVar("S", bound=msgspec.Struct)
CLOSED = "This connection is closed; call `keepworth.connect` again."


class Transport(Protocol):
    def call(self, call: Call[T], tenant: str | None) -> T: ...

    def send(self, lines: Sequence[bytes], tenant: str | None) -> Receipt: ...

    def close(self) -> None: ...


class Local:
    def __init__(self, host: "Host") -> None:
        self.host, self.node = host, host.node
        self._closed = False
        self._owner = Owner(host, "run `keepworth serve` to share the folder between processes")
        atexit.register(self.close)  # Python aborts if it ends while a thread is inside the embedder.

    def call(self, call: Call[T], tenant: str | None) -> T:
        return checked(call).run(self._open_node(), Caller(tenant))

    def send(self, lines: Sequence[bytes], tenant: str | None) -> Receipt:
        return self._open_node().intake.send(lines, Caller(tenant))

    def close(self) -> None:
        self._closed = True
        atexit.unregister(self.close)
        if not self._owner.inherited:
            self.host.close()

    def _open_node(self) -> "Node":
        if self._closed:
            raise InvalidError(CLOSED)
        self._owner.require()
        return self.node


def open_transport(settings: Settings) -> Transport:
    """A named server, else the server that holds the folder, else a node of our own."""
    if settings.url:
        return _remote(
            settings.url, settings.api_key.get_secret_value() if settings.api_key else None, settings
        )
    if (holder := holder_of(settings.data)) and holder.url:
        return _remote(holder.url, holder.token, settings)
    from keepworth.streams.hosts.factory import open_host

    return Local(open_host(settings))


def checked(call: S) -> S:
    """Hold a call made in Python to the rules that a server applies to one in JSON."""
    try:
        return msgspec.json.decode(encode(call), type=type(call))
    except (ValueError, TypeError) as error:
        raise InvalidError(decoding_problem(error)) from None


def _remote(url: str, key: str | None, settings: Settings) -> Transport:
    from keepworth.sdk.http_transport import Remote

    return Remote(url, key, settings.timeout_s)
