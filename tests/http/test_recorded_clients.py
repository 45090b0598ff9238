"""Real clients' recorded requests, in every protocol, against the simulator."""

import pytest

from gateway import Gateway
from gateway.testing import running
from tests.recorded_clients import RECORDS, STATELESS
from tests.support import Server, iter_events
from tests.vendor import validate, validate_event

# By path: the vendor, its schema for a plain answer, and its schema for an event.
SHAPES = {
    "/v1/responses": ("openai", "Response", "ResponseStreamEvent"),
    "/v1/responses/input_tokens": ("openai", "TokenCountsResource", None),
    "/v1/responses/compact": ("openai", "CompactResource", None),
    "/v1/conversations": ("openai", "ConversationResource", None),
    "/v1/chat/completions": ("openai", "CreateChatCompletionResponse", "CreateChatCompletionStreamResponse"),
    "/v1/completions": ("openai", "CreateCompletionResponse", "CreateCompletionResponse"),
    "/v1/models": ("openai", "ListModelsResponse", None),
    "/v1/messages": ("anthropic", "Message", "MessageStreamEvent"),
    "/v1/messages/count_tokens": ("anthropic", "CountMessageTokensResponse", None),
}


@pytest.fixture(scope="module")
def server():
    app = Gateway(store="memory", drain=0)
    app.simulator("*", ttft_ms=0, itl_ms=0)
    with running(app) as url, (server := Server(url)).http:
        yield server


@pytest.mark.parametrize("name", STATELESS)
def test_it_gets_a_valid_answer(server, name):
    record = RECORDS[name]
    body, path = record["body"], record["path"].partition("?")[0]
    response = server.http.request(record["method"], record["path"], headers=record["headers"], json=body)
    if body and "thread" in body:
        assert response.status_code == 400
        assert response.json()["error"]["details"] == {"error_code": "thread_unsupported_request"}
        return
    assert response.status_code == 200, response.text

    vendor, whole, event_shape = SHAPES[path]
    if "anthropic-version" in record["headers"] and path == "/v1/models":
        vendor, whole = "anthropic", "ListResponse_ModelInfo_"
    if "beta=true" in record["path"]:
        whole, event_shape = f"Beta{whole}", f"Beta{event_shape}"
    if not (body and body.get("stream")):
        return validate(vendor, whole, response.json())
    events = list(iter_events(response))
    for event in events:
        (validate_event if "type" in event else validate)(vendor, event_shape, event)
    if "type" in events[-1]:
        assert events[-1]["type"] in ("response.completed", "response.incomplete", "message_stop")
    else:
        assert response.text.endswith("data: [DONE]\n\n")


def test_the_tool_runner_falls_back_from_threads(app, serve):
    from anthropic import beta_tool

    from gateway import ToolCall

    histories = []

    @app.agent("helper")
    async def helper(ctx):
        histories.append(await ctx.history())
        [item] = await ctx.input_items()
        yield f"It is {item.text}." if histories[-1] else ToolCall("weather", {"city": "Oslo"})

    @beta_tool
    def weather(city: str) -> str:
        """The weather in a city."""
        return f"sunny in {city}"

    runner = serve(app).anthropic.beta.messages.tool_runner(
        model="helper", max_tokens=100, tools=[weather], messages=[{"role": "user", "content": "Weather?"}]
    )
    assert runner.until_done().content[0].text == "It is sunny in Oslo."
    assert [len(history) for history in histories] == [0, 2]
