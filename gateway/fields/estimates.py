"""Usage that a backend did not report. It is counted here, and says so in every protocol."""

from collections.abc import Iterable

from gateway.core.events import Event, Usage
from gateway.core.items import Message
from gateway.core.turn import Turn, Work
from gateway.fields.output import written
from gateway.tokens import estimate_prompt, estimate_text

_MARK = {protocol: {"estimated": True} for protocol in ("chat", "responses", "messages", "embeddings")}


def estimated(input_tokens: int, output_tokens: int = 0) -> Usage:
    return Usage(input_tokens, output_tokens, native=_MARK)


def is_estimate(usage: Usage) -> bool:
    return bool(usage.native_to("responses").get("estimated"))


def output_text(events: Iterable[Event]) -> str:
    return "".join([event.text if isinstance(event, Message) else written(event) for event in events])


def estimate_answer(turn: Turn, events: Iterable[Event]) -> Usage:
    return estimated(estimate_prompt(turn), estimate_text(output_text(events)))


def estimate_input(task: Work) -> Usage:
    return estimated(estimate_prompt(task))
