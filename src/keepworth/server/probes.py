"""All that a worker serves: `/healthz`, `/readyz` and `/metrics`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from keepworth.schemas.errors import KeepworthError
from keepworth.schemas.settings.server import ServerSettings
from keepworth.server.listening import listen, local_url
from keepworth.streams.metrics import REGISTRY
from keepworth.streams.stages.runner import spawn


@contextmanager
def probes(settings: ServerSettings, require_ready: Callable[[], None]) -> Iterator[str]:
    """Listen while the context is open. Yields the URL."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            status, kind, body = _answer(require_ready, self.path.partition("?")[0])
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            """Log nothing, since probes come every few seconds."""

    server = ThreadingHTTPServer((settings.host, settings.port), Handler, bind_and_activate=False)
    server.socket.close()  # Its own socket takes only IPv4.
    server.socket = listen(settings.host, settings.port)
    with server:
        spawn("probes", server.serve_forever)
        try:
            yield local_url(settings.host, server.socket)
        finally:
            server.shutdown()


def _answer(require_ready: Callable[[], None], path: str) -> tuple[int, str, bytes]:
    if path == "/metrics":
        return 200, CONTENT_TYPE_LATEST, generate_latest(REGISTRY)
    status, body = 404, {"error": "A worker serves /healthz, /readyz and /metrics."}
    if path == "/healthz":
        status, body = 200, {"status": "alive"}
    elif path == "/readyz":
        try:
            require_ready()
            status, body = 200, {"status": "ready"}
        except KeepworthError as error:
            status, body = 503, {"error": str(error)}
    return status, "application/json", msgspec.json.encode(body)
