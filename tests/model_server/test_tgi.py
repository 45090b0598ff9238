"""Text Generation Inference's routes, on each kind of backend."""

import pytest

from gateway import Gateway, GatewayError
from tests.backends.upstream.scripted import DONE, Scripted, failing, frame, plain, stream, usage
from tests.support import iter_events


def events(server, **body):
    with server.http.stream("POST", "/generate_stream", json=body) as response:
        assert response.status_code == 200, response.read()
        return list(iter_events(response))


@pytest.fixture
def simulator(app, serve):
    app.simulator("*", fast=True)
    return serve(app)


def test_a_stream_and_a_plain_answer_say_what_completions_says(simulator):
    asked = {"inputs": "Once upon", "parameters": {"max_new_tokens": 9, "ignore_eos": True, "details": True}}
    expected = simulator.post("/completions", model="m", prompt="Once upon", max_tokens=9, ignore_eos=True)
    text = expected.json()["choices"][0]["text"]
    whole = simulator.post("/generate", **asked)
    assert "x-gateway-ignored" not in whole.headers
    assert whole.json()["generated_text"] == text
    assert (whole.json()["details"]["finish_reason"], whole.json()["details"]["generated_tokens"]) == (
        "length",
        9,
    )
    *tokens, last = events(simulator, **asked)
    assert [each["index"] for each in tokens] == list(range(1, 10))
    assert "".join(each["token"]["text"] for each in tokens) == last["generated_text"] == text
    assert last["details"] == {
        "finish_reason": "length",
        "generated_tokens": 9,
        "input_length": 2,
        "seed": None,
    }


def test_top_tokens_come_with_their_probabilities(simulator):
    parameters = {"max_new_tokens": 3, "ignore_eos": True, "details": True, "top_n_tokens": 2}
    details = simulator.post("/generate", inputs="hi", parameters=parameters).json()["details"]
    streamed = events(simulator, inputs="hi", parameters=parameters)[:-1]
    assert details["tokens"] == [each["token"] for each in streamed]
    assert details["top_tokens"] == [each["top_tokens"] for each in streamed]
    assert [len(top) for top in details["top_tokens"]] == [2, 2, 2]
    assert all(token["logprob"] < 0 for token in details["tokens"])


def test_an_agent_answers_and_its_text_ends_with_the_stop_sequence(app, serve):
    @app.agent("echo")
    async def echo(ctx):
        yield f" {await ctx.input_text()} EN"
        yield "D more"

    server = serve(app)
    parameters = {"stop": ["END"], "return_full_text": True, "details": True, "repetition_penalty": 1.2}
    answer = server.post("/generate", inputs="hi", parameters=parameters)
    assert answer.json()["generated_text"] == "hi hi END"
    assert answer.json()["details"]["finish_reason"] == "stop_sequence"
    assert answer.headers["x-gateway-ignored"] == "parameters.repetition_penalty"
    streamed = events(server, inputs="hi", parameters=parameters)
    assert "".join(each["token"]["text"] for each in streamed) == " hi END"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"inputs": ""}, "'inputs' cannot be empty"),
        ({"inputs": "a", "parameters": {"max_new_tokens": 0}}, "parameters.max_new_tokens"),
        ({"inputs": "a", "parameters": {"adapter_id": "other"}}, "parameters.adapter_id"),
        ({"inputs": "a", "parameters": {"grammar": {"type": "regex", "value": "a"}}}, "parameters.grammar"),
    ],
)
def test_a_refusal_is_in_tgis_envelope(simulator, body, cause):
    answer = simulator.post("/generate", **body)
    assert (answer.status_code, answer.json()["error_type"]) == (422, "validation")
    assert cause in answer.json()["error"]


def test_a_failure_in_mid_stream_is_the_last_event(app, serve):
    app.simulator("m", fast=True, script=[["So", GatewayError("Lost the GPU.", status=500)]])
    assert events(serve(app), inputs="hi")[-1] == {"error": "Lost the GPU.", "error_type": "generation"}


def test_an_upstream_continues_the_prompt_with_its_default_model(serve, upstream):
    server = serve(Gateway(store="memory", drain=0, upstream=upstream.url, profile="vllm"))
    choice = {"index": 0, "text": " there", "finish_reason": "stop"}
    upstream.will(plain({"choices": [choice]}), stream(frame({"choices": [choice]}), usage(), DONE))
    parameters = {"max_new_tokens": 5, "do_sample": False, "repetition_penalty": 1.1, "min_p": 0.1}
    assert server.post("/generate", inputs="hi", parameters=parameters).json() == {"generated_text": " there"}
    assert upstream.requests[-1].path == "/v1/completions"
    sent = {"prompt": "hi", "max_tokens": 5, "temperature": 0, "repetition_penalty": 1.1, "min_p": 0.1}
    assert upstream.sent == {"model": "", **sent}
    assert events(server, inputs="hi", model="big")[-1]["generated_text"] == " there"
    assert upstream.sent["model"] == "big"
    assert server.post("/generate", inputs="hi", parameters={"lora_path": "x"}).status_code == 422


def test_decoding_is_greedy_unless_the_request_asks_for_sampling(app, serve):
    model, server = app.simulator("m", fast=True), serve(app)
    for body, temperature in [
        ({"parameters": {}}, 0),
        ({"parameters": {"max_new_tokens": 5, "seed": 1}}, 0),
        ({"parameters": {"temperature": 1.0, "top_p": 1.0}}, 0),
        ({"parameters": {"do_sample": True}}, None),
        ({"parameters": {"do_sample": False, "temperature": 0.5}}, 0.5),
        ({"parameters": {"top_k": 5}}, None),
        ({"parameters": {"top_p": 0.5}}, None),
        ({}, None),
    ]:
        model.say("ok")
        assert server.post("/generate", inputs="hi", **body).status_code == 200
        assert model.asked[-1].temperature == temperature, body


@pytest.fixture
def upstream():
    server = Scripted()
    yield server
    server.close()


def text_frame(text, finish=None):
    return frame({"choices": [{"index": 0, "text": text, "finish_reason": finish}]})


def test_a_plain_answer_ends_at_its_stop_sequence_and_counts_nothing_after_it(serve, upstream):
    server = serve(Gateway(store="memory", drain=0, upstream=upstream.url))
    upstream.will(stream(text_frame("one END"), text_frame(" more", "length"), usage(5, 500), DONE))
    parameters = {"stop": ["END"], "details": True}
    answer = server.post("/generate", inputs="hi", parameters=parameters).json()
    assert (answer["generated_text"], "stop" in upstream.sent) == ("one END", False)
    assert answer["details"]["generated_tokens"] < 5


def test_a_lowered_cap_is_named_as_tgi_spells_it(serve, upstream):
    server = serve(Gateway(store="memory", drain=0, upstream=upstream.url))
    refusal = failing(400, "This model supports at most 64 completion tokens.")
    upstream.will(refusal, stream(text_frame("ok", "stop"), usage(), DONE))
    answer = server.post("/generate", inputs="hi", parameters={"max_new_tokens": 100})
    assert answer.headers["x-gateway-lowered"] == "max_new_tokens=64"
