"""Each server's words for a prompt that is too long, and for an output cap that is too large."""

import re
from typing import Any

from gateway.core.errors import CONTEXT_LENGTH, GatewayError


class CapTooLarge(GatewayError):
    """The request may fit with a lower output cap. If none does, the client gets this error as it is."""

    most_output: int | None = None  # the model's own limit. If it is None, the window was the limit
    window = 0
    input_tokens: int | None = None  # None if the server stopped counting


# In these patterns, `<name>` stands for a number that is captured under that name.
_OUTPUT_LIMITS = (
    r"supports at most <limit> completion tokens",  # OpenAI, SGLang
    r"> <limit>, which is the maximum allowed number of output tokens",  # Anthropic
    r"tokens=\d+ ?cannot be greater than [a-z_=]+=<limit>",  # vLLM
    r"max_(?:completion_)?tokens`? must be less than or equal to `?<limit>",  # Groq
    r"range of max_tokens (?:is|should be) \[1, <limit>\]",  # DeepSeek, DashScope
    r"maximum tokens you requested exceeds the model limit of <limit>",  # Bedrock
)
# The prompt and the cap together are too much. `least` is where the server stopped counting the prompt.
_SUMS = (
    # OpenAI, DeepSeek, OpenRouter, SGLang and older vLLM
    r"context length (?:is|of) <limit> tokens\D+<total> tokens.*?<cap> (?:tokens )?(?:in|for) the "
    r"(?:completion|output)",
    r"context length is <limit> tokens and your request has <tokens> input tokens",  # vLLM, as are the next
    r"context length is <limit> tokens\D+\d+ output tokens and your prompt contains "
    r"(?:<tokens> input|at least <least>)?",
    r"passed <least> input tokens and requested \d+ output tokens\D+context length is only <limit>",
    r"exceed context limit: <tokens> \+ \d+ > <limit>",  # Anthropic
    r"`max_new_tokens` must be <= <limit>\. Given: <tokens> `inputs`",  # TGI
)
_PROMPTS = (
    r"<tokens> tokens > <limit>",  # Anthropic
    r"context length (?:is|of) <limit> tokens\D+<tokens> (?:input )?tokens",  # OpenAI, vLLM
    r"\(<tokens> tokens\)[^(]+\(<limit> tokens\)",  # SGLang
    r"input token count \(<tokens>\) exceeds the maximum number of tokens allowed \(<limit>\)",  # Gemini
    r"prompt contains <tokens> tokens.{0,40}too large for model with <limit>",  # Mistral
    r"maximum prompt length is <limit> but the request contains <tokens>",  # xAI
    r"current length is <tokens> while limit is <limit>",  # Cerebras
)
_OVERFLOW = (
    r"context.length|exceed_context_size|context (window|size|limit)|(prompt|input) (is )?too long"
    r"|maximum (model|prompt|input) length|input token count.{0,40}exceeds the maximum"
    r"|input tokens exceed the configured limit|reduce the length of the messages"
    r"|exceeded model token limit|range of input length should be"
)


def size_error(message: str, error: dict[str, Any]) -> GatewayError | None:
    """`error` is the upstream's error object. None if it is about something else."""
    tokens, limit = error.get("n_prompt_tokens"), error.get("n_ctx")  # llama.cpp
    if isinstance(tokens, int) and isinstance(limit, int):
        return too_long(tokens, limit)
    if numbers := _numbers(_OUTPUT_LIMITS, message):
        refusal = CapTooLarge(message, code="invalid_value")
        refusal.most_output = numbers["limit"]
        return refusal
    if numbers := _numbers(_SUMS, message):
        tokens = numbers["total"] - numbers["cap"] if "total" in numbers else numbers.get("tokens")
        if (least := tokens or numbers.get("least", 0)) > numbers["limit"]:
            return too_long(least, numbers["limit"])
        refusal = CapTooLarge(_in_known_words(message), code=CONTEXT_LENGTH)
        refusal.window, refusal.input_tokens = numbers["limit"], tokens
        return refusal
    if not re.search(_OVERFLOW, f"{error.get('code')} {error.get('type')} {message}", re.I):
        return None
    if (numbers := _numbers(_PROMPTS, message)) and numbers["tokens"] >= numbers["limit"]:
        return too_long(numbers["tokens"], numbers["limit"])
    return GatewayError(_in_known_words(message), code=CONTEXT_LENGTH)


def too_long(tokens: int, limit: int) -> GatewayError:
    message = (
        f"This model's maximum context length is {limit} tokens. However, the input has {tokens} tokens."
    )
    return GatewayError(message, code=CONTEXT_LENGTH, details={"tokens": tokens, "limit": limit})


def _numbers(patterns: tuple[str, ...], message: str) -> dict[str, int]:
    for pattern in patterns:
        if found := re.search(re.sub(r"<(\w+)>", r"\\b(?P<\1>\\d{1,12})\\b", pattern), message, re.I):
            return {name: int(digits) for name, digits in found.groupdict().items() if digits}
    return {}


def _in_known_words(message: str) -> str:
    """Clients know an overflow by these."""
    if "maximum context length" in message or message.startswith("input length"):
        return message
    return f"The input exceeds this model's maximum context length. {message}".strip()
