"""The listening socket of a server or a worker."""

import os
import socket

from keepworth.schemas.errors import InvalidError


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise InvalidError(
            f"Cannot listen on {host}:{port} ({reason}); pick another --port or --host."
        ) from None


def local_url(host: str, listener: socket.socket) -> str:
    """Where a client on this machine reaches it."""
    name = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://{f'[{name}]' if ':' in name else name}:{listener.getsockname()[1]}"
