"""A support agent with a cart, and a refund that a supervisor approves, written for LangGraph.

pip install langchain langchain-openai
gateway serve examples/support/langgraph_agent.py

The model is the one at OPENAI_BASE_URL. Ask with a `conversation`, so that the cart lasts between turns.
A refund over 50 ends the response with an `mcp_approval_request`, which the supervisor's screen answers.
"""

import operator
import os
from typing import Annotated

from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, InterruptOnConfig, ToolCallRequest
from langchain.messages import ToolMessage
from langchain.tools import ToolRuntime
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from gateway import Gateway

PRICES = {"tea": 4, "cup": 12, "kettle": 80}


class ShopState(AgentState):
    cart: Annotated[list[str], operator.add]


def add_to_cart(product: str, runtime: ToolRuntime) -> Command[None] | str:
    """Put a product in the cart. Returns the cart."""
    if product not in PRICES:
        return f"We sell only {', '.join(PRICES)}."
    result = ToolMessage(", ".join([*runtime.state["cart"], product]), tool_call_id=runtime.tool_call_id)
    return Command(update={"cart": [product], "messages": [result]})


def refund(order: str, amount: int, runtime: ToolRuntime) -> str:
    """Pay an amount of an order back."""
    # Give the key to your payment service: it is the same if a crash makes this call run again.
    key = runtime.execution_info and runtime.execution_info.task_id
    print(f"Refunding {amount} of order {order}, with the key {key}", flush=True)
    return f"Refunded {amount}."


def needs_approval(request: ToolCallRequest) -> bool:
    amount = request.tool_call["args"].get("amount")  # as the model wrote it
    return not isinstance(amount, int) or amount > 50


review: InterruptOnConfig = {"allowed_decisions": ["approve", "reject"], "when": needs_approval}
graph = create_agent(
    ChatOpenAI(model=os.environ.get("OPENAI_MODEL", "gpt-6.1-terra"), stream_usage=True),
    [add_to_cart, refund],
    system_prompt="You work in a tea shop.",
    state_schema=ShopState,
    middleware=[HumanInTheLoopMiddleware({"refund": review})],
    checkpointer=InMemorySaver(),  # the gateway puts its own store in this one's place
)

app = Gateway()
app.agent("support", resumable=True)(graph)
