"""A support agent in pydantic-ai, with a cart, and a refund that a supervisor approves.

pip install "pydantic-ai-slim[openai]"
gateway serve examples/support/pydantic_ai_agent.py

The model is the one at OPENAI_BASE_URL. Ask with a `conversation`, so that the cart lasts between turns.
A refund over 50 ends the response with an `mcp_approval_request`, which the supervisor's screen answers.
"""

import os

from pydantic_ai import Agent, ApprovalRequired, ModelRetry, RunContext

from gateway import Context, Gateway

PRICES = {"tea": 4, "cup": 12, "kettle": 80}

agent = Agent(f"openai:{os.environ.get('OPENAI_MODEL', 'gpt-6.1-terra')}", deps_type=Context)


@agent.instructions
def instructions(run: RunContext[Context]) -> str:
    return f"You work in a tea shop. The cart holds {run.deps.conversation.state.get('cart', [])}."


@agent.tool
async def add_to_cart(run: RunContext[Context], product: str) -> list[str]:
    """Put a product in the cart. Returns the cart."""
    if product not in PRICES:
        raise ModelRetry(f"We sell only {', '.join(PRICES)}.")
    cart: list[str] = run.deps.conversation.state.setdefault("cart", [])
    cart.append(product)
    return list(cart)


@agent.tool
async def refund(run: RunContext[Context], order: str, amount: int) -> str:
    """Pay an amount of an order back."""
    if amount > 50 and not run.tool_call_approved:
        raise ApprovalRequired
    # Give the key to your payment service: it is the same if a crash makes this call run again.
    print(f"Refunding {amount} of order {order}, with the key {run.deps.step_key('refund')}", flush=True)
    return f"Refunded {amount}."


app = Gateway()
app.agent("support", resumable=True)(agent)
