"""What is made of a Chat or Completions upstream's answer."""

import json
import random

import pytest

from gateway import Citation, GatewayError, Logprob, Message, Reasoning, Text, Tool, ToolCall, Turn, Usage
from gateway.core.assembler import Assembler
from gateway.protocols.chat import client
from gateway.protocols.choices import usage_to_wire
from gateway.protocols.client import Dialect
from gateway.protocols.completions import client as completions
from tests.vendor import shared

DONE = b"[DONE]"


def delta(**fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": None}]}


def finish(reason="stop", **fields):
    return {"choices": [{"index": 0, "delta": {}, "finish_reason": reason, **fields}]}


def usage(prompt=1, completion=1, **details):
    return {"choices": [], "usage": {"prompt_tokens": prompt, "completion_tokens": completion, **details}}


def piece(arguments=None, name=None, **fields):
    return delta(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


def read(*chunks, whole=None, protocol=client, **settings):
    reader = protocol.reader(Turn(**settings), Dialect())
    if whole:
        reader.whole(whole if isinstance(whole, bytes) else json.dumps(whole).encode())
    for chunk in chunks:
        reader.feed(chunk if isinstance(chunk, bytes) else json.dumps(chunk).encode())
    reader.end()
    assembler = Assembler()
    for event in reader.events:
        assembler.feed(event)
    return assembler.answer


def outline(answer):
    return [(i.name, i.arguments) if isinstance(i, ToolCall) else i.text for i in answer.items]


X, Y = '{"x":1}', '{"y":2}'
TWO_CALLS = {
    "no index": [piece(X, "f", id="a"), piece(Y, "g", id="b")],
    "one index, two ids": [piece(X, "f", id="a", index=0), piece(Y, "g", id="b", index=0)],
    "no id": [piece(X, "f", index=0), piece(Y, "g", index=1)],
    "neither": [piece(X, "f"), piece(Y, "g")],
    "one id": [piece(X, "f", id="a", index=0), piece(Y, "g", id="a", index=1)],
    "interleaved": [
        *(piece("", "f", id="a", index=0), piece("", "g", id="b", index=1)),
        *(piece('{"x":', index=0), piece('{"y":', index=1), piece("1}", index=0), piece("2}", index=1)),
    ],
    "interleaved by id": [
        *(piece('{"x":', "f", id="a"), piece('{"y":', "g", id="b"), piece("1}", id="a"), piece("2}", id="b"))
    ],
    "names repeated": [
        piece('{"x":', "f", id="a", index=0),
        piece("1}", "f", id="a", index=0),
        piece(Y, "g", index=1),
    ],
    "an id for each piece": [
        piece('{"x":', "f", id="a", index=0),
        piece("1}", id="b", index=0),
        piece(Y, "g", index=1),
    ],
    "empty strings": [
        piece('{"x":', "f", id="a", index=0),
        piece("1}", "", id="", index=0),
        piece(Y, "g", index=1),
    ],
    "name last": [piece(X, id="a", index=0), piece(None, "f", index=0), piece(Y, "g", index=1)],
    "objects": [piece({"x": 1}, "f", id="a"), piece({"y": 2}, "g", id="b")],
    "a gap between": [piece(X, "f", index=0), delta(content="\n"), piece(Y, "g", index=1)],
}


@pytest.mark.parametrize("case", TWO_CALLS)
def test_two_calls_however_they_are_sent(case):
    answer = read(*TWO_CALLS[case], finish("stop"))
    assert outline(answer) == [("f", X), ("g", Y)]
    assert len({call.call_id for call in answer.items if call.call_id}) == 2
    assert answer.calls_tools


def test_calls_without_parameters_or_numbers():
    answer = read(piece(None, "f"), piece("", "g"), finish("tool_calls"), tools=[Tool("f"), Tool("g")])
    assert outline(answer) == [("f", "{}"), ("g", "{}")]


def test_a_name_in_pieces():
    answer = read(piece(None, "get_", id="a", index=0), piece(X, "weather", index=0), finish())
    assert outline(answer) == [("get_weather", X)]


def test_text_and_a_call_in_one_delta():
    chunk = piece(X, "f", id="a", index=0)
    chunk["choices"][0]["delta"]["content"] = "Looking."
    assert outline(read(chunk, finish("tool_calls"))) == ["Looking.", ("f", X)]


def test_text_inside_a_call_waits_for_its_end():
    answer = read(piece('{"x":', "f", index=0), delta(content="Hm"), piece("1}", index=0), finish())
    assert outline(answer) == [("f", X), "Hm"]


def test_calls_flow_as_they_come():
    reader = client.reader(Turn(), Dialect())
    for count, chunk in enumerate(
        [piece('{"x":', "f", index=0), piece("1}", index=0), piece("{", "g", index=1)], 1
    ):
        reader.feed(json.dumps(chunk).encode())
        assert len(reader.events) == count


@pytest.mark.parametrize("seed", range(100))
def test_any_interleaving_gives_the_same_calls(seed):
    rng = random.Random(seed)
    calls = [(f"f{n}", json.dumps({"a": {"b": "}{"}, "n": n})) for n in range(rng.randint(1, 4))]
    queues = []
    for index, (name, text) in enumerate(calls):
        cuts = [0, *sorted(rng.choices(range(len(text)), k=4)), len(text)]
        first = {"name": name, "id": rng.choice([None, f"id{index}"])}
        again = rng.choice([{}, first])
        queues.append(
            [piece(text[cuts[n] : cuts[n + 1]], index=index, **again if n else first) for n in range(5)]
        )
    chunks, begun = [], 1
    while any(queues):
        index = rng.choice([n for n, queue in enumerate(queues[:begun]) if queue])
        chunks.append(queues[index].pop(0))
        begun = max(begun, index + 2)
    assert outline(read(*chunks, finish("tool_calls"))) == calls


@pytest.mark.parametrize("ending", [[finish("length")], [finish("tool_calls"), usage(completion=9)]])
def test_a_cut_call_is_the_last_item_and_not_ready(ending):
    chunks = [piece(X, "f", index=0), piece('{"y', "g", index=1), piece("{", "h", index=2)]
    answer = read(*chunks, *ending, max_output_tokens=9)
    assert [(item.name, item.status) for item in answer.items] == [("f", "completed"), ("g", "incomplete")]
    assert (answer.finish.reason, answer.calls_tools) == ("length", False)


@pytest.mark.parametrize(
    ("pieces", "reason", "raw"),
    [
        (['{"input":"a\\', 'nb"}'], "tool_calls", "a\nb"),
        (["*** Begin", " Patch"], "tool_calls", "*** Begin Patch"),
        (['{"input":"a', "b"], "length", "ab"),
    ],
)
def test_a_custom_tool_gets_its_raw_input_back(pieces, reason, raw):
    chunks = [piece(text, "ns__patch", id="a", index=0) for text in pieces]
    [call] = read(*chunks, finish(reason), tools=[Tool("patch", kind="custom", namespace="ns")]).items
    assert (call.kind, call.namespace, call.name, call.arguments) == ("custom", "ns", "patch", raw)


def test_a_servers_own_custom_call_is_not_unwrapped():
    chunk = delta(tool_calls=[{"index": 0, "id": "a", "custom": {"name": "patch", "input": '{"input":"x"}'}}])
    assert outline(read(chunk, finish(), tools=[Tool("patch", kind="custom")])) == [
        ("patch", '{"input":"x"}')
    ]


def test_a_forgotten_namespace_is_restored():
    [call] = read(piece(X, "read"), finish(), tools=[Tool("read", namespace="fs")]).items
    assert call.namespace == "fs"


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning": "hm"},
        {"reasoning_content": "hm", "content": ""},
        {"reasoning": "hm", "reasoning_content": "hm"},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}]},
    ],
)
def test_reasoning_under_any_name_comes_once(fields):
    thought, message = read(delta(**fields), delta(content="Hi"), finish()).items
    assert (type(thought), thought.text, message.text) == (Reasoning, "hm", "Hi")


def test_a_citation_and_a_refusal():
    source = {"url": "https://example.com", "title": "T", "start_index": 0, "end_index": 1}
    answer = read(delta(content="Hi", annotations=[{"url_citation": source}]), delta(refusal="No"), finish())
    text, refusal = answer.items[0].content
    assert (text.citations, refusal.text) == ([Citation("https://example.com", "T", 0, 1)], "No")


@pytest.mark.parametrize(
    ("fields", "sequence"),
    [({"stop_reason": "##"}, "##"), ({"matched_stop": "##"}, "##"), ({"stop_reason": 2}, None)],
)
def test_the_stop_sequence_is_named(fields, sequence):
    assert read(delta(content="a"), finish(**fields), stop=["##"]).finish.stop_sequence == sequence


def test_length_keeps_the_text():
    answer = read(delta(content="Hel"), finish("length"), finish("stop") | {"usage": {}})
    assert (outline(answer), answer.finish.reason) == (["Hel"], "length")


def test_usage_is_the_last_total_with_all_its_details():
    running = delta(content="a") | {"usage": {"prompt_tokens": 50, "completion_tokens": 1}}
    details = {
        "prompt_tokens_details": {"cached_tokens": 30, "audio_tokens": 4},
        "completion_tokens_details": {"reasoning_tokens": 1},
    }
    answer = read({"choices": []}, running, finish(), usage(50, 2, **details), DONE)
    assert usage_to_wire(answer.usage) == usage(50, 2, **details)["usage"] | {"total_tokens": 52}


def test_a_chunk_that_says_nothing_gives_no_event():
    reader = client.reader(Turn(), Dialect())
    for chunk in ({"choices": []}, delta(role="assistant", content=""), delta(content=None, tool_calls=[])):
        reader.feed(json.dumps(chunk).encode())
    assert (reader.events, reader.finished) == ([], False)


@pytest.mark.parametrize("ending", [[finish()], [DONE], [finish(), DONE + b" "]])
def test_either_sign_ends_the_answer(ending):
    assert outline(read(delta(content="[DONE]"), *ending)) == ["[DONE]"]


@pytest.mark.parametrize(
    ("chunks", "words"),
    [
        ([delta(content="Hel")], "ended before"),
        ([DONE], "ended before"),
        ([delta(content="Hel"), {"error": {"message": "engine died"}}, DONE], "engine died"),
        ([delta(content="Hel") | {"error": "engine died"}, DONE], "engine died"),
        ([{"object": "error", "message": "engine died"}, DONE], "engine died"),
        ([delta(content="Hel"), finish("abort"), DONE], "abort"),
        ([piece(X, id="a"), finish()], "without a name"),
        ([piece(X, "f", index=0), piece(Y, "g", index=1), piece("}", index=0), finish()], "were complete"),
    ],
)
def test_a_broken_stream_is_never_a_success(chunks, words):
    with pytest.raises(GatewayError, match=words) as caught:
        read(*chunks)
    assert caught.value.status == 502


def test_logprobs_go_with_the_answers_text():
    def scored(token, **fields):
        top = [{"token": token, "logprob": -1}, {"token": "other", "logprob": None}]
        logprobs = {"content": [{"token": token, "logprob": -1, "top_logprobs": top}]}
        return {"choices": [{"delta": fields, "logprobs": logprobs}]}

    chunks = [
        scored("hm", reasoning="hm"),
        scored("half", content=""),
        scored("rest", content="é"),
        scored("eos"),
    ]
    [text] = read(*chunks, finish(), logprobs=1).items[1].content
    assert text == Text("é", [Logprob(token, -1, top=[Logprob(token, -1)]) for token in ("half", "rest")])
    assert read(*chunks, finish()).items[1].content == [Text("é")]


def test_a_repeated_prefill_is_left_out():
    whole = {"choices": [{"message": {"content": "So it is"}, "finish_reason": "stop"}]}
    assert outline(read(whole=whole, prefill=True, input=[Message("assistant", [Text("So")])])) == [" it is"]


def test_a_completions_request():
    turn = Turn(model="m", prompt=[1, 2], echo=True, logprobs=2, max_output_tokens=0, suffix="s", stop=["x"])
    request = completions.request(turn, Dialect(cap_field="max_completion_tokens"))
    assert request.path == "/completions"
    fields = {"prompt": [1, 2], "echo": True, "logprobs": 2, "max_tokens": 0, "suffix": "s", "stop": ["x"]}
    assert json.loads(request.body) == {"model": "m"} | fields


@pytest.mark.parametrize(
    ("logprobs", "first"),
    [
        (
            {"tokens": ["a", "b"], "token_logprobs": [None, -2], "top_logprobs": [None, {"b": -2, "c": -1}]},
            None,
        ),
        (
            {
                "content": [
                    {"token": "a", "logprob": -3},
                    {"token": "b", "logprob": -2, "top_logprobs": [{"token": "c", "logprob": -1}] * 20},
                ]
            },
            -3,
        ),
    ],
)
def test_completions_logprobs_in_either_shape(logprobs, first):
    whole = {"choices": [{"text": "ab", "logprobs": logprobs, "finish_reason": "length"}]}
    [message] = read(whole=whole, protocol=completions, logprobs=1).items
    assert message.content == [Text("ab", [Logprob("a", first), Logprob("b", -2, top=[Logprob("c", -1)])])]


def _datas(name):
    return [line[6:] for line in shared(f"upstream-samples/{name}").read_bytes().splitlines() if line]


def test_real_llama_cpp_answers():
    def whole(name, **settings):
        return read(whole=shared(f"upstream-samples/{name}").read_bytes(), **settings)

    streamed, plain = read(*_datas("llama-chat-stream.sse")), whole("llama-chat.json")
    assert outline(streamed) == outline(plain) == ["The capital of France is Paris."]
    assert streamed.usage == plain.usage == Usage(27, 8, 26)
    call = [("get_weather", '{"city": "Paris"}')]
    assert outline(read(*_datas("llama-tool-stream.sse"))) == outline(whole("llama-tool.json")) == call
    [text] = whole("llama-logprobs.json", logprobs=2).items[0].content
    assert [(p.token, len(p.top)) for p in text.logprobs] == [("The", 2), (" capital", 2), (" of", 2)]
    first = [data for data in _datas("llama-completions-batch-stream.sse") if b'"index":1' not in data]
    answer = read(*first, protocol=completions)
    assert (outline(answer), answer.finish.reason, answer.usage) == (
        [" Paris. Paris"],
        "length",
        Usage(5, 3, 4),
    )


@pytest.mark.parametrize("protocol", ["chat", "messages"])
@pytest.mark.parametrize(
    ("fields", "choice"),
    [
        ({"system_fingerprint": "b9222"}, {}),  # llama.cpp
        ({"service_tier": "default", "usage": None, "obfuscation": "x"}, {"logprobs": None}),  # OpenAI
        ({}, {"logprobs": None, "token_ids": None}),  # vLLM
        ({"usage": None}, {"logprobs": None, "matched_stop": None}),  # SGLang
    ],
)
def test_a_chunk_of_plain_text_is_decoded_once(protocol, fields, choice):
    reader = client.reader(Turn(protocol=protocol), Dialect())
    reader.read = lambda data: pytest.fail("it took the slow path")
    head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", **fields}
    choices = [{"index": 0, "delta": {"content": "Hi"}, "finish_reason": None, **choice}]
    reader.feed(json.dumps(head | {"choices": choices}).encode())
    assert reader.events == ["Hi"]
