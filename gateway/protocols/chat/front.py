"""Chat Completions, as clients speak it to us."""

from collections.abc import Mapping
from typing import Any

from gateway.core.ids import new_key
from gateway.core.run_request import RunRequest, User
from gateway.models import chat as wire
from gateway.protocols.chat.encoder import ChatEncoder
from gateway.protocols.chat.request import to_turn
from gateway.protocols.front import FrontProtocol


class ChatProtocol(FrontProtocol[wire.CreateChatCompletion]):
    body_type = wire.CreateChatCompletion

    def read(
        self, body: wire.CreateChatCompletion, extra: dict[str, Any], user: User, headers: Mapping[str, str]
    ) -> RunRequest:
        return RunRequest(
            id=f"chatcmpl-{new_key()}", user=user, headers=headers, turns=[to_turn(body, extra)]
        )

    def encoder(self, request: RunRequest) -> ChatEncoder:
        return ChatEncoder(request.id, request.turns[0])


CHAT = ChatProtocol()
