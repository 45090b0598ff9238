"""The headers that pass through the gateway, in both directions."""

from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import quote

from gateway.backends.upstream.keys import is_header_value
from gateway.backends.upstream.server import Server
from gateway.core.context import Context
from gateway.core.observer import AnswerInfo
from gateway.core.turn import Work
from gateway.protocols.client import Request

FORWARDED_HEADERS = ("traceparent", "tracestate", "baggage")
MAX_RETURNED = 32  # a proxy before the gateway may have only 4 KiB for an answer's headers
MAX_RETURNED_BYTES = 200  # of a name and its value

_RATE_LIMITS = (b"x-ratelimit-", b"anthropic-ratelimit-", b"ratelimit")
_REQUEST_IDS = (b"x-request-id", b"request-id", b"apim-request-id", b"x-amzn-requestid")


Header = tuple[bytes, bytes]


def clients_headers(work: Work, ctx: Context) -> dict[str, str]:
    """Those that go upstream."""
    given = ctx.headers
    headers = {name: given[name] for name in FORWARDED_HEADERS if name in given}
    if betas := work.other.get("anthropic-beta"):  # still there only if the upstream speaks Messages
        headers["anthropic-beta"] = betas if isinstance(betas, str) else ",".join(betas)
    return {name: value for name, value in headers.items() if is_header_value(value)}


def request_headers(clients: dict[str, str], request: Request, servers: dict[str, str]) -> dict[str, str]:
    sources = (clients, request.headers or {}, servers)
    headers = {"content-type": "application/json", **sources[0], **sources[1], **sources[2]}
    if "anthropic-beta" in headers:
        betas = [beta.strip() for source in sources for beta in source.get("anthropic-beta", "").split(",")]
        headers["anthropic-beta"] = ",".join(dict.fromkeys(filter(None, betas)))
    return headers


def returned_headers(answered: Iterable[tuple[bytes, bytes]], server: Server) -> list[Header]:
    """The rate limits, and the request's id under a name of ours, since `x-request-id` is the gateway's."""
    kept: dict[bytes, bytes] = {}
    for name, value in answered:
        name = name.lower()
        if name in _REQUEST_IDS:
            if name != b"x-request-id" and b"x-gateway-upstream-request-id" in kept:
                continue
            name = b"x-gateway-upstream-request-id"
        elif not name.startswith(_RATE_LIMITS):
            continue
        text = (name + b": " + value).decode("latin-1")
        if len(text) <= MAX_RETURNED_BYTES and is_header_value(text) and not server.is_revealed_by(text):
            kept[name] = value.strip()
    return list(kept.items())[:MAX_RETURNED]


def name_upstream(info: AnswerInfo, label: str, headers: Iterable[Header] = ()) -> None:
    """Say who answers, in place of whatever an earlier attempt has said."""
    info.upstream = label
    info.headers[:] = [_label_header(label), *headers]


@lru_cache(maxsize=1024)
def _label_header(label: str) -> Header:
    return (b"x-gateway-upstream", quote(label, safe="/*:@").encode())
