"""However an upstream's bytes are cut into reads, the answer is the same."""

import json
import random
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.backends.upstream.sse import Splitter
from tests.backends.upstream.clients import ERRORS, PROTOCOLS, Client
from tests.backends.upstream.scripted import (
    DONE,
    DROP,
    anthropic_saying,
    call,
    chunk,
    responses_saying,
    stream,
    usage,
)

TEXT = "é漢🙂 \u2028data: x\r\n"
CHAT = stream(
    chunk(reasoning="hm…"),
    chunk(content=TEXT),
    chunk(tool_calls=[call('{"x":', "f", id="a", index=0)]),
    chunk(tool_calls=[call('"漢"}', index=0)]),
    chunk("tool_calls"),
    usage(),
    DONE,
)
REPLIES = {"generic": CHAT, "anthropic": anthropic_saying(TEXT), "responses": responses_saying(TEXT)}


def cut(data, places):
    return [data[start:end] for start, end in pairwise(sorted({0, *places, len(data)}))]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.lists(st.lists(st.text("aé🙂:\u2028\x0b{", min_size=2).map("<{}>".format), min_size=1, max_size=3)),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["", ":", ": ping", "id: 1", "event: message"]),
    st.lists(st.integers(0, 300)),
)
def test_the_splitter_finds_the_same_events(events, newline, noise, places):
    lines = [line for event in events for line in (noise, *(f"data:{each}" for each in event), "")]
    data = "".join(line + newline for line in lines).encode()
    splitter = Splitter()
    found = [
        event for read in cut(data, [p for p in places if p < len(data)]) for event in splitter.feed(read)
    ]
    assert found == ["\n".join(event).encode() for event in events]


@pytest.mark.parametrize("model", REPLIES)
def test_cuts_at_random_places_give_the_same_answer(gateway, upstream, model):
    client, chance = Client(gateway, "chat", True), random.Random(4)
    for _ in range(15):
        data = chance.choice([b"", b"\xef\xbb\xbf", b"\n"]) + b"".join(REPLIES[model].steps)
        data = data.replace(b"\n", chance.choice([b"\n", b"\r\n", b"\r"]))
        reads = cut(data, [chance.randrange(4), *chance.sample(range(len(data)), 10)])
        upstream.will(stream(*(step for read in reads for step in (read, 0.001))))
        seen = client.ask(model, tools="f")
        assert (seen.text, seen.tokens) == (TEXT, (5, 2))
        assert model != "generic" or (seen.reasoning, seen.calls) == ("hm…", [("a", "f", {"x": "漢"})])


@pytest.mark.parametrize("model", REPLIES)
def test_a_stream_that_is_cut_short_never_succeeds(gateway, upstream, model):
    client, chance = Client(gateway, "chat", True), random.Random(4)
    data = b"".join(REPLIES[model].steps)
    ending = {
        "generic": b'"finish_reason": "tool',
        "anthropic": b"stop_reason",
        "responses": b"response.comp",
    }
    for length in chance.sample(range(1, data.index(ending[model])), 15):
        upstream.will(stream(data[:length], *chance.choice([[], [DROP]])))
        with pytest.raises(ERRORS):
            client.ask(model, tools="f")


def damaged(value, chance):
    """With one value, somewhere in it, lost or of another type."""
    if not (isinstance(value, (dict, list)) and value) or chance.random() < 0.15:
        return chance.choice([None, -1, 1.5, "x", [], {}, [None], [{}], True, 10**30])
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if chance.random() < 0.2:
        del value[key]
    else:
        value[key] = damaged(value[key], chance)
    return value


@pytest.mark.parametrize("rounds", [60, pytest.param(2000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("model", REPLIES)
def test_a_malformed_answer_is_never_the_gateways_own_failure(gateway, upstream, model, rounds):
    chance = random.Random(4)
    clients = [Client(gateway, protocol, streams) for protocol in PROTOCOLS for streams in (True, False)]
    for _ in range(rounds):
        steps = list(REPLIES[model].steps)
        at = chance.randrange(len(steps) - (steps[-1] == DONE))
        event = damaged(json.loads(steps[at].partition(b"data: ")[2]), chance)
        steps[at] = b"data: %b\n\n" % json.dumps(event).encode()
        upstream.will(stream(b"".join(steps)))
        response = chance.choice(clients).post(model, tools="f")
        if response.status_code == 400:  # the damage made a type that could be a new one
            assert "cannot carry" in response.text and "None" not in response.text
            continue
        assert response.status_code in (200, 502) and "log has the cause" not in response.text, (
            event,
            response.text,
        )
