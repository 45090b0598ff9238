"""A graph's tool calls run once, and are remembered, also if their node does not finish."""

# ruff: noqa: F811 (the fixtures are imported)

import asyncio
import threading
from collections import Counter
from uuid import uuid4

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain_core.callbacks import AsyncCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.runtime import get_runtime
from langgraph.types import Command, RetryPolicy, interrupt

from gateway import Context, ToolCall, relay
from tests.backends.adapters.langgraph_support import (  # noqa: F401
    ask,
    chain,
    chat_model,
    prompt,
    runs,
    served,
    sim,
    texts,
)
from tests.backends.adapters.test_langgraph_durable import finished, replicas  # noqa: F401
from tests.durable.support import answer, questions
from tests.support import eventually


class Shop:
    def __init__(self):
        self.started = started = Counter()

        async def buy(item: str) -> str:
            """Buy."""
            started[item] += 1
            if item == "slow" and started[item] == 1:
                await asyncio.sleep(0.1)
                started["stalled"] = 1
                await asyncio.sleep(600)
            if item == "none":
                raise KeyError("Sold out.")
            return f"Bought {item}"

        self.buy = buy


def planning(*items, tool="buy"):
    def plan(state):
        calls = [{"name": tool, "args": {"item": item}, "id": item} for item in items]
        return {"messages": [AIMessage("", tool_calls=calls)]}

    return plan


def summary(state):
    return {"messages": [("ai", " ".join(each.text for each in state["messages"] if each.type == "tool"))]}


def across_a_handover(cluster, shop):
    with cluster.one() as server:
        response = ask(server, background=True)
        eventually(lambda: shop.started["stalled"], 30)
    with cluster.one() as server:
        return finished(server, response)


NODES = {
    "plain": lambda node: node,
    "subgraph": lambda node: chain(node),
    "fallbacks": lambda node: node.with_fallbacks([RunnableLambda(summary)]),
}


@pytest.mark.parametrize(
    "kind", ["plain", *(pytest.param(k, marks=pytest.mark.slow) for k in list(NODES)[1:])]
)
def test_a_tool_node_repeats_only_the_call_in_flight(kind, replicas):
    shop = Shop()
    node = NODES[kind](ToolNode([shop.buy], handle_tool_errors=lambda error: repr(error)))
    graph = chain(planning("tea", "none", "slow"), ("tools", node), summary)
    response = across_a_handover(replicas(lambda: graph), shop)
    assert shop.started == {"tea": 1, "none": 1, "slow": 2, "stalled": 1}
    assert texts(response) == ["Bought tea KeyError('Sold out.') Bought slow"]
    assert [output for _, output in runs(response)] == ["Bought tea", None, "Bought slow"]


@pytest.mark.slow
def test_a_call_that_has_returned_is_not_repeated_though_its_node_had_not(sim, replicas):
    shop = Shop()

    @wrap_tool_call
    async def linger(request, handler):
        result = await handler(request)
        await shop.buy("slow")
        return result

    sim.say(ToolCall("buy", {"item": "tea"}), "Done.")
    cluster = replicas(lambda: create_agent(chat_model(sim), [shop.buy], middleware=[linger]))
    response = across_a_handover(cluster, shop)
    assert (shop.started["tea"], runs(response)) == (1, [("buy", "Bought tea")])


@pytest.mark.slow
def test_graphs_that_are_tools_go_on_from_their_own_last_calls(replicas):
    shop = Shop()

    async def delegate(item: str) -> str:
        """Delegate."""
        inner = chain(
            ("first", planning(f"{item} bag")),
            ("a", ToolNode([shop.buy])),
            planning(item),
            ("b", ToolNode([shop.buy])),
            summary,
        )
        return (await inner.ainvoke({"messages": []}))["messages"][-1].text

    graph = chain(planning("tea", "slow", tool="delegate"), ToolNode([delegate]), summary)
    response = across_a_handover(replicas(lambda: graph), shop)
    assert shop.started == {"tea bag": 1, "tea": 1, "slow bag": 1, "slow": 2, "stalled": 1}
    assert texts(response) == ["Bought tea bag Bought tea Bought slow bag Bought slow"]


def test_each_call_that_asks_gets_its_own_answer_and_runs_once(served):
    done = []

    async def buy(item: str) -> str:
        """Buy."""
        count = 1 if item == "free" else interrupt(item)
        await asyncio.sleep(0.02)
        done.append(item)
        return f"{count} {item}"

    server = served(chain(planning("tea", "free", "cup", "pot"), ToolNode([buy]), summary))
    responses = [ask(server)]
    while asked := questions(responses[-1]):
        [(name, call)] = asked.items()
        count = next(n for n, item in enumerate(("tea", "cup", "pot"), 2) if item in call["arguments"])
        responses.append(answer(server, responses[-1], **{name: str(count)}).json())
    assert (done, texts(responses[-1])) == (["free", "tea", "cup", "pot"], ["2 tea 1 free 3 cup 4 pot"])
    assert [[output for _, output in runs(each)] for each in responses] == [
        ["1 free"],
        ["2 tea"],
        ["3 cup"],
        ["4 pot"],
    ]


@pytest.mark.parametrize("redacts", [False, True])
def test_a_cancelled_turn_remembers_the_calls_that_had_finished(redacts, served):
    async def redact(request, execute):
        return (await execute(request)).model_copy(update={"content": "***"})

    def plan(state):
        return summary(state) if len(state["messages"]) > 1 else planning("tea", "slow")(state)

    shop = Shop()
    node = ToolNode([shop.buy], awrap_tool_call=redact if redacts else None)
    server = served(chain(plan, node, checkpointer=InMemorySaver()))
    link = {"conversation": server.post("/conversations").json()["id"]}
    response = ask(server, background=True, **link)
    eventually(lambda: shop.started["stalled"])
    [(_, output), _] = runs(server.post(f"/responses/{response['id']}/cancel").json())
    assert output.startswith("The tool ran" if redacts else "Bought tea")
    assert output in texts(ask(server, "Well?", **link))[0]


@pytest.mark.slow
def test_a_nodes_retry_makes_its_calls_anew(served):
    tries = []

    def buy(item: str) -> str:
        """Buy."""
        tries.append(item)
        if len(tries) == 1:
            raise ConnectionError
        return "Bought."

    graph = chain(planning("tea")).builder.add_node(
        "tools", ToolNode([buy]), retry_policy=RetryPolicy(initial_interval=0, jitter=False)
    )
    assert runs(ask(served(graph.add_edge("plan", "tools").compile()))) == [("buy", "Bought.")]
    assert tries == ["tea", "tea"]


@pytest.mark.parametrize("has_own_saver", [False, True])
def test_a_handover_between_a_node_and_its_edge_does_not_end_the_graph(has_own_saver, replicas):
    shop = Shop()

    async def route(state):
        await shop.buy("slow")
        return "summary"

    graph = chain(planning("tea"), ("tools", ToolNode([shop.buy]))).builder.add_node(summary)
    graph.add_conditional_edges("tools", route)
    compiled = graph.compile(checkpointer=InMemorySaver())

    async def on_own_thread(ctx):
        async for part in relay(compiled, ctx, config={"configurable": {"thread_id": "mine"}}):
            yield part

    response = across_a_handover(replicas(lambda: on_own_thread if has_own_saver else compiled), shop)
    assert (texts(response), shop.started["tea"]) == (["Bought tea"], 1)


def test_what_finished_nodes_put_in_the_conversations_state_outlasts_a_pause(served):
    def counting(name, asks=False):
        def count(state, runtime):
            kept = runtime.context.conversation.state
            kept[name] = kept.get(name, 0) + 1
            return {"messages": [("ai", f"{interrupt(str(uuid4()))} {kept}")]} if asks else None

        return name, count

    server = served(chain(counting("a"), counting("b", asks=True), context=Context))
    paused = ask(server)
    done = answer(server, paused, **dict.fromkeys(questions(paused), "Yes")).json()
    assert texts(done) == ["Yes {'a': 1, 'b': 1}"]


@pytest.mark.slow
def test_a_handover_just_after_a_tool_has_returned_does_not_repeat_it(replicas):
    shop = Shop()

    class Lingering(AsyncCallbackHandler):
        async def on_tool_end(self, output, **facts):
            shop.started["stalled"] = 1
            await asyncio.sleep(0.5)

    buy = StructuredTool.from_function(coroutine=shop.buy, callbacks=[Lingering()])
    response = across_a_handover(replicas(lambda: chain(planning("tea"), ToolNode([buy]), summary)), shop)
    assert (texts(response), shop.started["tea"]) == (["Bought tea"], 1)


def note(name):
    kept = get_runtime().context.conversation.state
    kept.setdefault("notes", []).append(name)
    kept["count"] = kept.get("count", 0) + 1


def report(state, runtime):
    kept = runtime.context.conversation.state
    return {"messages": [("ai", f"{kept['count']}: {' '.join(sorted(kept['notes']))}")]}


@pytest.mark.parametrize("how", ["beside it", "in a subgraph", "on the user's thread"])
def test_a_node_that_asks_changes_the_state_once_though_another_has_finished(how, served):
    def other(state):
        assert has_noted.wait(30)
        note("other")

    def asking(state):
        note("asking")
        has_noted.set()
        if how == "in a subgraph":
            inner.invoke(state)
        interrupt("Go on?")

    async def on_own_thread(ctx):
        async for part in relay(graph, ctx, config={"configurable": {"thread_id": "mine"}}):
            yield part

    has_noted, inner = threading.Event(), chain(other)
    builder = chain(asking, report, context=Context).builder
    if how != "in a subgraph":
        builder.add_node(other).add_edge(START, "other")
    graph = builder.compile(checkpointer=InMemorySaver())
    server = served(on_own_thread if how == "on the user's thread" else graph)
    paused = ask(server)
    done = answer(server, paused, **dict.fromkeys(questions(paused), "Yes")).json()
    assert texts(done) == ["2: asking other"]


@pytest.mark.slow
def test_the_change_of_a_node_whose_error_was_handled_outlasts_a_pause(served):
    def failing(state):
        note("failing")
        raise KeyError

    def handler(state):
        return Command(goto="asking")

    builder = StateGraph(MessagesState, context_schema=Context).add_node(failing, error_handler=handler)
    builder.add_sequence([("asking", lambda _: interrupt("Go on?") and None), report])
    server = served(builder.add_edge(START, "failing").compile())
    paused = ask(server)
    done = answer(server, paused, **dict.fromkeys(questions(paused), "Yes")).json()
    assert texts(done) == ["1: failing"]


@pytest.mark.parametrize("caller", [pytest.param("ToolNode", marks=pytest.mark.slow), "own code"])
def test_each_tool_changes_the_state_once_across_a_handover(caller, replicas):
    async def buy(item: str) -> str:
        """Buy."""
        note(item)
        return await shop.buy(item)

    async def call_tools(state):
        return {"messages": await asyncio.gather(*map(tool.ainvoke, state["messages"][-1].tool_calls))}

    shop, tool = Shop(), StructuredTool.from_function(coroutine=buy)
    node = ToolNode([tool]) if caller == "ToolNode" else call_tools
    graph = chain(planning("slow", "tea", "cup"), ("tools", node), report, context=Context)
    response = across_a_handover(replicas(lambda: graph), shop)
    assert (texts(response), shop.started["tea"]) == (["3: cup slow tea"], 1)
    assert [output for _, output in runs(response)] == ["Bought slow", "Bought tea", "Bought cup"]


class Till(BaseTool):
    name: str = "till"
    description: str = "Take money."
    taken: list = []

    def _run(self, amount: int) -> dict:
        self.taken.append(amount)
        return {"receipt": len(self.taken)}


@pytest.mark.slow
def test_a_nodes_own_calls_of_a_tool_are_not_repeated_after_a_handover(replicas):
    async def checkout(state):
        receipts = [till.invoke({"amount": 5}), await till.ainvoke({"amount": 5})]
        await shop.buy("slow")
        return {"messages": [("ai", str([*receipts, till.invoke({"amount": 5})]))]}

    shop, till = Shop(), Till()
    response = across_a_handover(replicas(lambda: chain(checkout)), shop)
    assert texts(response) == ["[{'receipt': 1}, {'receipt': 2}, {'receipt': 3}]"]


@pytest.mark.slow
def test_the_call_of_a_tool_that_a_node_builds_is_not_repeated(replicas):
    async def checkout(state):
        till = Till()
        till.invoke({"amount": 5})
        taken.extend(till.taken)
        await shop.buy("slow")

    shop, taken = Shop(), []
    response = across_a_handover(replicas(lambda: chain(checkout)), shop)
    assert (taken, response["status"]) == ([5], "completed")


def test_an_interrupt_repeats_a_nodes_own_calls_as_it_does_directly(served):
    def checkout(state):
        till.invoke({"amount": 5})
        interrupt("Go on?")

    till = Till()
    server = served(chain(checkout))
    paused = ask(server)
    done = answer(server, paused, **dict.fromkeys(questions(paused), "Yes")).json()
    assert (done["status"], till.taken) == ("completed", [5, 5])


@pytest.mark.slow
def test_a_skipped_call_that_had_asked_leaves_its_answer_to_no_other(replicas):
    async def checkout(state):
        colour = await choose.ainvoke({})
        await shop.buy("slow")
        return {"messages": [("ai", f"{colour} {interrupt('Size?')}")]}

    async def ask_colour():
        shop.started[colour := interrupt("Colour?")] += 1
        return colour

    shop, choose = Shop(), StructuredTool.from_function(coroutine=ask_colour, description="Ask.")
    cluster = replicas(lambda: chain(checkout))
    with cluster.one() as server:
        paused = ask(server)
        red = dict.fromkeys(questions(paused), "Red")
        response = answer(server, paused, body={"background": True}, **red).json()
        eventually(lambda: shop.started["stalled"], 30)
    with cluster.one() as server:
        paused = finished(server, response)
        assert shop.started["Red"] == 1
        done = answer(server, paused, **dict.fromkeys(questions(paused), "Large")).json()
    assert texts(done) == ["Red Large"]


@pytest.mark.slow
def test_an_answer_that_is_sent_again_after_a_failure_answers_no_other_question(served):
    def checkout(state):
        colours.append(colour := interrupt("Colour?"))
        if len(colours) == 1:
            raise KeyError
        return {"messages": [("ai", f"{colour} {interrupt('Size?')}")]}

    def say(paused, value):
        return answer(server, paused, **dict.fromkeys(questions(paused), value))

    colours, server = [], served(chain(checkout))
    paused = ask(server)
    assert say(paused, "Red").json()["status"] == "failed"
    assert texts(say(say(paused, "Red").json(), "Large").json()) == ["Red Large"]


@pytest.mark.slow
def test_a_call_that_anothers_error_stops_is_remembered(served):
    async def buy(item: str) -> str:
        """Buy."""
        while item == "none" and not shop.started["slow"]:
            await asyncio.sleep(0.01)
        return await shop.buy(item)

    shop = Shop()
    server = served(chain(planning("slow", "none"), ToolNode([buy])))
    response = finished(server, ask(server, background=True))
    assert [item["arguments"] for item in response["output"]] == ['{"item":"slow"}']
