"""The sessions of the revisions that begin with `initialize`.

A session's id is all that is known of it, sealed for its tenant. So every replica can read it.
"""

import msgspec
from msgspec import Struct

from gateway.core.errors import GatewayError
from gateway.core.ids import new_key
from gateway.http.exchange import Exchange
from gateway.models import mcp as wire
from gateway.protocols.mcp.requests import HANDSHAKE_VERSIONS, VERSION_HEADER, can_fill_forms
from gateway.protocols.wire import encode

SESSION_HEADER = "mcp-session-id"


class Session(Struct, array_like=True):
    id: str  # empty for a client that sends none
    version: str
    can_fill_forms: bool = False


async def open_session(exchange: Exchange, params: wire.InitializeParams) -> Session:
    version = (
        params.protocolVersion if params.protocolVersion in HANDSHAKE_VERSIONS else HANDSHAKE_VERSIONS[0]
    )
    session = Session(new_key(), version, can_fill_forms(params.capabilities))
    sealed = await exchange.runtime.sealer.seal(_owner(exchange), encode(session).decode())
    exchange.answer_headers.append((SESSION_HEADER.encode(), sealed.encode()))
    return session


async def session_of(exchange: Exchange) -> Session:
    if (sealed := exchange.headers.get(SESSION_HEADER)) is None:
        return Session("", exchange.headers.get(VERSION_HEADER, HANDSHAKE_VERSIONS[-1]))
    if (text := await exchange.runtime.sealer.open(_owner(exchange), sealed)) is None:
        message = "This session is not known. Begin another with 'initialize'."
        raise GatewayError(message, status=404, code="session_not_found")
    return msgspec.json.decode(text, type=Session)


def _owner(exchange: Exchange) -> str:
    # A tenant can have text of its own choice sealed under its bare name, as reasoning. That is no session.
    return f"mcp session\n{exchange.tenant}"
