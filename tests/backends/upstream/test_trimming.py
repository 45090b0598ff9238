"""The sample that spares a prompt the full count of its words must not hide a cut."""

import base64
import random
from contextlib import aclosing

import pytest

from gateway.backends.upstream import trimming
from gateway.core.errors import GatewayError
from gateway.core.events import Finish, Usage
from gateway.core.items import user_message
from gateway.core.turn import Turn

# A line, and its words.
LINES = [
    ("It isn't the first time that we have seen this, and it won't be the last.\n", 16),
    ("        return self._lookup(key, default=None)  # of the table\n", 9),
    ("Größere Änderungen müssen später geprüft werden. ", 6),
    ("Это предложение написано по-русски. ", 5),
    (base64.b32encode(bytes(range(60))).decode() + "\n", 1),
]


async def is_refused(texts, read):
    async def answer():
        yield Usage(read, 1)
        yield Finish()

    try:
        events = [e async for e in trimming.untrimmed(answer(), Turn(input=list(map(user_message, texts))))]
    except GatewayError as error:
        assert f"read only {read} " in error.message
        return True
    assert events == [Usage(read, 1), Finish()]
    return False


@pytest.mark.parametrize("seed", range(40))
async def test_a_count_below_the_words_is_caught_and_one_above_is_not(seed):
    chance = random.Random(seed)
    blocks = [(*chance.choice(LINES), chance.randint(1, 400)) for _ in range(chance.randint(0, 30))]
    blocks.insert(chance.randint(0, len(blocks)), (*LINES[0], 100))
    texts, words = [line * times for line, _, times in blocks], sum(n * times for _, n, times in blocks)
    assert await is_refused(texts, int(words / 1.25))
    assert not await is_refused(texts, words)


async def test_a_whole_prompt_is_never_counted_in_full(monkeypatch):
    counted, count = [], trimming._words
    monkeypatch.setattr(trimming, "_words", lambda text: counted.append(len(text)) or count(text))
    line, words = LINES[0]
    assert not await is_refused([line * 30] * 100, int(words * 3000 * 1.15))
    assert sum(counted) < 4000


async def test_a_plain_answer_that_comes_in_many_pieces_is_not_held_to_its_end():
    async def endless():
        for number in range(10_000):
            yield str(number)
        raise AssertionError("it was held")

    async with aclosing(trimming.untrimmed(endless(), Turn(input=[user_message("word " * 2000)]))) as events:
        assert [await anext(events) for _ in range(100)] == [str(number) for number in range(100)]
