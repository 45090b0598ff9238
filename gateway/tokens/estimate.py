"""How many tokens a real model would count, for when the gateway does not have its tokenizer.

Each character has a weight. The weights were fitted to the o200k_base tokenizer, on prose in 35 languages
and on code, and then lowered by a sixth: an estimate cuts answers and refuses prompts, so it should err
on the user's side.
"""

from bisect import bisect_right
from functools import cache
from math import ceil
from string import ascii_lowercase, ascii_uppercase, digits, punctuation

from msgspec import Struct

from gateway.core.turn import Work
from gateway.tokens.prompt import prompts_of
from gateway.tokens.sampling import extrapolated

_TOKEN = 100  # the weight of one token

_SAMPLES = 64
_OTHER = 84
# A later entry overrides an earlier one. The letters that stand out mark languages with more tokens.
_CHARACTERS = (
    (ascii_lowercase, 8),
    ("aiu", 16),
    ("jkz", 102),
    (ascii_uppercase, 27),
    (digits, 55),
    (punctuation, 66),
    ('-=_*#"', 25),
    (" ", 47),
    ("\n", 100),
    ("\t\r", 0),
    ("іїєґъ", 132),
)
_SCRIPTS = (
    (0x00C0, 0x036F, 58),  # Latin with diacritics
    (0x0370, 0x03FF, 25),  # Greek
    (0x0400, 0x052F, 16),  # Cyrillic
    (0x0530, 0x058F, 21),  # Armenian
    (0x0590, 0x05FF, 26),  # Hebrew
    (0x0600, 0x06FF, 21),  # Arabic
    (0x0900, 0x09FF, 22),  # Devanagari and Bengali
    (0x0A00, 0x0EFF, 35),  # the other Indic scripts, Thai and Lao
    (0x0B80, 0x0BFF, 22),  # Tamil
    (0x10A0, 0x10FF, 21),  # Georgian
    (0x1E00, 0x1EFF, 0),  # Vietnamese, whose syllables are counted by their spaces
    (0x3040, 0x30FF, 60),  # kana
    (0x4E00, 0x9FFF, 68),  # Han
    (0xAC00, 0xD7AF, 46),  # Hangul
)


@cache
def _weights() -> bytes:
    """By code point, for `str.translate`. It leaves a character past the table's end as it is."""
    table = bytearray([_OTHER]) * 0x10000
    for first, last, value in _SCRIPTS:
        table[first : last + 1] = bytes([value]) * (last + 1 - first)
    for characters, value in _CHARACTERS:
        for character in characters:
            table[ord(character)] = value
    return bytes(table)


class Estimate(Struct, frozen=True, gc=False):
    """Of a text that arrives in pieces."""

    weight: int = 0
    words: int = 0
    ends_in_word: bool = False

    @property
    def tokens(self) -> int:
        """A word is at least one token, however short."""
        return max(ceil(self.weight / _TOKEN), self.words)

    def plus(self, text: str) -> "Estimate":
        if not text:
            return self
        unindented = text.replace("  ", "")
        weight = sum(unindented.translate(_weights()).encode("latin-1", "replace"))
        words = len(text.split()) - (self.ends_in_word and not text[0].isspace())
        return Estimate(self.weight + weight, self.words + words, not text[-1].isspace())

    def fitting(self, text: str, max_tokens: int) -> str:
        """The longest start of the text that can be added without passing `max_tokens`."""
        ends = range(1, len(text) + 1)
        return text[: bisect_right(ends, max_tokens, key=lambda end: self.plus(text[:end]).tokens)].rstrip()


def estimate_text(text: str, samples: int = _SAMPLES) -> int:
    return ceil(extrapolated(_tokens, [text], samples))


def _tokens(text: str) -> int:
    return Estimate().plus(text).tokens


def estimate_prompt(work: Work, samples: int = _SAMPLES) -> int:
    prompts = prompts_of(work)
    return sum(estimate_text(each, samples) if isinstance(each, str) else len(each) for each in prompts)
