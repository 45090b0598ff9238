import asyncio
from base64 import b64decode

import openai
import pytest

from gateway import Gateway, GatewayError
from gateway.core.backend import Drawing
from gateway.testing import running
from tests.support import Server, eventually
from tests.vendor import validate, validate_event

PATH = "/v1/images/generations"


@pytest.fixture(scope="module")
def server():
    """`relayed` is the simulator again, as an upstream. `obey` does as its prompt says."""
    behind = Gateway(store="memory", drain=0)
    behind.simulator("*", fast=True)

    async def draw(task, caller):
        try:
            for step in task.prompt.split():
                if step == "fail":
                    raise GatewayError("Broke.", status=502)
                if step == "hang":
                    server.hanging = True
                    await asyncio.sleep(60)
                yield Drawing("AA==", "png", partial_index=0)
        finally:
            server.hanging = False

    with running(behind) as upstream:
        app = Gateway(store="memory", drain=0)
        app.simulator("fake", fast=True)
        app.simulator("obey").draw = draw
        app.upstream("relayed", url=f"{upstream}/v1", profile={"honours": ["partial_images"]})
        with running(app) as url:
            server = Server(url)
            server.hanging = False
            yield server


@pytest.mark.parametrize("model", ["fake", "relayed"])
def test_a_stream_ends_in_the_plain_answers_images(server, model):
    request = {"model": model, "prompt": "a cat", "n": 2, "size": "8x8", "quality": "hd"}
    response = server.post(PATH, **request)
    assert response.headers["x-gateway-ignored"] == "quality"
    plain = response.json()
    images = [image["b64_json"] for image in plain["data"]]
    assert [b64decode(image)[:4] for image in images] == [b"\x89PNG"] * 2

    events = list(server.openai.images.generate(**request, stream=True, partial_images=2))
    assert [getattr(event, "partial_image_index", None) for event in events] == [0, 1, None] * 2
    finished = [event for event in events if event.type == "image_generation.completed"]
    assert [event.b64_json for event in finished] == images
    assert sum(event.usage.input_tokens for event in finished) == plain["usage"]["input_tokens"] > 0
    validate("openai", "ImagesResponse", plain)
    for event in server.events(PATH, **request, partial_images=1):
        validate_event("openai", "ImageGenStreamEvent", event)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "param"),
    [({"prompt": ""}, "prompt"), ({"size": "huge"}, "size"), ({"response_format": "url"}, "response_format")],
)
def test_a_refusal_is_an_http_error(server, fields, param, stream):
    response = server.post(PATH, **{"model": "fake", "prompt": "a", "stream": stream} | fields)
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)


def test_previews_need_a_stream(server):
    assert server.post(PATH, model="fake", prompt="a", partial_images=1).status_code == 400


@pytest.mark.parametrize(("prompt", "words"), [("preview fail", "Broke"), ("preview", "made no image")])
def test_a_late_failure_is_an_error_event(server, prompt, words):
    assert server.post(PATH, model="obey", prompt=prompt).status_code == 502
    with pytest.raises(openai.APIError, match=words):
        list(server.openai.images.generate(model="obey", prompt=prompt, stream=True))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("prompt", ["hang", "preview hang"])
def test_a_disconnect_stops_the_drawing(server, prompt, stream):
    with server.open_request(f"POST {PATH}", {"model": "obey", "prompt": prompt, "stream": stream}):
        eventually(lambda: server.hanging)
    eventually(lambda: not server.hanging)
