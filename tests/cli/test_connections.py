import asyncio
import os

import httpx
import pytest

from tests.support import eventually, iter_events


@pytest.mark.parametrize("kind", ["hypercorn", "uvicorn"])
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
