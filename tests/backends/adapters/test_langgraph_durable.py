"""A graph's thread, pauses and recovery on the gateway's store."""

# ruff: noqa: F811 (the fixtures are imported)

import asyncio
import dataclasses
import datetime
import decimal
import enum
import json
import operator
import random
import sys
import threading
import uuid
from collections import Counter, deque
from contextlib import suppress
from typing import Annotated, Any, NamedTuple

import pydantic
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Overwrite, Send, interrupt

from gateway import Context, Delay, File, GatewayError, ToolCall, Usage, relay
from gateway.backends.adapters.langgraph import values
from gateway.backends.adapters.langgraph.journal import GraphJournal
from gateway.core.json_values import check_json
from tests.backends.adapters.langgraph_support import (  # noqa: F401
    approve,
    ask,
    chain,
    chat_model,
    prompt,
    runs,
    served,
    sim,
    texts,
)
from tests.durable.support import Replicas, answer, questions, rows
from tests.support import eventually


class Counted(MessagesState):
    turns: Annotated[int, operator.add]


def echo_graph(seen, **options):
    def reply(state):
        seen.append([message.text for message in state["messages"]])
        return {"messages": [("ai", f"Turn {state['turns'] + 1}.")], "turns": 1}

    return chain(reply, state=Counted, **{"checkpointer": InMemorySaver()} | options)


def chat(server, *said, headers=None):
    messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(said)]
    return server.post("/chat/completions", headers, model="a", messages=messages)


@pytest.fixture
def replicas(tmp_path):
    def replicas(build, store=f"sqlite:///{tmp_path}/store.db", **options):
        return Replicas(store, lambda app: app.agent("a", resumable=True, **options)(build()))

    return replicas


def finished(server, response):
    def read():
        now = server.http.get(f"/responses/{response['id']}").json()
        return now["status"] not in ("queued", "in_progress") and now

    return eventually(read)


def test_state_follows_a_chain_and_its_forks(served):
    server = served(echo_graph(seen := []))
    first = ask(server, "a", instructions="Be brief.")
    second = ask(server, "b", first)
    assert texts(ask(server, "c", second, instructions="Be kind.")) == ["Turn 3."]
    assert texts(ask(server, "d", first, instructions="Be brief.")) == ["Turn 2."]
    assert seen[1:] == [
        ["a", "Turn 1.", "b"],
        ["Be kind.", "a", "Turn 1.", "b", "Turn 2.", "c"],
        ["Be brief.", "a", "Turn 1.", "d"],
    ]


def test_a_graph_without_a_checkpointer_gets_the_history_and_keeps_nothing(served):
    server = served(echo_graph(seen := [], checkpointer=None))
    assert (texts(ask(server, "b", ask(server, "a"))), seen[1]) == (["Turn 1."], ["a", "Turn 1.", "b"])
    assert "x-gateway-ignored" not in chat(server, "a", "b", "c").headers


def test_an_answer_that_is_only_a_file_gives_the_thread_no_empty_message(app, served):
    @app.agent("other")
    async def other(ctx):
        yield File.from_bytes(b"a,b", "report.csv")

    server = served(echo_graph(seen := []))
    assert texts(ask(server, "b", ask(server, "a", model="other"))) == ["Turn 1."]
    assert seen == [["a", "b"]]


def test_other_models_turns_and_added_items_reach_the_thread_once(app, served):
    @app.agent("other")
    async def other(ctx):
        return "Other."

    server = served(echo_graph(seen := []))
    id = server.post("/conversations").json()["id"]
    ask(server, "a", conversation=id)
    server.post(f"/conversations/{id}/items", items=[{"role": "assistant", "content": "Added."}])
    ask(server, "b", conversation=id, model="other")
    ask(server, "a", conversation=id)
    assert texts(ask(server, "a", conversation=id)) == ["Turn 3."]
    assert seen[-1] == ["a", "Turn 1.", "Added.", "b", "Other.", "a", "Turn 2.", "a"]


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        (["a", "Turn 1.", "b", "Turn 2.", "c"], ["a", "Turn 1.", "b", "Turn 2.", "c"]),
        (["b", "Turn 2.", "c"], ["a", "Turn 1.", "b", "Turn 2.", "c"]),
        (["c"], ["a", "Turn 1.", "b", "Turn 2.", "c"]),
        (["a", "Turn 1.", "edited"], ["a", "Turn 1.", "edited"]),
        (["a", "Turn 1.", "b"], ["a", "Turn 1.", "b"]),
    ],
)
def test_a_chat_client_may_send_all_or_part_of_the_history_or_edit_it(sent, expected, served):
    server, named = served(echo_graph(seen := [])), {"x-gateway-conversation": "c"}
    chat(server, "a", headers=named)
    chat(server, "a", "Turn 1.", "b", headers=named)
    assert chat(server, *sent, headers=named).json()["choices"][0]["message"]["content"] == "Turn 3."
    assert seen[-1] == expected


def test_chat_without_the_header_runs_on_the_clients_messages(served):
    answered = chat(served(echo_graph(seen := [])), "a", "b", "c")
    assert (answered.headers["x-gateway-ignored"], seen) == ("state", [["a", "b", "c"]])


def test_a_thread_id_keeps_the_users_checkpointer_and_repeats_nothing(served):
    graph, config = echo_graph(seen := []), {"configurable": {"thread_id": "mine"}}

    async def agent(ctx):
        async for part in relay(graph, ctx, config=config):
            yield part

    server = served(agent)
    ask(server, "b", ask(server, "a"))
    chat(server, "a", "Turn 1.", "b", "Turn 2.", "c")
    assert seen[-1] == ["a", "Turn 1.", "b", "Turn 2.", "c"]
    assert graph.get_state(config).values["turns"] == 3


def test_a_thread_is_stored_in_linear_space(served):
    def reply(state):
        return {"messages": [("ai", random.randbytes(500).hex())]}

    server, response = served(chain(reply, checkpointer=InMemorySaver())), None
    for turn in range(20):
        response = ask(server, random.randbytes(500).hex(), response, instructions=f"It is turn {turn}.")
    sizes = [size for (size,) in rows(server, "SELECT length(change) FROM gw_states ORDER BY number")]
    assert len(sizes) == 20 and max(sizes) < 4000


def shop(sim, done, **options):
    def refund(amount: int) -> str:
        """Refund."""
        done.append(amount)
        return f"Refunded {amount}"

    review = {
        "allowed_decisions": ["approve", "reject"],
        "when": lambda r: r.tool_call["args"]["amount"] > 50,
    }
    middleware = [HumanInTheLoopMiddleware({"refund": review}, **options)]
    return create_agent(chat_model(sim), [refund], middleware=middleware, checkpointer=InMemorySaver())


def refunds(*amounts):
    return ["Refunding.", *(ToolCall("refund", {"amount": amount}) for amount in amounts), Usage(10, 1)]


@pytest.mark.parametrize("mode", ["batched", "per_call"])
def test_approvals_pause_and_go_on_on_another_replica(mode, sim, replicas):
    done = []
    sim.say(refunds(10, 60, 70), ["Done.", Usage(20, 2)], "Welcome.")
    cluster = replicas(lambda: shop(sim, done, interrupt_mode=mode))
    with cluster.one() as server:
        paused = ask(server)
    assert (texts(paused), set(done) - {10}) == (["Refunding."], set())
    with cluster.one() as server:
        ended = approve(server, paused, True, False)
        ask(server, "Thanks.", ended)
    assert (texts(ended), sorted(done)) == (["Done."], [10, 60])
    assert sorted(runs(paused) + runs(ended)) == [("refund", "Refunded 10"), ("refund", "Refunded 60")]
    assert [item["output"] for item in ended["output"] if item.get("approval_request_id")] == ["Refunded 60"]
    assert (paused["usage"]["total_tokens"], ended["usage"]["total_tokens"]) == (11, 22)
    assert prompt(sim.asked[2]) == [*prompt(sim.asked[1]), "Done.", "Thanks."]


def test_an_abandoned_approval_runs_nothing_and_forgets_nothing(sim, served):
    server = served(shop(sim, done := [], interrupt_mode="per_call"))
    sim.say(refunds(10, 60), "As you wish.")
    assert texts(ask(server, "Never mind.", ask(server))) == ["As you wish."]
    *_, ran, not_run, last = prompt(sim.asked[1])
    assert (done, ran, "not approved" in not_run, last) == ([10], "Refunded 10", True, "Never mind.")


def test_an_approved_tool_is_remembered_when_the_model_then_fails(sim, served):
    server = served(shop(sim, done := []))
    id = server.post("/conversations").json()["id"]
    sim.say(refunds(60), GatewayError("Down.", status=500), "It was made.")
    request = ask(server, conversation=id)["output"][-1]
    approval = {"type": "mcp_approval_response", "approval_request_id": request["id"], "approve": True}
    assert ask(server, [approval], conversation=id)["error"]
    assert texts(ask(server, "Well?", conversation=id)) == ["It was made."]
    assert (done, prompt(sim.asked[2])) == ([60], ["hi", "Refunding.", "refund()", "Refunded 60", "Well?"])


def test_approvals_are_answered_one_by_one_over_chat_with_no_state(sim, served):
    server, messages = served(shop(sim, done := [])), [{"role": "user", "content": "hi"}]
    messages += [{"role": "assistant", "content": "Hello."}, {"role": "user", "content": "Refund."}]
    sim.say(refunds(60, 70), "Done.")
    for still_open in (2, 1, 0):
        said = server.post("/chat/completions", model="a", messages=messages).json()["choices"][0]["message"]
        calls = said.get("tool_calls", [])
        assert (len(calls), bool(done)) == (still_open, not still_open)
        messages += [said, *({"role": "tool", "tool_call_id": c["id"], "content": "true"} for c in calls[:1])]
    assert (said["content"], sorted(done)) == ("Done.", [60, 70])


def test_a_tool_is_remembered_when_the_client_leaves(sim, served):
    server = served(shop(sim, done := []))
    id = server.post("/conversations").json()["id"]
    sim.say(refunds(10), ["It is", Delay(600_000)], "It was made.")
    body = {"model": "a", "input": "hi", "conversation": id, "stream": True}
    with server.http.stream("POST", "/responses", json=body) as stream:
        next(line for line in stream.iter_lines() if '"delta":" is"' in line)
    eventually(lambda: not server.app.runtime.runs)
    assert (texts(ask(server, "Well?", conversation=id)), done) == (["It was made."], [10])
    assert prompt(sim.asked[2]) == ["hi", "Refunding.", "refund()", "Refunded 10", "It is", "Well?"]


@pytest.mark.parametrize("how", ["thread_id", "generate", "twice"])
def test_a_graph_pauses_inside_an_agent_of_your_own(how, app, sim, served):
    graph = app.agent("inner")(shop(sim, done := []))
    options = {"config": {"configurable": {"thread_id": "mine"}}} if how == "thread_id" else {}

    async def agent(ctx):
        for _ in range(1 + (how == "twice")):
            async for part in ctx.generate("inner") if how == "generate" else relay(graph, ctx, **options):
                yield part

    server = served(agent)
    sim.say(*["First."] * (how == "twice"), refunds(60), "Done.")
    paused = ask(server)
    assert (texts(paused)[-1], texts(approve(server, paused, True)), done) == ("Refunding.", ["Done."], [60])


def test_a_decision_that_is_no_yes_or_no_is_a_question(sim, served):
    def phone(number: str) -> str:
        """Phone."""

    review = HumanInTheLoopMiddleware({"phone": {"allowed_decisions": ["respond"]}})
    server = served(create_agent(chat_model(sim), [phone], middleware=[review]))
    sim.say(ToolCall("phone", {"number": "1"}), "Done.")
    (name,) = questions(paused := ask(server))
    assert answer(server, paused, **{name: '{"type": "approve"}'}).status_code == 400
    assert texts(answer(server, paused, **{name: '{"type": "respond", "message": "Busy."}'}).json()) == [
        "Done."
    ]
    assert prompt(sim.asked[1])[-1] == "Busy."


def test_a_tool_in_a_node_that_fails_is_not_forgotten(served):
    paid = threading.Event()

    async def pay() -> str:
        """Pay."""
        paid.set()
        return "Paid."

    async def ship() -> str:
        """Ship."""
        await asyncio.sleep(0.2)
        raise KeyError

    def plan(state):
        calls = [{"name": name, "args": {}, "id": name} for name in ("pay", "ship")]
        return {"messages": [AIMessage("", tool_calls=calls)]}

    assert chat(served(chain(plan, ToolNode([pay, ship]))), "hi").status_code == 424


def test_interrupts_are_questions_also_in_parallel_and_in_subgraphs(replicas):
    calls = Counter()

    def two(state):
        name, age = interrupt("Name?"), interrupt({"ask": "age"}, response_schema=int)
        return {"messages": [("ai", f"{name} is {age}.")]}

    def one(state):
        return {"messages": [("ai", f"From {interrupt('City?')}.")]}

    def greet(state):
        calls["greet"] += 1
        return {"messages": [("ai", "Hello.")]}

    def build():
        graph = StateGraph(MessagesState).add_node(greet).add_node(two).add_node("sub", chain(one))
        return graph.add_edge(START, "greet").add_edge("greet", "two").add_edge("greet", "sub").compile()

    def by_question(response):
        return {json.loads(call["arguments"])["question"]: name for name, call in questions(response).items()}

    cluster = replicas(build)
    with cluster.one() as server:
        first = ask(server)
        names = by_question(first)
        second = answer(server, first, **{names["Name?"]: "Ann", names["City?"]: "Oslo"}).json()
    with cluster.one() as server:
        age = by_question(second)['{"ask":"age"}']
        assert answer(server, second, **{age: "old"}).status_code == 400
        third = answer(server, second, **{age: "30"}).json()
    assert [texts(each) for each in (first, second, third)] == [["Hello."], ["From Oslo."], ["Ann is 30."]]
    assert calls == {"greet": 1}


def test_a_draft_that_a_person_edits_is_sent_again(served):
    def review(state):
        return {"messages": [AIMessage(interrupt("Edit?"), id=state["messages"][-1].id)]}

    server = served(chain(("draft", lambda _: {"messages": [("ai", "Draft.")]}), review))
    first = ask(server)
    second = answer(server, first, **dict.fromkeys(questions(first), "Better.")).json()
    assert (texts(first), texts(second)) == (["Draft."], ["Better."])


@pytest.mark.parametrize("go_on", [True, False])
def test_a_breakpoint_asks_whether_to_go_on(go_on, served):
    server = served(echo_graph(seen := [], interrupt_before=["reply"]))
    first = ask(server)
    second = answer(server, first, **dict.fromkeys(questions(first), json.dumps(go_on))).json()
    assert (texts(second), len(seen)) == (["Turn 1."] * go_on, go_on)


def test_a_node_can_use_the_contexts_steps_and_questions(served):
    done = []

    async def confirm(state, runtime):
        await runtime.context.step("note", done.append, "step")
        return {"messages": [("ai", await runtime.context.ask("colour", "Which colour?"))]}

    server = served(chain(("first", lambda _: done.append("node")), confirm, context=Context))
    assert (texts(answer(server, ask(server), colour="Red").json()), done) == (["Red"], ["node", "step"])


def test_after_a_handover_only_the_call_in_flight_runs_again(sim, replicas, store_url):
    started = Counter()

    async def buy(item: str) -> str:
        """Buy."""
        started[item] += 1
        if started[item] == 1 and item == "slow":
            await asyncio.sleep(600)
        return f"Bought {item}"

    def buying(*items):
        return [f"Buying {items[0]}.", *(ToolCall("buy", {"item": item}) for item in items), Usage(10, 1)]

    sim.say(buying("first"), buying("quick", "slow"), ["Done.", Usage(10, 1)])
    cluster = replicas(lambda: create_agent(chat_model(sim), [buy]), store_url)
    with cluster.one() as server:
        response = ask(server, background=True)
        eventually(lambda: len(runs(server.http.get(f"/responses/{response['id']}").json())) == 2)
    with cluster.one() as server:
        response = finished(server, response)
    assert (started, len(sim.asked)) == ({"first": 1, "quick": 1, "slow": 2}, 3)
    assert texts(response) == ["Buying first.", "Buying quick.", "Done."]
    assert [output for _, output in runs(response)] == ["Bought first", "Bought quick", "Bought slow"]
    assert response["usage"]["total_tokens"] == 33


def test_a_live_subgraphs_text_keeps_its_place_across_a_handover(sim, replicas):
    started = []

    async def wait() -> str:
        """Wait."""
        started.append(True)
        await asyncio.sleep(600 * (len(started) == 1))
        return "Waited."

    sim.say(["Waiting.", ToolCall("wait")], "Done.")
    cluster = replicas(lambda: chain(("inner", create_agent(chat_model(sim), [wait]))), live=["inner/model"])
    with cluster.one() as server:
        response = ask(server, background=True)
        eventually(lambda: started and server.http.get(f"/responses/{response['id']}").json()["output"])
    with cluster.one() as server:
        assert texts(finished(server, response)) == ["Waiting.", "Done."]


def test_a_cancelled_caller_leaves_no_gap_in_the_journal(served):
    async def agent(ctx):
        journal, save, saved = GraphJournal(ctx, "g"), ctx.save, []

        async def slowly(name, entries, usage):
            await asyncio.sleep(0.05)
            await save(name, entries, usage)
            saved.extend(value for _, value in entries)

        ctx.save = slowly
        journal.add("note", "a")
        with suppress(TimeoutError):
            await asyncio.wait_for(journal.save(), 0.01)
        journal.add("note", "b")
        await journal.save()
        return "".join(saved)

    assert texts(ask(served(agent))) == ["ab"]


def test_state_that_cannot_be_saved_fails_with_its_type(served):
    class State(MessagesState):
        held: Any

    graph = chain(("hold", lambda _: {"held": threading.Lock()}), state=State, checkpointer=InMemorySaver())
    assert "it holds a lock" in ask(served(graph))["error"]["message"]


class Size(enum.StrEnum):
    LARGE = "large"


@dataclasses.dataclass(frozen=True, slots=True)
class Price:
    amount: decimal.Decimal


class Point(NamedTuple):
    x: int


class Order(pydantic.BaseModel):
    prices: list[Price]
    size: Size


LEAVES = [
    *(None, True, 1, 2**70, 1.5, float("inf"), "é\0", b"\xff", Size.LARGE, Point(1), uuid.UUID(int=1)),
    *(datetime.datetime(2027, 1, 1, tzinfo=datetime.UTC), datetime.date(2027, 1, 1), {1, 2}, Counter("aab")),
    Order(prices=[Price(decimal.Decimal("1.10"))], size=Size.LARGE),
    AIMessage("", tool_calls=[{"name": "f", "args": {"$": "object"}, "id": "1"}]),
    ToolMessage("x", tool_call_id="1", artifact=(1,), status="error"),
]
CONTAINERS = [
    list,
    tuple,
    deque,
    Overwrite,
    lambda v: dict(enumerate(v)),
    lambda v: {"$": v},
    lambda v: Send("n", v),
]


def test_values_come_back_from_json_as_they_were():
    def make(depth):
        if depth == 0 or rng.random() < 0.3:
            return rng.choice(LEAVES)
        return rng.choice(CONTAINERS)([make(depth - 1) for _ in range(rng.randrange(4))])

    rng = random.Random(1)
    for value in [*LEAVES, *(make(4) for _ in range(200))]:
        check_json(data := values.encode(value, unsaved := []), "it")
        back = values.decode(json.loads(json.dumps(data)))
        assert (back, repr(back), unsaved) == (value, repr(value), [])


@pytest.mark.parametrize("name", ["this:Anything", "subprocess:Popen"])
def test_a_stored_value_imports_and_calls_nothing(name):
    assert values.decode({"$": "object", "class": name, "value": {"args": "x"}}) == {"args": "x"}
    assert "this" not in sys.modules


STEPS = """
import asyncio, os
from langgraph.graph import START, MessagesState, StateGraph
from gateway import Gateway

def node(name):
    async def run(state):
        print("Ran", name, flush=True)
        if name == os.environ["DIE_IN"]:
            os.kill(os.getpid(), 9)
        return {"messages": [("ai", name)]}
    return name, run

inner = StateGraph(MessagesState).add_sequence([node("b"), node("c")]).add_edge(START, "b").compile()
graph = StateGraph(MessagesState).add_sequence([node("a"), ("inner", inner), node("d")]).add_edge(START, "a")
app = Gateway()
app.agent("a", resumable=True)(graph.compile())
"""


@pytest.mark.slow
def test_a_node_starts_only_once_the_one_before_is_saved(spawn, tmp_path):
    (tmp_path / "steps.py").write_text(STEPS)
    flags = "steps.py", "--store", f"sqlite:///{tmp_path}/store.db", "--lease", 1
    first = spawn(*flags, env={"DIE_IN": "c"})
    response = ask(first, background=True)
    eventually(lambda: "Ran c" in first.log)
    second = spawn(*flags, env={"DIE_IN": ""})
    assert texts(finished(second, response)) == ["a", "b", "c", "d"]
    assert [line[4:] for line in second.log.splitlines() if line.startswith("Ran ")] == ["c", "d"]
