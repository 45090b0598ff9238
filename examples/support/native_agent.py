"""A support agent with a cart, and a refund that a supervisor approves. It needs no framework.

gateway serve examples/support/native_agent.py

The model is the one at OPENAI_BASE_URL. Ask with a `conversation`, so that the cart lasts between turns.
A refund over 50 ends the response with an `mcp_approval_request`, which the supervisor's screen answers.
"""

import os

from gateway import Context, Events, Gateway, GatewayError, tool

app = Gateway()
app.upstream(
    "model",
    os.environ.get("OPENAI_BASE_URL", "https://api.openai.com/v1"),
    model=os.environ.get("OPENAI_MODEL", "gpt-6.1-terra"),
    api_key_env="OPENAI_API_KEY",
    private=True,
)

PRICES = {"tea": 4, "cup": 12, "kettle": 80}


def add_to_cart(ctx: Context, product: str) -> list[str]:
    """Put a product in the cart. Returns the cart."""
    if product not in PRICES:
        raise GatewayError(f"We sell only {', '.join(PRICES)}.")
    cart: list[str] = ctx.conversation.state.setdefault("cart", [])
    cart.append(product)
    return cart


@tool(approval=lambda amount, **_: amount > 50)
async def refund(ctx: Context, order: str, amount: int) -> str:
    """Pay an amount of an order back."""
    # Give the key to your payment service: it is the same if a crash makes this call run again.
    print(f"Refunding {amount} of order {order}, with the key {ctx.step_key('refund')}", flush=True)
    return f"Refunded {amount}."


@app.agent("support", resumable=True, honours=["temperature"])
async def support(ctx: Context) -> Events:
    instructions = f"You work in a tea shop. The cart holds {ctx.conversation.state.get('cart', [])}."
    async for part in ctx.generate(
        "model",
        instructions=instructions,
        tools=[add_to_cart, refund],
        max_tool_calls=8,
        temperature=ctx.request.temperature,
    ):
        yield part
