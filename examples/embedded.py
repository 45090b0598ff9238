"""A gateway inside a FastAPI app. Clients use the base URL http://127.0.0.1:8000/ai/v1.

pip install fastapi uvicorn
uvicorn examples.embedded:api
"""

from fastapi import FastAPI

from gateway import Context, Gateway

ORDERS = {"1001": "shipped", "1002": "packing"}

gateway = Gateway()


@gateway.agent("support")
async def support(ctx: Context) -> str:
    question = await ctx.input_text()
    found = [f"Order {number} is {state}." for number, state in ORDERS.items() if number in question]
    return " ".join(found) or "Which order do you mean?"


api = FastAPI(lifespan=gateway.lifespan)
api.mount("/ai", gateway)


@api.get("/orders/{number}")
async def order(number: str) -> dict[str, str | None]:
    return {"state": ORDERS.get(number)}
