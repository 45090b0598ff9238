"""A Completions request as a turn for each prompt."""

from typing import Any

from msgspec.structs import replace

from gateway.core.errors import GatewayError
from gateway.core.items import user_message
from gateway.core.turn import Turn
from gateway.models import completions as wire
from gateway.protocols.choices import TRANSLATED, base_turn

PROTOCOL = "completions"

Prompt = str | list[int]

_TRANSLATED = TRANSLATED | {"prompt", "suffix", "echo", "logprobs"}


def to_turns(request: wire.CreateCompletion, extra: dict[str, Any], limit: int) -> list[Turn]:
    turn = base_turn(PROTOCOL, request, extra, _TRANSLATED)
    turn.suffix, turn.echo, turn.logprobs = request.suffix, bool(request.echo), request.logprobs
    if request.best_of is not None:
        if request.best_of < turn.n:
            raise GatewayError("'best_of' must be at least 'n'.", param="best_of")
        if request.best_of == turn.n:  # all are returned, so nothing is picked
            del turn.other["best_of"]
    # An editor that fills in the very start of a file has only a suffix.
    prompts = [""] if request.prompt == "" and request.suffix else batch_of(request.prompt, "prompt", limit)
    return [
        replace(turn, prompt=prompt, input=[user_message(prompt)] if isinstance(prompt, str) else [])
        for prompt in prompts
    ]


def batch_of(value: str | list[Any], param: str, limit: int) -> list[Prompt]:
    """Text, token ids, or a list of either, as a list."""
    if not value:
        raise GatewayError(f"'{param}' cannot be empty.", param=param)
    if isinstance(value, list) and len(set(map(type, value))) > 1:
        message = f"'{param}' mixes kinds. Send strings, token ids, or lists of token ids."
        raise GatewayError(message, param=param)
    batch: list[Any] = [value] if isinstance(value, str) or isinstance(value[0], int) else value
    if len(batch) > limit:
        raise GatewayError(f"'{param}' has {len(batch)} elements, and the limit is {limit}.", param=param)
    for index, element in enumerate(batch):
        if not element:
            raise GatewayError(f"'{param}[{index}]' cannot be empty.", param=f"{param}[{index}]")
        if isinstance(element, list) and not 0 <= min(element) <= max(element) < 1 << 32:
            raise GatewayError(f"A token id in '{param}' is negative or too large.", param=param)
    return batch
