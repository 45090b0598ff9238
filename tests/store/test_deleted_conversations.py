"""A turn that ends after its conversation was deleted leaves nothing under that conversation's id."""

import asyncio
import threading

import pytest

from gateway import Gateway
from tests.support import iter_events


@pytest.mark.parametrize("is_made_anew_meanwhile", [False, True])
def test_chat_that_is_deleted_during_a_turn_starts_empty(serve, store_url, is_made_anew_meanwhile):
    app, may_end = Gateway(store=store_url, drain=0), threading.Event()

    @app.agent("notes")
    async def notes(ctx):
        said = ctx.conversation.state.setdefault("said", [])
        said.append(await ctx.input_text())
        yield f"{said} after {len(await ctx.history())} items"
        if said[-1] == "secret":
            await asyncio.to_thread(may_end.wait, 30)
            await ctx.ask("sure", "Are you sure?")

    def body(text):
        message = {"id": text, "role": "user", "parts": [{"type": "text", "text": text}]}
        return {"id": "chat", "messages": [message]}

    def answer(text):
        events = iter_events(server.post("/ai-sdk/notes", **body(text)))
        return "".join(event.get("delta", "") for event in events)

    server = serve(app)
    assert answer("first") == "['first'] after 0 items"
    with server.http.stream("POST", "/ai-sdk/notes", json=body("secret")) as response:
        events = iter_events(response)
        next(event for event in events if "delta" in event)
        assert server.http.delete("/conversations/chat").status_code == 200
        if is_made_anew_meanwhile:
            assert (
                server.post("/ai-sdk/notes", **body("early")).json()["error"]["code"] == "conversation_locked"
            )
        may_end.set()
        assert list(events)[-1]["type"] == "finish"
    assert answer("new") == "['new'] after 0 items"
