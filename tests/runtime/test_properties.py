"""Random event sequences: any cut of the stream can be taken up again, and any race has one winner."""

import asyncio
import json
import random

import httpx
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway import (
    Gateway,
    ToolRun,
    Usage,
)
from gateway.core.assembler import Assembler
from gateway.core.events import BREAK
from gateway.core.ids import item_ids
from gateway.core.outcome import Outcome
from gateway.models import responses as wire
from gateway.protocols.responses.encoder import ResponsesEncoder
from gateway.protocols.responses.items import item_from_wire
from gateway.protocols.responses.request import response_template
from gateway.protocols.wire import parse
from gateway.runtime.states import TRANSITIONS, Signal, State
from gateway.runtime.stored import _Replay
from gateway.store.log_entries import LogEncoder
from gateway.store.records import Record
from tests.strategies import any_sequences, sequences

# A signature and native fields are told only when their item closes, so a crash takes those of the open one.
until_a_crash = st.builds(lambda closed, open: [*closed, BREAK, *open], any_sequences, sequences)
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


class Tee:
    """Tells one assembler's news to several listeners."""

    def __init__(self, *listeners):
        self._listeners = listeners

    def __getattr__(self, name):
        return lambda *args: [getattr(listener, name)(*args) for listener in self._listeners]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.lists(until_a_crash, max_size=2),
    any_sequences,
    st.sampled_from(["completed", "cancelled"]),
    st.integers(0, 40),
    st.integers(1, 5),
)
def test_replay_of_a_log_is_the_live_stream_for_any_start_and_page_size(crashed, last, status, skip, page):
    """Each owner but the last dies where its events end. The live client is one that never lost it."""
    live, frames, entries, make_id = ResponsesEncoder(SHELL), [], [], item_ids("resp_1")
    live.begin(frames.append, Usage())
    assembler = None
    for events in [*crashed, last]:
        log = LogEncoder(0 if assembler else None)
        if assembler:
            assembler.listener = live
            assembler.close("incomplete")
        log.begin(entries.append, Usage())
        assembler = Assembler(make_id, Tee(live, log))
        for event in events:
            assembler.feed(event)
    assembler.close("completed" if status == "completed" else "incomplete")
    record = Record(tenant="t", id="resp_1", status=status, created_at=0, response_template=SHELL)
    record = record.ended(Outcome(status, [assembler.answer], ended_at=1.0))
    frames.append(live.end(record.outcome))

    follower = _Replay(ResponsesEncoder(SHELL), skip)
    pages = [b"".join(entries[start : start + page]) for start in range(0, len(entries), page)]
    heard = b"".join(map(follower.feed, [b"", *pages, b""])) + follower.end(record)
    assert heard.decode() == b"".join(frames[skip:]).decode()


def paths(state=State.PENDING):
    """Every way through the table, as (signal, state) steps. A cycle would make this endless."""
    yield []
    for signal, next_state in TRANSITIONS[state].items():
        yield from ([(signal, next_state), *rest] for rest in paths(next_state))


def test_every_state_and_signal_is_used_and_every_run_can_end():
    steps = {step for path in paths() for step in path}
    assert {state for _, state in steps} | {State.PENDING} == set(TRANSITIONS) == set(State)
    assert {signal for signal, _ in steps} == set(Signal)
    for path in paths():
        if Signal.BACKEND_DONE not in dict(path):
            assert Signal.BACKEND_DONE in TRANSITIONS[path[-1][1] if path else State.PENDING]


def test_no_order_of_signals_commits_before_cleanup_or_without_the_lease():
    for path in paths():
        signals, states = [signal for signal, _ in path], [state for _, state in path]
        assert signals.count(Signal.BACKEND_DONE) <= 1
        if State.COMMITTING in states:
            assert signals.index(Signal.BACKEND_DONE) == states.index(State.COMMITTING)
            assert not {Signal.LOSE_LEASE, Signal.HAND_OVER} & set(signals)
        if State.ENDED in states:  # an outcome is told only once it is stored, by this replica or another
            assert states[-2] in (State.COMMITTING, State.LOST)
        if Signal.STOP in signals:  # the first reason to stop holds
            assert not {Signal.FAIL, Signal.HAND_OVER, Signal.LOSE_LEASE} & set(signals)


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
        if int(await ctx.input_text()) % 3 == 0:
            raise KeyError
        if int(await ctx.input_text()) % 10 == 1:  # only a cancel ends it
            await asyncio.Event().wait()

    async def race(client, seed):
        chance = random.Random(-seed)
        await asyncio.sleep(chance.random() / 2)
        id = f"race{seed}"
        body = {"input": str(seed), "background": True, "stream": True, "response_id": id}
        stream = asyncio.create_task(client.post("/responses", json=body))
        await asyncio.sleep(chance.random() / 5)
        if seed % 10 == 0:  # however slow the machine is, some cancels come too late
            await stream
        while seed % 10 == 1 and (await client.get(f"/responses/{id}")).status_code == 404:
            await asyncio.sleep(0.01)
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
