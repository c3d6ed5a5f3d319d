"""Network addresses."""

from functools import lru_cache
from ipaddress import ip_address


@lru_cache(maxsize=16)  # An open server asks about each request.
def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
