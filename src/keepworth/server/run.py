"""Serving a node."""

import os
import secrets
import socket
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import uvicorn
from pydantic import SecretStr

from keepworth.schemas.settings import Settings
from keepworth.server.app import create_app
from keepworth.server.auth import Guard
from keepworth.server.listening import listen, local_url
from keepworth.streams.hosts.factory import open_host
from keepworth.streams.hosts.host import Host
from keepworth.streams.stages.runner import spawn
from keepworth.streams.storage.data_folder import Holder, announce


def serve(settings: Settings, on_ready: Callable[[str], None]) -> None:
    """Run until SIGINT or SIGTERM."""
    with closing(open_host(settings)) as host, listen(settings.host, settings.port) as listener:
        host.runner.every(10, "baselines", host.seed_baselines)
        host.export_metrics()
        server, url = _prepare(host, settings, listener)
        on_ready(url)
        server.run([listener])


@contextmanager
def sharing(host: Host) -> Iterator[None]:
    """Serve a host in the background, on a free loopback port that takes the folder's token or an API key."""
    private = {"host": "127.0.0.1", "operator_key": SecretStr(secrets.token_urlsafe(32))}
    with listen("127.0.0.1", 0) as listener:
        server, _ = _prepare(host, host.node.settings.model_copy(update=private), listener)
        thread = spawn("server", lambda: server.run([listener]))
        try:
            yield
        finally:
            server.should_exit = True
            thread.join()


def _prepare(host: Host, settings: Settings, listener: socket.socket) -> tuple[uvicorn.Server, str]:
    """The server and its URL, which is written to the folder for other commands to find."""
    guard = Guard(settings, host.node.journal, host.node.index, host.node.progress)
    # Two timers, so that a store which hangs does not keep the other from being read.
    host.runner.every(1, "keys", guard.keyring.read_index)
    host.runner.every(1, "newer-keys", guard.keyring.read_journal)
    url = local_url(settings.host, listener)
    # Paths hold bank names, so there is no access log.
    config = uvicorn.Config(
        create_app(host.node, guard, host.require_ready),
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        log_level="warning",
        timeout_graceful_shutdown=10,
    )
    if host.partitions:
        announce(settings.data, Holder(os.getpid(), url, guard.token))
    return uvicorn.Server(config), url
