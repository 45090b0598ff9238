"""A model server that keeps its own bill, and the operator's commands."""

import asyncio
import json
from collections import Counter
from contextlib import redirect_stdout
from io import StringIO

from starlette.applications import Starlette
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

from gateway import Gateway
from gateway.cli import main
from tests.support import eventually

HI = [{"role": "user", "content": "hi"}]


def command(store, *words):
    """What `gateway WORDS --json` prints."""
    with redirect_stdout(StringIO()) as output:
        assert main([*map(str, words), "--store", store, "--json"]) == 0
    return json.loads(output.getvalue())


def new_key(store, tenant="acme", *flags):
    return command(store, "keys", "create", "--tenant", tenant, *flags)


def usage(store, requests, by="model"):
    """The ledger's rows, once it has this many requests."""

    def rows():
        found = command(store, "usage", "--by", by)
        return sum(row["requests"] for row in found) >= requests and found

    return eventually(rows)


def simulated(store, **settings):
    """Its model `m` costs a dollar for each output token."""
    app = Gateway(store=store, drain=0, fast=True, **settings)
    app.simulator("m", price={"input": 0, "output": 1e6})
    app.simulator("other")
    return app


def chat(server, model="m", text="hi", **fields):
    return server.post(
        "/chat/completions", model=model, messages=[{"role": "user", "content": text}], **fields
    )


class BillingServer:
    """Speaks Chat. A word is a token, and the last message says what to do.

    "refuse" gets 503 if `refuses` is set, "hang" stops after three words, and "break" cuts the stream there.
    It bills a request that it accepts, with the words that it has sent.
    """

    def __init__(self, refuses=False, answers=()):
        self.bill = Counter()
        self.refuses = refuses
        self.answers = list(answers)
        self.app = Starlette(routes=[Route("/v1/chat/completions", self._answer, methods=["POST"])])

    async def _answer(self, request):
        body = await request.json()
        texts = [_text(message) for message in body["messages"]]
        if self.refuses and "refuse" in texts[-1]:
            return JSONResponse({"error": {"message": "busy"}}, 503)
        words = [
            f"{word} " for word in (self.answers.pop(0) if self.answers else "one two ten six red").split()
        ]
        prompt, choices = len(" ".join(texts).split()), range(body.get("n") or 1)
        counts = {
            "prompt_tokens": prompt,
            "completion_tokens": len(words) * len(choices),
            "prompt_tokens_details": {"cached_tokens": texts[-1].count("cached")},
        }
        self.bill.update(requests=1, input_tokens=prompt, cached_tokens=texts[-1].count("cached"))
        if body.get("stream"):
            return StreamingResponse(
                self._stream(words, choices, counts, texts[-1]), media_type="text/event-stream"
            )
        self.bill.update(output_tokens=counts["completion_tokens"])
        message = {"role": "assistant", "content": "".join(words)}
        answers = [{"index": index, "message": message, "finish_reason": "stop"} for index in choices]
        return JSONResponse({"choices": answers, "usage": counts})

    async def _stream(self, words, choices, counts, asked):
        for number, word in enumerate(words):
            if number == 3 and "break" in asked:
                return
            if number == 3 and "hang" in asked:
                await asyncio.Event().wait()
            if "slow" in asked:
                await asyncio.sleep(0.05)
            self.bill.update(output_tokens=len(choices))
            yield _event(choices=[{"index": index, "delta": {"content": word}} for index in choices])
        yield _event(choices=[{"index": index, "delta": {}, "finish_reason": "stop"} for index in choices])
        yield _event(choices=[], usage=counts)
        yield "data: [DONE]\n\n"

    def agrees_with(self, rows):
        names = ("requests", "input_tokens", "cached_tokens", "output_tokens")
        assert {name: sum(row[name] for row in rows) for name in names} == {n: self.bill[n] for n in names}
        return True


def abandon(server, path, **body):
    """Leave a stream at its third word."""
    with server.http.stream("POST", path, json={**body, "stream": True}) as response:
        assert response.status_code == 200, response.read()
        assert any("ten " in line for line in response.iter_lines())


def _text(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else " ".join(part["text"] for part in content)


def _event(**fields):
    return f"data: {json.dumps(fields)}\n\n"
