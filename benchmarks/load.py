"""A small HTTP client: cheap enough to keep a server's core full from one core of its own."""

import asyncio
import json
import random
import statistics
import time
from dataclasses import dataclass, field

import httptools

CONNECTIONS = 25
ROUNDS = 3
KEY = "sk-bench"


def post(path, body, key=KEY):
    data = json.dumps(body).encode()
    head = f"POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(data)}\r\n"
    return f"{head}content-type: application/json\r\nauthorization: Bearer {key}\r\n\r\n".encode() + data


def get(path):
    return f"GET {path} HTTP/1.1\r\nhost: localhost\r\n\r\n".encode()


@dataclass
class Answer:
    status: int
    chunks: list
    first: float  # seconds to the body's first byte
    last: float

    @property
    def body(self):
        return b"".join(self.chunks)


class Connection(asyncio.Protocol):
    @classmethod
    async def open(cls, port):
        return (await asyncio.get_running_loop().create_connection(cls, "127.0.0.1", port))[1]

    def connection_made(self, transport):
        self.transport, self.parser = transport, httptools.HttpResponseParser(self)
        self.answer, self.reusable = None, True

    def ask(self, request, on_body=None):
        self.chunks, self.sent, self.first, self.on_chunk = [], time.perf_counter(), None, on_body
        self.answer = asyncio.get_running_loop().create_future()
        self.transport.write(request)
        return self.answer

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_body(self, body):
        self.first = self.first or time.perf_counter()
        self.chunks.append(body)
        if self.on_chunk:
            self.on_chunk(body)

    def on_message_complete(self):
        now, self.reusable = time.perf_counter(), self.parser.should_keep_alive()
        if not self.answer.done():
            first = (self.first or now) - self.sent
            self.answer.set_result(Answer(self.parser.get_status_code(), self.chunks, first, now - self.sent))

    def connection_lost(self, error):
        self.reusable = False
        if self.answer and not self.answer.done():
            self.answer.set_exception(ConnectionError("the server closed the connection"))

    def close(self):
        if self.answer:
            self.answer.cancel()
        self.transport.abort()


async def ask(port, request):
    connection = await Connection.open(port)
    try:
        return await connection.ask(request)
    finally:
        connection.close()


@dataclass
class Load:
    firsts: list = field(default_factory=list)
    lasts: list = field(default_factory=list)
    seconds: float = 0
    cpu_seconds: float = 0  # with PostgreSQL's, if the server names one
    postgres_seconds: float = 0

    @property
    def cpu_ms(self):
        return 1000 * self.cpu_seconds / len(self.lasts)

    @property
    def postgres_ms(self):
        return 1000 * self.postgres_seconds / len(self.lasts)

    @property
    def rate(self):
        return len(self.lasts) / self.seconds


async def load(server, request, seconds, size=0, connections=CONNECTIONS):
    """Each connection asks again as soon as it is answered. Every answer must be a 200 of about `size`.

    The request is bytes, or a function that makes them from the connection's number.
    """
    result = Load()

    async def work(number):
        connection = await Connection.open(server.port)
        while time.perf_counter() < started + seconds:
            answer = await connection.ask(request(number) if callable(request) else request)
            assert answer.status == 200 and sum(map(len, answer.chunks)) > size * 0.9, answer.body[-500:]
            result.firsts.append(answer.first)
            result.lasts.append(answer.last)
            if not connection.reusable:
                connection = await Connection.open(server.port)
        connection.close()

    started, cpu, postgres = time.perf_counter(), server.cpu_seconds(), server.postgres_seconds()
    await asyncio.gather(*(work(number) for number in range(connections)))
    result.seconds, result.cpu_seconds = time.perf_counter() - started, server.cpu_seconds() - cpu
    result.postgres_seconds = server.postgres_seconds() - postgres
    return result


async def measure_in_turns(targets, seconds, connections=CONNECTIONS):
    """Each (server, request, size)'s middle round by CPU. They take turns, so a slow spell hits them all."""
    rounds = {server.name: [] for server, *_ in targets}
    for number in range(1 + ROUNDS):
        for server, request, size in random.Random(number).sample(targets, len(targets)):
            rounds[server.name].append(await load(server, request, seconds / ROUNDS, size, connections))
    # The first round was a warm-up.
    return {
        name: sorted(loads[1:], key=lambda each: each.cpu_ms)[ROUNDS // 2] for name, loads in rounds.items()
    }


async def measure(server, request, seconds, size=0, connections=CONNECTIONS):
    return (await measure_in_turns([(server, request, size)], seconds, connections))[server.name]


def percentile_ms(seconds, percent):
    return 1000 * statistics.quantiles(seconds, n=100, method="inclusive")[percent - 1]
