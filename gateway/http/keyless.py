"""A server with no key lets in only this machine's programs and its own pages."""

from collections.abc import Mapping
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.types import Scope

from gateway.core.errors import GatewayError


class KeylessGuard:
    def __init__(self, origins: list[str], allows_remote: bool) -> None:
        """`origins` are those whose pages may call the server."""
        self._origins = origins
        self._origin_hosts = {urlsplit(origin).hostname for origin in origins}
        self._allows_remote = allows_remote

    def check(self, scope: Scope, headers: Mapping[str, str], mounted: bool) -> None:
        host = headers.get("host", "").lower()
        if self._allows_remote:
            if mounted:
                return  # the outer app has its own rules for other origins
        elif _is_remote(scope, headers):
            raise forbidden(
                "This server has no API key, so it answers on loopback only. Set one, or no_auth."
            )
        elif not (_is_fixed(host) or _hostname(host) in self._origin_hosts or _is_in_process(scope)):
            # Whoever owns a DNS name can point it here, and then counts as the same origin.
            raise forbidden(
                "This server has no API key, so it answers only as localhost. Set one, or no_auth."
            )
        origin, site = headers.get("origin"), headers.get("sec-fetch-site")
        if origin is None:
            foreign = site in ("cross-site", "same-site")
        else:
            foreign = site != "same-origin" and origin.lower().partition("://")[2] != host
        if foreign and origin not in self._origins and "*" not in self._origins:
            raise forbidden("A page of another origin cannot use this server. Allow it with --cors-origin.")


def _is_remote(scope: Scope, headers: Mapping[str, str]) -> bool:
    """Whether either end of the connection, or the client of a proxy before it, is off loopback."""
    addresses = [end[0] for end in (scope.get("client"), scope.get("server")) if end]
    if forwarded := headers.get("x-forwarded-for"):
        addresses += [address.strip() for address in forwarded.split(",")]
    return False in map(is_loopback, addresses) and not _is_in_process(scope)


def _is_in_process(scope: Scope) -> bool:
    """A test client has no socket, so it gives a name where a real server gives its address or path."""
    server = scope.get("server")
    return bool(scope.get("client") and server and is_loopback(server[0]) is None)


@lru_cache(256)
def is_loopback(address: str) -> bool | None:
    """None for what is not an IP address."""
    try:
        ip = ip_address(address)
    except ValueError:
        return None
    return (getattr(ip, "ipv4_mapped", None) or ip).is_loopback


def _hostname(host: str) -> str:
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]


@lru_cache(256)
def _is_fixed(host: str) -> bool:
    """Whether no DNS server decides where this Host leads."""
    name = _hostname(host)
    return is_loopback(name) is not None or name in ("localhost", "") or name.endswith(".localhost")


def forbidden(message: str) -> GatewayError:
    return GatewayError(message, status=403, code="forbidden")
