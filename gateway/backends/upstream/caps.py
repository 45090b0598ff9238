"""A lower output cap, for a server that has refused the one it was sent."""

from msgspec.structs import replace

from gateway.core.turn import Turn
from gateway.protocols.overflows import CapTooLarge
from gateway.tokens import estimate_prompt

# With less room than this, or than a sixteenth of a small window, it is the prompt that is too long: a
# client must hear that, or it would get cut answers and never compact.
LEAST_ROOM = 1024
LEAST_THINKING_BUDGET = 1024  # Anthropic's
ESTIMATE_MARGIN = 1.15
TEMPLATE_TOKENS = 64

_CAP_NAMES = {"responses": "max_output_tokens", "tgi": "max_new_tokens"}


def with_lower_cap(turn: Turn, refusal: CapTooLarge) -> Turn | None:
    """None if no lower cap would help. After a second refusal with the same numbers, the cap is halved."""
    sent = turn.max_output_tokens
    cap = _room(turn, refusal) if refusal.most_output is None else refusal.most_output
    if cap < 1 or (sent is not None and cap >= sent):
        return None
    turn = replace(turn, max_output_tokens=cap)
    if turn.thinking_budget is not None and turn.thinking_budget >= cap:
        if cap <= LEAST_THINKING_BUDGET:
            return None
        turn.thinking_budget = max(cap // 2, LEAST_THINKING_BUDGET)
    return turn


def cap_name(turn: Turn) -> str:
    """As the client's protocol has it."""
    if "max_completion_tokens" in turn.spelled:
        return "max_completion_tokens"
    return _CAP_NAMES.get(turn.protocol, "max_tokens")


def _room(turn: Turn, refusal: CapTooLarge) -> int:
    least = min(LEAST_ROOM, refusal.window // 16)
    if refusal.input_tokens is None:  # only the server can say that the least does not fit either
        room = max(least, refusal.window - int(estimate_prompt(turn) * ESTIMATE_MARGIN) - TEMPLATE_TOKENS)
    else:
        room = refusal.window - refusal.input_tokens
    if turn.max_output_tokens is not None and room >= turn.max_output_tokens:
        room = max(least, turn.max_output_tokens // 2)
    return room if room >= least else 0
