"""Responses, as clients speak it to us."""

import time
from collections.abc import Mapping
from typing import Any

from gateway.core.errors import GatewayError
from gateway.core.ids import new_id
from gateway.core.run_request import RunRequest, StorageOptions, User
from gateway.models import responses as wire
from gateway.protocols.front import FrontProtocol
from gateway.protocols.responses.encoder import ResponsesEncoder
from gateway.protocols.responses.request import (
    Create,
    Request,
    conversation_id,
    response_template,
    to_turn,
    wants_compaction,
)


class ResponsesProtocol(FrontProtocol[wire.CreateResponse]):
    body_type = wire.CreateResponse

    def read(
        self,
        body: Request,
        extra: dict[str, Any],
        user: User,
        headers: Mapping[str, str],
        id: str | None = None,
    ) -> RunRequest:
        """Also for the requests that count or compact an input, which read history and store nothing."""
        turn = to_turn(body, extra)
        storage = StorageOptions(previous_id=body.previous_response_id, conversation_id=conversation_id(body))
        request = RunRequest(
            id=id or new_id("resp"), user=user, headers=headers, turns=[turn], storage=storage
        )
        if not isinstance(body, Create):
            return request
        request.generate = not isinstance(body, wire.CreateFrame) or body.generate is not False
        has_history = storage.previous_id is not None or storage.conversation_id is not None
        if body.input is None and body.prompt is None and request.generate and not has_history:
            raise GatewayError("'input' is required.", code="missing_required_parameter", param="input")
        request.compact = wants_compaction(body)
        storage.store, storage.background = body.store is not False, bool(body.background)
        storage.created_at = time.time()
        storage.response_template = response_template(body, request.id, turn.model, storage.created_at)
        return request

    def encoder(self, request: RunRequest) -> ResponsesEncoder:
        assert request.storage
        return ResponsesEncoder(request.storage.response_template)


RESPONSES = ResponsesProtocol()
