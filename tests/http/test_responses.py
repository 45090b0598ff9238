import json

import openai
import pytest

from gateway import (
    Citation,
    Finish,
    Gateway,
    GatewayError,
    Message,
    Picture,
    Reasoning,
    Refusal,
    ToolCall,
    ToolResult,
    ToolRun,
    Usage,
)
from tests.vendor import validate, validate_event

WEATHER = {"type": "function", "name": "get_weather", "parameters": {"type": "object"}}
PNG = "data:image/png;base64,iVBORw0KGgo="


def make_app(**settings):
    app = Gateway(**{"store": "memory", "drain": 0} | settings)

    @app.agent("echo", honours=["compaction"])
    async def echo(ctx):
        earlier = [item.text for item in await ctx.history() if isinstance(item, Message)]
        return json.dumps([ctx.request.instructions, earlier, await ctx.input_text()])

    @app.agent("everything")
    async def everything(ctx):
        yield Reasoning("hm")
        yield Reasoning("m")
        yield "Oslo is "
        yield "cold \u2028é."
        yield Citation("https://example.com", "Example")
        yield Refusal("No more.")
        yield ToolRun("lookup", {"q": 1}, output="7")
        yield ToolRun("lookup", {"q": 2}, output="broke", is_error=True)
        yield Picture(b"\x89PNG")
        yield ToolCall("get_weather", {"city": "Oslo"})
        yield ToolCall("patch", "*** raw", kind="custom")
        yield Usage(5, 7, reasoning_tokens=2)

    @app.agent("tools")
    async def tools(ctx):
        results = [item for item in await ctx.input_items() if isinstance(item, ToolResult)]
        yield f"It is {results[0].text}." if results else ToolCall("get_weather", {"city": "Oslo"})

    @app.agent("parts")
    async def parts(ctx):
        return " ".join(type(part).__name__ for item in await ctx.input_items() for part in item.content)

    @app.agent("broken")
    async def broken(ctx):
        yield "so far"
        match await ctx.input_text():
            case "public":
                raise GatewayError("Out of credit.", code="insufficient_quota")
            case "cut":
                yield Finish("length")
            case "wrong type":
                yield 7
            case "surrogate":
                yield "\ud800"
            case "exit":
                raise SystemExit("hunter2")
            case _:
                raise KeyError("hunter2")

    app.simulator("fake", fast=True)
    return app


@pytest.fixture
def server(serve):
    return serve(make_app())


def create(server, **body):
    response = server.post("/v1/responses", **{"model": "echo"} | body)
    assert response.status_code == 200, response.text
    return response.json()


def said(response):
    return json.loads(response["output"][-1]["content"][0]["text"])


def refusal(response, status=400):
    assert response.status_code == status, response.text
    error = response.json()["error"]
    assert set(error) == {"message", "type", "param", "code"}
    return error


def test_every_kind_of_output_fits_the_vendors_spec(server):
    events = server.events("/responses", model="everything", input="hi", tools=[WEATHER], metadata={"a": "b"})
    for event in events:
        validate_event("openai", "ResponseStreamEvent", event)
    validate("openai", "Response", create(server, model="everything", input="hi"))
    chained = create(server, input="x", previous_response_id=events[-1]["response"]["id"])
    items = server.http.get(f"/responses/{chained['id']}/input_items")
    validate("openai", "ResponseItemList", items.json())


def test_stream_plain_answer_and_stored_one_agree(server):
    with server.openai.responses.stream(model="everything", input="hi") as stream:
        events = list(stream)
        final = stream.get_final_response()
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert [item.type for item in final.output] == [
        *("reasoning", "message", "mcp_call", "mcp_call", "image_generation_call"),
        *("function_call", "custom_tool_call"),
    ]
    assert final.output[0].summary[0].text == "hmm"
    assert final.output_text == "Oslo is cold \u2028é."
    assert final.output[1].content[0].annotations[0].end_index == len(final.output_text)
    assert (final.usage.total_tokens, final.usage.output_tokens_details.reasoning_tokens) == (12, 2)
    ids = [item.id for item in final.output]
    assert [e.item.id for e in events if e.type == "response.output_item.added"] == ids
    assert [e.item.id for e in events if e.type == "response.output_item.done"] == ids

    last = server.events("/responses", model="everything", input="hi")[-1]["response"]
    assert server.http.get(f"/responses/{last['id']}").json() == last


def test_line_separators_are_escaped_in_a_stream(server):
    body = server.post("/responses", model="everything", input="hi", stream=True).content
    assert b"\\u2028" in body and "\u2028".encode() not in body


def test_chain_carries_items_and_not_instructions(serve, store_url):
    server = serve(make_app(store=store_url))
    first = create(
        server, instructions="A", input=[{"role": "system", "content": "S"}, {"role": "user", "content": "1"}]
    )
    second = create(server, input="2\0", previous_response_id=first["id"])
    fork = create(server, input="3", previous_response_id=first["id"])
    assert said(first) == ["A", [], "1"]
    assert said(second) == [None, ["S", "1", '["A", [], "1"]'], "2\0"]
    assert said(fork)[1] == said(second)[1]

    assert server.http.delete(f"/responses/{first['id']}").json()["deleted"] is True
    for model in ("echo", "fake"):
        error = refusal(server.post("/responses", model=model, input="4", previous_response_id=second["id"]))
        assert error["code"] == "previous_response_not_found"
    assert server.http.get(f"/responses/{second['id']}").json() == second
    refusal(server.http.delete(f"/responses/{first['id']}"), 404)


def test_unstored_response_leaves_nothing(server):
    first = create(server, input="1", store=False)
    assert first["store"] is False
    refusal(server.http.get(f"/responses/{first['id']}"), 404)
    error = refusal(
        server.post("/responses", model="echo", input="2", previous_response_id=first["id"], stream=True)
    )
    assert (error["code"], error["param"]) == ("previous_response_not_found", "previous_response_id")


def test_items_are_found_by_id_alone_and_never_replaced(serve, store_url):
    server = serve(make_app(store=store_url))
    first = create(server, input=[{"role": "user", "content": "mine", "id": "msg_own"}])
    answer_id = first["output"][0]["id"]
    create(server, input=[{"role": "user", "content": "other", "id": id} for id in ("msg_own", answer_id)])
    assert said(create(server, input=[{"id": "msg_own"}]))[2] == "mine"
    second = create(server, input=[{"type": "item_reference", "id": answer_id}])
    [item] = server.http.get(f"/responses/{second['id']}/input_items").json()["data"]
    assert item["content"] == first["output"][0]["content"]
    for id in ("msg_unknown", "nul\0"):
        assert refusal(server.post("/responses", model="echo", input=[{"id": id}]), 404)["param"] == "input"


def test_paging_reaches_every_input_item(server):
    first = create(
        server, input=[{"role": "user", "content": str(n), "id": f"m{n % 100}"} for n in range(130)]
    )
    second = create(server, input="last", previous_response_id=first["id"])
    items = list(server.openai.responses.input_items.list(second["id"], order="asc", limit=7))
    texts = [item.content[0].text for item in items]
    assert texts[:130] == [str(n) for n in range(130)] and texts[131:] == ["last"]
    assert [i.id for i in server.openai.responses.input_items.list(second["id"])] == [i.id for i in items][
        ::-1
    ]
    for query in ("limit=0", "limit=101", "limit=x", "order=up", "after=nothing"):
        error = refusal(server.http.get(f"/responses/{second['id']}/input_items?{query}"))
        assert error["param"] == query.partition("=")[0]


def test_tool_loop_with_the_sdk(server):
    first = server.openai.responses.create(model="tools", input="weather?", tools=[WEATHER])
    [call] = first.output
    assert json.loads(call.arguments) == {"city": "Oslo"}
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "cold"}
    chained = server.openai.responses.create(model="tools", input=[result], previous_response_id=first.id)
    replayed = server.openai.responses.create(model="tools", input=[call.model_dump(), result], store=False)
    assert chained.output_text == replayed.output_text == "It is cold."


def test_image_and_file_input_reach_the_agent(server):
    content = [
        {"type": "input_text", "text": "see"},
        {"type": "input_image", "image_url": PNG},
        {"type": "input_file", "file_data": "JVBERg==", "filename": "a.pdf"},
    ]
    response = server.openai.responses.create(model="parts", input=[{"role": "user", "content": content}])
    assert response.output_text == "Text Image File"
    [item] = server.openai.responses.input_items.list(response.id).data
    assert (item.content[1].image_url, item.content[2].filename) == (PNG, "a.pdf")


@pytest.mark.parametrize("how", ["raise", "wrong type", "exit"])
def test_agents_exception_is_logged_and_not_leaked(server, caplog, how):
    plain = create(server, model="broken", input=how)
    events = server.events("/responses", model="broken", input=how)
    assert events[-1]["type"] == "response.failed"
    for response in (plain, events[-1]["response"], server.http.get(f"/responses/{plain['id']}").json()):
        assert (response["status"], response["error"]["code"]) == ("failed", "server_error")
        assert response["output"][0]["status"] == "incomplete"
        assert "hunter2" not in json.dumps(response)
    assert plain["id"] in caplog.text and "Traceback" in caplog.text


def test_text_that_json_cannot_hold_fails_the_response(server):
    assert server.events("/responses", model="broken", input="surrogate")[-1]["type"] == "response.failed"
    assert create(server, model="broken", input="surrogate")["status"] == "failed"


def test_agent_can_fail_in_public_or_end_incomplete(server):
    assert create(server, model="broken", input="public")["error"] == {
        "type": "insufficient_quota",
        "code": "insufficient_quota",
        "message": "Out of credit.",
    }
    last = server.events("/responses", model="broken", input="cut")[-1]
    assert last["type"] == "response.incomplete"
    assert last["response"]["incomplete_details"] == {"reason": "max_output_tokens"}


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 400, "empty"),
        (b'{"model": "echo", "input": ', 400, "not valid JSON"),
        (b"[]", 400, "object"),
        (b'{"model": "echo", "input": "\xff"}', 400, "UTF-8"),
        (b'{"model": "echo", "input": 7}', 400, "input"),
        (b'{"model": "echo"}', 400, "'input' is required"),
        (b'{"input": "hi"}', 400, "'model' is required"),
        (b'{"model": "nobody", "input": "hi"}', 404, "This server has: broken, echo"),
        (b'{"model": "echo", "input": "hi", "temprature": 1}', 400, "temprature"),
        (
            b'{"model": "echo", "input": "hi", "conversation": "c", "previous_response_id": "r"}',
            400,
            "not both",
        ),
        (b'{"model": "echo", "input": "hi", "x": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", 400, "nested"),
        (b'{"model": "echo", "input": "' + b"x" * 33 * 2**20 + b'"}', 413, "limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_request_names_its_cause(server, body, status, cause):
    assert cause in refusal(server.http.post("/responses", content=body), status)["message"]
    assert said(create(server, input="fine"))[2] == "fine"


def test_unknown_route_and_method_answer_in_json(server):
    assert "/v1/nothing" in refusal(server.http.get("/v1/nothing"), 404)["message"]
    response = server.http.put("/v1/responses/x")
    assert refusal(response, 405) and response.headers["allow"] == "DELETE, GET, HEAD"
    for path in ("/health", "/readiness"):
        assert server.http.get(path).json() == {"status": "healthy"}
        assert server.http.head(path).status_code == 200


def test_models_refusal_is_an_http_error_and_stores_nothing(app, serve):
    app.simulator("busy", script=[GatewayError("Slow down.", status=429, retry_after=7)] * 2)
    server = serve(app)
    for stream in (False, True):
        with pytest.raises(openai.RateLimitError) as caught:
            server.openai.responses.create(model="busy", input="hi", stream=stream)
        assert caught.value.response.headers["retry-after"] == "7"


def test_compaction_is_sealed_and_stands_for_the_conversation(server):
    rule = {"role": "developer", "content": "Be brief."}
    compacted = server.post(
        "/responses/compact", model="echo", input=[rule, {"role": "user", "content": "plums"}]
    ).json()
    validate("openai", "CompactResource", compacted)
    kept, blob = compacted["output"]
    assert kept["content"][0]["text"] == "Be brief." and "plums" not in json.dumps(blob)
    assert "plums" in said(create(server, input=compacted["output"]))[2]
    forged = blob | {"encrypted_content": blob["encrypted_content"][:-6] + "AAAAAA"}
    assert (
        refusal(server.post("/responses", model="echo", input=[forged]))["code"]
        == "invalid_encrypted_content"
    )

    triggered = create(server, input=[{"role": "user", "content": "pears"}, {"type": "compaction_trigger"}])
    assert [item["type"] for item in triggered["output"]] == ["compaction"]
    assert "pears" in said(create(server, input=triggered["output"]))[2]
    [summary] = said(create(server, input="more", previous_response_id=triggered["id"]))[1]
    assert summary.startswith("This conversation began earlier")


def test_input_tokens_equal_usage_or_are_marked(server):
    first = create(server, model="fake", input="one two three")
    body = {"input": "four", "previous_response_id": first["id"], "tools": [WEATHER], "tool_choice": "none"}
    counted = server.post("/responses/input_tokens", model="fake", **body)
    assert counted.json()["input_tokens"] == create(server, model="fake", **body)["usage"]["input_tokens"]
    assert "x-gateway-estimated" not in counted.headers
    assert (
        server.post("/responses/input_tokens", model="echo", **body).headers["x-gateway-estimated"] == "true"
    )


def test_foundry_ids_and_labels(serve):
    server = serve(make_app(foundry=True))
    first = server.post(
        "/responses", model="echo", input="1", agent_reference={"type": "agent_reference", "name": "a"}
    )
    body = first.json()
    assert body["id"] == body["response_id"] == body["output"][0]["response_id"] and len(body["id"]) == 57
    assert first.headers["x-agent-session-id"] == body["agent_session_id"]
    second = create(server, input="2", previous_response_id=body["id"])
    assert second["id"][:25] == body["id"][:25] and second["output"][0]["id"][4:22] == body["id"][7:25]
    assert said(create(server, input=[{"id": second["output"][0]["id"]}, {"role": "user", "content": "3"}]))
    assert (
        refusal(server.post("/responses", model="echo", input="x", response_id=body["id"]))["param"]
        == "response_id"
    )
    assert server.http.get(f"/responses/{body['id']}").json() == body
