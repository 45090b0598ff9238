"""Finds a tokenizer by name. Hugging Face ones need the `tokenizers` extra."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from gateway.tokens.builtin import BUILTIN
from gateway.tokens.tokenizer import Tokenizer

if TYPE_CHECKING:
    import tokenizers

# How much text a tokenizer may have dropped between two tokens, such as spaces or an unknown word.
_DROPPED = 64


class HuggingFace(Tokenizer):
    def __init__(self, name: str, tokenizer: "tokenizers.Tokenizer") -> None:
        # A tokenizer.json may be saved with its model's window, which would cut or pad every count.
        tokenizer.truncation = None
        tokenizer.padding = None
        self._compiled = tokenizer.compile()
        self.name = name
        self.vocab_size = self._compiled.get_vocab_size()

    def encode(self, text: str) -> list[int]:
        return self._compiled.encode(text, add_special_tokens=False).ids

    def count(self, text: str) -> int:
        return len(self._compiled.encode(text, add_special_tokens=False))

    def decode(self, ids: Sequence[int]) -> str:
        known = [token_id for token_id in ids if 0 <= token_id < self.vocab_size]
        return self._compiled.decode(known, skip_special_tokens=False)

    def split(self, text: str) -> list[str]:
        # The library gives no offsets, and some tokenizers change case or spacing: so find each token.
        stream = self._compiled.decode_stream()
        lowered = text.lower()
        cuts = [0]
        for token_id in self.encode(text):
            piece, start = (stream.step(token_id) or "").lower(), cuts[-1]
            if not lowered.startswith(piece, start):
                piece = piece.strip()
            found = lowered.find(piece, start, start + len(piece) + _DROPPED)
            cuts.append(start if found < 0 else found + len(piece))
        return [text[start:end] for start, end in pairwise([*cuts[:-1], len(text)])]


@cache
def load_tokenizer(name: str, revision: str = "main") -> Tokenizer:
    """`builtin`, a Hugging Face name, or a tokenizer.json or its folder. This may download: it blocks."""
    if name == BUILTIN.name:
        return BUILTIN
    try:
        import tokenizers
    except ImportError:
        raise ValueError(
            f"The tokenizer '{name}' needs the 'tokenizers' extra: pip install tokenizers"
        ) from None
    path = Path(name).expanduser()
    try:
        if path.exists() or path.suffix == ".json":
            file = path / "tokenizer.json" if path.is_dir() else path
            return HuggingFace(name, tokenizers.Tokenizer.from_str(file.read_text("utf-8-sig")))
        pinned = name if revision == "main" else f"{name}@{revision}"
        return HuggingFace(pinned, tokenizers.Tokenizer.from_pretrained(name, revision))
    except Exception as error:  # the library raises plain Exception
        cause = str(error).strip().partition("\n")[0]
        raise ValueError(
            f"Cannot load the tokenizer '{name}' ({cause}). "
            "Give 'builtin', a Hugging Face model's name, or a tokenizer.json or its folder."
        ) from error
