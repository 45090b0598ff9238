import json
from contextlib import contextmanager

from gateway import Gateway
from gateway.testing import running
from tests.support import Server


class Replicas:
    """Gateways on one store with the same agents. Leaving `one()` hands its runs over, as a deploy does."""

    def __init__(self, store, declare, **settings):
        self.store, self.declare, self.settings = store, declare, settings

    def app(self):
        app = Gateway(**{"store": self.store, "drain": 0} | self.settings)
        self.declare(app)
        return app

    @contextmanager
    def one(self):
        app = self.app()
        with running(app) as url, (server := Server(url)).http:
            server.app = app
            yield server


def text_of(response):
    return "".join(part["text"] for item in response["output"] for part in item.get("content") or ())


def questions(response):
    """Each open question's call, by its name."""
    calls = [item for item in response["output"] if item.get("name") == "request_input"]
    return {json.loads(call["arguments"])["name"]: call for call in calls}


def answer(server, response, headers=None, body=None, **answers):
    items = [
        {"type": "function_call_output", "call_id": questions(response)[name]["call_id"], "output": value}
        for name, value in answers.items()
    ]
    link = (
        {"conversation": c["id"]}
        if (c := response.get("conversation"))
        else {"previous_response_id": response["id"]}
    )
    return server.post("/responses", headers, model=response["model"], input=items, **link | (body or {}))


def rows(server, sql):
    import asyncio

    work = server.app.runtime.store.database.rows(sql)
    return [tuple(row) for row in asyncio.run_coroutine_threadsafe(work, server.app.loop).result(10)]
