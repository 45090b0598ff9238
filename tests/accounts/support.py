"""A model server that keeps its own bill, and the operator's commands."""

import asyncio
import json
import threading
from collections import Counter, defaultdict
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
    """Speaks Chat, and bills each request that it accepts, with the words that it has sent.

    A word is a token, and the last message says what to do. "refuse" gets 503 if `refuses` is set, and
    "overflow" is too long if it is not. After three words, "hang" waits for `go_on` and "cut" ends a stream.
    """

    def __init__(self, refuses=False, answers=()):
        self.bills = defaultdict(Counter)  # by the prompt's first word
        self.asked = None
        self.go_on = threading.Event()
        self.app = Starlette(routes=[Route("/v1/chat/completions", self._answer, methods=["POST"])])
        self._refuses = refuses
        self._answers = list(answers)

    @property
    def bill(self):
        return sum(list(self.bills.values()), Counter())

    def agrees_with(self, rows, first_word=None):
        bill = self.bills[first_word] if first_word else self.bill
        for name in ("requests", "input_tokens", "cached_tokens", "output_tokens"):
            assert sum(row[name] for row in rows) == bill[name], (name, rows, bill)
        return True

    async def _answer(self, request):
        body = self.asked = await request.json()
        prompt = " ".join(map(_text, body["messages"])).split()
        if self._refuses and "refuse" in prompt:
            return JSONResponse({"error": {"message": "busy"}}, 503)
        if not self._refuses and "overflow" in prompt:
            return JSONResponse({"error": {"message": "Too long.", "code": "context_length_exceeded"}}, 400)
        answer = self._answers.pop(0) if self._answers else "one two ten six red"
        words, choices = [f"{word} " for word in answer.split()], range(body.get("n") or 1)
        counts = {
            "prompt_tokens": len(prompt),
            "completion_tokens": len(words) * len(choices),
            "prompt_tokens_details": {"cached_tokens": prompt.count("cached")},
        }
        bill = self.bills[prompt[0]]
        bill.update(requests=1, input_tokens=len(prompt), cached_tokens=prompt.count("cached"))
        if body.get("stream"):
            events = self._stream(words, choices, counts, prompt)
            return StreamingResponse(events, media_type="text/event-stream")
        bill.update(output_tokens=counts["completion_tokens"])
        message = {"role": "assistant", "content": "".join(words)}
        answers = [{"index": index, "message": message, "finish_reason": "stop"} for index in choices]
        return JSONResponse({"choices": answers, "usage": counts})

    async def _stream(self, words, choices, counts, prompt):
        for number, word in enumerate(words):
            if number == 3 and "cut" in prompt:
                return
            while number == 3 and "hang" in prompt and not self.go_on.is_set():
                await asyncio.sleep(0.02)
            if "slow" in prompt:
                await asyncio.sleep(0.05)
            self.bills[prompt[0]].update(output_tokens=len(choices))
            yield _event(choices=[{"index": index, "delta": {"content": word}} for index in choices])
        yield _event(choices=[{"index": index, "delta": {}, "finish_reason": "stop"} for index in choices])
        yield _event(choices=[], usage=counts)
        yield "data: [DONE]\n\n"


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
