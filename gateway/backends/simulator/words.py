"""The simulator's vocabulary, and the probabilities that it claims for tokens."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from random import Random
from zlib import crc32

from gateway.core.items import Logprob
from gateway.tokens import Tokenizer

# Each is one token, with and without a space before it, in the built-in tokenizer and in GPT-2's.
# None is a shell command, since clients run the tool calls that are made of them.
WORDS = """
able age air also and any arm art away back ball band bank bar base bed bell best big bird blue boat body
book born both box boy but by car card care city cold come cook cool core dark day deep dog door down draw
each ear east edge end even ever eye face fact fair fall far fast feed feet few fire fish five flat flow fly
foot form four from full game gate girl give good grow hair half hand hard have heat here high hill hold
home hot hour ice into iron just keep key kind king know land late law lead leaf left life lift like list
live long lord lot love low made main many mark mind moon most much name near need new next nine not note
now off oil old one only our out over own page park part past path pool rain rate real rest rich ring rise
road rock roll room rose safe said same sea seed seen ship shop side sign six skin sky slow soft some song
star step such sun take team ten text than that the them they this turn two unit use very walk war warm was
wave way week well west what when wide wild will wind wing with wood word work year
""".split()  # noqa: SIM905


def one_token_words(tokenizer: Tokenizer) -> list[str]:
    return [word for word in WORDS if tokenizer.count(word) == tokenizer.count(" " + word) == 1] or WORDS


def prose(words: Sequence[str], seed: int, choice: int, continues: bool) -> Iterator[str]:
    """Endless tokens. The choices of one request differ from their first token on."""
    yield " " * continues + words[(seed + choice) % len(words)]
    random = Random(seed + (choice << 32))
    while True:
        for word in random.choices(words, k=32):
            yield " " + word


def logprob_of(token: str, previous: str | None, alternatives: int) -> Logprob:
    """Depends only on the token and the one before it, so an echoed answer scores as it was generated."""
    spelled = token.encode()
    if previous is None:
        return Logprob(token, None, list(spelled))
    seed = crc32(spelled, crc32(previous.encode()))
    likelihood = 0.35 + 0.6 * seed / 2**32
    top = [(token, math.log(likelihood))]
    rivals = (" " + WORDS[(seed + n) % len(WORDS)] for n in range(len(WORDS)))
    # The rivals share what is left, in falling parts that stay below the chosen token's.
    for rank, rival in enumerate(islice((r for r in rivals if r != token), max(alternatives - 1, 0))):
        top.append((rival, math.log((1 - likelihood) * 0.3 * 0.7**rank)))
    ranked = [Logprob(text, value, list(text.encode())) for text, value in top[:alternatives]]
    return Logprob(token, top[0][1], list(spelled), ranked)
