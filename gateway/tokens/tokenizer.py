"""What every tokenizer can do. None adds special tokens, and all may be used from several threads."""

from abc import ABC, abstractmethod
from collections.abc import Sequence


class Tokenizer(ABC):
    name: str
    vocab_size: int

    @abstractmethod
    def encode(self, text: str) -> list[int]: ...

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str:
        """Ids outside the vocabulary are left out."""

    @abstractmethod
    def split(self, text: str) -> list[str]:
        """A piece for each token; joined, they are the text. A token inside a character is empty."""

    def count(self, text: str) -> int:
        return len(self.encode(text))
