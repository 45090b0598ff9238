"""Answers that are not quite what their protocol says, and promises that a request did not ask for."""

import json
import random
from itertools import pairwise

import pytest

from gateway import Gateway
from gateway.core.events import Arguments, Finish
from gateway.core.items import Reasoning, ToolCall
from gateway.core.turn import Format
from tests.backends.upstream.clients import ERRORS, PROTOCOLS, Client, Failed, tool_for
from tests.backends.upstream.scripted import (
    DONE,
    anthropic_stream,
    call,
    chunk,
    frame,
    plain,
    responses_saying,
    saying,
    stream,
    usage,
)
from tests.fields.support import SCHEMA, TOOLS, Deaf, run

PORT = '{"port":"Bodø"}'


def calling(*pieces, name="f"):
    first = chunk(tool_calls=[call(pieces[0], name, id="c", index=0)])
    rest = [chunk(tool_calls=[call(piece, index=0)]) for piece in pieces[1:]]
    return stream(first, *rest, chunk("tool_calls"), usage(), DONE)


@pytest.mark.parametrize(
    "last",
    [
        chunk("network_error"),
        chunk("function_call_filter: MALFORMED_FUNCTION_CALL"),
        frame({"choices": [{"delta": {}, "finish_reason": "stop"}], "x_groq": {"error": "over_capacity"}}),
    ],
)
def test_an_answer_that_the_server_gave_up_on_is_no_success(client, upstream, last):
    upstream.will(stream(chunk(content="Hel"), last, DONE))
    with pytest.raises((*ERRORS, Failed), match=r"network_error|MALFORMED|over_capacity"):
        client.ask()


@pytest.mark.parametrize(
    ("word", "ending"),
    [
        ("STOP", "stop"),
        ("eos", "stop"),
        ("MAX_TOKENS", "length"),
        ("content_filter: SAFETY", "content_filter"),
    ],
)
def test_other_words_for_the_usual_endings(gateway, upstream, word, ending):
    upstream.will(stream(chunk(word, content="Hi"), usage(), DONE))
    assert Client(gateway, "chat", False).ask().ending == ending


def test_a_call_whose_schema_enforcement_failed_is_not_delivered(client, upstream):
    use = [{"type": "tool_use", "id": "c", "name": "f"}, {"type": "input_json_delta", "partial_json": PORT}]
    upstream.will(anthropic_stream(use, stop="schema_enforcement_failed"))
    with pytest.raises((*ERRORS, Failed), match="schema_enforcement_failed"):
        client.ask("anthropic", tools=["f"])


def test_a_paused_answer_is_incomplete_for_a_client_that_cannot_resume_it(gateway, upstream):
    upstream.will(anthropic_stream([{"type": "text", "text": "So far"}], stop="pause_turn"))
    endings = [Client(gateway, protocol, False).ask("anthropic").ending for protocol in PROTOCOLS]
    assert endings == ["length", "incomplete", "pause_turn"]


NEARLY_JSON = [
    ['{"port":', PORT],
    ["{", '{"po', '{"port":"Bo', PORT],
    ['{"port":"B"}', PORT],
    ['{"port":', '"Bodø"}', PORT],
    [PORT, PORT],
    ["{}", PORT],
    ['{"port":' + PORT],
    [json.dumps(PORT)],
    ['"{\\"port\\"', ':\\"Bodø\\"}"'],
    [f"```json\n{PORT}\n```"],
    ['{"port":', '"Bodø",', "}"],
    [PORT + "}"],
    ["{'port':", " 'Bodø'}"],
]


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("pieces", NEARLY_JSON)
def test_arguments_that_are_nearly_json_are_mended(gateway, upstream, streams, pieces):
    upstream.will(calling(*pieces))
    assert Client(gateway, "chat", streams).ask(tools=["f"]).calls == [("c", "f", {"port": "Bodø"})]
    assert len(upstream.requests) == 1


def test_snapshots_are_mended_for_every_client(client, upstream):
    upstream.will(calling('{"port":', PORT))
    assert client.ask(tools=["f"]).calls == [("c", "f", {"port": "Bodø"})]


@pytest.mark.parametrize("text", ["port=Bodø", '{"x":1}{"x":2}'])
def test_arguments_that_cannot_be_mended_are_asked_for_again(client, upstream, text):
    upstream.will(calling(text), calling(PORT))
    assert client.ask(tools=["f"]).calls == [("c", "f", {"port": "Bodø"})]


@pytest.mark.parametrize("value", ["1e999", "b'x'", "{2, 1}", r"'\ud800'"])
def test_python_values_that_json_lacks_are_not_turned_into_others(value):
    result = run(Deaf([ToolCall("a", f"{{'x': {value}}}"), Finish()]), tools=TOOLS)
    assert (result.error.code, result.calls) == ("invalid_tool_arguments", [])


def test_a_call_that_stops_half_way_never_completes(client, upstream):
    upstream.will(calling('{"port":', '"Bo'))
    with pytest.raises((*ERRORS, Failed), match="not JSON"):
        client.ask(tools=["f"])


def test_valid_arguments_arrive_unchanged_however_they_are_split():
    texts = ['{"a":{"a":{"a":1}}}', '{"a":"}{,}","b":[{},{"a":"}{,}"}]}', ' { "a" : [1, 2] } ', "{}", "[1]"]
    for seed in range(400):
        rng = random.Random(seed)
        text = rng.choice(texts)
        cuts = sorted({0, len(text), *rng.choices(range(len(text)), k=rng.randint(0, 6))})
        pieces = [Arguments(text[start:end]) for start, end in pairwise(cuts)]
        result = run(Deaf([ToolCall("a"), *pieces, Finish()]), tools=TOOLS, stream=seed % 2 == 0)
        assert (result.error, result.calls) == (None, [("a", text)]), seed


def test_a_call_to_a_tool_that_was_not_offered_reaches_the_client(client, upstream):
    upstream.will(calling("{}", name="made_up"))
    assert client.ask(tools=["f"]).calls == [("c", "made_up", {})]


def test_a_name_in_another_letter_case_is_restored(client, upstream):
    upstream.will(calling("{}", name="read_file"))
    assert client.ask(tools=["Read_File"]).calls == [("c", "Read_File", {})]
    item = {"type": "function_call", "call_id": "c", "name": "read_file", "arguments": "{}"}
    upstream.will(plain({"output": [item]}))
    assert client.ask("responses", tools=["Read_File"]).calls == [("c", "Read_File", {})]


THINKING = ["\n<th", "ink>\nHm", "m.</thi", "nk>\n\n", '{"x"', ":1}"]


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_leading_think_element_is_reasoning_for_another_protocol(gateway, upstream, protocol, streams):
    upstream.will(stream(*(chunk(content=piece) for piece in THINKING), chunk("stop"), usage(), DONE))
    seen = Client(gateway, protocol, streams).ask()
    expected = ("", "".join(THINKING)) if protocol == "chat" else ("Hmm.", '{"x":1}')
    assert (seen.reasoning, seen.text) == expected


@pytest.mark.parametrize(("model", "reply"), [("generic", saying), ("responses", responses_saying)])
def test_and_wherever_a_format_is_set(gateway, upstream, model, reply):
    upstream.will(reply("".join(THINKING)))
    seen = Client(gateway, "chat", False).ask(model, response_format={"type": "json_object"})
    assert (seen.reasoning, seen.text, len(upstream.requests)) == ("Hmm.", '{"x":1}', 1)


@pytest.mark.parametrize(
    ("text", "thought", "said"),
    [
        ("<think>a<b</think>c</think>", "a<b", "c</think>"),
        ("a<think>b</think>", "", "a<think>b</think>"),
        (" <thinker>", "", " <thinker>"),
        ("<think>never closed</", "never closed</", ""),
        ("<thi", "", "<thi"),
    ],
)
def test_think_tags_read_the_same_however_they_are_split(text, thought, said):
    for size in range(1, len(text) + 1):
        result = run(Deaf([text[at : at + size] for at in range(0, len(text), size)]), protocol="messages")
        thoughts = "".join(item.text for item in result.answer.items if isinstance(item, Reasoning))
        assert (thoughts, result.text) == (thought, said)


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("text", ['{"y":"no"}', "Sorry."])
def test_with_strict_false_a_mismatch_is_delivered(streams, text):
    backend = Deaf([text], honours=["json_schema"])
    result = run(backend, format=Format(SCHEMA | {"pattern": "(?=a)"}, strict=False), stream=streams)
    assert (result.error, result.text, len(backend.asked)) == (None, text, 1)


def test_without_enforcement_all_is_delivered_and_the_fields_are_named(serve, upstream):
    app = Gateway(store="memory", drain=0)
    app.upstream("m", upstream.url, enforce=False)
    calls = [call("{oops", "f", id=id, index=index) for index, id in enumerate("ab")]
    upstream.will(stream(chunk("tool_calls", content="Sure!", tool_calls=calls), usage(), DONE))
    answer = Client(serve(app), "chat", False).post(
        "m",
        tools=[tool_for("chat", "f", SCHEMA, strict=True)],
        parallel_tool_calls=False,
        response_format={"type": "json_object"},
    )
    message = answer.json()["choices"][0]["message"]
    assert (message["content"], len(message["tool_calls"]), len(upstream.requests)) == ("Sure!", 2, 1)
    ignored = set(answer.headers["x-gateway-ignored"].replace(" ", "").split(","))
    assert ignored == {"tools.function.strict", "parallel_tool_calls", "response_format"}
