"""A measure of a long text from a sample, so that its cost does not grow with the text."""

from collections.abc import Callable, Sequence

PIECE_CHARS = 61


def extrapolated(measure: Callable[[str], int], texts: Sequence[str], pieces: int) -> float:
    """The measure of all the texts, from about this many evenly spaced pieces. Short ones are read whole."""
    size = sum(map(len, texts))
    if size <= pieces * PIECE_CHARS:
        return measure("".join(texts))
    taken, start = [], 0
    for text in texts:
        while start < len(text):
            taken.append(text[start : start + PIECE_CHARS])
            start += size // pieces
        start -= len(text)
    sample = "".join(taken)
    return measure(sample) * size / len(sample)
