"""What is the same in every revision: tools, results, progress and pauses."""

import pytest

from gateway import Citation, File, Finish, Gateway, GatewayError, Picture, Reasoning, ToolCall, ToolRun
from tests.mcp_server.support import CURRENT, OLDER, Client, accept, declare, texts


def test_a_caller_has_its_agents_as_tools_and_no_model(app, serve, done, version):
    declare(app, done)

    @app.agent("hidden", private=True)
    async def hidden(ctx):
        done.append("ran")

    client = Client(serve(app), version)
    tools = {tool["name"]: tool for tool in client.send("tools/list")["result"]["tools"]}
    assert list(tools) == ["echo", "refund", "pair", "slow", "admin"]
    assert tools["echo"]["description"] == "Repeats you."
    assert list(tools["echo"]["inputSchema"]["properties"]) == ["input", "conversation"]
    for name in ("hidden", "model", "nothing"):
        error = client.send("tools/call", name=name, arguments={"input": "hi"})["error"]
        assert (error["code"], error["message"].partition(".")[0]) == (-32602, f"There is no tool '{name}'")
    assert done == []


def test_a_conversation_keeps_its_state_for_its_tenant(serve, done, version):
    declare(app := Gateway(store="memory", drain=0, tenant=["a=key-a", "b=key-b"]), done)
    server = serve(app, "key-a")
    ours, theirs = Client(server, version), Client(server.with_key("key-b"), version)
    assert texts(ours.call("echo", input="x", conversation="chat")) == ["1: x"]
    assert texts(ours.call("echo", input="y", conversation="chat")) == ["2: y"]
    assert texts(theirs.call("echo", input="z", conversation="chat")) == ["1: z"]
    alone = ours.call("echo", input="x")
    assert texts(alone) == ["1: x"]
    assert texts(ours.call("echo", input="y", conversation=alone["_meta"]["gateway/conversation"])) == [
        "2: y"
    ]
    assert server.http.get(f"/responses/{alone['_meta']['gateway/response']}").json()["status"] == "completed"


def test_progress_is_numbered_and_only_sent_if_asked_for(server, done, version):
    done.append("go on")
    client = Client(server, version)
    with client.open_call("slow") as stream:
        *progress, reply = stream
    assert [each["params"] for each in progress] == [
        {"progressToken": "p", "progress": 1, "message": "Begun."},
        {"progressToken": "p", "progress": 2, "message": "Nearly."},
    ]
    assert texts(reply["result"]) == ["Finished."]
    with client.open("tools/call", name="slow", arguments={"input": "hi"}) as stream:
        assert len(list(stream)) == 1


def test_a_question_shows_what_came_before_and_the_result_has_the_whole_answer(server, done, version):
    client = Client(server, version)
    result = client.call("refund", [accept(value=80)], input="hi")
    form = {"type": "object", "properties": {"value": {"type": "integer"}}, "required": ["value"]}
    assert client.asked == [{"message": "The order is A1.\n\nHow much?", "requestedSchema": form}]
    assert (texts(result), result["isError"]) == (["The order is A1.", "Paid 80."], False)
    assert done == ["looked", "paid 80"]


def test_parallel_questions_are_all_asked(server, version):
    answers = [accept(value="Ada"), accept(value="King")]
    assert texts(Client(server, version).call("pair", answers, input="hi")) == ["Ada King"]


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (accept(approve=True), ["wiped"]),
        (accept(approve=False, reason="Too risky."), []),
        ({"action": "decline"}, []),
        ({"action": "cancel", "content": {"approve": True}}, []),
    ],
)
def test_a_tool_runs_only_if_approved_and_the_agent_goes_on(server, done, version, answer, expected):
    client = Client(server, version)
    assert texts(client.call("admin", [answer], input="hi")) == ["That is all."]
    assert ([asked["message"] for asked in client.asked], done) == (["Run wipe with {}?"], expected)


def test_a_declined_question_ends_the_call_and_cannot_be_answered_later(server, done, version):
    result = Client(server, version).call("refund", [{"action": "decline"}], input="hi", conversation="c")
    assert result["isError"] and "did not answer its question: How much?" in texts(result)[-1]
    question = server.http.get(f"/responses/{result['_meta']['gateway/response']}").json()["output"][-1]
    late = {"type": "function_call_output", "call_id": question["call_id"], "output": "80"}
    assert server.post("/responses", model="refund", conversation="c", input=[late]).status_code == 400
    assert done == ["looked"]


@pytest.mark.parametrize("capabilities", [{}, {"elicitation": {"url": {}}}])
def test_a_client_that_cannot_be_asked_is_told_so_and_nothing_runs(server, done, version, capabilities):
    client = Client(server, version, capabilities)
    reply = client.send("tools/call", name="admin", arguments={"input": "hi", "conversation": "c"})
    if version == CURRENT:
        assert (client.response.status_code, reply["error"]["code"]) == (400, -32021)
        message, meta = reply["error"]["message"], reply["error"]["data"]
        assert meta["requiredCapabilities"] == {"elicitation": {"form": {}}}
    else:
        assert reply["result"]["isError"]
        [message], meta = texts(reply["result"]), reply["result"]["_meta"]
    assert "Run wipe with {}? This client cannot be asked" in message and done == []

    request = server.http.get(f"/responses/{meta['gateway/response']}").json()["output"][-1]
    approval = {"type": "mcp_approval_response", "approval_request_id": request["id"], "approve": True}
    assert server.post("/responses", model="admin", conversation="c", input=[approval]).status_code == 200
    assert done == ["wiped"]


def test_pictures_and_sources_are_content_and_the_agents_working_is_not(app, serve):
    @app.agent("artist")
    async def artist(ctx):
        yield Reasoning("Hmm.")
        yield ToolRun("search", {}, output="found")
        yield "Look."
        yield Citation("https://example.com/a", "A")
        yield Citation("https://example.com/a", "A")
        yield Picture(b"image", "webp")

    server = serve(app)
    link = {"type": "resource_link", "uri": "https://example.com/a", "name": "A"}
    as_text = {"type": "text", "text": "A <https://example.com/a>"}
    for version, source in ((CURRENT, link), (OLDER, link), ("2025-03-26", as_text)):
        assert Client(server, version).call("artist", input="hi")["content"] == [
            {"type": "text", "text": "Look."},
            source,
            {"type": "image", "data": "aW1hZ2U=", "mimeType": "image/webp"},
        ]


def test_files_are_embedded_while_they_fit_and_linked_after_that(app, serve, version):
    large = b"x" * 300_000

    @app.agent("clerk")
    async def clerk(ctx):
        yield File.from_bytes(large, "first.txt")
        yield File.from_bytes(large, "second.txt")
        yield File.from_bytes(b"\xff", "latin.txt", "text/plain")
        yield File.from_bytes(b"RIFF", "sound.wav", "audio/wav")

    server = serve(app)
    content = Client(server, version).call("clerk", input="hi")["content"]
    first, second, latin, sound = content
    assert (first["resource"]["mimeType"], first["resource"]["text"]) == ("text/plain", large.decode())
    assert (second["type"], second["name"]) == ("resource_link", "second.txt")
    assert server.http.get(second["uri"]).content == large
    assert latin["resource"]["blob"] == "/w=="
    assert sound == {"type": "audio", "data": "UklGRg==", "mimeType": "audio/wav"}


def test_an_answer_that_is_not_whole_is_an_error_that_says_why(app, serve, version):
    endings = {
        "refuses": ([GatewayError("No such order.")], "No such order."),
        "crashes": ([KeyError("secret")], "The server failed while answering."),
        "acts": ([ToolRun("pay", {}), GatewayError("No receipt.")], "No receipt. Tools had run by then"),
        "is cut": ([Finish("length")], "The answer was cut short (length)."),
        "delegates": ([ToolCall("lookup", {})], "The agent asked its client to run 'lookup'"),
    }

    @app.agent("agent")
    async def agent(ctx):
        yield "So far."
        for part in endings[await ctx.input_text()][0]:
            if isinstance(part, Exception):
                raise part
            yield part

    client = Client(serve(app), version)
    for name, (_, expected) in endings.items():
        result = client.call("agent", input=name)
        said, why = texts(result)
        assert (result["isError"], said, why[: len(expected)]) == (True, "So far.", expected)
        assert "secret" not in why


def test_bad_arguments_are_a_result_that_the_calling_model_can_read(server, version):
    client = Client(server, version)
    for arguments, expected in [
        ({"input": 3}, "'input' must be a string."),
        ({"input": "hi", "conversation": ["a"]}, "'conversation' must be a string."),
        ({"input": "hi", "conversation": "a b\0"}, "'conversation' must be 1 to 256 characters"),
        ({"input": "hi", "conversation_id": "a"}, "There is no argument 'conversation_id'."),
    ]:
        result = client.call("echo", **arguments)
        assert result["isError"] and texts(result)[0].startswith(expected)


def test_no_field_is_silently_dropped(app, serve, version):
    @app.agent("agent")
    async def agent(ctx):
        yield f"{await ctx.input_text()} {ctx.metadata}"

    client = Client(serve(app), version)
    meta = {"example.com/trace": 1, "io.modelcontextprotocol/logLevel": "info"}
    reply = client.send("tools/call", name="agent", arguments={"query": "tea"}, task={}, _meta=meta)
    assert texts(reply["result"]) == ["""{"query":"tea"} {'example.com/trace': 1}"""]
    assert client.response.headers["x-gateway-ignored"] == "task, _meta.io.modelcontextprotocol/logLevel"


def test_a_busy_conversation_refuses_another_call_and_a_full_server_says_429(serve, done, version):
    declare(app := Gateway(store="memory", drain=0, max_runs=2), done)
    client = Client(serve(app), version)
    with client.open_call("slow", conversation="c") as first:
        next(first)
        assert "Another turn is running" in texts(client.call("echo", input="hi", conversation="c"))[0]
        with client.open_call("slow") as second:
            next(second)
            reply = client.send("tools/call", name="echo", arguments={"input": "hi"})
            assert client.response.status_code in (429, 503) and "retry-after" in client.response.headers
            assert reply["id"] == client.last_id and "runs at once" in reply["error"]["message"]
