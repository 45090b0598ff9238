"""How many tokens an answer spends on reasoning and on text."""

from typing import Any

from msgspec import Struct, ValidationError, convert

from gateway.core.errors import GatewayError
from gateway.core.items import ToolResult
from gateway.core.turn import Turn

EFFORT_TOKENS = {"none": 0, "minimal": 25, "low": 100, "medium": 250, "high": 500, "xhigh": 750, "max": 1000}
LONGEST_THINKING = 1024
# Load generators send the length that they want as the cap. Agents send a ceiling far above this.
LONGEST_TARGET = 4096
LONGEST_ANSWER = 1_000_000


class LengthOptions(Struct):
    """What a request says about its length, with the fields that vLLM and its like add."""

    cap: int | None = None
    min_tokens: int | None = None
    ignore_eos: bool | None = None
    reasoning_effort: str | None = None
    prompt_token_ids: list[int] | None = None

    @property
    def forced(self) -> bool:
        return bool(self.ignore_eos or self.min_tokens)


def options_of(turn: Turn, prompt_tokens: int) -> LengthOptions:
    options = LengthOptions(
        turn.max_output_tokens,
        _extra(turn, "min_tokens", int),
        _extra(turn, "ignore_eos", bool),
        turn.reasoning_effort or _extra(turn, "reasoning_effort", str),
        _extra(turn, "prompt_token_ids", list[int]),
    )
    if options.reasoning_effort not in (None, *EFFORT_TOKENS):
        raise GatewayError(
            f"The reasoning effort must be one of: {', '.join(EFFORT_TOKENS)}.", param="reasoning_effort"
        )
    if not 0 <= (options.min_tokens or 0) <= LONGEST_ANSWER:
        raise GatewayError(f"'min_tokens' must be from 0 to {LONGEST_ANSWER}.", param="min_tokens")
    if options.ignore_eos:
        if options.cap is None:
            options.cap = max(2 * prompt_tokens, 16, options.min_tokens or 0)
        elif options.cap > LONGEST_ANSWER:
            raise GatewayError(
                f"With 'ignore_eos', the output cap must be at most {LONGEST_ANSWER}.", param="ignore_eos"
            )
    return options


def reasoning_length(turn: Turn, options: LengthOptions) -> int:
    if turn.prompt is not None or turn.prefill or turn.thinking == "disabled":
        return 0
    length = EFFORT_TOKENS[options.reasoning_effort or "medium"]
    if turn.thinking:
        if turn.thinking == "between_tools" and not any(isinstance(i, ToolResult) for i in turn.input[-2:]):
            return 0
        length = min(turn.thinking_budget or length, LONGEST_THINKING)
        return length if options.cap is None else max(min(length, options.cap - 1), 0)
    model = turn.model.lower()
    reasons = options.reasoning_effort or "qwen" in model or "gpt-oss" in model
    if not reasons or turn.protocol == "messages":  # where effort alone does not turn thinking on
        return 0
    return length if options.cap is None else min(length, options.cap)


def least_length(options: LengthOptions, spent: int) -> int:
    """The tokens that must follow the `spent` ones."""
    least = options.min_tokens or 0
    if options.cap is not None:
        least = options.cap if options.ignore_eos else min(least, options.cap)
    return max(least - spent, 0)


def text_length(options: LengthOptions, spent: int, prompt_tokens: int, seed: int) -> int:
    """About the prompt's length, unless the request steers it."""
    is_target = options.cap is not None and options.cap <= LONGEST_TARGET
    if not is_target:
        prompt_tokens = min(max(prompt_tokens, 16), 1024)
    floor = max(least_length(options, spent) if options.forced else int(0.8 * prompt_tokens), 1)
    top = max(floor, 2 * prompt_tokens if options.forced else int(1.2 * prompt_tokens))
    if options.cap is not None:
        room = options.cap - spent
        top = room if is_target else min(top, room)
        floor = min(floor, room)
    return floor + seed % 1000 % (top - floor + 1)


def _extra(turn: Turn, name: str, kind: type) -> Any:
    if (value := turn.extra.get(name)) is None:
        return None
    try:
        return convert(value, kind)
    except ValidationError as error:
        raise GatewayError(f"Invalid '{name}': {error}.", param=name) from None
