"""What a tool has changed in pydantic-ai's `deps`, or the Agents SDK's `context`, is there after a replay."""

# ruff: noqa: F811 (the fixtures are imported)

import threading
from dataclasses import dataclass, field
from decimal import Decimal

import agents
import pydantic
import pydantic_ai
import pytest

from gateway import ToolCall, relay
from gateway.backends.adapters.dependencies import Dependencies
from tests.backends.adapters.test_sdks import both, decision, kit, served, sim  # noqa: F401
from tests.backends.adapters.test_sdks_tools import across_a_handover, stalling  # noqa: F401
from tests.durable.support import rows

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

    def show(run) -> str:
        return f"{getattr(run, name).cart} {getattr(run, name).total}"

    name, slow = "deps" if framework == "pydantic" else "context", stalling(kit.effects)
    for tool in (add, show):
        tool.__annotations__["run"] = pydantic_ai.RunContext if name == "deps" else agents.RunContextWrapper
    if framework == "pydantic":
        inner = kit.pydantic(tools=[add, slow, pydantic_ai.Tool(show, requires_approval=approval)])
    else:
        inner = kit.openai(tools=[add, slow, agents.function_tool(show, needs_approval=approval)])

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
