"""TGI, as clients speak it to us."""

from collections.abc import Mapping
from typing import Any

from gateway.core.errors import GatewayError
from gateway.core.ids import new_key
from gateway.core.items import user_message
from gateway.core.run_request import RunRequest, User
from gateway.core.turn import Turn
from gateway.models import tgi as wire
from gateway.protocols.front import FrontProtocol
from gateway.protocols.tgi.encoder import TGIEncoder
from gateway.protocols.wire import spelled, unmapped_fields

PROTOCOL = "tgi"

# These have the same name and meaning on a Turn.
_SAMPLING = ("temperature", "top_p", "top_k", "seed", "frequency_penalty")
_TRANSLATED = (
    *_SAMPLING,
    "max_new_tokens",
    "stop",
    "do_sample",
    "top_n_tokens",
    "return_full_text",
    "details",
)


class TGIProtocol(FrontProtocol[wire.Generate]):
    body_type = wire.Generate

    def read(
        self, body: wire.Generate, extra: dict[str, Any], user: User, headers: Mapping[str, str]
    ) -> RunRequest:
        return RunRequest(id=f"cmpl-{new_key()}", user=user, headers=headers, turns=[_to_turn(body, extra)])

    def encoder(self, request: RunRequest) -> TGIEncoder:
        return TGIEncoder(request.turns[0])


TGI = TGIProtocol()


def _to_turn(request: wire.Generate, extra: dict[str, Any]) -> Turn:
    if not request.inputs:
        raise GatewayError("'inputs' cannot be empty.", param="inputs")
    asked = request.parameters or wire.Parameters()
    turn = Turn(
        protocol=PROTOCOL,
        model=request.model or "",
        stream=bool(request.stream),
        wire=request,
        spelled=spelled(asked, "max_new_tokens"),
        # Other servers have at the top what TGI has in `parameters`, such as `ignore_eos`.
        extra={path.removeprefix("parameters."): value for path, value in extra.items()},
        other=unmapped_fields(asked, _TRANSLATED),
        prompt=request.inputs,
        input=[user_message(request.inputs)],
        max_output_tokens=asked.max_new_tokens,
        stop=asked.stop or [],
        logprobs=asked.top_n_tokens or None,
    )
    for name in _SAMPLING:
        setattr(turn, name, getattr(asked, name))
    if request.parameters and not _asks_for_sampling(asked):  # with no parameters at all, TGI samples
        turn.temperature = 0
        if asked.do_sample is None:
            turn.implied = ("temperature",)
        else:
            turn.spelled["parameters.do_sample"] = False
    return turn


def _asks_for_sampling(asked: wire.Parameters) -> bool:
    """In TGI, a value that changes the distribution asks for it too, whatever `do_sample` says."""
    scales = (asked.temperature, asked.top_p, asked.typical_p)
    return bool(asked.do_sample or asked.top_k) or any(scale not in (None, 1) for scale in scales)
