"""A tokenizer with no vocabulary file: a token's id is its spelling, read as a number.

A token is a short run of one kind of character, with or without a space before it, or else any one
character. So every text decodes to itself, in any process.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, chain
from string import ascii_lowercase, digits, punctuation
from typing import TypeVar

from gateway.tokens.tokenizer import Tokenizer

T = TypeVar("T")

# An alphabet, its longest run, and how the run is written.
_KINDS = (
    (ascii_lowercase, 4, str.lower),
    (ascii_lowercase, 4, str.capitalize),
    (ascii_lowercase, 3, str.upper),
    (digits, 3, str),
    (punctuation, 3, str),
)
_TOKEN = re.compile(
    r" ?(?:([a-z]{1,4})|([A-Z][a-z]{1,3})|([A-Z]{1,3})(?![a-z])|([0-9]{1,3})|([!-/:-@\[-`{-~]{1,3}))|.",
    re.DOTALL,
)
_SIZES = (2 * sum(len(alphabet) ** n for n in range(1, longest + 1)) for alphabet, longest, _ in _KINDS)
_FIRST_IDS = (0, *accumulate(_SIZES))
_FIRST_CHARACTER_ID = _FIRST_IDS[-1]

_REMEMBERED_WORDS = 50_000
_REMEMBERED_LENGTH = 48
_STRETCH = 16_384


def _token_id(token: re.Match[str]) -> int:
    if token.lastindex is None:
        return _FIRST_CHARACTER_ID + ord(token[0])
    alphabet = _KINDS[token.lastindex - 1][0]
    number = 0
    for character in token[token.lastindex].lower():
        number = number * len(alphabet) + alphabet.index(character) + 1
    return _FIRST_IDS[token.lastindex - 1] + 2 * (number - 1) + (token[0][0] == " ")


def _spelling(token_id: int) -> str:
    if token_id >= _FIRST_CHARACTER_ID:
        character = chr(token_id - _FIRST_CHARACTER_ID)
        return "\ufffd" if "\ud800" <= character <= "\udfff" else character
    kind = bisect_right(_FIRST_IDS, token_id) - 1
    alphabet, _, write = _KINDS[kind]
    number, spaced = divmod(token_id - _FIRST_IDS[kind], 2)
    run = ""
    while number >= 0:
        run = alphabet[number % len(alphabet)] + run
        number = number // len(alphabet) - 1
    return " " * spaced + write(run)


def _ids(text: str) -> tuple[int, ...]:
    return tuple(map(_token_id, _TOKEN.finditer(text)))


def _count(text: str) -> int:
    return sum(1 for _ in _TOKEN.finditer(text))


def _stretches(text: str) -> Iterator[str]:
    """Cut before spaces. A long text's words at once would hold the interpreter lock, and much memory."""
    start = 0
    while (end := text.find(" ", start + _STRETCH)) > 0:
        yield text[start:end]
        start = end
    yield text[start:]


class _ByWord(dict[str, T]):
    """Applies a function to text from space to space, and remembers: most text repeats its words."""

    def __init__(self, function: Callable[[str], T]) -> None:
        self._function = function

    def over(self, text: str) -> Iterator[T]:
        if len(text) > _STRETCH:
            return chain.from_iterable(map(self._over_stretch, _stretches(text)))
        return self._over_stretch(text)

    def _over_stretch(self, text: str) -> Iterator[T]:
        first, *words = text.split(" ")
        return chain((self._function(first),), map(self.__getitem__, words))

    def __missing__(self, word: str) -> T:
        result = self._function(" " + word)
        if len(word) <= _REMEMBERED_LENGTH:
            if len(self) >= _REMEMBERED_WORDS:
                self.clear()
            self[word] = result
        return result


class Builtin(Tokenizer):
    name = "builtin"
    vocab_size = _FIRST_CHARACTER_ID + 0x110000

    def __init__(self) -> None:
        self._ids = _ByWord(_ids)
        self._counts = _ByWord(_count)

    def encode(self, text: str) -> list[int]:
        return list(chain.from_iterable(self._ids.over(text)))

    def count(self, text: str) -> int:
        return sum(self._counts.over(text))

    def decode(self, ids: Sequence[int]) -> str:
        return "".join([_spelling(token_id) for token_id in ids if 0 <= token_id < self.vocab_size])

    def split(self, text: str) -> list[str]:
        return [token[0] for token in _TOKEN.finditer(text)]


BUILTIN: Tokenizer = Builtin()
