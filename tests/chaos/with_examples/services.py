"""The examples' model and a webhook receiver, in one process that is never harmed."""

import asyncio
import re

from openai import OpenAI
from starlette.responses import Response

from gateway import Gateway, Message, ToolCall, ToolResult
from gateway.core.backend import Abilities, Backend
from tests.chaos.refunds import note
from tests.chaos.with_examples import WEBHOOK_SECRET

THINKING_SECONDS = 0.2  # so that kills also come between a tool's end and the turn's end


class Clerk(Backend):
    """A model whose answer depends only on the conversation that it is sent."""

    abilities, count = Abilities("simulator", frozenset({"tools"})), None

    async def generate(self, turn, ctx):
        asked = [item.text for item in turn.input if isinstance(item, Message) and item.role == "user"][-1]
        result = turn.input[-1].text if isinstance(turn.input[-1], ToolResult) else None
        match asked.split():
            case ["add", product] if result is None:
                answer = ToolCall("add_to_cart", {"product": product})
            case ["add", _]:
                answer = " ".join(re.findall(r"\w+", result))  # each example spells its cart differently
            case ["refund", amount, order] if result is None:
                answer = ToolCall("refund", {"order": order, "amount": int(amount)})
            case ["refund", amount, order] if f"Refunded {amount}." in result:
                note(order, "refund", "finished")
                answer = f"refunded {order}"
            case ["refund", _, order]:
                answer = f"declined {order}"
            case _:
                answer = " ".join(sorted(asked.splitlines()))
        await asyncio.sleep(THINKING_SECONDS)
        yield answer


app = Gateway()
app.add_backend("clerk", Clerk())
webhooks = OpenAI(api_key="unused", webhook_secret=WEBHOOK_SECRET).webhooks


@app.route("/webhook", methods=["POST"])
async def receive_webhook(request):
    event = webhooks.unwrap(await request.body(), request.headers)
    note(event.data.id, event.type, "announced")
    return Response()
