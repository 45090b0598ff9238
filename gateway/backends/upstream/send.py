"""One request to one server, with what its result says of that server's health."""

import logging
from collections.abc import AsyncGenerator, Callable
from typing import TYPE_CHECKING, TypeVar

from gateway.backends.upstream.headers import Header, request_headers, returned_headers
from gateway.backends.upstream.pool import MISADDRESSED, Member, is_failure
from gateway.backends.upstream.server import Server
from gateway.core.errors import SERVER_ERROR, GatewayError
from gateway.protocols.client import ByteReader, Reader, Request
from gateway.protocols.upstream_errors import upstream_fault

if TYPE_CHECKING:
    from gateway.backends.upstream.transport import Transport

log = logging.getLogger("gateway")

E = TypeVar("E")


async def send(
    transport: "Transport",
    member: Member,
    request: Request,
    reader: Reader[E],
    clients_headers: dict[str, str],
    on_headers: Callable[[list[Header]], None] | None = None,
) -> AsyncGenerator[list[E], None]:
    """The events of each read that has any. The list is used again for the next read."""
    server, events, has_answered = member.server, reader.events, False
    assert server
    call = transport.call(server, reader)
    member.taken()
    try:
        await call.open(request, request_headers(clients_headers, request, await server.headers()))
        del request  # a long prompt's bytes, which a stream would hold for minutes
        if on_headers:
            on_headers(returned_headers(call.headers, server))
        while True:
            if events:
                if not has_answered:
                    has_answered = True
                    member.answered()
                yield events
                events.clear()
            if call.over:
                break
            await call.read()
        if call.failure:
            raise call.failure
    except GatewayError as caught:
        error = _reassigned(caught, server)
        if not is_failure(error):
            member.answered()
        elif not _concerns_one_route(error, reader):
            log.warning("upstream %s: %r", server.label, error.message)
            member.failed(error)
        raise error from None
    finally:
        call.close()
        member.busy -= 1


def _concerns_one_route(error: GatewayError, reader: Reader[E]) -> bool:
    """The server lacks the endpoint, or fails on a relayed value, as llama.cpp does on an unknown token id.

    It still serves the other requests.
    """
    return error.code == MISADDRESSED or (error.code == SERVER_ERROR and isinstance(reader, ByteReader))


def _reassigned(error: GatewayError, server: Server) -> GatewayError:
    """A 404 is the client's only if the client named the model."""
    if error.status != 404:
        return error
    if not server.target.model and "model" in f"{error.code} {error.message}".lower():
        return GatewayError(error.message, status=404, code="model_not_found", param="model")
    message = f"The upstream lacks this endpoint or model. Check its url, protocol and model. {error}"
    return GatewayError(message, status=502, code=MISADDRESSED)


class PlainReader(Reader[E]):
    """For an answer that is never a stream."""

    def __init__(self, read: Callable[[bytes], E]) -> None:
        super().__init__()
        self._read = read

    def feed(self, data: bytes) -> None:
        raise upstream_fault("The upstream sent a stream instead of JSON.")

    def whole(self, body: bytes) -> None:
        self.events.append(self._read(body))
        self.finished = True
