import asyncio
import functools
import subprocess
import sys

import pytest

from gateway import Citation, Context, GatewayError, Picture, Reasoning, ToolCall, ToolRun, Usage
from tests.support import eventually


@pytest.fixture
def ask(app, serve):
    client = serve(app).openai
    return lambda model="a", input="hi", **fields: client.responses.create(model=model, input=input, **fields)


def passing_on(model, **settings):
    async def agent(ctx):
        async for part in ctx.generate(model, **settings):
            yield part

    return agent


def test_any_async_callable_is_an_agent(app, ask):
    class Greeter:
        async def __call__(self, ctx):
            yield "object"

        async def method(self, ctx):
            return "method"

    async def say(word, ctx):
        return [Reasoning("hm"), word]

    for name, agent in {
        "object": Greeter(),
        "method": Greeter().method,
        "partial": functools.partial(say, "partial"),
    }.items():
        assert app.agent(name)(agent) is agent
        assert ask(name).output_text == name


def test_anything_else_is_refused_at_registration(app):
    class Blocking:
        def __call__(self, ctx): ...

    async def no_context(): ...

    for agent, words in [
        (lambda ctx: "hi", "must be an `async def`"),
        (Blocking(), "must be an `async def`"),
        ({"model": "x"}, "LangGraph graph, not dict"),
        (no_context, "one argument"),
    ]:
        with pytest.raises(TypeError, match=words):
            app.agent("a")(agent)


def test_no_framework_is_imported_for_a_plain_agent():
    program = (
        "import sys, gateway, gateway.testing\n"
        "@gateway.Gateway().agent('a')\n"
        "async def a(ctx): ...\n"
        "heavy = 'agents pydantic_ai langgraph pydantic mcp openai anthropic pytest'\n"
        "print(*set(heavy.split()) & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program]).strip() == b""


def test_each_kind_of_part(app, ask):
    @app.agent("a")
    async def agent(ctx):
        yield Reasoning("hm")
        yield ToolRun("search", {"q": "x"}, output="found")
        yield "Fact."
        yield Citation("https://example.com", "Source")
        yield Picture(b"png")
        yield ToolCall("act")
        yield Usage(3, 4)

    response = ask()
    kinds = ["reasoning", "mcp_call", "message", "image_generation_call", "function_call"]
    assert ([item.type for item in response.output], response.usage.total_tokens) == (kinds, 7)
    assert response.output[2].content[0].annotations[0].end_index == 5


def test_generate_passes_the_conversation_through_nested_agents(app, ask):
    model = app.simulator("m", fast=True, script=["one", ["two", Usage(10, 2)]])
    app.agent("inner")(passing_on("m", instructions="Inner.", temperature=0.5))
    app.agent("a")(passing_on("inner", instructions="Outer."))
    response = ask(input="again", instructions="Client.", previous_response_id=ask().id)
    turn = model.asked[1]
    assert [item.text for item in turn.input] == ["hi", "one", "again"]
    assert (turn.instructions, turn.temperature) == ("Client.\n\nOuter.\n\nInner.", 0.5)
    assert (response.output_text, response.usage.total_tokens) == ("two", 12)


def test_usage_counts_whether_or_not_the_answer_is_passed_on(app, ask):
    model = app.simulator("m", fast=True, script=[["draft", Usage(5, 1)]] * 3)

    @app.agent("a")
    async def agent(ctx: Context):
        async def draft():
            return [part async for part in ctx.generate("m", "Draft.")]

        await asyncio.gather(draft(), draft(), draft())
        return "done"

    assert ask(instructions="Client.").usage.total_tokens == 18
    assert ([item.text for item in model.asked[0].input], model.asked[0].instructions) == (["Draft."], None)


def test_an_agent_can_catch_its_models_error(app, ask):
    app.simulator("m", script=[GatewayError("Busy.", status=429)])

    @app.agent("a")
    async def agent(ctx):
        for model in ("m", "missing"):
            try:
                await anext(ctx.generate(model))
            except GatewayError as error:
                yield f"{error.status} "

    assert ask().output_text == "429 404 "


def test_the_depth_is_limited(app, ask):
    app.agent("a")(passing_on("a"))
    assert "more than 16 deep" in ask().error.message


@pytest.mark.parametrize("ending", ["disconnect", "return"])
def test_the_inner_model_is_closed(app, ask, ending):
    closed = []

    @app.agent("inner")
    async def inner(ctx):
        try:
            yield "first"
            await asyncio.sleep(60)
        finally:
            closed.append(True)

    @app.agent("a")
    async def agent(ctx):
        async for part in ctx.generate("inner"):
            yield part
            if ending == "return":
                return

    if ending == "return":
        assert (ask().output_text, closed) == ("first", [True])
    else:
        with ask(stream=True) as stream:
            next(event for event in stream if event.type == "response.output_text.delta")
        eventually(lambda: closed)
