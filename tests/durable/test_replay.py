"""What a turn finds when it is replayed after a question: its state, its errors, its id and its hooks."""

import asyncio
import json
import threading
from contextlib import suppress

import pytest
from msgspec.structs import replace

from gateway import GatewayError, ToolCall, ToolRun
from gateway.runtime.input_files import GONE
from tests.durable.support import answer, questions, text_of
from tests.support import eventually


@pytest.fixture
def start(app, serve):
    """start(agent) serves it, and returns the server and the agent's first response."""

    def start(agent, headers=None, **body):
        app.agent("a")(agent)
        server = serve(app)
        if body.get("conversation"):
            body["conversation"] = server.post("/conversations").json()["id"]
        return server, server.post("/responses", headers, model="a", input="hi", **body).json()

    return start


def test_a_reference_into_the_state_stays_good(start):
    async def agent(ctx):
        cart = ctx.conversation.state.setdefault("cart", [])
        await ctx.step("add", cart.append, "tea")
        cart.append(await ctx.ask("more", "More?"))
        return json.dumps(ctx.conversation.state)

    assert text_of(answer(*start(agent), more="milk").json()) == '{"cart": ["tea", "milk"]}'


def test_a_step_does_not_record_the_changes_of_one_beside_it(start):
    async def agent(ctx):
        state = ctx.conversation.state
        state["n"] = 0

        async def cut_off():
            await asyncio.sleep(0.01)
            if ctx.resumed:
                await asyncio.sleep(0.1)
            state["n"] += 1
            await ctx.ask("go", "Go on?")

        await asyncio.gather(ctx.step("a", cut_off), ctx.step("b", asyncio.sleep, 0.1))
        return str(state["n"])

    assert text_of(answer(*start(agent), go="yes").json()) == "1"


def test_a_nested_agents_part_of_the_state_is_replayed(app, start):
    @app.agent("inner")
    async def inner(ctx):
        ctx.conversation.part("framework")["turns"] = 1

    async def agent(ctx):
        _ = [part async for part in ctx.generate("inner")]
        await ctx.ask("go", "Go on?")
        return json.dumps(ctx.conversation.part("framework"))

    assert text_of(answer(*start(agent), go="yes").json()) == '{"turns": 1}'


async def keeper(ctx):
    if "said" not in (state := ctx.conversation.state):
        state["said"] = await ctx.ask("what", "What?")
    return state["said"]


def test_an_answer_belongs_to_the_conversation_of_its_question(start):
    server, asked = start(keeper, conversation=True)
    other = server.post("/conversations").json()["id"]
    for link in ({"conversation": other}, {"conversation": None, "previous_response_id": asked["id"]}):
        assert "Answer it there" in answer(server, asked, body=link, what="no").text
    assert text_of(answer(server, asked, what="yes").json()) == "yes"


def test_a_paused_turn_keeps_the_name_from_its_header(start):
    server, asked = start(keeper, named := {"x-gateway-conversation": "x"})
    other = {"x-gateway-conversation": "y"}
    assert answer(server, asked, other, {"previous_response_id": None}, what="no").status_code == 400
    answer(server, asked, what="yes")
    assert text_of(server.post("/responses", named, model="a", input="hi").json()) == "yes"


@pytest.mark.parametrize("conversation", [True, None])
def test_a_chain_whose_first_state_was_deleted_is_not_found(start, conversation):
    async def agent(ctx):
        ctx.conversation.state.setdefault("turns", []).append(1)

    server, first = start(agent, conversation=conversation)
    second = server.post("/responses", model="a", input="hi", previous_response_id=first["id"]).json()
    server.http.delete(
        f"/conversations/{first['conversation']['id']}" if conversation else f"/responses/{first['id']}"
    )
    third = server.post("/responses", model="a", input="hi", previous_response_id=second["id"])
    assert third.json()["error"]["code"] == "previous_response_not_found"


def test_the_step_that_ended_a_turn_is_tried_again_and_a_handled_one_is_not(start):
    calls, outages = [], [OSError()]

    def call(name):
        calls.append(name)
        if name == "handled" or (name == "pay" and outages):
            raise outages.pop() if name == "pay" else KeyError()

    async def agent(ctx):
        await ctx.ask("go", "Go on?")
        with suppress(KeyError):
            await ctx.step("handled", call, "handled")
        try:
            await ctx.step("pay", call, "pay")
        finally:
            await ctx.step("release", call, "release")

    server, asked = start(agent)
    assert [answer(server, asked, go="yes").json()["status"] for _ in range(2)] == ["failed", "completed"]
    assert calls == ["handled", "pay", "release", "pay"]


def test_an_answer_that_the_agent_refused_can_be_corrected(start):
    async def agent(ctx):
        if await ctx.ask("order", "Which?", int) != 42:
            raise GatewayError("No such order.")

    server, asked = start(agent)
    assert [answer(server, asked, order=n).json()["status"] for n in ("41", "42")] == ["failed", "completed"]


def test_the_id_and_an_outer_steps_retries(start):
    tries = []

    def flaky():
        tries.append(1)
        assert len(tries) == 3

    async def agent(ctx):
        link = await ctx.step("link", str, ctx.id)
        await ctx.step("outer", lambda: ctx.step("inner", flaky), retries=2)
        await ctx.ask("go", "Go on?")
        return link

    server, asked = start(agent)
    assert (text_of(answer(server, asked, go="yes").json()), len(tries)) == (asked["id"], 3)


def test_a_new_turn_follows_an_answer_that_got_no_output(start):
    async def agent(ctx):
        await ctx.ask("go", "Go on?")

    server, asked = start(agent, store=False)
    [call] = asked["output"]
    items = [call, {"type": "function_call_output", "call_id": call["call_id"], "output": "no"}]
    assert server.post("/responses", model="a", store=False, input=items).json()["output"] == []
    later = server.post(
        "/responses", model="a", store=False, input=[*items, {"role": "user", "content": "a"}]
    )
    assert later.json()["output"][0]["name"] == "request_input"


def test_a_hooks_text_goes_out_once_and_it_can_refuse_an_answer(app, start):
    @app.hook
    async def hook(ctx, proceed):
        if "secret" in ctx.answers.values():
            raise GatewayError("No secrets.")
        yield "Notice. "
        held = ""
        async for part in proceed():
            if isinstance(part, str):
                held += part
            else:
                yield held.upper()
                held = ""
                yield part
        yield held.upper()

    async def agent(ctx):
        yield "Total 80"
        yield await ctx.ask("go", "Go on?")

    server, asked = start(agent)
    assert text_of(asked) == "Notice. TOTAL 80"
    assert "No secrets." in answer(server, asked, go="secret").text
    assert text_of(answer(server, asked, go="yes").json()) == "YES"


def test_steps_and_waits_in_tasks_of_their_own_end_with_the_run(start):
    tasks = []

    async def agent(ctx):
        tasks.append(asyncio.create_task(ctx.step("slow", asyncio.sleep, 99)))
        tasks.append(asyncio.create_task(ctx.sleep("nap", 99)))
        await asyncio.sleep(0.01)

    start(agent)
    eventually(lambda: [task.cancelled() for task in tasks] == [True, True])


def test_a_first_turns_checkpoint_is_there_after_a_question(start):
    async def agent(ctx):
        if not ctx.resumed:
            await ctx.checkpoint(section=3)
        await ctx.ask("go", "Go on?")
        return json.dumps(ctx.state)

    assert text_of(answer(*start(agent), go="yes").json()) == '{"section": 3}'


def test_an_answer_does_not_count_for_a_question_whose_text_has_changed(app, serve):
    amounts = [80, 8000, 8000]

    @app.agent("shop")
    async def shop(ctx):
        amount = amounts.pop(0)
        return f"{amount}: {await ctx.ask('confirm', f'Refund {amount}?', schema=bool)}"

    server = serve(app)
    again = answer(server, server.post("/responses", model="shop", input="hi").json(), confirm="true").json()
    assert "8000" in questions(again)["confirm"]["arguments"]
    assert text_of(answer(server, again, confirm="false").json()) == "8000: False"


def test_a_step_that_the_agent_gave_up_on_is_given_up_on_in_a_replay(app, serve):
    calls = []

    async def slow():
        calls.append("slow")
        await asyncio.sleep(60 if len(calls) == 1 else 0)

    @app.agent("shop")
    async def shop(ctx):
        try:
            way = await asyncio.wait_for(ctx.step("slow", slow), 0.1)
        except TimeoutError:
            way = "late"
        await ctx.ask("more", "More?")
        return way

    server = serve(app)
    paused = server.post("/responses", model="shop", input="hi").json()
    assert (text_of(answer(server, paused, more="no").json()), calls) == ("late", ["slow"])


def test_a_replay_catches_the_errors_that_the_first_run_caught(app, serve):
    import pydantic

    def in_group():
        raise ExceptionGroup("both", [KeyError("a"), OSError(2, "b")])

    failures = [lambda: pydantic.TypeAdapter(int).validate_python("x"), in_group, b"\xff".decode]
    caught = []

    @app.agent("shop")
    async def shop(ctx):
        for number, failure in enumerate(failures):
            try:
                await ctx.step(f"step {number}", failure)
            except pydantic.ValidationError as error:
                caught.append([(each["type"], each["msg"], each["input"]) for each in error.errors()])
            except ExceptionGroup as error:
                caught.append(repr(error.exceptions))
            except UnicodeDecodeError:
                caught.append("not text")
        return await ctx.ask("more", "More?")

    server = serve(app)
    paused = server.post("/responses", model="shop", input="hi").json()
    assert text_of(answer(server, paused, more="no").json()) == "no"
    assert (len(caught), caught[:3]) == (6, caught[3:])


@pytest.mark.parametrize("background", [False, True])
def test_each_hook_sees_a_question_and_can_reword_it(app, serve, background):
    @app.agent("shop")
    async def shop(ctx):
        return await ctx.ask("where", "Send it to Elm Street 5?")

    for old, new in (("[house]", "[address]"), ("Elm Street 5", "[house]")):

        @app.hook
        async def reword(ctx, proceed, old=old, new=new):
            async for part in proceed():
                is_call = isinstance(part, ToolCall)
                yield replace(part, arguments=part.arguments.replace(old, new)) if is_call else part

    server = serve(app)
    paused = server.events("/responses", model="shop", input="hi", background=background)[-1]["response"]
    assert [json.loads(item["arguments"])["question"] for item in paused["output"]] == [
        "Send it to [address]?"
    ]
    assert text_of(answer(server, paused, where="yes").json()) == "yes"


def test_a_question_can_be_answered_after_its_turns_file_is_deleted(app, serve):
    @app.agent("reader")
    async def reader(ctx):
        await ctx.ask("go", "Go on?")
        return await ctx.input_text()

    server = serve(app)
    file = server.openai.files.create(file=("a.txt", b"tea"), purpose="user_data")
    sent = [{"role": "user", "content": [{"type": "input_file", "file_id": file.id}]}]
    paused = server.post("/responses", model="reader", input=sent).json()
    server.openai.files.delete(file.id)
    assert text_of(answer(server, paused, go="yes").json()) == GONE


@pytest.mark.parametrize(
    "names", [("quick", "asks"), ("asks", "quick"), ("thread", "asks"), ("asks", "thread")]
)
@pytest.mark.parametrize("waits_first", [False, True])
def test_parallel_steps_that_add_to_one_list_each_do_so_once(start, names, waits_first):
    async def agent(ctx):
        cart, is_waiting = ctx.conversation.state.setdefault("cart", []), threading.Event()

        async def quick():
            cart.append("quick")

        def thread():
            is_waiting.wait()
            cart.append("thread")

        async def asks():
            asyncio.get_running_loop().call_soon(is_waiting.set)
            if waits_first and not ctx.resumed:
                await asyncio.sleep(0.05)
            cart.append("asks")
            await ctx.ask("go", "Go on?")

        functions = {"quick": quick, "asks": asks, "thread": thread}
        await asyncio.gather(*(ctx.step(name, functions[name]) for name in names))
        return " ".join(sorted(cart))

    assert text_of(answer(*start(agent), go="yes").json()).split() == sorted(names)


def test_a_new_run_that_overtakes_a_replayed_one_of_the_same_call_is_the_one_that_goes_out(start):
    async def roll(ctx, name, result):
        if name == "second":
            await ctx.ask("again", "Once more?")
        return ToolRun("roll", output=await ctx.step(name, str, result))

    async def agent(ctx):
        first = asyncio.create_task(roll(ctx, "first", 1))
        second = asyncio.create_task(roll(ctx, "second", 6))
        for task in (second, first) if ctx.resumed else (first, second):
            yield await task

    server, asked = start(agent)
    outputs = [asked["output"], answer(server, asked, again="yes").json()["output"]]
    assert [[item["output"] for item in items if "output" in item] for items in outputs] == [["1"], ["6"]]
