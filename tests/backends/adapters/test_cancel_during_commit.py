"""A cancel does not lose a tool's run that has finished and is not yet committed."""

# ruff: noqa: F811 (the fixture is imported)

import asyncio

import pytest
from msgspec.structs import replace

from gateway import Gateway, ToolCall, ToolRun, relay, tool
from gateway.core.held_runs import STOPPED
from gateway.runtime.journal import Journal
from gateway.store.lease import LeaseLost
from tests.backends.adapters.langgraph_support import ask, prompt, runs, served, sim  # noqa: F401
from tests.backends.adapters.test_spans import agent_of
from tests.durable.support import Replicas
from tests.support import eventually

pytestmark = pytest.mark.slow

each_loop = pytest.mark.parametrize("loop", ["langchain", "pydantic", "openai", "ours"])


async def marked(parts):
    async for part in parts:
        yield replace(part, output=f"{part.output}!") if isinstance(part, ToolRun) else part


def declare(app: Gateway, loop, sim, tools, through, contexts, **options):
    """An agent `a`, whose tool runs are marked by the hook or the agent that passes them on."""
    agent = None if loop == "ours" else agent_of(loop, sim, tools)
    app.upstream("m", f"{sim.url}/v1")

    async def own(ctx):
        contexts.append(ctx)
        parts = relay(agent, ctx) if agent else ctx.generate("m", tools=tools)
        async for part in marked(parts) if through == "agent" else parts:
            yield part

    async def hook(ctx, proceed):
        contexts.append(ctx)
        async for part in marked(proceed()):
            yield part

    app.agent("a", **options)(agent if agent and through != "agent" else own)
    if through == "hook":
        app.hook(models=["a"])(hook)


@each_loop
@pytest.mark.parametrize(("through", "background"), [("nothing", True), ("hook", True), ("agent", False)])
def test_a_cancel_during_a_commit(loop, through, background, app, sim, serve, monkeypatch):
    committing, done = asyncio.Event(), []

    async def stalled_commit(*args):
        committing.set()
        await asyncio.sleep(600)

    async def first() -> str:
        """First."""
        await asyncio.sleep(0.1)
        return "One."

    async def second() -> str:
        """Second."""
        await committing.wait()
        asyncio.get_running_loop().call_later(0.3, done.append, True)
        return "Two."

    monkeypatch.setattr(Journal, "checkpoint", stalled_commit)
    sim.say([ToolCall("first"), ToolCall("second"), ToolCall("second")], "Done.")
    declare(app, loop, sim, [first, second], through, [])
    server = serve(app)
    conversation = server.post("/conversations").json()["id"]
    if background:
        id = ask(server, background=True, conversation=conversation)["id"]
        eventually(lambda: done, 30)
        server.post(f"/responses/{id}/cancel")
    else:
        body = {"model": "a", "input": "hi", "conversation": conversation, "stream": True}
        with server.http.stream("POST", "/responses", json=body):
            eventually(lambda: done, 30)
    eventually(lambda: not app.runtime.runs)
    items = server.http.get(f"/conversations/{conversation}/items?order=asc").json()["data"]
    mark = "" if through == "nothing" else "!"
    assert runs({"output": items}) == [("first", f"One.{mark}"), *[("second", f"Two.{mark}")] * 2]


@each_loop
@pytest.mark.parametrize("has_returned", [False, True], ids=["in the tool", "in its commit"])
def test_an_agent_whose_lease_is_lost_hears_of_no_run_that_is_not_stored(
    loop, has_returned, app, sim, serve, monkeypatch
):
    called, heard, add_step = [], [], Journal.add_step

    def lose_lease():
        for run in app.runtime.runs:
            run.stop("lost")

    async def refused_commit(*args):
        if not called:
            return await add_step(*args)
        lose_lease()
        await asyncio.sleep(0.1)
        raise LeaseLost

    async def pay() -> str:
        """Pay."""
        called.append(True)
        if not has_returned:
            lose_lease()
            await asyncio.sleep(600)
        return "Paid."

    monkeypatch.setattr(Journal, "add_step", refused_commit)
    sim.say([ToolCall("pay")], "Done.")
    agent = None if loop == "ours" else agent_of(loop, sim, [pay])
    app.upstream("m", f"{sim.url}/v1")

    @app.agent("a", resumable=True)
    async def own(ctx):
        async for part in relay(agent, ctx) if agent else ctx.generate("m", tools=[pay]):
            heard.append(part)
            yield part

    ask(serve(app), background=True)
    eventually(lambda: called and not app.runtime.runs, 30)
    assert [part for part in heard if isinstance(part, ToolRun)] == []


@each_loop
@pytest.mark.parametrize(("through", "is_cancelled"), [("hook", True), ("agent", False)])
def test_a_long_wait_beside_a_tool_that_has_run(loop, through, is_cancelled, sim, tmp_path):
    contexts, paid = [], []

    async def pay() -> str:
        """Pay."""
        paid.append(True)
        contexts[-1].conversation.state["paid"] = True
        return "Paid."

    async def wait() -> str:
        """Wait."""
        return await contexts[-1].receive("go")

    def agents(app):
        declare(app, loop, sim, [pay, wait], through, contexts, resumable=True)

        @app.agent("state")
        async def state(ctx):
            return str(ctx.conversation.state)

    sim.say([ToolCall("pay"), ToolCall("wait")], "Done.")
    with Replicas(f"sqlite:///{tmp_path}/store.db", agents).one() as server:
        link = {"conversation": server.post("/conversations").json()["id"]}
        id = ask(server, background=True, **link)["id"]
        eventually(lambda: paid and not server.app.runtime.runs, 30)
        if is_cancelled:
            server.post(f"/responses/{id}/cancel")
        else:
            sending = server.app.send(id, "go", "Gone.", tenant="default")
            asyncio.run_coroutine_threadsafe(sending, server.app.loop).result(10)
        eventually(lambda: server.http.get(f"/responses/{id}").json()["status"] != "in_progress", 30)
        ended = server.http.get(f"/responses/{id}").json()
        assert runs(ended) == [("pay", "Paid.!"), ("wait", None if is_cancelled else "Gone.!")]
        assert (STOPPED in str(ended)) == is_cancelled
        assert ask(server, model="state", **link)["output"][0]["content"][0]["text"] == "{'paid': True}"
    assert paid == [True]


@each_loop
def test_the_next_turn_hears_of_a_call_that_was_stopped(loop, app, sim, serve):
    started = []

    async def pay(amount: int) -> str:
        """Pay."""
        await asyncio.sleep(0.1)
        started.append(amount)
        await asyncio.sleep(600)

    sim.say(ToolCall("pay", {"amount": 5}), "It may have been paid.")
    declare(app, loop, sim, [pay], "nothing", [])
    server = serve(app)
    link = {"conversation": server.post("/conversations").json()["id"]}
    id = ask(server, background=True, **link)["id"]
    eventually(lambda: started, 30)
    [run] = server.post(f"/responses/{id}/cancel").json()["output"]
    assert (run["arguments"].replace(" ", ""), run["status"]) == ('{"amount":5}', "failed")
    ask(server, "Well?", **link)
    *_, call, result, _ = prompt(sim.asked[1])
    assert call == "pay()" and STOPPED in result


@pytest.mark.parametrize("is_agent", [False, True])
def test_an_approved_call_that_was_stopped_is_not_said_to_be_unapproved(is_agent, app, sim, serve):
    started = []

    @tool(approval=True)
    async def pay() -> str:
        """Pay."""
        started.append(True)
        await asyncio.sleep(600)

    sim.say(ToolCall("pay"), "It may have been paid.")
    if is_agent:
        declare(app, "ours", sim, [pay], "nothing", [])
    else:
        app.upstream("a", f"{sim.url}/v1", tools=[pay])
    server = serve(app)
    link = {"conversation": server.post("/conversations").json()["id"]}
    request = ask(server, **link)["output"][-1]
    approval = {"type": "mcp_approval_response", "approval_request_id": request["id"], "approve": True}
    id = ask(server, [approval], background=True, **link)["id"]
    eventually(lambda: started, 30)
    server.post(f"/responses/{id}/cancel")
    ask(server, "Well?", **link)
    told = " ".join(prompt(sim.asked[1]))
    assert (STOPPED in told, "not approved" in told, started) == (True, False, [True])
