"""llama.cpp's own routes, with and without the gateway before them."""

import pytest

from gateway import Gateway
from tests.real_model import MARKS, llama_server

pytestmark = MARKS

DOCUMENTS = ["Paris is in France.", "Katter sover – ofte."]  # noqa: RUF001


@pytest.fixture(scope="module")
def direct():
    """The model was not trained to rank, but its scores are repeatable if it takes one passage at a time."""
    with llama_server("-np", "1", "--reranking", "--no-cache-prompt") as server:
        yield server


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
