"""Each promise, in each protocol that has the field, plain and streamed, on backends that ignore it."""

from itertools import count

import pytest

from gateway import Gateway
from gateway.core.events import Arguments, Finish
from gateway.core.items import Reasoning, ToolCall, ToolResult
from gateway.testing import running
from tests.fields.clients import CLIENTS, HI
from tests.fields.support import SCHEMA, Deaf
from tests.support import Server

CHATS = ("responses", "chat", "messages")
OPENAI = ("responses", "chat")
ONE = {"x": 1}

# The SDK marks Completions so.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")


def over(*protocols):
    return pytest.mark.parametrize("protocol", protocols)


def call(name, arguments='{"x":1}'):
    return ToolCall(name, arguments)


def in_pieces(events):
    """As a model server streams them. An agent yields whole calls."""
    for event in events:
        if isinstance(event, ToolCall):
            yield from (ToolCall(event.name), Arguments(event.arguments[:3]), Arguments(event.arguments[3:]))
        else:
            yield event


class Stage:
    """One server for the whole matrix. Each test adds backends of its own."""

    def __init__(self, app, server):
        self.app, self.server = app, server
        self.openai, self.anthropic = server.openai, server.anthropic
        self._numbers = count()

    def add(self, *answers, kind="upstream", honours=("max_output_tokens",)):
        backend = Deaf(*answers, honours=honours)
        backend.name = f"deaf-{next(self._numbers)}"
        if kind == "upstream":
            backend.answers = [list(in_pieces(answer)) for answer in answers]
            self.app.add_backend(backend.name, backend)
            return backend

        @self.app.agent(backend.name)
        async def agent(ctx):
            async for event in backend.generate(ctx.request, ctx):
                yield event

        return backend


@pytest.fixture(scope="module")
def stage():
    app = Gateway(store="memory", drain=0)
    app.simulator("sim", fast=True)
    with running(app) as url:
        yield Stage(app, Server(url))


@pytest.fixture(params=["plain", "stream"])
def client(request, stage, protocol):
    return CLIENTS[protocol](
        stage.anthropic if protocol == "messages" else stage.openai, request.param == "stream"
    )


@pytest.fixture(params=["upstream", "agent"])
def kind(request):
    return request.param


def offered(backend):
    return [tool.name for tool in backend.asked[0].tools]


@over(*CHATS)
def test_at_most_one_call(stage, client, kind):
    backend = stage.add([call("a"), call("b")], kind=kind)
    assert len(client.ask(backend.name, **client.tools()).calls) == 2
    reply = client.ask(backend.name, **client.tools(), **client.single())
    assert (reply.calls, reply.end) == ([("a", ONE)], "tools")


@pytest.mark.parametrize(
    ("protocol", "mode"), [*((p, "named") for p in CHATS), *((p, "allowed") for p in OPENAI)]
)
def test_only_the_chosen_tool_is_offered_or_returned(stage, client, kind, mode):
    backend = stage.add([call("a"), call("b")], kind=kind)
    reply = client.ask(backend.name, **client.tools(), **client.choice(mode, "b"))
    assert (reply.calls, offered(backend)) == ([("b", ONE)], ["b"])
    reply = client.ask(stage.add([call("a")], kind=kind).name, **client.tools(), **client.choice(mode, "b"))
    assert (reply.calls, reply.end) == ([], "error")


@over(*CHATS)
def test_no_call_where_one_is_required(stage, client, kind):
    backend = stage.add(["I would rather not."], kind=kind)
    reply = client.ask(backend.name, **client.tools(), **client.choice("required"))
    assert (reply.end, len(backend.asked)) == ("error", 1 if kind == "agent" else 3)
    assert "required tool" in reply.error


@over(*CHATS)
def test_tool_choice_none(stage, client, kind):
    backend = stage.add(["Fine.", call("a")], kind=kind)
    reply = client.ask(backend.name, **client.tools(), **client.choice("none"))
    assert (reply.text, reply.calls, reply.end, offered(backend)) == ("Fine.", [], "stop", [])


@over("chat", "completions")
def test_choices(stage, client, protocol):
    backend = stage.add(["x"], ["y"], ["z"], honours=["seed"])
    raw = client.ask(backend.name, n=3, seed=5).raw
    texts = (
        [(c.index, c.message.content) for c in raw.choices]
        if protocol == "chat"
        else [(c.index, c.text) for c in raw if c.text]
    )
    assert sorted(index for index, _ in texts) == [0, 1, 2]
    assert {text for _, text in texts} == set("xyz")
    assert {(turn.n, turn.seed) for turn in backend.asked} == {(1, 5), (1, 6), (1, 7)}
    assert client.ask(backend.name, n=0).status == 400
    assert client.ask(stage.add(["x"], kind="agent").name, n=3).status == 400


@over(*CHATS)
def test_strict_tools(stage, client, kind):
    backend = stage.add([call("a", '{"x":"one"}')], [call("a")], kind=kind)
    reply = client.ask(backend.name, **client.tools(strict=True))
    assert (reply.calls, reply.end) == (([], "error") if kind == "agent" else ([("a", ONE)], "tools"))
    assert (backend.asked[0].tools[0].strict, backend.asked[0].tools[0].parameters) == (True, SCHEMA)


@pytest.mark.parametrize(
    ("protocol", "schema"), [*((p, SCHEMA) for p in CHATS), *((p, None) for p in OPENAI)]
)
def test_json_formats(stage, client, kind, schema):
    reply = client.ask(stage.add(["Sure!"], ['{"x"', ":1}"], kind=kind).name, **client.format(schema))
    assert (reply.text, reply.end) == (("", "error") if kind == "agent" else ('{"x":1}', "stop"))
    assert client.ask(stage.add(['{"x"', ":1"], kind=kind).name, **client.format(schema)).end == "error"
    reply = client.ask(stage.add(['{"x"', Finish("length")], kind=kind).name, **client.format(schema))
    assert (reply.text, reply.end) == ('{"x"', "length")


@over(*CHATS)
def test_a_reference_outside_the_schema(stage, client, tmp_path):
    reply = client.ask("sim", **client.format({"$ref": (tmp_path / "s.json").as_uri()}))
    assert (reply.status, "$ref" in reply.error) == (400, True)


@over("chat", "completions", "messages")
def test_stop_sequences(stage, client, kind, protocol):
    reply = client.ask(stage.add(["one #", "two#", "#", " three"], kind=kind).name, **client.stop("##", "zz"))
    assert (reply.text, reply.end) == ("one #two", "stop")
    if protocol == "messages":
        assert (reply.raw.stop_reason, reply.raw.stop_sequence) == ("stop_sequence", "##")
        assert reply.raw.usage.output_tokens > 0
        assert kind == "agent" or reply.raw.usage.input_tokens == 77


@over(*CLIENTS)
def test_output_caps(stage, client):
    agent, model = stage.add([" wo", "rd word"] * 50, kind="agent"), stage.add(["word", Finish("length")])
    reply = client.ask(agent.name, **client.cap(17))
    assert (reply.text, reply.end) == (" word" * 17, "length")
    assert (client.ask(model.name, **client.cap(17)).end, model.asked[0].max_output_tokens) == ("length", 17)


@over("chat", "messages")
def test_prefill(stage, client, kind, protocol):
    body = {"messages": [*HI, {"role": "assistant", "content": "One,"}]}
    if protocol == "chat":
        body["continue_final_message"] = True
    reply = client.ask(stage.add([" two"], kind=kind).name, **body)
    assert (reply.status, "prefill" in reply.error) == (400, True)
    able = stage.add([" two"], honours=["prefill"])
    assert (client.ask(able.name, **body).text, able.asked[0].prefill) == (" two", True)


@over("responses", "messages")
def test_a_server_tool_is_never_an_empty_function(stage, client, kind):
    backend = stage.add(["Fine."], kind=kind)
    reply = client.ask(backend.name, **client.search())
    assert (reply.text, offered(backend)) == ("Fine.", [])
    assert "tools.web_search" in reply.ignored
    assert client.ask(backend.name, **client.search(), **client.choice("required")).status == 400


@over("messages")
def test_a_failed_tool_result_is_told_from_a_good_one(stage, client):
    backend = stage.add(["Oh."])
    use = {"type": "tool_use", "id": "t1", "name": "a", "input": ONE}
    result = {"type": "tool_result", "tool_use_id": "t1", "content": "7", "is_error": True}
    client.ask(
        backend.name,
        messages=[*HI, {"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}],
    )
    assert [item.is_error for item in backend.asked[0].input if isinstance(item, ToolResult)] == [True]


@over("messages")
def test_omitted_thinking_is_not_sent_and_comes_back_on_replay(stage, client):
    backend = stage.add([Reasoning("my "), Reasoning("secret"), "Hi."])
    thinking = {"type": "adaptive", "display": "omitted"}
    reply = client.ask(backend.name, thinking=thinking)
    assert "secret" not in reply.raw.to_json()
    said = {"role": "assistant", "content": [block.to_dict() for block in reply.raw.content]}
    client.ask(backend.name, thinking=thinking, messages=[*HI, said, *HI])
    assert [item.text for item in backend.asked[1].input if isinstance(item, Reasoning)] == ["my secret"]
    assert client.ask(backend.name, thinking={"type": "between_tools"}).status == 400


@over(*CHATS)
def test_effort_is_mapped_or_named(stage, client, kind):
    assert "effort" in client.ask(stage.add(["x"], kind=kind).name, **client.effort()).ignored
    able = stage.add(["x"], honours=["reasoning_effort", "max_output_tokens"])
    assert (client.ask(able.name, **client.effort()).ignored, able.asked[0].reasoning_effort) == ("", "low")


@over("responses", "chat", "completions")
def test_logprobs_are_real_or_refused(stage, client, protocol):
    for backend in stage.add(["x"]), stage.add(["x"], kind="agent"), stage.add(["x"], honours=["logprobs"]):
        reply = client.ask(backend.name, **client.logprobs())
        assert (reply.status, "logprobs" in reply.error) == (400, True)
    reply = client.ask("sim", **client.logprobs())
    if protocol == "completions":
        tokens = [token for choice in reply.raw if choice.logprobs for token in choice.logprobs.tokens]
    elif protocol == "chat":
        tokens = [each.token for each in reply.raw.choices[0].logprobs.content]
    else:
        tokens = [each.token for each in reply.raw.output[0].content[0].logprobs]
    assert "".join(tokens) == reply.text != ""


@over("responses", "messages")
@pytest.mark.parametrize("mode", [None, "none", "required"])
def test_a_count_equals_the_usage(stage, client, protocol, mode):
    body = client.tools() | (client.choice(mode) if mode else client.format(SCHEMA))
    path, prompt = (
        ("/messages/count_tokens", "messages")
        if protocol == "messages"
        else ("/responses/input_tokens", "input")
    )
    counted = stage.server.post(path, model="sim", **{prompt: HI}, **body)
    assert "x-gateway-estimated" not in counted.headers
    assert counted.json()["input_tokens"] == client.ask("sim", **body).raw.usage.input_tokens
    counted = stage.server.post(path, model=stage.add(kind="agent").name, **{prompt: HI}, **body)
    assert counted.headers["x-gateway-estimated"] == "true"


@over(*CLIENTS)
def test_an_unknown_field(stage, client, kind):
    reply = client.ask(stage.add(["x"], kind=kind).name, frobnicate=1)
    assert (reply.status, "frobnicate" in reply.error) == (400, True)
    assert client.ask("sim", frobnicate=1).ignored == "frobnicate"


def test_streamed_images_are_events_or_a_400(stage):
    events = stage.openai.images.generate(
        model="sim", prompt="a", size="256x256", stream=True, partial_images=1
    )
    assert [event.type.partition(".")[2] for event in events] == ["partial_image", "completed"]
    assert (
        stage.server.post("/images/generations", model=stage.add().name, prompt="a", stream=True).status_code
        == 400
    )
