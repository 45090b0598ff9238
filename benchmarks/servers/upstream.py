"""A Chat upstream, and a trace collector, that cost next to nothing: they share the load's core."""

import asyncio
import json
import sys
import time
from functools import cache

import httptools
import msgspec
import uvloop

BASE = {"id": "chatcmpl-1", "created": 1, "model": "m"}
CHARS_PER_TOKEN = 4.5  # a believable count, since the gateway checks it against the prompt
TOKENS = [f"t{number} " for number in range(200)]


class Request(msgspec.Struct):
    stream: bool = False


def whole(value):
    body = json.dumps(value).encode()
    return b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b" % (
        len(body),
        body,
    )


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def event(delta=None, finish=None, **more):
    choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
    return chunk(
        b"data: %b\n\n"
        % json.dumps({**BASE, "object": "chat.completion.chunk", "choices": choices, **more}).encode()
    )


HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
HEAD += event({"role": "assistant", "content": ""})
DELTAS = [event({"content": token}) for token in TOKENS]
SMALL = event({"content": "hello there"})
STAMPED = event({"content": "@" + "0" * 16 + "@"}).replace(b"0" * 16, b"%016.6f")
BURST = b"".join(DELTAS)
CHOICE = {"index": 0, "message": {"role": "assistant", "content": "hello there"}, "finish_reason": "stop"}
MODELS = whole({"object": "list", "data": [{"id": "m", "object": "model"}]})


def usage(prompt_tokens):
    return {"prompt_tokens": prompt_tokens, "completion_tokens": 200, "total_tokens": prompt_tokens + 200}


@cache
def plain(prompt_tokens):
    return whole({**BASE, "object": "chat.completion", "choices": [CHOICE], "usage": usage(prompt_tokens)})


@cache
def tail(prompt_tokens):
    return event({}, "stop") + event(usage=usage(prompt_tokens)) + chunk(b"data: [DONE]\n\n") + chunk(b"")


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.parser, self.body = transport, httptools.HttpRequestParser(self), []

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_url(self, url):
        self.url = url

    def on_body(self, body):
        self.body.append(body)

    def on_message_complete(self):
        body, self.body = b"".join(self.body), []
        if not self.url.endswith(b"/chat/completions"):
            return self.transport.write(MODELS if self.url.endswith(b"/models") else whole({}))
        self.tokens = int(len(body) / CHARS_PER_TOKEN)
        if not msgspec.json.decode(body, type=Request).stream:
            self.transport.write(plain(self.tokens))
        elif b"stamped" in body:
            self.transport.write(HEAD)
            self.stamp(time.monotonic())
        elif b"paced" in body:
            self.transport.write(HEAD)
            self.pace(0)
        else:
            self.transport.write(HEAD + (BURST if b"burst" in body else SMALL) + tail(self.tokens))

    def stamp(self, due):
        """50 tokens a second until the client leaves. Each says when it was sent."""
        if not self.transport.is_closing():
            now = time.monotonic()
            self.transport.write(STAMPED % now)
            asyncio.get_running_loop().call_later(due + 0.02 - now, self.stamp, max(due + 0.02, now - 0.02))

    def pace(self, number):
        if number == len(DELTAS):
            self.transport.write(tail(self.tokens))
        elif not self.transport.is_closing():
            self.transport.write(DELTAS[number])
            asyncio.get_running_loop().call_later(0.002, self.pace, number + 1)


async def main():
    server = await asyncio.get_running_loop().create_server(
        Connection, "127.0.0.1", int(sys.argv[1]), backlog=4096
    )
    await server.serve_forever()


uvloop.run(main())
