"""Turns of the protocols whose clients name a conversation: the AI SDK's, AG-UI, A2A and MCP.

Each is a stored background response with an event log, so any replica can follow or cancel it.
"""

import time
from collections.abc import Sequence
from typing import Any

from gateway.core.errors import GatewayError
from gateway.core.history import is_user_message
from gateway.core.ids import CLIENT_ID, new_id
from gateway.core.run_request import Idempotency, RunRequest, StorageOptions
from gateway.core.turn import Turn
from gateway.http import answering, foundry
from gateway.http.exchange import Exchange
from gateway.models import responses as wire
from gateway.protocols.responses.request import response_template
from gateway.runtime.stored import StoredResponse
from gateway.store.database import Operation
from gateway.store.log_entries import LogEncoder
from gateway.store.states import NAMED

TITLE_CHARS = 100
RESERVED_PREFIXES = ("resp_", foundry.ID_PREFIX, NAMED)


def checked_conversation_id(id: str, param: str) -> str:
    # A conversation's state is kept under its id, as a chain's is under a response's.
    if not CLIENT_ID.fullmatch(id) or id.startswith(RESERVED_PREFIXES):
        message = (
            f"'{param}' must be 1 to 256 characters of A-Z a-z 0-9 _ . : -"
            f" and cannot start with {' or '.join(RESERVED_PREFIXES)}"
        )
        raise GatewayError(message, param=param)
    return id


async def start_turn(
    exchange: Exchange,
    turn: Turn,
    conversation_id: str,
    *,
    response_id: str | None = None,
    ignored: Sequence[str] = (),
    idempotency: Idempotency | None = None,
    first_writes: Sequence[Operation[Any]] = (),
    rewrites_history: bool = False,
) -> StoredResponse:
    """Start a turn whose input is only what is new. A conversation that does not exist yet is made.

    Once this returns, the turn is committed, together with `first_writes`. It raises `RepeatedRequest` for an
    idempotency key that has a response already.
    """
    runtime, id, now = exchange.runtime, response_id or new_id("resp"), time.time()
    runtime.models.find(turn.model, exchange.user)
    turn.stream = True
    asked = wire.CreateResponse(background=True, conversation=conversation_id)
    storage = StorageOptions(
        response_template=response_template(asked, id, turn.model, now),
        created_at=now,
        store=True,
        background=True,
        conversation_id=conversation_id,
        idempotency=idempotency,
        first_writes=list(first_writes),
        rewrites_history=rewrites_history,
        is_deleted_with_conversation=True,
    )
    request = RunRequest(
        id=id,
        user=exchange.user,
        headers=exchange.headers,
        turns=[turn],
        storage=storage,
        ignored=list(ignored),
    )
    conversations = runtime.store.conversations
    is_new = await conversations.create_if_missing(exchange.tenant, conversation_id, _metadata(turn))
    try:
        await answering.start(exchange, request, LogEncoder())
    except GatewayError:
        if is_new:
            await conversations.delete_if_unused(exchange.tenant, conversation_id)
        raise
    return StoredResponse(runtime, exchange.tenant, id)


def _metadata(turn: Turn) -> dict[str, str]:
    """What a list of conversations can show."""
    texts = (item.text for item in turn.input if is_user_message(item))
    return {"model": turn.model[:256], "title": next(texts, "")[:TITLE_CHARS]}
