"""A turn as prompt text, and its tokens."""

from gateway.tokens.builtin import BUILTIN
from gateway.tokens.estimate import estimate_prompt, estimate_text
from gateway.tokens.loading import load_tokenizer
from gateway.tokens.prompt import count_prompt, prompt_text, prompt_tokens, tokenization_mode
from gateway.tokens.tokenizer import Tokenizer

__all__ = [
    "BUILTIN",
    "Tokenizer",
    "count_prompt",
    "estimate_prompt",
    "estimate_text",
    "load_tokenizer",
    "prompt_text",
    "prompt_tokens",
    "tokenization_mode",
]
