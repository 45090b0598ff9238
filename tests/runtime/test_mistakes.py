"""An agent's mistake fails its own response, and leaves all that is stored readable."""

import asyncio

from gateway import GatewayError
from gateway.core.events import Finish, Usage
from gateway.core.items import Citation, Message, Reasoning, Text, ToolCall, ToolRun
from tests.agents import make_app, said

MISTAKES = [
    Citation("https://example.com", title=None),
    ToolRun("lookup", {}, output={"a": 1}),
    ToolCall(None),
    ToolCall("\ud800"),
    Reasoning("x", signature=5),
    Text("x", logprobs=[0.5]),
    Usage(1.5),
    Finish("done"),
    GatewayError(KeyError("k"), code=5),
    GatewayError("\ud800"),
    BaseExceptionGroup("tasks", [asyncio.CancelledError()]),
]


def test_what_cannot_be_read_back_is_not_acknowledged(serve):
    app = make_app()

    @app.agent("wrong")
    async def wrong(ctx):
        yield "so far"
        if isinstance(mistake := MISTAKES[int(await ctx.input_text())], BaseException):
            raise mistake
        yield mistake

    server = serve(app)
    link = {"conversation": server.post("/conversations").json()["id"]}
    for number, mistake in enumerate(MISTAKES):
        answer = server.post("/responses", model="wrong", input=str(number), **link).json()
        assert answer.get("status") == "failed", mistake
        assert server.http.get(f"/responses/{answer['id']}").json() == answer
    assert said(server.post("/responses", model="echo", input="x", **link).json()) == [[], "x"]


def test_an_item_id_that_cannot_be_a_key_does_not_stop_the_commit(serve, store_url):
    app = make_app(store=store_url)

    @app.agent("odd")
    async def odd(ctx):
        return Message("assistant", [Text("kept")], id="a\0b")

    server = serve(app)
    link = {"conversation": server.post("/conversations").json()["id"]}
    assert server.post("/responses", model="odd", input="1", **link).json()["status"] == "completed"
    assert said(server.post("/responses", model="echo", input="2", **link).json()) == [["1", "kept"], "2"]
