"""A support agent in the OpenAI Agents SDK, with a cart, and a refund that a supervisor approves.

pip install ".[openai-agents]"
gateway serve examples/support/openai_agent.py

The model is the one at OPENAI_BASE_URL. Ask with a `conversation`, so that the cart lasts between turns.
A refund over 50 ends the response with an `mcp_approval_request`, which the supervisor's screen answers.
"""

import os
from typing import Any

from agents import Agent, RunContextWrapper, function_tool

from gateway import Context, Gateway

PRICES = {"tea": 4, "cup": 12, "kettle": 80}


def instructions(run: RunContextWrapper[Context], agent: Agent[Context]) -> str:
    return f"You work in a tea shop. The cart holds {run.context.conversation.state.get('cart', [])}."


@function_tool
async def add_to_cart(run: RunContextWrapper[Context], product: str) -> str:
    """Put a product in the cart. Returns the cart."""
    if product not in PRICES:
        return f"We sell only {', '.join(PRICES)}."
    cart: list[str] = run.context.conversation.state.setdefault("cart", [])
    cart.append(product)
    return ", ".join(cart)


async def is_large(run: RunContextWrapper[Context], arguments: dict[str, Any], call_id: str) -> bool:
    return bool(arguments["amount"] > 50)


@function_tool(needs_approval=is_large)
async def refund(run: RunContextWrapper[Context], order: str, amount: int) -> str:
    """Pay an amount of an order back."""
    # Give the key to your payment service: it is the same if a crash makes this call run again.
    print(f"Refunding {amount} of order {order}, with the key {run.context.step_key('refund')}", flush=True)
    return f"Refunded {amount}."


agent = Agent[Context](
    name="Support",
    model=os.environ.get("OPENAI_MODEL", "gpt-6.1-terra"),
    instructions=instructions,
    tools=[add_to_cart, refund],
)

app = Gateway()
app.agent("support", resumable=True)(agent)
