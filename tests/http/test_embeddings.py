import asyncio
import struct
from base64 import b64decode

import pytest

from gateway import Gateway
from gateway.testing import running
from tests.support import Server, eventually
from tests.vendor import validate

PATH = "/v1/embeddings"


@pytest.fixture(scope="module")
def server():
    """`relayed` is the simulator again, as an upstream."""
    behind = Gateway(store="memory", drain=0)
    behind.simulator("*", fast=True)
    with running(behind) as upstream:
        app = Gateway(store="memory", drain=0)
        app.simulator("fake", fast=True)
        app.upstream("relayed", url=f"{upstream}/v1")

        @app.agent("agent")
        async def agent(ctx):
            return "hi"

        with running(app) as url:
            yield Server(url)


@pytest.mark.parametrize("model", ["fake", "relayed"])
def test_base64_holds_the_same_numbers(server, model):
    request = {"model": model, "input": ["one", "two"], "dimensions": 5}
    floats = server.post(PATH, **request).json()
    vectors = [row["embedding"] for row in floats["data"]]
    assert [len(vector) for vector in vectors] == [5, 5]
    assert vectors[0] != vectors[1]
    assert floats["usage"] == {"prompt_tokens": 2, "total_tokens": 2}
    packed = server.post(PATH, **request, encoding_format="base64").json()
    assert [list(struct.unpack("<5f", b64decode(row["embedding"]))) for row in packed["data"]] == vectors
    assert [row.embedding for row in server.openai.embeddings.create(**request).data] == vectors
    for answer in (floats, packed):
        validate("openai", "CreateEmbeddingResponse", answer)


@pytest.mark.parametrize("model", ["fake", "relayed"])
@pytest.mark.parametrize(("input", "count"), [("a", 1), ([1, 2, 3], 1), ([[1], [2, 3]], 2)])
def test_each_form_of_input(server, model, input, count):
    response = server.post(PATH, model=model, input=input, user="u")
    assert [row["index"] for row in response.json()["data"]] == list(range(count))
    assert response.headers["x-gateway-ignored"] == "user"


@pytest.mark.parametrize(
    ("fields", "status", "param"),
    [
        ({"input": ""}, 400, "input"),
        ({"input": ["a"] * 2049}, 400, "input"),
        ({"dimensions": 0}, 400, "dimensions"),
        ({"model": "agent"}, 400, "model"),
        ({"model": None}, 400, "model"),
        ({"model": "missing"}, 404, "model"),
    ],
)
def test_a_bad_request_names_its_field(server, fields, status, param):
    response = server.post(PATH, **{"model": "fake", "input": "a"} | fields)
    assert (response.status_code, response.json()["error"]["param"]) == (status, param)


def test_a_disconnect_cancels_the_work(app, serve):
    seen = []

    async def embed(task, caller):
        seen.append("began")
        try:
            await asyncio.sleep(60)
        finally:
            seen.append("ended")

    app.simulator("slow").embed = embed
    with serve(app).open_request("POST /embeddings", {"input": "a"}):
        eventually(lambda: seen == ["began"])
    eventually(lambda: seen == ["began", "ended"])
