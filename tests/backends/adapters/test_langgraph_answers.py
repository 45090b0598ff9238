"""A graph gives the same answer, asks its model the same, and does the same, with and without the gateway."""

# ruff: noqa: F811 (the fixtures are imported)

import asyncio
import json
import operator
import threading
from typing import Annotated, Any, TypedDict

import pydantic
import pytest
from langchain.agents import create_agent
from langchain.agents import middleware as mw
from langchain.agents.structured_output import ProviderStrategy
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, convert_to_messages
from langchain_core.tools import tool
from langgraph.channels import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import ToolNode, create_react_agent, tools_condition
from langgraph.types import RetryPolicy, Send

from gateway import Context, Delay, Finish, GatewayError, ToolCall, Usage
from tests.backends.adapters.langgraph_support import (  # noqa: F401
    ask,
    chain,
    chat_model,
    prompt,
    runs,
    served,
    sim,
    streamed,
    texts,
)

BUY = ["Buying.", ToolCall("buy", {"item": "tea"}, "call_1")]
SHAPES = {}


def shape(*script):
    """Each is asked three times, and its model follows the script each time."""
    return lambda build: SHAPES.setdefault(build.__name__, (build, script))


def replier(model):
    async def reply(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    return reply


@shape(BUY, "Bought.")
def stock(model, buy, **saver):
    return create_agent(model, [buy], **saver)


@shape(BUY, BUY, "Bought twice.")
def call_ids_used_again(model, buy, **saver):
    return create_agent(model, [buy], **saver)


@shape(BUY, "Done.")
def limit_for_the_thread(model, buy, **saver):
    return create_agent(model, [buy], middleware=[mw.ToolCallLimitMiddleware(thread_limit=1)], **saver)


@shape(["Asking ann@example.com.", ToolCall("buy", {"item": "tea"}, "call_1")], "Ask bob@example.com.")
def redacting_middleware(model, buy, **saver):
    @tool("buy")
    def with_address(item: str) -> str:
        """Buy."""
        return buy(item) + " from shop@example.com"

    redact = mw.PIIMiddleware("email", apply_to_output=True, apply_to_tool_results=True)
    return create_agent(model, [with_address], middleware=[redact], **saver)


@shape("Draft.", "Final.")
def middleware_that_asks_twice(model, buy, **saver):
    @mw.wrap_model_call
    async def twice(request, handler):
        await handler(request)
        return await handler(request)

    return create_agent(model, middleware=[twice], **saver)


@shape(BUY, "Bought.")
def tool_node(model, buy, **saver):
    graph = StateGraph(MessagesState).add_node("model", replier(model.bind_tools([buy])))
    graph.add_node("tools", ToolNode([buy])).add_conditional_edges("model", tools_condition)
    return graph.add_edge(START, "model").add_edge("tools", "model").compile(**saver)


@shape(BUY, "Bought.")
def tool_node_with_a_task_for_each_call(model, buy, **saver):
    def each_call(state):
        return [Send("tools", [call]) for call in state["messages"][-1].tool_calls]

    graph = StateGraph(MessagesState).add_node("model", replier(model.bind_tools([buy])))
    graph.add_node("tools", ToolNode([buy])).add_conditional_edges("model", each_call)
    return graph.add_edge(START, "model").add_edge("tools", "model").compile(**saver)


@shape()
def tuples_and_dicts(model, buy, **saver):
    class State(TypedDict):
        messages: Annotated[list, operator.add]

    return chain(
        ("one", lambda state: {"messages": [("ai", "Same.")]}),
        ("two", lambda state: {"messages": [{"role": "assistant", "content": "Same."}]}),
        state=State,
        **saver,
    )


@shape('{"route": "sales"}', "The code is 1234.")
def router_and_redaction(model, buy, **saver):
    async def route(state):
        await model.ainvoke("Route this.")

    def redact(state):
        last = state["messages"][-1]
        return {"messages": [AIMessage(last.text.replace("1234", "****"), id=last.id)]}

    return chain(route, replier(model), redact, **saver)


@shape("Bad.", "Good.")
def retried_node(model, buy, **saver):
    async def reply(state):
        if (message := await model.ainvoke(state["messages"])).text == "Bad.":
            raise ConnectionError
        return {"messages": [message]}

    graph = StateGraph(MessagesState).add_node(
        reply, retry_policy=RetryPolicy(initial_interval=0, jitter=False)
    )
    return graph.add_edge(START, "reply").compile(**saver)


@shape(BUY, "Bought.")
def agent_as_a_node(model, buy, **saver):
    return chain(
        ("shop", create_agent(model, [buy])), ("bye", lambda _: {"messages": [("ai", "Bye.")]}), **saver
    )


@shape(ToolCall("delegate", {}, "call_0"), BUY, "Privately.", "Done.")
def subagent_with_a_memory_in_a_thread(model, buy, **saver):
    inner = create_agent(model, [buy], checkpointer=bool(saver))

    def delegate() -> str:
        """Delegate."""
        return str(len(inner.invoke({"messages": [("user", "Buy.")]})["messages"]))

    return create_agent(model, [delegate], **saver)


@shape()
def map_and_reduce_over_a_pydantic_state(model, buy, **saver):
    class Line(pydantic.BaseModel):
        text: str

    class State(pydantic.BaseModel):
        messages: Annotated[list, add_messages]
        lines: Annotated[list[Line], operator.add] = []

    graph = StateGraph(State).add_node("each", lambda item: {"lines": [Line(text=buy(item))]})
    graph.add_node("sum", lambda state: {"messages": [("ai", ", ".join(line.text for line in state.lines))]})
    graph.add_conditional_edges(START, lambda _: [Send("each", "tea"), Send("each", "tea")])
    return graph.add_edge("each", "sum").compile(**saver)


@shape("Same.")
def only_the_last_message_is_kept(model, buy, **saver):
    def trim(state):
        return {"messages": [RemoveMessage(message.id) for message in state["messages"][:-1]]}

    return chain(replier(model), trim, **saver)


@shape("Hello.")
def delta_channel(model, buy, **saver):
    def add(old, writes):
        return add_messages(old, [message for write in writes for message in write])

    class State(TypedDict):
        messages: Annotated[list, DeltaChannel(add, snapshot_frequency=3)]

    return chain(replier(model), state=State, **saver)


@shape("Hello.")
def transcript_channel(model, buy, **saver):
    class State(TypedDict):
        messages: Annotated[list, TranscriptChannel]

    return chain(replier(model), state=State, **saver)


QUICK = ("limit_for_the_thread", "tuples_and_dicts", "router_and_redaction", "redacting_middleware")


@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in SHAPES]
)
def test_a_thread_goes_as_it_does_directly(name, sim, served):
    build, script = SHAPES[name]
    done = []

    def buy(item: str) -> str:
        """Buy."""
        done.append(item)
        return f"Bought {item}"

    graph = build(chat_model(sim), buy, checkpointer=InMemorySaver())

    async def directly(text):
        given = HumanMessage(text, id=text)
        state = await graph.ainvoke({"messages": [given]}, {"configurable": {"thread_id": "t"}})
        messages = convert_to_messages(state["messages"])
        new = messages[messages.index(given) + 1 :] if given in messages else messages
        results = [m.text if m.status == "success" else None for m in new if m.type == "tool"]
        return [m.text for m in new if m.type == "ai" and m.text], results

    def observed(turn):
        sim.say(*script * 3)
        done.clear()
        sim.asked.clear()
        answers = [turn(text) for text in ("One.", "Two.", "Three.")]
        return answers, [prompt(asked) for asked in sim.asked], list(done)

    def through_the_gateway(text):
        responses.append(response := ask(server, text, responses[-1]))
        return texts(response), [output for _, output in runs(response)]

    server, responses = served(graph), [None]
    assert observed(through_the_gateway) == observed(lambda text: asyncio.run(directly(text)))


def deltas(events):
    return [event["delta"] for event in events if event["type"] == "response.output_text.delta"]


@pytest.mark.filterwarnings("ignore:create_react_agent")
@pytest.mark.parametrize(
    ("build", "is_live"),
    [
        (create_agent, True),
        (lambda model: create_agent(model, middleware=[mw.ToolCallLimitMiddleware(run_limit=1)]), True),
        (lambda model: create_react_agent(model, []), True),
        (lambda model: create_react_agent(model, [], post_model_hook=lambda state: {}), False),
        (lambda model: create_agent(model, middleware=[mw.ModelRetryMiddleware()]), False),
        (lambda model: create_agent(model, middleware=[mw.after_agent(lambda state, runtime: None)]), False),
        (lambda model: create_agent(model.with_fallbacks([model])), False),
        (lambda model: chain(replier(model)), False),
    ],
)
def test_tokens_stream_only_if_nothing_can_change_the_reply(build, is_live, sim, served):
    sim.say("One two three four.")
    pieces = deltas(streamed(served(build(chat_model(sim)))))
    assert ("".join(pieces), len(pieces) > 1) == ("One two three four.", is_live)


@pytest.mark.parametrize("responses_api", [False, True])
def test_live_nodes_stream_one_message_at_a_time(responses_api, sim, served):
    model = chat_model(sim, use_responses_api=responses_api)

    async def copy(state):
        return {"messages": [("ai", (await model.ainvoke(state["messages"])).text)]}

    async def think(state):
        await model.ainvoke("Privately.")
        return {"messages": [AIMessage("Bye.")]}

    graph = StateGraph(MessagesState).add_node("a", chain(replier(model))).add_node(copy).add_node(think)
    graph.add_edge(START, "a").add_edge(START, "copy").add_edge(["a", "copy"], "think")
    sim.say(*[[*[word, Delay(15)] * 4, Usage(1, 1)] for word in "xyz"])
    events = streamed(served(graph.compile(), live=["a/reply", "copy"]))
    response = events[-1]["response"]
    assert (sorted(texts(response)), len(deltas(events))) == (["Bye.", "xxxx", "yyyy"], 9)
    assert response["usage"]["total_tokens"] == 6


def test_live_must_name_nodes(app):
    with pytest.raises(ValueError, match=r"no node 'anser'\. It has: answer"):
        app.agent("a", live=["anser"])(chain(("answer", lambda state: {})))


def test_a_tools_start_is_shown(sim, served):
    def wait() -> str:
        """Wait."""
        return "Seen." if seen.wait(20) else "Not seen."

    seen = threading.Event()
    sim.say(ToolCall("wait"), "Done.")
    server = served(create_agent(chat_model(sim), [wait]))
    with server.http.stream(
        "POST", "/responses", json={"model": "a", "input": "hi", "stream": True}
    ) as stream:
        for line in stream.iter_lines():
            if "Running wait" in line:
                seen.set()
    assert prompt(sim.asked[1])[-1] == "Seen."


def test_a_direct_tools_result_is_the_answer(sim, served):
    @tool(return_direct=True)
    def price() -> str:
        """The price."""
        return "Ten."

    sim.say(ToolCall("price"))
    assert texts(ask(served(create_agent(chat_model(sim), [price])))) == ["Ten."]


def test_a_structure_from_an_earlier_turn_is_no_answer(served):
    class State(MessagesState):
        structured_response: dict

    def reply(state):
        return (
            {"messages": [("ai", "Plain.")]}
            if "structured_response" in state
            else {"structured_response": {"a": 1}}
        )

    server = served(chain(reply, state=State, checkpointer=InMemorySaver()))
    first = ask(server)
    assert (texts(first), texts(ask(server, after=first))) == (['{"a":1}'], ["Plain."])


def test_a_graph_that_keeps_nothing_may_hold_anything(served):
    class State(MessagesState):
        lock: Any

    private = chain(lambda state: {}, checkpointer=False)
    nodes = (
        ("lock", lambda _: {"lock": threading.Lock()}),
        ("sub", private),
        ("say", lambda _: {"messages": [("ai", "Hi.")]}),
    )
    assert texts(ask(served(chain(*nodes, state=State)))) == ["Hi."]


def test_a_graph_that_honours_tools_calls_the_clients(sim, served):
    model = chat_model(sim)

    async def reply(state, runtime):
        tools = [{"name": each.name, "parameters": {}} for each in runtime.context.request.tools]
        return {"messages": [await model.bind_tools(tools).ainvoke(state["messages"])]}

    server = served(chain(reply, context=Context, checkpointer=InMemorySaver()), honours=["tools"])
    sim.say(["Looking.", ToolCall("locate", {"exact": True})], "In Oslo.")
    tools = [{"type": "function", "name": "locate"}]
    call = (first := ask(server, tools=tools))["output"][-1]
    assert (call["type"], json.loads(call["arguments"])) == ("function_call", {"exact": True})
    result = {"type": "function_call_output", "call_id": call["call_id"], "output": "Oslo"}
    assert texts(ask(server, [result], first, tools=tools)) == ["In Oslo."]
    assert prompt(sim.asked[1]) == ["hi", "Looking.", "locate()", "Oslo"]


OVERFLOW = "This model's maximum context length is 10 tokens. However, hunter2 has 20 tokens."


@pytest.mark.parametrize(
    ("error", "status", "code"),
    [
        (GatewayError("hunter2", status=429, retry_after=7), 429, "rate_limit_exceeded"),
        (GatewayError(OVERFLOW, code="context_length_exceeded"), 400, "context_length_exceeded"),
        (GatewayError("hunter2", status=503), 503, "overloaded"),
        (GatewayError("hunter2", status=500), 502, "server_error"),
        (GatewayError("hunter2", status=401), 502, "upstream_unauthorized"),
    ],
)
def test_a_models_error_reaches_the_client_without_its_words(error, status, code, sim, served):
    sim.say(error)
    messages = [{"role": "user", "content": "hi"}]
    answer = served(create_agent(chat_model(sim))).post("/chat/completions", model="a", messages=messages)
    assert (answer.status_code, answer.json()["error"]["code"]) == (status, code)
    assert "hunter2" not in answer.text
    assert status != 429 or answer.headers["retry-after"] == "7"


class Forecast(pydantic.BaseModel):
    degrees: int


@pytest.mark.parametrize("responses_api", [False, True])
@pytest.mark.parametrize("structure", [None, ProviderStrategy(Forecast)])
def test_a_reply_cut_by_the_models_own_cap_is_incomplete(structure, responses_api, sim, served):
    sim.say(['{"degr', Finish("length")])
    model = chat_model(sim, use_responses_api=responses_api)
    assert ask(served(create_agent(model, response_format=structure)))["incomplete_details"] == {
        "reason": "max_output_tokens"
    }
