"""Connections to an upstream, and a reader that lags behind it."""

import asyncio
from contextlib import aclosing
from pathlib import Path
from types import SimpleNamespace

import pytest

from gateway.backends.upstream import make_upstream
from gateway.core.errors import GatewayError
from gateway.core.items import user_message
from gateway.core.observer import AnswerInfo
from gateway.core.turn import Turn
from tests.backends.upstream.scripted import DONE, DROP, HANG, chunk, stream
from tests.support import eventually

TIMEOUT = 0.15


async def read_slowly(server):
    backend = make_upstream("m", server.url, idle_timeout=TIMEOUT, retries=0)
    turn = Turn(model="m", stream=True, input=[user_message("hi")])
    ctx = SimpleNamespace(headers={}, answer_info=AnswerInfo(), add_usage=lambda usage: None)
    text = ""
    try:
        async with aclosing(backend.generate(turn, ctx)) as events:
            async for event in events:
                if isinstance(event, str):
                    text += event
                    if event == "b":  # by now the idle timeout is running
                        await asyncio.sleep(3 * TIMEOUT)
    finally:
        await backend.close()
    return text


OPENING = (chunk(content="a"), 0.02, chunk(content="b"), 0.02)


async def test_a_slow_client_is_not_taken_for_a_silent_server(scripted):
    assert await read_slowly(scripted(stream(*OPENING, chunk(content="c"), chunk("stop"), DONE))) == "abc"


async def test_a_silent_server_is_still_caught_after_a_slow_client(scripted):
    with pytest.raises(GatewayError, match="silent"):
        await asyncio.wait_for(read_slowly(scripted(stream(*OPENING, HANG))), 5)


async def test_what_came_before_the_connection_broke_is_read(scripted):
    assert await read_slowly(scripted(stream(*OPENING, chunk(content="c"), chunk("stop"), DROP))) == "abc"


@pytest.mark.skipif(not Path("/proc/net/tcp").exists(), reason="reads Linux's table of sockets")
def test_a_quiet_connection_is_probed_within_a_minute(app, serve, scripted):
    upstream = scripted()
    app.upstream("m", upstream.url)
    assert serve(app).post("/responses", model="m", input="hi").status_code == 200

    def hundredths_until_probe():
        rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
        timers = [row[5].split(":") for row in rows if row[2].endswith(f":{upstream.port:04X}")]
        return [int(left, 16) for kind, left in timers if kind == "02"]

    assert eventually(hundredths_until_probe)[0] < 6000
