"""A model server on a real socket that sends exactly the bytes it is told to."""

import asyncio
import json
import threading
import time
from dataclasses import dataclass, field

DONE = b"data: [DONE]\n\n"
HANG = object()  # say nothing more, until the gateway hangs up
DROP = object()  # close the connection, with no proper end


@dataclass
class Reply:
    """Each step is bytes (one write), seconds to wait, an event to wait for, HANG or DROP."""

    steps: list
    status: int | None = 200  # None: not even the headers are sent
    headers: dict = field(default_factory=lambda: {"content-type": "text/event-stream"})


@dataclass
class Received:
    path: str
    headers: dict
    body: dict
    at: float
    closed_at: float | None = None


def frame(value):
    name = f"event: {value['type']}\n" if "type" in value else ""
    return f"{name}data: {json.dumps(value, ensure_ascii=False)}\n\n".encode()


def chunk(finish=None, choice=None, **delta):
    return frame({"choices": [{"index": 0, "delta": delta, "finish_reason": finish, **(choice or {})}]})


def call(arguments=None, name=None, **fields):
    function = {key: value for key, value in (("name", name), ("arguments", arguments)) if value is not None}
    return {**fields, "function": function}


def usage(prompt=5, completion=2, **more):
    return frame({"choices": [], "usage": {"prompt_tokens": prompt, "completion_tokens": completion, **more}})


def stream(*steps):
    return Reply(list(steps))


def saying(text="ok"):
    return stream(chunk(content=text), chunk("stop"), usage(), DONE)


def plain(value, status=200, **headers):
    headers = {name.replace("_", "-"): text for name, text in headers.items()}
    return Reply([json.dumps(value).encode()], status, {"content-type": "application/json", **headers})


def failing(status, message="no", **headers):
    return plain({"error": {"message": message}}, status, **headers)


def anthropic_stream(*blocks, stop="end_turn", **tokens):
    """Each block is its start, then its deltas."""
    start = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": []}
    events = [{"type": "message_start", "message": {**start, "usage": {"input_tokens": 5, **tokens}}}]
    for index, (block, *deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events.append({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 2}})
    return stream(*map(frame, [*events, {"type": "message_stop"}]))


def anthropic_saying(text="ok", **tokens):
    return anthropic_stream([{"type": "text", "text": ""}, {"type": "text_delta", "text": text}], **tokens)


def responses_saying(text="ok"):
    part = {"type": "output_text", "text": text, "annotations": []}
    item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]}
    where = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
    whole = {"status": "completed", "output": [item], "usage": {"input_tokens": 5, "output_tokens": 2}}
    events = [
        {"type": "response.created", "response": {"status": "in_progress", "output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": {**item, "content": []}},
        {"type": "response.content_part.added", **where, "part": {**part, "text": ""}},
        {"type": "response.output_text.delta", **where, "delta": text},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole},
    ]
    return stream(*map(frame, events))


class Scripted:
    """`will(*replies)` sets the next answers; the last is repeated. One may be a function of the request."""

    def __init__(self, port=0):
        self.requests = []
        self.connections = 0
        self._replies = [saying()]
        self._started = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._main(port)), daemon=True)
        self._thread.start()
        self._started.wait()

    def will(self, *replies):
        self._replies, self.requests = list(replies), []
        return self

    @property
    def sent(self):
        return self.requests[-1].body

    def gate(self):
        """A step that waits, and the function that lets it go on."""
        event = asyncio.Event()
        return event, lambda: self._loop.call_soon_threadsafe(event.set)

    def close(self):
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._stop.set)
            self._thread.join()

    async def _main(self, port):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._serve, "127.0.0.1", port, backlog=4096)
        self.port = server.sockets[0].getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/v1"
        self._started.set()
        await self._stop.wait()
        server.close()

    async def _serve(self, reader, writer):
        self.connections += 1
        received = None
        try:
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
                headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                received = Received(first.split()[1], headers, json.loads(body or "{}"), time.monotonic())
                self.requests.append(received)
                reply = self._replies.pop(0) if len(self._replies) > 1 else self._replies[0]
                await self._answer(reply(received) if callable(reply) else reply, reader, writer)
        except (EOFError, OSError, asyncio.CancelledError):
            if received:
                received.closed_at = time.monotonic()
        finally:
            writer.close()

    async def _answer(self, reply, reader, writer):
        if reply.status:
            headers = "".join(f"{name}: {value}\r\n" for name, value in reply.headers.items())
            writer.write(f"HTTP/1.1 {reply.status} X\r\ntransfer-encoding: chunked\r\n{headers}\r\n".encode())
        for step in reply.steps:
            if step is HANG or step is DROP:
                await (reader.read() if step is HANG else writer.drain())
                raise EOFError
            if isinstance(step, bytes):
                writer.write(b"%x\r\n%b\r\n" % (len(step), step))
                await writer.drain()
            else:
                await (step.wait() if isinstance(step, asyncio.Event) else asyncio.sleep(step))
        writer.write(b"0\r\n\r\n")
