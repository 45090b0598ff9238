"""Random event sequences: any cut of the stream can be taken up again, and any race has one winner."""

import asyncio
import json
import random

import httpx
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway import Citation, Gateway, Reasoning, Refusal, ToolCall, ToolRun, Usage
from gateway.core.assembler import Assembler
from gateway.core.events import BREAK, Arguments
from gateway.core.outcome import Outcome
from gateway.models import responses as wire
from gateway.protocols.responses.encoder import ResponsesEncoder
from gateway.protocols.responses.items import item_from_wire
from gateway.protocols.responses.request import response_template
from gateway.protocols.wire import parse

text = st.text(st.characters(codec="utf-8"), min_size=1, max_size=6) | st.just(
    "\n\nevent: response.output_item.added\n"
)
groups = st.one_of(
    st.lists(text, min_size=1, max_size=3),
    st.tuples(text, st.builds(Citation, st.just("https://example.com"))),
    st.tuples(st.builds(Reasoning, text) | st.builds(Refusal, text) | st.just(BREAK)),
    st.tuples(
        st.builds(ToolCall, st.just("f"), text, kind=st.sampled_from(["function", "custom"])),
        st.builds(Arguments, text),
    ),
    st.tuples(st.builds(ToolRun, st.just("f"), text, output=text)),
)
sequences = st.lists(groups, max_size=6).map(lambda groups: [event for group in groups for event in group])
SHELL = response_template(wire.CreateResponse(background=True), "resp_1", "m", 0)


def parsed(frames):
    return [json.loads(frame.partition(b"\ndata: ")[2]) for frame in frames]


def streamed(encoder, events):
    frames = []
    encoder.begin(frames.append, Usage())
    assembler = Assembler(listener=encoder)
    for event in events:
        assembler.feed(event)
    return frames, assembler


@settings(derandomize=True, deadline=None, max_examples=150)
@given(sequences)
def test_stream_and_plain_answer_agree_and_translate_back(events):
    encoder = ResponsesEncoder(SHELL)
    frames, assembler = streamed(encoder, events)
    assembler.close()
    output = json.loads(encoder.body(Outcome("completed", [assembler.answer])))["output"]
    heard = parsed(frames)
    assert [event["item"] for event in heard if event["type"] == "response.output_item.done"] == output
    for item, core in zip(output, assembler.answer.items, strict=True):
        back = item_from_wire(parse(json.dumps(item).encode(), wire.Item)[0])
        if not isinstance(core, ToolRun):
            deltas = "".join(e["delta"] for e in heard if e.get("item_id") == item["id"] and "delta" in e)
            assert deltas == (
                "".join(part.text for part in core.content)
                if hasattr(core, "content")
                else getattr(core, "arguments", None) or core.text
            )
            assert back == core


@settings(derandomize=True, deadline=None, max_examples=150)
@given(sequences, sequences, st.integers(1, 4))
def test_another_replica_closes_the_stream_as_its_owner_would_have(before, after, page):
    frames, assembler = streamed(ResponsesEncoder(SHELL), before)
    logged = list(frames)
    assembler.close("incomplete")

    successor = ResponsesEncoder(SHELL)
    for start in range(0, len(logged), page):
        successor.recall(b"".join(logged[start : start + page]))
    more, assembler = streamed(successor, after)
    assembler.close()
    assert parsed(more[: len(frames) - len(logged)]) == parsed(frames[len(logged) :])
    whole = parsed(logged + more)
    assert [event["sequence_number"] for event in whole] == list(range(len(whole)))
    indexes = [event["output_index"] for event in whole if event["type"] == "response.output_item.added"]
    assert indexes == list(range(len(indexes)))


async def test_one_terminal_state_wins_every_race():
    app = Gateway(store="memory")

    @app.agent("a", resumable=True)
    async def agent(ctx):
        chance = random.Random(await ctx.input_text())
        for _ in range(chance.randrange(6)):
            yield "x"
            await asyncio.sleep(chance.random() / 20)
            if chance.random() < 0.4:
                await ctx.checkpoint()
        if chance.random() < 0.3:
            raise KeyError

    async def race(client, seed):
        chance = random.Random(-seed)
        await asyncio.sleep(chance.random() / 2)
        id = f"race{seed}"
        body = {"input": str(seed), "background": True, "stream": True, "response_id": id}
        stream = asyncio.create_task(client.post("/responses", json=body))
        await asyncio.sleep(chance.random() / 5)
        cancels = await asyncio.gather(*(client.post(f"/responses/{id}/cancel") for _ in range(2)))
        events = parsed((await stream).content.split(b"\n\n")[:-1])
        stored = (await client.get(f"/responses/{id}")).json()
        assert [event["sequence_number"] for event in events] == list(range(len(events)))
        assert [e["response"] for e in events[3:] if "response" in e] == [stored]
        for cancel in cancels:
            assert cancel.json() == stored if cancel.status_code == 200 else cancel.status_code in (400, 404)
        return stored["status"]

    async with (
        app.lifespan(),
        httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test") as client,
    ):
        statuses = await asyncio.gather(*(race(client, seed) for seed in range(150)))
    assert set(statuses) == {"completed", "cancelled", "failed"}
