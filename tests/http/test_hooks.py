import asyncio
import json
import random
import runpy

import pytest
from msgspec.structs import replace

from gateway import GatewayError, ToolCall, Usage, tool
from tests.backends.upstream.clients import PROTOCOLS, Client
from tests.durable.support import text_of
from tests.runtime.test_background import ended
from tests.support import ROOT


@pytest.fixture
def model(app):
    return app.simulator("m", fast=True, script=[])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_hooks_rewrite_the_turn_and_the_answer_in_every_protocol(app, model, serve, protocol, stream):
    @app.hook
    async def outer(ctx, proceed):
        async for part in proceed(replace(ctx.request, instructions="Be kind.")):
            yield part.upper() if isinstance(part, str) else part

    @app.hook(models=["m"])
    async def inner(ctx, proceed):
        yield f"{ctx.request.instructions} "
        async for part in proceed():
            yield part

    model.say("Hello there.")
    assert Client(serve(app), protocol, stream).ask("m", "hi").text == "BE KIND. HELLO THERE."
    assert model.asked[0].instructions == "Be kind."


@pytest.mark.parametrize("path", ["/responses", "/chat/completions", "/messages", "/completions"])
@pytest.mark.parametrize("stream", [False, True])
def test_a_hook_that_raises_fails_the_turn_before_the_model_is_asked(app, model, serve, path, stream):
    @app.hook
    async def guard(ctx, proceed):
        raise GatewayError("Not that.", status=403)
        yield

    chat = {"messages": [{"role": "user", "content": "hi"}], "max_tokens": 9}
    body = {"/responses": {"input": "hi"}, "/completions": {"prompt": "hi"}}.get(path, chat)
    answer = serve(app).post(path, model="m", stream=stream, **body)
    assert (answer.status_code, "Not that." in answer.text, model.asked) == (403, True, [])


def test_fields_are_judged_and_enforced_when_a_hook_answers(app, model, serve):
    @app.hook
    async def answer(ctx, proceed):
        yield "one two STOP three"

    server = serve(app)
    chat = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}
    assert server.post("/chat/completions", temperature=9, **chat).status_code == 400
    reply = server.post("/chat/completions", stop="STOP", **chat).json()
    assert reply["choices"][0]["message"]["content"] == "one two "


def test_a_hook_sees_an_agents_inner_calls_and_loses_no_usage_or_finish(app, model, serve):
    seen = []

    @app.agent("outer")
    async def outer(ctx):
        yield Usage(5, 7)
        async for part in ctx.generate("m", max_output_tokens=1):
            yield part

    @app.hook
    async def only_text(ctx, proceed):
        seen.append(ctx.request.model)
        async for part in proceed():
            if isinstance(part, str):
                yield part

    model.say("one two three four")
    response = serve(app).post("/responses", model="outer", input="hi").json()
    assert (seen, response["status"], response["usage"]["output_tokens"]) == (["outer", "m"], "incomplete", 8)


def test_a_hook_may_ask_again_and_an_approval_passes_through_it(app, model, serve):
    paid = []

    @tool(approval=True)
    def pay():
        paid.append(1)

    @app.hook
    async def second_try(ctx, proceed):
        try:
            async for part in proceed():
                yield part
        except GatewayError:
            async for part in proceed():
                yield part

    app.attach_tools("m", [pay])
    model.say(GatewayError("Busy.", status=503), ToolCall("pay"), "Paid.")
    create = serve(app).openai.responses.create
    asked = create(model="m", input="hi")
    approval = {"type": "mcp_approval_response", "approval_request_id": asked.output[-1].id, "approve": True}
    assert create(model="m", input=[approval], previous_response_id=asked.id).output_text == "Paid."
    assert paid == [1]


def test_a_background_agents_checkpoints_pass_through_a_hook(app, serve):
    @app.agent("job", resumable=True)
    async def job(ctx):
        yield "a"
        await ctx.checkpoint(done=1)
        yield await ctx.step("b", str, "b")

    @app.hook
    async def shout(ctx, proceed):
        async for part in proceed():
            yield part.upper() if isinstance(part, str) else part

    server = serve(app)
    id = server.post("/responses", model="job", input="hi", background=True).json()["id"]
    assert text_of(ended(server, id)) == "AB"


def test_mistakes_are_refused_at_the_start(app, model):
    async def returns(ctx, proceed):
        return "no"

    with pytest.raises(TypeError, match="yields the answer"):
        app.hook(returns)

    @app.hook(models=["typo"])
    async def guard(ctx, proceed):
        yield "x"

    with pytest.raises(ValueError, match="a hook names the model 'typo'"):
        asyncio.run(app.start())


@pytest.fixture
def example(tmp_path, monkeypatch, serve):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GATEWAY_STORE", "memory")
    app = runpy.run_path(str(ROOT / "examples/hooks.py"))["app"]
    app.tenant_of = lambda connection: connection.headers.get("x-tenant", "a")
    server = serve(app)
    server.app = app
    return server


def test_redaction_holds_however_the_answer_is_split(example):
    text = "Write to ann.b@shop.example, or bo@x.example"

    async def splitter(ctx):
        assert "@" not in await ctx.input_text()
        cuts = sorted(random.Random(await ctx.input_text()).sample(range(len(text)), 12))
        for start, end in zip([0, *cuts], [*cuts, None], strict=True):
            yield text[start:end]

    with example.app.replace_model("assistant", agent=splitter):
        for seed in range(25):
            response = example.post("/responses", model="assistant", input=f"{seed} me@here.example").json()
            assert text_of(response) == "Write to [address], or [address]"


def test_the_cache_is_each_tenants_own_and_the_audit_file_sees_all(example, tmp_path):
    def ask(tenant, temperature=0):
        body = {"model": "assistant", "input": "hi", "temperature": temperature}
        return text_of(example.post("/responses", {"x-tenant": tenant}, **body).json())

    with example.app.replace_model("assistant", ["One.", "Two.", "Three."]):
        assert [ask("a"), ask("a"), ask("b"), ask("a", 1)] == ["One.", "One.", "Two.", "Three."]
    entries = map(json.loads, (tmp_path / "audit.jsonl").read_text().splitlines())
    assert [(entry["tenant"], entry["completed"]) for entry in entries] == [(t, True) for t in "aaba"]
