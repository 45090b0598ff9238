"""Completions, as clients speak it to us."""

from collections.abc import Mapping
from typing import Any

from gateway.core.ids import new_key
from gateway.core.run_request import RunRequest, User
from gateway.core.turn import MAX_CHOICES
from gateway.models import completions as wire
from gateway.protocols.completions.encoder import CompletionsEncoder
from gateway.protocols.completions.request import to_turns
from gateway.protocols.front import FrontProtocol


class CompletionsProtocol(FrontProtocol[wire.CreateCompletion]):
    body_type = wire.CreateCompletion

    def read(
        self, body: wire.CreateCompletion, extra: dict[str, Any], user: User, headers: Mapping[str, str]
    ) -> RunRequest:
        turns = to_turns(body, extra, MAX_CHOICES)
        return RunRequest(id=f"cmpl-{new_key()}", user=user, headers=headers, turns=turns)

    def encoder(self, request: RunRequest) -> CompletionsEncoder:
        return CompletionsEncoder(request.id, request.turns)


COMPLETIONS = CompletionsProtocol()
