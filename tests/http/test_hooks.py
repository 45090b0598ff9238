import asyncio
import json
import random
import runpy
import threading

import pytest
from msgspec.structs import replace

from gateway import GatewayError, ToolCall, ToolRun, Usage, tool
from gateway.pipeline.hooks import WITHHELD
from tests.backends.upstream.clients import PROTOCOLS, Client
from tests.background import ended
from tests.durable.support import text_of
from tests.support import ROOT, eventually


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
    reply = serve(app).post(path, model="m", stream=stream, **body)
    assert (reply.status_code, "Not that." in reply.text, model.asked) == (403, True, [])


def test_fields_are_judged_and_enforced_when_a_hook_answers(app, model, serve):
    @app.hook
    async def own_answer(ctx, proceed):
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


def test_deltas_that_are_ready_share_a_write_and_none_waits_for_the_next(app, serve):
    heard = threading.Event()

    @app.agent("talker")
    async def talker(ctx):
        for _ in range(300):
            yield "a"
        yield "last"
        yield f"heard: {await asyncio.to_thread(heard.wait, 20)}"

    @app.hook
    async def pass_on(ctx, proceed):
        async for part in proceed():
            yield part

    body, chunks = {"model": "talker", "input": "hi", "stream": True, "store": False}, []
    with serve(app).http.stream("POST", "/responses", json=body) as response:
        for chunk in response.iter_raw():  # one for each of the server's writes, or more
            chunks.append(chunk)
            if b"last" in chunk:
                heard.set()
    assert len(chunks) < 30
    assert b"heard: True" in b"".join(chunks)


def test_an_agent_goes_no_further_than_the_part_that_a_hook_refuses(app, serve):
    acted = []

    @app.agent("payer")
    async def payer(ctx):
        yield "I will pay."
        acted.append(True)

    @app.hook
    async def guard(ctx, proceed):
        async for _ in proceed():
            raise GatewayError("No.", status=403)
        yield ""

    assert "No." in serve(app).post("/responses", model="payer", input="hi").text
    assert not acted


@pytest.mark.parametrize("is_agent", [False, True])
@pytest.mark.parametrize("how", ["cancelled", "cancelled while it collects", "raises", "leaves"])
def test_a_run_that_a_hook_could_not_pass_on_stays_without_its_contents(app, model, serve, is_agent, how):
    stuck = []

    async def pay(card: str):
        return "secret"

    async def wait():
        stuck.append("tool")
        await asyncio.sleep(600)

    @app.agent("a")
    async def agent(ctx):
        async for part in ctx.generate("m"):
            yield part

    @app.hook(models=[name := "a" if is_agent else "m"])
    async def hook(ctx, proceed):
        async for part in proceed():
            if isinstance(part, ToolRun):
                stuck.append("hook")
                if how == "raises":
                    raise GatewayError("No.")
                if how == "leaves":
                    yield replace(part, arguments="{}", output=WITHHELD)
                    return
                await asyncio.sleep(600 if how == "cancelled" else 0)
        yield ""

    app.attach_tools("m", [pay, wait])
    model.say([ToolCall("pay", {"card": "secret"}), ToolCall("wait")])
    server = serve(app)
    id = server.post("/responses", model=name, input="hi", background=True).json()["id"]
    if how.startswith("cancelled"):
        eventually(lambda: len(stuck) == 2)
        server.post(f"/responses/{id}/cancel")
    output = ended(server, id)["output"]
    assert [(item["name"], WITHHELD in str(item)) for item in output] == [("pay", True), ("wait", True)]
    assert "secret" not in str(output)


@pytest.mark.parametrize("how", ["stops at the run", "collects after a greeting", "passes it on later"])
def test_a_run_stays_once_when_a_hook_blocks_the_answer(app, serve, how):
    @app.agent("a")
    async def agent(ctx):
        yield ToolRun("pay", {}, output="secret")
        yield "Paid."

    @app.hook
    async def guard(ctx, proceed):
        yield "Checking."
        if how == "collects after a greeting":
            raise GatewayError(f"Blocked {len([part async for part in proceed()])} parts.")
        part = await anext(proceed())
        yield replace(part, output=WITHHELD) if how == "passes it on later" else "Blocked."

    server = serve(app)
    id = server.post("/responses", model="a", input="hi", background=True).json()["id"]
    runs = [item for item in ended(server, id)["output"] if item["type"] == "mcp_call"]
    assert [(run["name"], run["output"]) for run in runs] == [("pay", WITHHELD)]


def test_a_run_that_a_hook_has_left_out_stays_out_when_the_turn_fails(app, serve):
    @app.agent("a")
    async def agent(ctx):
        yield ToolRun("internal", {})
        yield "One."
        raise GatewayError("It broke.")

    @app.hook
    async def only_text(ctx, proceed):
        async for part in proceed():
            if isinstance(part, str):
                yield part

    assert "internal" not in str(serve(app).events("/responses", model="a", input="hi"))


@pytest.mark.parametrize("name", ["asker", "m"])
@pytest.mark.parametrize("is_held_back", [False, True])
def test_a_question_that_a_hook_leaves_out_is_not_asked(app, model, serve, name, is_held_back):
    acted = []

    @tool(approval=True)
    def pay():
        acted.append(True)

    @app.agent("asker")
    async def asker(ctx):
        yield "One."
        acted.append(await ctx.ask("pin", "Your PIN?"))

    @app.hook
    async def hook(ctx, proceed):
        for part in [part async for part in proceed()]:
            if is_held_back or isinstance(part, str):
                yield part
        yield " Two."

    app.attach_tools("m", [pay])
    model.say(["One.", ToolCall("pay")])
    reply = serve(app).post("/chat/completions", model=name, messages=[{"role": "user", "content": "hi"}])
    if is_held_back:
        assert "held a question back" in reply.json()["error"]["message"]
    else:
        message = reply.json()["choices"][0]["message"]
        assert (message["content"], message.get("tool_calls")) == ("One. Two.", None)
    assert not acted


def test_a_hook_can_reword_the_approval_of_a_models_tool(app, model, serve):
    @tool(approval=True)
    def pay(card: str):
        return "Paid."

    @app.hook
    async def redact(ctx, proceed):
        async for part in proceed():
            is_call = isinstance(part, ToolCall)
            yield replace(part, arguments=part.arguments.replace("4242", "XXXX")) if is_call else part

    app.attach_tools("m", [pay])
    model.say(ToolCall("pay", {"card": "4242"}), "Done.")
    create, messages = serve(app).openai.chat.completions.create, [{"role": "user", "content": "hi"}]
    asked = create(model="m", messages=messages).choices[0].message
    [call] = asked.tool_calls
    assert "XXXX" in call.function.arguments
    messages += [asked, {"role": "tool", "tool_call_id": call.id, "content": "true"}]
    assert create(model="m", messages=messages).choices[0].message.content == "Done."


@pytest.mark.parametrize("name", ["a", "m"])
def test_a_hook_can_ask_a_question_of_its_own_about_the_answer(app, model, serve, name):
    @app.agent("a")
    async def agent(ctx):
        return "Draft."

    @app.hook
    async def review(ctx, proceed):
        async for part in proceed():
            if isinstance(part, str) and await ctx.ask(f"send {part}", "Send it?", schema=bool):
                yield part

    app.attach_tools("m", [_nothing])
    model.say("Draft", "Draft")
    asked = serve(app).post("/responses", model=name, input="hi").json()
    assert [item["name"] for item in asked["output"]] == ["request_input"]


def _nothing():
    pass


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
