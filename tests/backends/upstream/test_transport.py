"""A reader that lags behind the upstream."""

import asyncio
from contextlib import aclosing
from types import SimpleNamespace

import pytest

from gateway.backends.upstream import make_upstream
from gateway.core.errors import GatewayError
from gateway.core.items import user_message
from gateway.core.turn import Turn
from tests.backends.upstream.scripted import DONE, DROP, HANG, chunk, stream

TIMEOUT = 0.15


async def read_slowly(server):
    backend = make_upstream("m", server.url, idle_timeout=TIMEOUT, retries=0)
    turn = Turn(model="m", stream=True, input=[user_message("hi")])
    text = ""
    try:
        async with aclosing(backend.generate(turn, SimpleNamespace(headers={}))) as events:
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
    """This needs a private method of aiohttp's."""
    assert await read_slowly(scripted(stream(*OPENING, chunk(content="c"), chunk("stop"), DROP))) == "abc"
