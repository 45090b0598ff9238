"""`n`: one request to a server that honours it, else one for each choice. Usage is what was read."""

import asyncio
import random

import pytest

from gateway.backends.upstream.shared_call import SharedCall
from tests.backends.upstream.clients import Client
from tests.backends.upstream.scripted import DONE, DROP, HANG, chunk, failing, plain, saying, stream, usage
from tests.support import eventually

HI = [{"role": "user", "content": "hi"}]


def of_choice(index, finish=None, **delta):
    return chunk(finish, {"index": index}, **delta)


def choices(*texts, counted=True):
    steps = [of_choice(index, content=text) for index, text in enumerate(texts)]
    steps += [of_choice(index, "stop") for index in range(len(texts))]
    return stream(*steps, *[usage(5, 2 * len(texts))] * counted, DONE)


def ask(server, model, streams=False, **fields):
    """The texts in the order of their choices, and the tokens."""
    answer = Client(server, "chat", streams).ask(model, **fields)
    return [choice.message.content for choice in answer.raw.choices], answer.tokens


def asked_for(upstream):
    return [request.body.get("n") for request in upstream.requests]


@pytest.mark.parametrize("streams", [False, True])
def test_a_server_that_honours_it_is_asked_once(gateway, upstream, streams):
    upstream.will(choices("a", "b", "c"))
    assert ask(gateway, "vllm", streams, n=3, seed=7) == (["a", "b", "c"], (5, 6))
    assert (asked_for(upstream), upstream.sent["seed"]) == ([3], 7)


def test_so_is_one_with_a_raw_prompt(gateway, upstream):
    texts = [{"index": index, "text": text, "finish_reason": "stop"} for index, text in [(1, "b"), (0, "a")]]
    upstream.will(plain({"choices": texts, "usage": {"prompt_tokens": 5, "completion_tokens": 2}}))
    answer = gateway.post("/v1/completions", model="vllm", prompt=["x", "y"], n=2).json()
    assert [choice["text"] for choice in answer["choices"]] == ["a", "b", "a", "b"]
    assert (asked_for(upstream), answer["usage"]["prompt_tokens"]) == ([2, 2], 10)


def test_any_other_reads_the_prompt_for_each_choice_and_that_is_reported(gateway, upstream):
    assert ask(gateway, "generic", n=3, seed=7) == (["ok"] * 3, (15, 6))
    assert sorted(request.body["seed"] for request in upstream.requests) == [7, 8, 9]


def test_choices_may_interleave_in_any_way(gateway, upstream):
    rng = random.Random(15)
    order = rng.choices(range(4), weights=[1, 1, 1, 10], k=600)
    steps = [of_choice(index, content=f"{number} ") for number, index in enumerate(order)]
    upstream.will(stream(*steps, *[of_choice(index, "stop") for index in range(4)], usage(5, 600), DONE))
    texts = [
        "".join(f"{number} " for number, each in enumerate(order) if each == index) for index in range(4)
    ]
    assert ask(gateway, "vllm", True, n=4) == (texts, (5, 600))


@pytest.mark.parametrize(
    ("reply", "texts", "tokens"),
    [
        (choices("a"), ["a", "ok", "ok"], (15, 6)),
        (failing(400, "n must be 1 when using greedy sampling, got 3."), ["ok"] * 3, (15, 6)),
    ],
    ids=["left out", "refused"],
)
def test_choices_that_the_server_will_not_give_together_are_asked_alone(
    gateway, upstream, reply, texts, tokens
):
    upstream.will(reply, saying())
    assert ask(gateway, "vllm", n=3) == (texts, tokens)


def test_another_refusal_is_not_repeated(gateway, upstream):
    upstream.will(failing(400, "bad role"))
    assert (Client(gateway, "chat", False).post("vllm", n=3).status_code, asked_for(upstream)) == (400, [3])


def test_only_the_choice_that_was_rejected_is_asked_again(gateway, upstream):
    upstream.will(choices("{}", "prose"), saying('{"a":1}'))
    assert ask(gateway, "vllm", n=2, response_format={"type": "json_object"}) == (["{}", '{"a":1}'], (10, 6))
    assert asked_for(upstream) == [2, None]


def test_usage_is_whole_when_the_first_choice_is_cut(gateway, upstream):
    early = [of_choice(0, content="a STOP"), *[of_choice(0, content="x")] * 200, 0.1]
    ending = [of_choice(1, "stop", content="b"), of_choice(0, "stop"), usage(50, 300), DONE]
    upstream.will(lambda request: stream(*early, *ending) if "n" in request.body else failing(404))
    assert ask(gateway, "vllm", True, n=2, stop="STOP") == (["a ", "b"], (50, 300))


def test_usage_that_is_left_out_is_estimated_with_one_prompt(gateway, upstream):
    upstream.will(choices("one", counted=False), choices("one ", "two ", "three", counted=False))
    (_, (read, _)), (_, (read_for_three, written)) = ask(gateway, "vllm"), ask(gateway, "vllm", n=3)
    assert read_for_three == read and written >= 3


def test_a_failure_takes_all_choices_to_the_next_server(app, serve, scripted):
    first, second, last = scripted(failing(503)), scripted(stream(DROP)), scripted()
    fallbacks = [{"url": second.url, "profile": "openai"}, last.url]
    app.upstream("m", first.url, profile="vllm", fallbacks=fallbacks)
    assert ask(serve(app), "m", n=3) == (["ok"] * 3, (15, 6))
    assert [asked_for(each) for each in (first, second, last)] == [[3], [3], [None] * 3]


def test_a_stream_that_breaks_fails_every_choice(gateway, upstream):
    upstream.will(stream(of_choice(0, "stop", content="a"), of_choice(1, content="b"), DROP))
    assert Client(gateway, "chat", False).post("vllm", n=2).status_code == 502


def test_a_client_that_leaves_closes_the_shared_call(gateway, upstream):
    upstream.will(stream(of_choice(1, content="b"), HANG))
    with gateway.openai.chat.completions.create(model="vllm", messages=HI, n=2, stream=True) as chunks:
        next(chunks)
    assert eventually(lambda: upstream.requests[0].closed_at)


async def test_a_choice_that_comes_after_the_others_have_left_gets_no_half_answer():
    async def source():
        yield [(0, "a"), (1, "half")]
        await asyncio.Future()

    call = SharedCall(2)
    reads = call.reads_of(0, source())
    assert (await anext(reads), call.has_answer_for(1)) == (["a"], True)
    await reads.aclose()
    assert not call.has_answer_for(1)
