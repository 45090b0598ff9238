"""llama.cpp's own routes, with and without the gateway before them."""

import subprocess
from contextlib import suppress

import httpx
import pytest

from gateway import Gateway
from tests.support import Server, eventually, free_port
from tests.test_real_model import LAUNCHER, pytestmark  # noqa: F401

DOCUMENTS = ["Paris is in France.", "Katter sover – ofte."]  # noqa: RUF001


@pytest.fixture(scope="module")
def direct():
    """The model was not trained to rank, but its scores are repeatable if it takes one passage at a time."""
    port = free_port()
    command = [LAUNCHER, str(port), "-t", "1", "-np", "1", "--reranking", "--no-cache-prompt"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        server = Server(f"http://127.0.0.1:{port}")

        def ready():
            assert process.poll() is None
            with suppress(httpx.TransportError):
                return server.http.get("/health").is_success

        try:
            eventually(ready, 800)
            yield server
        finally:
            process.kill()


@pytest.fixture
def through(direct, serve):
    return serve(Gateway(store="memory", drain=0, upstream=direct.url, profile="llama.cpp"))


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/tokenize", {"content": "Blåbær 🫐", "with_pieces": True, "add_special": True}),
        ("/tokenize", {"model": "smol", "content": ["a", 5, "b"]}),
        ("/detokenize", {"tokens": [29721, 5, 300]}),
        ("/v1/rerank", {"model": "smol", "query": "capital", "documents": DOCUMENTS, "top_n": 1}),
        ("/rerank", {"query": "capital", "texts": DOCUMENTS, "return_text": True}),
    ],
)
def test_the_answer_is_the_same_to_the_byte(direct, through, path, body):
    assert through.post(path, **body).content == direct.post(path, **body).raise_for_status().content


def test_its_refusals_keep_their_words(direct, through):
    def refusals(server):
        audio = server.http.post("/v1/audio/transcriptions", files={"file": ("a.wav", bytes(3000))})
        ranking = server.post("/v1/rerank", query="a", documents=[])
        return [each.json()["error"]["message"] for each in (audio, ranking)]

    assert refusals(through) == refusals(direct)
