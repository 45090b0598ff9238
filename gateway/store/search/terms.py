"""What a response is found by. A term is a word, or stands for a model, a status or both."""

import hashlib
import re
import unicodedata

MAX_WORD_CHARS = 40

# Thai, Lao, Myanmar, Khmer, kana and Han have no spaces between words, so each character counts as one.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W_{_UNSPACED}]{{1,{MAX_WORD_CHARS}}}|[{_UNSPACED}]")


def words_in(text: str) -> list[str]:
    """Each once, in order. None has a character that LIKE gives a meaning."""
    return list(dict.fromkeys(_WORD.findall(unicodedata.normalize("NFKC", text).casefold())))


def filter_term(model: str | None, status: str | None) -> str:
    """One term for the two together: a block that has each of them may still have no response with both."""
    name = hashlib.blake2b(model.encode(errors="replace"), digest_size=6).hexdigest() if model else ""
    return f"{name}:{'running' if status in ('queued', 'in_progress') else status or ''}"
