import math
import struct
import zlib
from base64 import b64decode

import pytest

from gateway.backends.simulator import Simulator, SimulatorOptions
from gateway.core.errors import GatewayError
from gateway.core.turn import EmbeddingTask, ImageTask

simulator = Simulator(SimulatorOptions(fast=True))


@pytest.mark.parametrize(("asked", "dimensions"), [(None, 768), (3, 3), (8192, 8192)])
async def test_embeddings_are_unit_vectors_that_depend_on_the_input(asked, dimensions):
    task = EmbeddingTask(inputs=["a b", "c", "a b", [1, 2, 3], ""], dimensions=asked)
    embeddings = await simulator.embed(task, None)
    vectors = embeddings.vectors
    assert vectors[0] == vectors[2] != vectors[1]
    assert [(len(v), round(math.hypot(*v), 5)) for v in vectors] == [(dimensions, 1)] * 5
    assert embeddings.usage.input_tokens == 8


@pytest.mark.parametrize(("dimensions", "inputs"), [(0, 1), (10**9, 1), (3073, 2048)])
async def test_bad_dimensions(dimensions, inputs):
    with pytest.raises(GatewayError, match="'dimensions' must"):
        await simulator.embed(EmbeddingTask(inputs=["a"] * inputs, dimensions=dimensions), None)


def size_of(png):
    assert png[:8] == b"\x89PNG\r\n\x1a\n"
    chunks, at = {}, 8
    while at < len(png):
        end = at + 8 + int.from_bytes(png[at : at + 4])
        assert zlib.crc32(png[at + 4 : end]) == int.from_bytes(png[end : end + 4])
        chunks[png[at + 4 : at + 8]], at = png[at + 8 : end], end + 4
    width, height, bits = struct.unpack_from(">IIB", chunks[b"IHDR"])
    assert len(zlib.decompress(chunks[b"IDAT"])) == height * (1 + math.ceil(width * bits / 8))
    return width, height


@pytest.mark.parametrize(
    ("size", "sides"), [(None, (1024, 1024)), ("auto", (1024, 1024)), ("33x20", (33, 20))]
)
async def test_previews_and_pictures_are_different_pngs_of_the_size_asked(size, sides):
    task = ImageTask(prompt="a cat", n=2, size=size, stream=True, partial_images=2)
    *drawings, usage = [event async for event in simulator.draw(task, None)]
    assert [drawing.partial_index for drawing in drawings] == [0, 1, None] * 2
    assert {size_of(b64decode(drawing.data)) for drawing in drawings} == {sides}
    assert len({drawing.data for drawing in drawings}) == 6
    assert usage.input_tokens == 2


@pytest.mark.parametrize(
    "fields", [{"size": "9999x9"}, {"size": "0x0"}, {"size": "big"}, {"output_format": "webp"}]
)
async def test_a_picture_that_cannot_be_made_is_refused(fields):
    with pytest.raises(GatewayError) as caught:
        await anext(simulator.draw(ImageTask(prompt="a cat", **fields), None))
    assert [caught.value.param] == list(fields)
