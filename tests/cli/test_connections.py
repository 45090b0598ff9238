import asyncio
import json
import os
import shutil
import socket
import subprocess
import sys
import time

import h2.connection
import h2.events
import httpx
import pytest
from starlette.responses import Response

from tests.agents import make_app, said
from tests.support import SERVERS, eventually, iter_events

UNCHANGED = """
import httpx, sys
import hypercorn.asyncio.run, hypercorn.asyncio.lifespan

def contents():
    found = {}
    for name, module in list(sys.modules.items()):
        for key, value in vars(module).items() if name.startswith("hypercorn") else ():
            found[name, key] = value
            if isinstance(value, type) and value.__module__ == name:
                found |= {(name, key, member): each for member, each in vars(value).items()}
    return found

before = contents()
from gateway import Gateway
from gateway.testing import running
with running(Gateway(store="memory")) as url, httpx.Client(http1=False, http2=True, trust_env=False) as http:
    assert http.get(url + "/health").http_version == "HTTP/2"
after = contents()
changed = [key for key in before if after[key] is not before[key]]
added = [key for key in after if len(key) == 3 and key[:2] in before and key not in before]
assert len(before) > 100 and not changed + added, changed + added
"""


@pytest.mark.parametrize("kind", SERVERS)
def test_a_connection_that_its_client_closes_is_released(spawn, kind):
    server = spawn("--server", kind, "--store", "memory")

    def files():
        return len(os.listdir(f"/proc/{server.process.pid}/fd"))

    before = files()
    for _ in range(20):
        httpx.get(f"{server.url}/health", verify=False, trust_env=False)
    eventually(lambda: files() < before + 5, 3)


async def test_large_answers_share_an_http2_connection(app, serve):
    @app.agent("letters")
    async def letters(ctx):
        for _ in range(40):
            yield await ctx.input_text() * 20_000
            await asyncio.sleep(0)

    async with httpx.AsyncClient(base_url=serve(app).url, http1=False, http2=True, trust_env=False) as http:
        bodies = [{"model": "letters", "input": letter, "stream": True} for letter in "abcdef"]
        answers = await asyncio.gather(*(http.post("/responses", json=body) for body in bodies))
    for body, answer in zip(bodies, answers, strict=True):
        assert answer.http_version == "HTTP/2"
        assert "".join(event.get("delta", "") for event in iter_events(answer)) == body["input"] * 800_000


class Http2:
    """One connection, on which a test decides when each frame is sent."""

    def __init__(self, connection):
        self.socket, self.events, self.h2 = connection, [], h2.connection.H2Connection()
        self.h2.initiate_connection()

    def post(self, stream, key, body=b"", length=None):
        headers = {":method": "POST", ":scheme": "http", ":authority": "localhost", ":path": "/responses"}
        headers |= {"x-api-key": key} | ({"content-length": str(length)} if length else {})
        self.h2.send_headers(stream, list(headers.items()))
        self.send(stream, body, end=length is None)

    def send(self, stream, data, end=False):
        self.h2.send_data(stream, data, end_stream=end)
        self.socket.sendall(self.h2.data_to_send())

    def wait(self, stream, kind):
        while not (found := [e for e in self.events if isinstance(e, kind) and e.stream_id == stream]):
            data = self.socket.recv(65536)
            assert data, "the connection was closed"
            self.events += self.h2.receive_data(data)
            self.socket.sendall(self.h2.data_to_send())
        return found

    def status(self, stream):
        return int(dict(self.wait(stream, h2.events.ResponseReceived)[0].headers)[b":status"])

    def body(self, stream):
        self.wait(stream, h2.events.StreamEnded)
        return b"".join(event.data for event in self.wait(stream, h2.events.DataReceived))


@pytest.mark.parametrize(
    ("key", "length", "status"), [("wrong", 9000, 401), ("wrong", 0, 401), ("k", 10**6, 413)]
)
def test_a_refusal_with_body_still_arriving_ends_only_its_http2_stream(
    serve, monkeypatch, key, length, status
):
    monkeypatch.setattr("gateway.http.exchange.DISCARD_SECONDS", 0.05)
    with serve(make_app(api_key="k", max_body_bytes=10_000)).connect() as connection:
        client, other = Http2(connection), b'{"model": "echo", "input": "x"}'
        client.post(1, "k", other[:9], len(other))
        client.post(3, key, b" " * 100, length)
        assert client.status(3) == status
        for _ in range(20):  # before, at and after the answer's end, in more frames than hypercorn queues
            for _ in range(20):
                client.h2.send_data(3, b" ")
            client.send(3, b" ")
            time.sleep(0.005)
        assert b"error" in client.body(3)
        client.send(3, b" " * 100)
        client.send(1, other[9:], end=True)
        assert said(json.loads(client.body(1))) == [[], "x"]


def test_an_http2_stream_that_is_left_unread_is_reset_alone(serve):
    app = make_app(send_timeout=0.2)

    @app.agent("flood")
    async def flood(ctx):
        while True:
            yield "x" * 10_000

    with serve(app).connect() as connection:
        client = Http2(connection)
        client.h2.increment_flow_control_window(2**24)  # of the connection, and not of a stream
        client.post(1, "k", b'{"model": "flood", "input": "x", "stream": true}')
        client.wait(1, h2.events.StreamReset)
        client.post(3, "k", b'{"model": "echo", "input": "x"}')
        assert said(json.loads(client.body(3))) == [[], "x"]


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
@pytest.mark.parametrize("kind", SERVERS)
def test_the_body_of_curl_http2_is_read(serve, kind):
    url = serve(make_app(server=kind)).url
    command = ["curl", "-qs", "--http2", "--json", '{"model": "echo", "input": "x"}', f"{url}/responses"]
    done = subprocess.run(command, env={"PATH": os.environ["PATH"]}, capture_output=True)
    assert said(json.loads(done.stdout)) == [[], "x"]


@pytest.mark.parametrize("kind", SERVERS)
@pytest.mark.parametrize("size", [1, 7, 60])
def test_a_body_after_an_offer_of_http2_is_read_however_the_request_is_split(serve, kind, size):
    app, body = make_app(server=kind), b"<\r\nUpgrade: h2c\r\n\r\n>"

    @app.invocation
    async def echo(request):
        return Response(await request.body())

    request = (
        b"POST /invocations HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade, HTTP2-Settings\r\n"
        b"Upgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
    )
    with serve(app).connect() as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for _ in range(2):
            for start in range(0, len(request), size):
                connection.sendall(request[start : start + size])
                time.sleep(0.001)
            heard = b""
            while not heard.endswith(body):
                data = connection.recv(65536)
                assert data, heard
                heard += data


def test_running_our_server_changes_nothing_in_hypercorn():
    subprocess.run([sys.executable, "-c", UNCHANGED], check=True)
