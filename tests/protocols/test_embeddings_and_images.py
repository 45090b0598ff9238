"""Upstreams' quirks. The usual answers are relayed in tests/http."""

import json

import pytest

from gateway import GatewayError
from gateway.core.turn import ImageTask
from gateway.protocols.client import Dialect
from gateway.protocols.embeddings import client as embeddings
from gateway.protocols.images import client as images


def test_embeddings_are_put_in_order_whatever_their_encoding():
    rows = [{"index": 1, "embedding": [2, 0.5]}, {"index": 0, "embedding": "AACAPwAAAEA="}]
    answer = embeddings.read(json.dumps({"data": rows, "usage": {"total_tokens": 3}}).encode())
    assert ([list(vector) for vector in answer.vectors], answer.usage.input_tokens) == ([[1, 2], [2, 0.5]], 3)


@pytest.mark.parametrize(
    ("body", "words"),
    [({"error": {"message": "died"}}, "died"), ({"data": [{"embedding": "AA=="}]}, "float32")],
)
def test_a_bad_embeddings_answer_fails(body, words):
    with pytest.raises(GatewayError, match=words):
        embeddings.read(json.dumps(body).encode())


@pytest.mark.parametrize(("model", "format"), [("dall-e-3", "b64_json"), ("gpt-image-1", None)])
def test_base64_is_asked_for_where_it_must_be(model, format):
    body = json.loads(images.request(ImageTask(model=model, prompt="a"), Dialect()).body)
    assert body.get("response_format") == format


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"data": [{"url": "https://example.com/a.png"}] * 2}, "no image in base64"),
        ({"data": [{"b64_json": "AA=="}]}, "1 of 2"),
        ({"error": {"message": "died"}}, "died"),
    ],
)
def test_a_bad_images_answer_fails(body, words):
    with pytest.raises(GatewayError, match=words):
        images.reader(ImageTask(prompt="a", n=2), Dialect()).whole(json.dumps(body).encode())


def test_a_stream_with_only_previews_fails():
    reader = images.reader(ImageTask(prompt="a"), Dialect())
    reader.feed(b'{"type":"image_generation.partial_image","b64_json":"AA=="}')
    reader.feed(b"[DONE]")
    with pytest.raises(GatewayError, match="ended before"):
        reader.end()
