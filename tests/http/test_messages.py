import asyncio
import json
import random

import anthropic
import pytest

from gateway import Gateway
from gateway.core.backend import Abilities, Backend, TokenCount
from gateway.core.errors import OVERLOADED, GatewayError
from gateway.core.events import BREAK, Arguments, Finish, Usage
from gateway.core.items import (
    REDACTED,
    Citation,
    File,
    Image,
    Message,
    Opaque,
    Picture,
    Reasoning,
    Refusal,
    Text,
    ToolCall,
    ToolResult,
    ToolRun,
)
from gateway.testing import running
from tests.support import Server
from tests.vendor import validate, validate_event

HI = [{"role": "user", "content": "hi"}]
ASK = {"model": "scripted", "max_tokens": 10_000, "messages": HI}
TOOL = {"name": "f", "input_schema": {"type": "object"}}
EAGER = TOOL | {"eager_input_streaming": True}
CACHED = {"cache_control": {"type": "ephemeral"}}


class Scripted(Server):
    """Its agent yields `script`, and keeps what it was given."""

    script = ()

    def both(self, *script, **request):
        """The plain answer, which must be what the SDK assembles from the stream."""
        self.script = script
        plain = self.messages.create(**ASK | request)
        with self.messages.stream(**ASK | request) as stream:
            streamed = stream.get_final_message()
        assert comparable(streamed) == comparable(plain)
        return plain


def comparable(message):
    fields = message.model_dump(exclude={"id"}, exclude_none=True, warnings=False)
    fields["usage"].pop("estimated", None)  # the stream helper keeps only the counts that it knows
    for block in fields["content"]:
        block.pop("parsed_output", None)
        for carried in block.get("x_gateway_tool_runs", ()):  # each response gives its runs other ids
            del carried["id" if "id" in carried else "tool_use_id"]
    return fields


@pytest.fixture(scope="module")
def server():
    app = Gateway(store="memory", drain=0, keep_alive=0.05)
    app.simulator("fake", ttft_ms=0, itl_ms=0)

    @app.agent("scripted", honours=["prefill"])
    async def scripted(ctx):
        server.turn, server.items = ctx.request, await ctx.history() + await ctx.input_items()
        for step in server.script:
            if isinstance(step, Exception):
                raise step
            if isinstance(step, float):
                await asyncio.sleep(step)
            else:
                yield step

    @app.agent("plain")
    async def plain(ctx):
        return "Hello."

    with running(app) as url, (server := Scripted(url)).http:
        server.messages = server.anthropic.messages
        yield server


@pytest.fixture
def model(app, serve):
    """model(*events) serves a backend that yields them as a model does: a call in pieces."""

    class Model(Backend):
        abilities = Abilities("simulator")

        async def generate(self, turn, caller):
            for event in self.events:
                yield event

        async def count(self, turn, caller):
            return TokenCount(1, estimated=True)

    app.add_backend("scripted", backend := Model())
    server = Scripted(serve(app).url)
    server.messages = server.anthropic.messages

    def given(*events):
        backend.events = events
        return server

    with server.http:
        yield given


def test_blocks_and_usage(server):
    message = server.both(
        Usage(50, cached_tokens=30, cache_write_tokens=15),
        Reasoning("Hm"),
        Reasoning(".", signature="s1"),
        BREAK,
        Reasoning(signature=REDACTED + "secret"),
        "Oslo\u2028",
        Citation("https://example.com", "Example"),
        ToolCall("f", {"city": "Oslo"}, "call_1"),
        Usage(output_tokens=7),
        tools=[TOOL],
    )
    thinking, redacted, text, call = message.content
    assert (thinking.thinking, thinking.signature, redacted.data) == ("Hm.", "s1", "secret")
    assert (text.text, text.citations[0].url) == ("Oslo\u2028", "https://example.com")
    assert (call.id, call.input, message.stop_reason) == ("call_1", {"city": "Oslo"}, "tool_use")
    usage = message.usage
    assert (usage.input_tokens, usage.cache_read_input_tokens, usage.cache_creation_input_tokens) == (
        5,
        30,
        15,
    )
    assert usage.output_tokens == 7 and message._request_id


@pytest.mark.parametrize(
    ("script", "request_", "reason", "text"),
    [
        (["a#", "#b"], {"stop_sequences": ["##"]}, "stop_sequence", "a"),
        (["one two three"], {"max_tokens": 1}, "max_tokens", "one"),
        ([Refusal("No.")], {}, "refusal", "No."),
        (["So", Finish("content_filter")], {}, "refusal", "So"),
        ([], {}, "end_turn", ""),
    ],
)
def test_stop_reasons(server, script, request_, reason, text):
    message = server.both(*script, **request_)
    assert (message.stop_reason, "".join(block.text for block in message.content)) == (reason, text)
    assert message.stop_sequence == ("##" if reason == "stop_sequence" else None)


def test_what_the_agent_is_given(server):
    png = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
    notes = {"type": "document", "title": "n", "source": {"type": "text", "data": "hi"}}
    said = [
        {"type": "thinking", "thinking": "Hm", "signature": "unsigned"},
        {"type": "tool_use", "id": "t", "name": "f", "input": {"x": 1}},
    ]
    result = {"type": "tool_result", "tool_use_id": "t", "is_error": True, "content": [png]}
    server.script = ()
    response = server.post(
        "/v1/messages",
        headers=[("anthropic-beta", "a, b"), ("anthropic-beta", "c")],
        **ASK
        | {
            "system": [
                {"type": "text", "text": "x-anthropic-billing-header: cc_version=1;"},
                {"type": "text", "text": "Be brief."},
            ],
            "tools": [TOOL | CACHED, {"type": "web_search_20250305", "name": "web_search"}],
            "messages": [
                {"role": "user", "content": [notes]},
                {"role": "assistant", "content": said},
                {"role": "user", "content": [result, {"type": "text", "text": "Go on."}]},
                {"role": "system", "content": "Hurry."},
            ],
        },
    )
    assert server.items == [
        Message("user", [File("data:text/plain;base64,aGk=", name="n")]),
        Reasoning("Hm"),
        ToolCall("f", '{"x":1}', "t"),
        ToolResult("t", [Image("data:image/png;base64,AAAA")], is_error=True),
        Message("user", [Text("Go on.")]),
        Message("system", [Text("Hurry.")]),
    ]
    turn = server.turn
    assert (turn.instructions, [tool.name for tool in turn.tools]) == ("Be brief.", ["f"])
    assert turn.other["anthropic-beta"] == ["a", "b", "c"]
    ignored = set(response.headers["x-gateway-ignored"].split(", "))
    assert ignored == {"anthropic-beta", "cache_control", "tools.web_search_20250305"}


def test_omitted_thinking_comes_back_through_its_signature(server):
    thinking = {"type": "adaptive", "display": "omitted"}
    server.script = [Reasoning("a secret"), "Done."]
    with server.messages.stream(**ASK, thinking=thinking) as stream:
        first = stream.get_final_message()
    assert "secret" not in first.model_dump_json() and first.content[0].thinking == ""
    server.messages.create(**ASK | {"messages": [*HI, {"role": "assistant", "content": first.content}, *HI]})
    assert server.items[1] == Reasoning("a secret")


def test_prefill(server):
    def ending(model, content):
        messages = [*HI, {"role": "assistant", "content": content}]
        return {"model": model, "messages": messages}

    server.script = ()
    server.messages.create(**ending("scripted", "The"), max_tokens=9)
    assert server.turn.prefill and server.items[-1].text == "The"
    with pytest.raises(anthropic.BadRequestError, match="prefill"):
        server.messages.create(**ending("plain", "The"), max_tokens=9)
    assert server.messages.create(**ending("plain", ""), max_tokens=99).content
    assert server.messages.count_tokens(**ending("plain", "The")).input_tokens > 1


@pytest.mark.parametrize("choice", ["auto", "none"])
def test_a_count_equals_the_usage(server, choice):
    system = [{"type": "text", "text": "Be brief."} | CACHED]
    request = {
        "model": "fake",
        "messages": HI,
        "system": system,
        "tools": [TOOL],
        "tool_choice": {"type": choice},
    }
    usage = server.messages.create(**request, max_tokens=5).usage
    counted = server.messages.count_tokens(**request).input_tokens
    assert counted == usage.input_tokens + usage.cache_read_input_tokens > 5


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"max_tokens": None}, "max_tokens"),
        ({"messages": []}, "messages"),
        ({"bogus": 1}, "bogus: Extra inputs are not permitted"),
        ({"tools": [{"name": "f"}]}, "tools.0.custom.input_schema"),
        ({"thinking": {"type": "adaptive", "display": "loud"}}, "thinking.display"),
        (
            {"messages": [{"role": "user", "content": [{"type": "thinking", "thinking": ""}]}]},
            "messages.0.content.0",
        ),
        (
            {
                "messages": [
                    {
                        "role": "assistant",
                        "content": [{"type": "tool_use", "id": "t", "name": "f", "input": {}}],
                    }
                ]
            },
            "tool_result",
        ),
    ],
)
def test_a_bad_request_names_its_cause(server, change, words):
    response = server.post("/v1/messages", **ASK | change)
    assert response.status_code == 400 and words in response.json()["error"]["message"]
    validate("anthropic", "ErrorResponse", response.json())


def test_a_failure_in_mid_stream_and_pings(server):
    server.script = ["Hel", *[0.03] * 8, GatewayError("Busy.", status=503, code=OVERLOADED)]
    events = server.events("/v1/messages", **ASK)
    assert {"type": "ping"} in events and "message_delta" not in [event["type"] for event in events]
    assert events[-1]["error"] == {"type": "overloaded_error", "message": "Busy."}
    with pytest.raises(anthropic.APIStatusError, match="Busy"), server.messages.stream(**ASK) as stream:
        stream.get_final_message()
    assert server.post("/v1/messages", **ASK).status_code == 529


@pytest.mark.parametrize("arguments", ["", '{"path": "/tmp/a', '{"x": 1}'])
def test_a_call_that_was_cut_short_is_never_runnable(model, arguments):
    server = model("Let me.", ToolCall("f"), Arguments(arguments), Finish("length"))
    message = server.both(tools=[TOOL])
    assert (message.stop_reason, [block.type for block in message.content]) == ("max_tokens", ["text"])
    events = server.events("/v1/messages", **ASK, tools=[EAGER])
    assert [event["index"] for event in events if event["type"] == "content_block_stop"] == [0]


@pytest.mark.parametrize("tool", [TOOL, EAGER])
def test_arguments_that_are_no_object_fail(model, tool):
    for arguments in ("[1]", '{"x":', "[" * 5000):
        server = model(ToolCall("f"), Arguments(arguments))
        assert server.post("/v1/messages", **ASK, tools=[tool]).status_code == 502
        events = server.events("/v1/messages", **ASK, tools=[tool])
        assert "JSON object" in events[-1]["error"]["message"]
        assert "content_block_stop" not in [event["type"] for event in events]


def test_eager_input_is_streamed_as_it_comes(model):
    server = model(ToolCall("f"), Arguments('{"x":'), Arguments(" 1}"))
    for request in (
        {"tools": [EAGER]},
        {"tools": [TOOL], "headers": {"anthropic-beta": "fine-grained-tool-streaming-2025-05-14"}},
    ):
        events = server.events("/v1/messages", **ASK, **request)
        assert [e["delta"]["partial_json"] for e in events if e["type"] == "content_block_delta"] == [
            '{"x":',
            " 1}",
        ]


def test_a_tool_that_the_agent_ran_is_not_a_call(server):
    message = server.both(ToolRun("search", {"q": "a"}, output="found"), "Done.")
    assert (message.stop_reason, [block.type for block in message.content]) == ("end_turn", ["text"])

    beta = {"anthropic-beta": "mcp-client-2025-11-20"}
    answer = server.post("/v1/messages", beta, **ASK).json()
    validate("anthropic", "BetaMessage", answer)
    assert [block["type"] for block in answer["content"]] == ["mcp_tool_use", "mcp_tool_result", "text"]
    assert answer["stop_reason"] == "end_turn"
    server.post(
        "/v1/messages", **ASK | {"messages": [*HI, {"role": "assistant", "content": answer["content"]}, *HI]}
    )
    run = server.items[1]
    assert (type(run), run.name, run.arguments, run.output) == (ToolRun, "search", '{"q":"a"}', "found")


@pytest.mark.parametrize("thinking", ["disabled", "adaptive"])
@pytest.mark.parametrize("streams", [False, True])
def test_tool_runs_come_back_with_the_history_without_a_beta_header(app, serve, thinking, streams):
    runs = [ToolRun(f"t{n}", {"n": n}, output=f"é{n}", is_error=n == 1) for n in range(4)]
    said, histories = [runs[0], runs[1], "One.", runs[2], "Two.", runs[3]], []

    @app.agent("worker")
    async def worker(ctx):
        histories.append(await ctx.history())
        for part in said:
            yield part

    def seen(item):
        if isinstance(item, ToolRun):
            return item.name, item.arguments, item.output, item.is_error
        return getattr(item, "text", item)

    api, ask = serve(app).anthropic.messages, ASK | {"model": "worker", "thinking": {"type": thinking}}
    if streams:
        with api.stream(**ask) as stream:
            content = stream.get_final_message().content
    else:
        content = api.create(**ask).content
    if thinking == "disabled":
        assert [block.text for block in content] == ["One.", "Two.", ""]
    else:  # such a client may keep only the fields that it knows
        content = [block.model_dump(include={"type", "text", "data"}) for block in content]
    messages = [*HI, {"role": "assistant", "content": content}, *HI]
    again = api.with_raw_response.create(**ask | {"messages": messages})
    assert list(map(seen, histories[1][1:])) == list(map(seen, said))
    assert "tool_runs" not in again.headers.get("x-gateway-ignored", "")


@pytest.mark.parametrize(
    "block",
    [
        {"type": "text", "text": "a", "x_gateway_tool_runs": "no"},
        {
            "type": "text",
            "text": "a",
            "x_gateway_tool_runs": [{"type": "mcp_tool_result", "tool_use_id": "x"}],
        },
        {"type": "redacted_thinking", "data": "x_gateway_tool_runs:[{"},
    ],
)
def test_tool_runs_that_a_client_has_damaged_are_refused(server, block):
    messages = [*HI, {"role": "assistant", "content": [block]}, *HI]
    refusal = server.post("/v1/messages", **ASK | {"messages": messages})
    assert refusal.status_code == 400
    assert "messages[1].content[0]: send this block's tool runs back" in refusal.text


def test_a_picture_fails_clearly(server):
    server.script = ["Look:", Picture(b"png")]
    assert "image" in server.post("/v1/messages", **ASK).json()["error"]["message"]
    assert "image" in server.events("/v1/messages", **ASK)[-1]["error"]["message"]


def random_events(rng):
    def words():
        return rng.choice(["", "a", ' "b"\n', "é漢🙂", "\u2028", "data: x\n\n"])

    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "q"}}
    for number in range(rng.randrange(8)):
        arguments = json.dumps({"x": words()})
        at = rng.randrange(len(arguments))
        yield from rng.choice(
            [
                [words(), words()],
                [Text(words()), Citation("https://example.com", words())],
                [Citation(native={"responses": {"type": "file_path"}})],
                [Refusal(words())],
                [Reasoning(words()), Reasoning(words(), rng.choice([None, "sig"]))],
                [BREAK, Reasoning(signature=REDACTED + "x"), BREAK],
                [ToolCall("f", arguments[:at], f"call_{number}"), Arguments(arguments[at:])],
                [ToolCall("f", "", f"call_{number}")],
                [ToolRun("g", output=words())],
                [Opaque(native={"messages": search | {"caller": {"type": "direct"}}})],
                [Opaque(native={"responses": {"type": "web_search_call"}})],
                [Usage(rng.randrange(9), rng.randrange(9))],
                [BREAK],
            ]
        )
    yield rng.choice([BREAK, Finish(), Finish("length"), Finish("stop", "##"), Finish("content_filter")])


def test_any_events_stream_to_the_plain_answer(model):
    for seed in range(60):
        server = model(*random_events(random.Random(seed)))
        server.both(tools=[TOOL])
        validate("anthropic", "Message", server.post("/v1/messages", **ASK, tools=[TOOL]).json())
        events = server.events("/v1/messages", **ASK, tools=[TOOL])
        for event in events:
            validate_event("anthropic", "MessageStreamEvent", event)
        edges = [(e["type"], e["index"]) for e in events if e["type"].endswith(("block_start", "block_stop"))]
        assert edges == [
            (f"content_block_{edge}", i) for i in range(len(edges) // 2) for edge in ("start", "stop")
        ]
