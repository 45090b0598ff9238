"""Anthropic's Messages, as clients speak it to us."""

from collections.abc import Mapping
from typing import Any

from gateway.core.ids import new_id
from gateway.core.run_request import RunRequest, User
from gateway.models import messages as wire
from gateway.protocols.front import FrontProtocol
from gateway.protocols.messages.encoder import MessagesEncoder
from gateway.protocols.messages.request import BETA_HEADER, Request, to_turn


class MessagesProtocol(FrontProtocol[wire.CreateMessage]):
    body_type = wire.CreateMessage
    request_id_header = b"request-id"

    def read(
        self, body: Request, extra: dict[str, Any], user: User, headers: Mapping[str, str]
    ) -> RunRequest:
        turn = to_turn(body, extra, headers.get(BETA_HEADER, ""))
        return RunRequest(id=new_id("msg"), user=user, headers=headers, turns=[turn])

    def encoder(self, request: RunRequest) -> MessagesEncoder:
        return MessagesEncoder(request.id, request.turns[0])


MESSAGES = MessagesProtocol()
