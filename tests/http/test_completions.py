import asyncio

import pytest

from gateway import Gateway, GatewayError, Reasoning, Refusal, ToolCall, Usage
from gateway.testing import running
from tests.support import Server, eventually
from tests.vendor import validate

PATH = "/v1/completions"


@pytest.fixture(scope="module")
def server():
    app = Gateway(store="memory", drain=0)
    app.simulator("fake", fast=True)

    @app.agent("obey", honours=["n"])
    async def obey(ctx):
        prompt = await ctx.input_text()
        server.ids.append(ctx.id)
        if prompt == "fail":
            await asyncio.sleep(0.01)
            raise GatewayError("Broke.", status=502)
        yield Reasoning("hm")
        yield ToolCall("f") if prompt == "call" else Refusal("No.") if prompt == "refuse" else prompt
        if prompt == "hang":
            try:
                await asyncio.sleep(60)
            finally:
                server.cancelled += 1
        yield f"/{ctx.request.choice}"
        yield Usage(10, 1)

    with running(app) as url:
        server = Server(url)
        yield server


@pytest.fixture(autouse=True)
def _fresh(server):
    server.ids, server.cancelled = [], 0


def both_ways(server, **request):
    plain = server.post(PATH, **request)
    assert plain.status_code == 200, plain.text
    plain = plain.json()
    *chunks, last = server.events(PATH, **request, stream_options={"include_usage": True})
    assert (last["choices"], last["usage"]) == ([], plain["usage"])
    assert {chunk["id"] for chunk in chunks} == {last["id"]}
    for whole in plain["choices"]:
        pieces = [c for chunk in chunks for c in chunk["choices"] if c["index"] == whole["index"]]
        assert "".join(piece["text"] for piece in pieces) == whole["text"]
        assert [p["finish_reason"] for p in pieces] == [None] * (len(pieces) - 1) + [whole["finish_reason"]]
        for name, values in (whole["logprobs"] or {}).items():
            assert [value for p in pieces if p["logprobs"] for value in p["logprobs"][name]] == values
    for value in (plain, *chunks, last):
        validate("openai", "CreateCompletionResponse", value)
    return plain


def test_a_batch_is_indexed_by_prompt_then_choice(server):
    answer = both_ways(server, model="obey", prompt=["a", "b", "c"], n=2)
    texts = ["a/0", "a/1", "b/0", "b/1", "c/0", "c/1"]
    assert [(choice["index"], choice["text"]) for choice in answer["choices"]] == list(enumerate(texts))
    assert (answer["usage"]["prompt_tokens"], answer["usage"]["completion_tokens"]) == (30, 6)
    assert sorted(set(server.ids[:6])) == [f"{answer['id']}-{number}" for number in range(3)]


@pytest.mark.parametrize(("prompt", "choices", "tokens"), [([5, 6, 7], 1, 3), ([[5], [6, 7]], 2, 3)])
def test_token_ids(server, prompt, choices, tokens):
    answer = both_ways(server, model="fake", prompt=prompt, max_tokens=4)
    assert (len(answer["choices"]), answer["usage"]["prompt_tokens"]) == (choices, tokens)


@pytest.mark.parametrize("echo", [True, False])
def test_logprob_offsets_point_into_the_prompt_and_its_continuation(server, echo):
    prompts = ["Once upon a time", "Hi there"]
    answer = both_ways(server, model="fake", prompt=prompts, echo=echo, logprobs=2, max_tokens=4)
    for prompt, choice in zip(prompts, answer["choices"], strict=True):
        whole, scores = choice["text"] if echo else prompt + choice["text"], choice["logprobs"]
        assert whole.startswith(prompt)
        assert "".join(scores["tokens"]) == choice["text"]
        assert all(map(whole.startswith, scores["tokens"], scores["text_offset"]))
        assert (scores["token_logprobs"][0] is None) == echo
        assert scores["top_logprobs"][-1][scores["tokens"][-1]] == scores["token_logprobs"][-1]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_sdk_reads_both_forms(server):
    create = server.openai.completions.create
    assert create(model="obey", prompt="a", echo=True, best_of=1).choices[0].text == "aa/0"
    assert "".join(c.choices[0].text for c in create(model="obey", prompt="refuse", stream=True)) == "No./0"


def test_a_suffix_needs_no_prompt(server):
    assert server.post(PATH, model="fake", prompt="", suffix="end").status_code == 200


def test_one_failure_cancels_the_rest(server):
    request = {"model": "obey", "prompt": ["hang", "fail", "hang"]}
    assert (server.post(PATH, **request).status_code, server.cancelled) == (502, 2)
    assert (server.events(PATH, **request)[-1]["error"]["message"], server.cancelled) == ("Broke.", 4)


def test_a_disconnect_cancels_every_prompt(server):
    with server.http.stream(
        "POST", PATH, json={"model": "obey", "prompt": ["hang"] * 3, "stream": True}
    ) as r:
        next(r.iter_lines())
    eventually(lambda: server.cancelled == 3)


def test_a_tool_call_fails_clearly(server):
    assert server.post(PATH, model="obey", prompt="call").json()["error"]["code"] == "unsupported_output"
    assert server.events(PATH, model="obey", prompt="call")[-1]["error"]["code"] == "unsupported_output"


def test_128_choices_are_allowed(server):
    assert len(server.post(PATH, model="obey", prompt=["a"] * 64, n=2).json()["choices"]) == 128


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        ({"prompt": ""}, "prompt", "empty"),
        ({"prompt": []}, "prompt", "empty"),
        ({"prompt": ["a", ""]}, "prompt[1]", "empty"),
        ({"prompt": [[1], []]}, "prompt[1]", "empty"),
        ({"prompt": ["a", 1]}, "prompt", "mixes"),
        ({"prompt": [1, -1]}, "prompt", "negative"),
        ({"prompt": ["a"] * 43, "n": 3}, "prompt", "129 choices"),
        ({"prompt": ["a"] * 129}, "prompt", "limit is 128"),
        ({"prompt": [1, 2]}, "prompt", "token ids"),
        ({"n": 2, "best_of": 1}, "best_of", "at least"),
        ({"best_of": 2}, "best_of", "Use 'n'"),
        ({"suffix": "end"}, "suffix", "not supported"),
        ({"logprobs": 0}, "logprobs", "not supported"),
    ],
)
def test_a_bad_request_names_its_field(server, fields, param, words):
    response = server.post(PATH, **{"model": "obey", "prompt": "a"} | fields)
    error = response.json()["error"]
    assert (response.status_code, error["param"]) == (400, param)
    assert words in error["message"]
    assert not server.ids
