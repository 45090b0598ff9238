"""Finds a tokenizer by name. Hugging Face ones need the `tokenizers` extra."""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from gateway.tokens.builtin import BUILTIN
from gateway.tokens.tokenizer import Tokenizer


class HuggingFace(Tokenizer):
    def __init__(self, name: str, tokenizer: Any) -> None:
        # A tokenizer.json may be saved with its model's window, which would cut or pad every count.
        tokenizer.no_truncation()
        tokenizer.no_padding()
        self.name = name
        self.vocab_size = tokenizer.get_vocab_size()
        self._tokenizer = tokenizer

    def encode(self, text: str) -> list[int]:
        # Only the batch calls let other threads run meanwhile.
        ids: list[int] = self._tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids
        return ids

    def decode(self, ids: Sequence[int]) -> str:
        known = [token_id for token_id in ids if 0 <= token_id < self.vocab_size]
        text: str = self._tokenizer.decode(known, skip_special_tokens=False)
        return text

    def split(self, text: str) -> list[str]:
        spans = self._tokenizer.encode_batch([text], add_special_tokens=False)[0].offsets
        # The tokens of one character share its span, and only the last of them completes it.
        cuts = (min(end, next_start) for (_, end), (next_start, _) in pairwise(spans))
        return [text[start:end] for start, end in pairwise([0, *accumulate(cuts, max), len(text)]) if text]


@cache
def load_tokenizer(name: str) -> Tokenizer:
    """`builtin`, a Hugging Face name, or a tokenizer.json or its folder. This may download: it blocks."""
    if name == BUILTIN.name:
        return BUILTIN
    try:
        import tokenizers
    except ImportError:
        raise ValueError(
            f"The tokenizer '{name}' needs an extra: pip install 'asgi-agent-gateway[tokenizers]'"
        ) from None
    path = Path(name).expanduser()
    try:
        if path.exists() or path.suffix == ".json":
            file = path / "tokenizer.json" if path.is_dir() else path
            return HuggingFace(name, tokenizers.Tokenizer.from_str(file.read_text("utf-8-sig")))
        return HuggingFace(name, tokenizers.Tokenizer.from_pretrained(name))
    except Exception as error:  # the library raises plain Exception
        cause = str(error).strip().partition("\n")[0]
        raise ValueError(
            f"Cannot load the tokenizer '{name}' ({cause}). "
            "Give 'builtin', a Hugging Face model's name, or a tokenizer.json or its folder."
        ) from error
