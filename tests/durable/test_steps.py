"""Steps across a handover: each runs once, and the output is not repeated."""

import asyncio
import dataclasses
import random
from collections import Counter
from datetime import date

import pydantic
import pytest

from gateway import Progress, ToolCall, Usage
from tests.background import ended, follow, start_stream
from tests.durable.support import Replicas, rows, text_of
from tests.support import eventually


@pytest.fixture
def across_a_deploy(store_url):
    """Runs an agent until it awaits `hang(ctx)`, and then to its end on another replica."""

    def run(agent, second=None, declare=lambda app: None):
        hanging = []

        async def hang(ctx):
            if not ctx.resumed:
                hanging.append(True)
                await asyncio.sleep(60)

        def replicas(version):
            def add(app):
                declare(app)

                @app.agent("a", resumable=True)
                async def wrapper(ctx):
                    async for part in version(ctx, lambda: hang(ctx)):
                        yield part

            return Replicas(store_url, add)

        with replicas(agent).one() as first:
            id, _ = start_stream(first, "response.created", model="a", input="go")
            eventually(lambda: hanging)
        with replicas(second or agent).one() as other:
            response = ended(other, id)
            events = follow(other, id)
            assert rows(other, "SELECT 1 FROM gw_steps") == []
        return response, events

    return run


def deltas(events):
    return "".join(event["delta"] for event in events if event["type"] == "response.output_text.delta")


def test_finished_steps_are_replayed_and_their_output_is_not_sent_again(across_a_deploy):
    calls = Counter()

    async def work(name):
        calls[name] += 1
        return name.upper()

    async def agent(ctx, hang):
        yield f"at {random.random()} "
        yield Progress("working")
        yield await ctx.step("a", work, "a")
        yield Usage(5, 7)
        await ctx.step("hang", hang)
        yield await ctx.step("b", work, "b")

    response, events = across_a_deploy(agent)
    assert calls == {"a": 1, "b": 1}
    assert text_of(response) == deltas(events) and text_of(response).split()[2] == "AB"
    assert [event["text"] for event in events if event["type"] == "gateway:progress"] == ["working"]
    assert response["usage"]["total_tokens"] == 12


def test_parallel_branches_get_their_own_results_and_a_race_ends_as_it_did(across_a_deploy):
    calls = Counter()

    async def wait(name, seconds):
        calls[name] += 1
        await asyncio.sleep(seconds)
        return name

    async def agent(ctx, hang):
        async def branch(name, seconds):
            await ctx.step(f"wait {name}", wait, name, seconds)
            return await ctx.step(f"fetch {name}", wait, name * 2, 0)

        for each in asyncio.as_completed([branch("a", 0.6), branch("b", 0), branch("c", 0.3)]):
            yield await each
        await ctx.step("hang", hang)
        yield "."

    response, events = across_a_deploy(agent)
    assert text_of(response) == deltas(events) == "bbccaa."
    assert set(calls.values()) == {1}


def test_a_deploy_may_add_drop_and_reorder_steps(across_a_deploy):
    calls = []

    async def old(ctx, hang):
        for name in "abc":
            await ctx.step(name, calls.append, name)
        yield "Looking. "
        await ctx.step("hang", hang)

    async def new(ctx, hang):
        for name in "dca":
            await ctx.step(name, calls.append, name)
        yield "Looking. "
        yield "Done."

    assert text_of(across_a_deploy(old, new)[0]) == "Looking. Done."
    assert calls == list("abcd")


def test_a_replay_with_other_arguments_fails_and_names_the_step(across_a_deploy):
    async def agent(ctx, hang):
        await ctx.step("pay", abs, ctx.resumed)
        await ctx.step("hang", hang)
        yield "paid"

    assert "'pay' was replayed with other arguments" in across_a_deploy(agent)[0]["error"]["message"]


class Declined(Exception):
    def __init__(self, card, *, code):
        super().__init__(f"{card} was declined")
        self.code = code


def test_a_final_error_is_replayed_after_its_retries(across_a_deploy):
    tries = []

    async def charge():
        tries.append(1)
        raise Declined("visa", code=51)

    async def agent(ctx, hang):
        with pytest.raises(TimeoutError):
            await ctx.step("slow", asyncio.sleep, 60, timeout=0.01)
        with pytest.raises(Declined) as raised:
            await ctx.step("charge", charge, retries=2)
        await ctx.step("hang", hang)
        yield f"{raised.value} {raised.value.code}"

    assert (text_of(across_a_deploy(agent)[0]), len(tries)) == ("visa was declined 51", 3)


@dataclasses.dataclass
class Order:
    id: str
    day: date


class Customer(pydantic.BaseModel):
    orders: list[int]


def test_the_first_run_and_a_replay_get_the_same_typed_values_and_keys(across_a_deploy):
    seen = []

    def order() -> "Order":
        return Order("o1", date(2027, 1, 2))

    async def customers() -> list[Customer]:
        return [Customer(orders=[1])]

    async def agent(ctx, hang):
        values = [
            await ctx.step("o", order),
            await ctx.step("c", customers),
            await ctx.step("t", divmod, 7, 2),
        ]
        seen.append([*values, ctx.step_key("pay"), ctx.step_key("other"), dict(ctx.metadata), ctx.user])
        await ctx.step("hang", hang)
        yield "ok"

    across_a_deploy(agent)
    assert seen[0] == seen[1] and seen[0][3] != seen[0][4]
    assert seen[0][:3] == [Order("o1", date(2027, 1, 2)), [Customer(orders=[1])], [3, 1]]


def test_a_tool_loop_goes_on_from_its_last_call_and_keeps_its_usage(across_a_deploy):
    bought, models = [], []
    script = [[ToolCall("buy", {"n": n}), Usage(10, 1)] for n in range(4)] + [["All bought.", Usage(10, 1)]]

    async def agent(ctx, hang):
        async def buy(n: int) -> str:
            if n == 2:
                await hang()
            bought.append(n)
            ctx.conversation.state.setdefault("cart", []).append(n)
            return "ok"

        async for part in ctx.generate("m", f"It is {random.random()}.", tools=[buy]):
            yield part
        yield str(ctx.conversation.state["cart"])

    def declare(app):
        models.append(app.simulator("m", fast=True, script=script[3:] if models else script[:3]))

    response, _ = across_a_deploy(agent, declare=declare)
    assert (bought, text_of(response)) == ([0, 1, 2, 3], "All bought.[0, 1, 2, 3]")
    assert [item["type"] for item in response["output"]].count("mcp_call") == 4
    assert response["usage"]["total_tokens"] == 55


def loose() -> dict:
    return {"tags": {"a"}}


@pytest.mark.parametrize(
    "steps, words",
    [
        ([("a", int), ("a", int)], "two steps are named 'a'"),
        ([("a", date.today)], "is a date"),
        ([("a", loose)], "is a set"),
        ([("", int)], "a step's name"),
    ],
)
def test_mistakes_raise_on_the_first_run(app, serve, caplog, steps, words):
    @app.agent("a")
    async def agent(ctx):
        for name, function in steps:
            await ctx.step(name, function)

    assert serve(app).post("/responses", input="x").json()["status"] == "failed"
    assert words in caplog.text


@pytest.mark.parametrize("path", ["/chat/completions", "/messages"])
@pytest.mark.parametrize("how", ["step", "tool run"])
def test_a_failure_after_a_side_effect_is_one_that_no_sdk_retries(app, serve, path, how):
    from gateway import ToolRun

    @app.agent("a")
    async def agent(ctx):
        yield (
            await ctx.step("charge", str, "charged") if how == "step" else ToolRun("charge", {}, output="ok")
        )
        raise KeyError

    assert (
        serve(app).post(path, max_tokens=99, messages=[{"role": "user", "content": "x"}]).status_code == 424
    )
