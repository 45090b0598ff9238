"""What a tool has changed in pydantic-ai's `deps`, or the Agents SDK's `context`, is there after a replay."""

# ruff: noqa: F811 (the fixtures are imported)

import asyncio
import threading
from dataclasses import dataclass, field
from decimal import Decimal

import agents
import pydantic
import pydantic_ai
import pytest

from gateway import ToolCall, relay
from gateway.backends.adapters.dependencies import Dependencies
from gateway.backends.adapters.recorded_run import RecordedRun
from tests.backends.adapters.test_sdks import both, decision, kit, served, sim  # noqa: F401
from tests.backends.adapters.test_sdks_tools import across_a_handover, stalling  # noqa: F401
from tests.durable.support import answer, rows

ADD, SHOW = ToolCall("add", {"item": "tea"}), ToolCall("show")


@dataclass
class Shop:
    cart: list = field(default_factory=list)
    total: Decimal = Decimal(0)
    key: str = "top-secret"
    lock: object = field(default_factory=threading.Lock)


def buy(shop, item):
    shop.cart.append(item)
    shop.total += 3


def shopping(framework, kit, make_shop=Shop, change=buy, approval=True):
    def add(run, item: str) -> str:
        change(getattr(run, name), item)
        return "Added."

    async def add_later(run) -> str:
        while not getattr(run, name).total:
            await asyncio.sleep(0.01)
        getattr(run, name).cart.append("cup")
        return "Added."

    async def charge(run) -> str:
        getattr(run, name).total += 5
        await asyncio.sleep(0.2)
        return await slow()

    def show(run) -> str:
        return f"{getattr(run, name).cart} {getattr(run, name).total}"

    name, slow = "deps" if framework == "pydantic" else "context", stalling(kit.effects)
    for tool in (add, add_later, charge, show):
        tool.__annotations__["run"] = pydantic_ai.RunContext if name == "deps" else agents.RunContextWrapper
    tools = add, add_later, charge, slow
    if framework == "pydantic":
        inner = kit.pydantic(tools=[*tools, pydantic_ai.Tool(show, requires_approval=approval)])
    else:
        inner = kit.openai(tools=[*tools, agents.function_tool(show, needs_approval=approval)])

    async def agent(ctx):
        async for part in relay(inner, ctx, **{name: make_shop()}):
            yield part

    return agent


@both
def test_changes_outlast_a_pause_and_the_rest_is_not_stored(framework, kit, sim, app, served):
    server = served(shopping(framework, kit))
    server.app = app
    sim.say(ADD, ADD, SHOW, "Done.")
    paused = server.ask()
    steps = str(rows(server, "SELECT step FROM gw_steps"))
    assert "tea" in steps and "top-secret" not in steps
    done = server.ask(decision(paused), previous_response_id=paused["id"])
    assert done["output"][0]["output"] == "['tea', 'tea'] 6"


@both
@pytest.mark.slow
def test_changes_outlast_a_handover(framework, kit, sim, across_a_handover):
    sim.say(ADD, ToolCall("slow"), SHOW, "Done.")
    response = across_a_handover(lambda: shopping(framework, kit, approval=False))
    assert response["output"][2]["output"] == "['tea'] 3"


@both
@pytest.mark.slow
@pytest.mark.parametrize("order", [1, -1])
def test_the_change_of_a_call_in_flight_is_made_once(framework, order, kit, sim, across_a_handover):
    sim.say([ToolCall("add_later"), ToolCall("charge")][::order], SHOW, "Done.")
    response = across_a_handover(lambda: shopping(framework, kit, approval=False))
    assert response["output"][2]["output"] == "['cup'] 5"


@pytest.mark.slow
@pytest.mark.parametrize("where", ["state", "deps"])
@pytest.mark.parametrize("items", [("tea", "slow"), ("slow", "tea")])
def test_a_replayed_call_does_not_undo_one_that_runs_again(where, items, kit, sim, across_a_handover):
    def cart_of(run):
        return (run.deps.conversation.state if where == "state" else run.deps).setdefault("cart", [])

    async def add(run: pydantic_ai.RunContext, item: str) -> str:
        cart_of(run).append(item)
        return await stalling(kit.effects)() if item == "slow" else "Added."

    async def show(run: pydantic_ai.RunContext) -> str:
        return " ".join(sorted(cart_of(run)))

    async def agent(ctx):
        async for part in relay(kit.pydantic(tools=[add, show]), ctx, deps=ctx if where == "state" else {}):
            yield part

    sim.say([ToolCall("add", {"item": item}) for item in items], SHOW, "Done.")
    assert across_a_handover(lambda: agent)["output"][2]["output"] == "slow tea"


@both
@pytest.mark.slow
def test_an_object_that_all_turns_share_is_not_set_back(framework, kit, sim, served):
    shop = Shop()
    server = served(shopping(framework, kit, lambda: shop))
    sim.say(ADD, SHOW, "Done.")
    paused = server.ask()
    buy(shop, "cup")
    done = server.ask(decision(paused), previous_response_id=paused["id"])
    assert done["output"][0]["output"] == "['tea', 'cup'] 6"


@both
@pytest.mark.slow
def test_a_change_that_cannot_be_saved_fails_the_replay_with_its_type(framework, kit, sim, served):
    server = served(shopping(framework, kit, change=lambda shop, _: shop.cart.append(threading.Event())))
    sim.say(ADD, SHOW, "Done.")
    paused = server.ask()
    error = server.ask(decision(paused), previous_response_id=paused["id"])["error"]
    assert "put a Event into" in error["message"]


def test_a_call_that_format_3_has_recorded_is_replayed(served):
    async def pay():
        paid.append(True)
        return {"result": "Paid."}

    async def agent(ctx):
        async def work():
            if paid:
                run.emit((await run.call_tool("pay", "id", pay, dict, dict))["result"])
            else:
                await ctx.step(run.step_name("tool", "pay", "id"), pay)

        run = RecordedRun(ctx, "agent")
        async for part in run.events(work):
            yield part
        await ctx.ask("go", "Go on?")

    paid, server = [], served(agent)
    done = answer(server, server.ask(), go="Yes").json()
    assert (done["status"], paid) == ("completed", [True])


class Customer(pydantic.BaseModel):
    name: str = ""
    tags: set[str] = set()


class Basket:
    def __init__(self):
        self.counts, self.itself = {1: 1}, self

    def __eq__(self, other):
        return self.counts == other.counts


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (list, lambda deps: deps.append((1, 2))),
        (dict, lambda deps: deps.update(customer=Customer(name="Ada"))),
        (lambda: {"a": 1, "b": {"c": 2}}, lambda deps: (deps.pop("a"), deps["b"].clear())),
        (lambda: {str(n): {"stock": 1} for n in range(200)}, lambda deps: deps["7"].update(stock=0)),
        (lambda: [Customer()], lambda deps: deps[0].tags.add("new")),
        (Customer, lambda deps: (deps.tags.add("new"), setattr(deps, "name", "Ada"))),
        (lambda: {"basket": Basket()}, lambda deps: deps["basket"].counts.update({2: 5})),
    ],
)
def test_objects_of_each_kind_are_changed_as_the_tool_changed_them(make, change):
    first, again = make(), make()
    recording = Dependencies(first)
    change(first)
    assert again != first
    Dependencies(again).apply(recording.changes_since(recording.at_start))
    assert again == first


def test_the_order_of_a_sets_members_does_not_hide_that_it_starts_the_same():
    first, again = {"tags": {0, 8}}, {"tags": {8, 0}}
    assert list(first["tags"]) != list(again["tags"])
    recording = Dependencies(first)
    first["tags"].add(1)
    Dependencies(again).apply(recording.changes_since(recording.at_start))
    assert again == first
