"""The simulator on a model server's rarer routes."""

import base64
import io
import json
import shutil
import subprocess
import time
import wave

import pytest

from gateway import Gateway
from gateway.testing import running
from tests.support import Server, eventually

PASSAGES = ["one", "two words", "three more words"]
AUDIO = ("a.wav", bytes(range(256)) * 400)


@pytest.fixture(scope="module")
def server():
    app = Gateway(store="memory", drain=0, fast=True, tenant={"a": "key-a", "b": "key-b"})
    app.simulator("*")
    with running(app) as url:
        yield Server(url, "key-a")


def test_the_three_ranking_routes_agree(server):
    cohere = server.post("/v2/rerank", query="q", documents=PASSAGES, return_documents=True).json()
    tei = server.post("/rerank", query="q", texts=PASSAGES).json()
    nim = server.post("/v1/ranking", query={"text": "q"}, passages=[{"text": p} for p in PASSAGES]).json()
    ranked = [(each["index"], each["score"]) for each in tei]
    assert ranked == [(each["index"], each["relevance_score"]) for each in cohere["results"]]
    assert ranked == [(each["index"], each["logit"]) for each in nim["rankings"]]
    assert ranked == sorted(ranked, key=lambda pair: -pair[1])
    assert [each["document"]["text"] for each in cohere["results"]] == [PASSAGES[i] for i, _ in ranked]
    assert server.post("/rerank", query="q", texts=PASSAGES, top_n=1).json() == tei[:1]
    assert server.post("/rerank", query="other", texts=PASSAGES).json() != tei


def test_latency_flags_count_each_passage_and_image(app, serve):
    app.simulator("m", ranking_per_passage_latency=40, image_retrieval_per_image_latency=120)
    server = serve(app)
    for path, body in {
        "/rerank": {"query": "q", "texts": PASSAGES},
        "/infer": {"input": [{"type": "image_url", "url": "data:,a"}]},
    }.items():
        assert server.post(path, **body).elapsed.total_seconds() >= 0.125


def test_a_transcript_depends_on_the_audio_and_is_the_same_in_each_form(server):
    create = server.openai.audio.transcriptions.create
    answer = create(model="m", file=AUDIO)
    type(answer).model_validate(answer.to_dict())
    assert answer.usage.output_tokens == len(answer.text.split()) >= 11
    assert create(model="m", file=AUDIO, response_format="text") == answer.text
    *deltas, done = create(model="m", file=AUDIO, stream=True)
    assert "".join(each.delta for each in deltas) == done.text == answer.text
    assert create(model="m", file=("a.wav", AUDIO[1][::-1])).text != answer.text


def test_fields_that_change_nothing_are_named(server):
    fields = {"language": "no", "timestamp_granularities[]": "word", "mood": "calm"}
    answer = server.http.post("/v1/audio/translations", data=fields, files={"file": AUDIO})
    assert set(answer.headers["x-gateway-ignored"].split(", ")) == {
        "language",
        "timestamp_granularities",
        "mood",
    }


def test_an_edit_depends_on_its_pictures_and_can_be_streamed(server):
    def edit(*pictures, **more):
        files = [("p.png", each) for each in pictures]
        return server.openai.images.edit(model="m", prompt="blue", image=files, size="8x8", **more)

    answer = edit(b"one", b"two", n=2)
    assert [base64.b64decode(each.b64_json)[:4] for each in answer.data] == [b"\x89PNG"] * 2
    assert edit(b"one").data[0].b64_json != answer.data[0].b64_json
    preview, done = edit(b"one", b"two", stream=True, partial_images=1)
    assert (preview.type, done.type) == ("image_edit.partial_image", "image_edit.completed")
    assert done.b64_json == answer.data[0].b64_json


def test_speech_and_moderation(server):
    speech = server.openai.audio.speech.create(model="m", voice="alloy", input="x" * 30)
    with wave.open(io.BytesIO(speech.content)) as sound:
        assert sound.getnframes() / sound.getframerate() == 2
    answer = server.openai.moderations.create(input=["a", "b"])
    type(answer).model_validate(answer.to_dict())
    assert [each.flagged for each in answer.results] == [False, False]


def test_a_video_takes_its_time_and_is_its_tenants_alone(serve):
    app = Gateway(store="memory", drain=0, tenant={"a": "key-a", "b": "key-b"})
    app.simulator("slow", ttft_ms=60_000)
    app.simulator("quick", ttft_ms=50, itl_ms=0)
    server = serve(app, "key-a")
    slow = server.post("/v1/videos", model="slow", prompt="a cat").json()
    assert server.http.get(f"/v1/videos/{slow['id']}").json()["status"] == "in_progress"
    assert "not ready" in server.http.get(f"/v1/videos/{slow['id']}/content").text
    form = {"model": (None, "quick"), "prompt": (None, "a cat"), "seconds": (None, "8")}
    path = f"/v1/videos/{server.http.post('/v1/videos', files=form).json()['id']}"
    eventually(lambda: server.http.get(path).json()["status"] == "completed")
    assert server.http.get(path).json()["seconds"] == "8"
    assert server.http.get(f"{path}/content").content[4:8] == b"ftyp"
    for stranger in (server.with_key("key-b").http.get(path), server.http.get("/v1/videos/video_%C3%A9")):
        assert stranger.status_code == 404


@pytest.mark.skipif(not shutil.which("ffprobe"), reason="needs ffprobe")
def test_a_video_decodes_at_its_size_and_length(server, tmp_path):
    id = server.post("/videos", prompt="a cat", size="64x48", seconds="8").json()["id"]
    (tmp_path / "v.mp4").write_bytes(server.http.get(f"/videos/{id}/content").content)
    command = ["ffprobe", "-v", "error", "-count_frames", "-show_streams", "-of", "json", tmp_path / "v.mp4"]
    [found] = json.loads(subprocess.check_output(command))["streams"]
    assert [found[key] for key in ("width", "height", "duration", "nb_read_frames")] == [
        64,
        48,
        "8.000000",
        "1",
    ]


def test_tokens_come_back_as_their_text(server):
    tokens = server.post("/tokenize", prompt="Hello, wörld").json()["tokens"]
    assert (
        len(tokens)
        == server.post("/messages/count_tokens", model="m", messages=[user("Hello, wörld")]).json()[
            "input_tokens"
        ]
    )
    assert server.post("/detokenize", tokens=tokens).json()["prompt"] == "Hello, wörld"


def user(content):
    return {"role": "user", "content": content}


def test_a_conversation_is_embedded_with_its_pictures(server):
    def embedded(url):
        parts = [{"type": "text", "text": "a cat"}, {"type": "image_url", "image_url": {"url": url}}]
        return server.post("/embeddings", model="m", messages=[user(parts)], stream=False).json()

    assert len(embedded("data:,a")["data"]) == 1
    assert embedded("data:,a") == embedded("data:,a") != embedded("data:,b")


def test_an_agent_that_lists_video_parts_gets_them(app, serve):
    async def watch(ctx):
        [message] = await ctx.input_items()
        yield message.content[0].native["chat"]["video_url"]["url"]

    app.agent("sighted", honours=["video_url"])(watch)
    app.agent("blind")(watch)
    server, messages = serve(app), [user([{"type": "video_url", "video_url": {"url": "data:,v"}}])]
    answer = server.post("/chat/completions", model="sighted", messages=messages).json()
    assert answer["choices"][0]["message"]["content"] == "data:,v"
    assert server.post("/chat/completions", model="blind", messages=messages).status_code == 400


def test_a_video_part_counts_in_the_prompt(server):
    parts = [{"type": "text", "text": "Look"}, {"type": "video_url", "video_url": {"url": "data:,v"}}]
    answer = server.post("/chat/completions", model="m", messages=[user(parts)])
    spelled = server.post("/chat/completions", model="m", messages=[user("Look\n<video>")])
    assert "x-gateway-ignored" not in answer.headers
    assert answer.json()["usage"]["prompt_tokens"] == spelled.json()["usage"]["prompt_tokens"]


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("/rerank", [], "object"),
        ("/rerank", {"texts": ["a"]}, "Missing required parameter: 'query'"),
        ("/rerank", {"query": "q"}, "'documents' or 'texts'"),
        ("/rerank", {"query": "q", "texts": []}, "'texts' must have 1 to"),
        ("/rerank", {"query": "q", "texts": [1]}, "texts[0]"),
        ("/embeddings", {"model": "m"}, "Missing required parameter: 'input'"),
        ("/embeddings", {"model": "m", "messages": [{"role": "user"}]}, "messages[0].content"),
        ("/audio/transcriptions", {"file": "a.wav"}, "one uploaded file"),
        ("/audio/speech", {"input": "a", "response_format": "mp3"}, "'wav' or 'pcm'"),
        ("/images/edits", {"prompt": "a"}, "'image'"),
        ("/videos", {"prompt": "a", "seconds": "²"}, "'seconds' must be"),
        ("/tokenize", {}, "one text"),
        ("/detokenize", {"tokens": [-1]}, "ids from 0"),
        ("/rag/api/prompt", {"query": ["a"], "min_tokens": -1}, "min_tokens"),
    ],
)
def test_bad_requests_are_told_why(server, path, body, cause):
    answer = server.http.post(path, json=body)
    assert answer.status_code == 400
    assert cause in answer.json()["error"]["message"]


def test_an_agent_refuses_these_routes(app, serve):
    @app.agent("helper")
    async def helper(ctx):
        yield "hi"

    assert "does not answer /rerank" in serve(app).post("/rerank", query="q", texts=["a"]).text


def test_each_route_is_recorded_with_the_tokens_of_its_usage(serve, tmp_path):
    app = Gateway(store="memory", drain=0, fast=True, record_requests=tmp_path / "rows")
    app.simulator("*")
    server = serve(app)
    ranked = server.post("/v2/rerank", query="q", documents=PASSAGES).json()
    server.post("/generate", inputs="one two", parameters={"max_new_tokens": 7})
    server.http.post("/v1/images/edits", data={"prompt": "one"}, files={"image": b"picture"})
    assert server.post("/rag/api/prompt", query=["one"], inference_model="rag").json()["content"]
    rows = [json.loads(line) for line in (tmp_path / "rows").read_text().splitlines()]
    assert [(row["endpoint"], row["model"], row["isl"], row["requested_osl"]) for row in rows] == [
        ("/v2/rerank", "mock-model", ranked["usage"]["prompt_tokens"], None),
        ("/generate", "mock-model", 2, 7),
        ("/v1/images/edits", "mock-model", 1, None),
        ("/rag/api/prompt", "rag", 1, None),
    ]


def test_a_simulator_that_is_not_ready_yet(app, serve):
    app.simulator("*", fast=True, models_ready_delay_seconds=600, inference_ready_delay_seconds=600)
    app.simulator("soon", fast=True, inference_ready_delay_seconds=0.2)
    began, server = time.monotonic(), serve(app)
    assert [each["id"] for each in server.http.get("/v1/models").json()["data"]] == ["soon"]
    refused = server.post("/v1/completions", model="m", prompt="hi")
    assert refused.status_code == 503
    assert 500 < int(refused.headers["retry-after"]) <= 600
    eventually(lambda: server.post("/v1/completions", model="soon", prompt="hi").is_success)
    assert time.monotonic() - began >= 0.2


def test_no_model_list_and_a_key_in_another_header(serve):
    app = Gateway(
        store="memory", drain=0, api_key="k", auth_header_name="X-Token", disable_models_endpoint=True
    )
    app.simulator("*", fast=True)
    server = serve(app)
    assert server.http.get("/v1/models", headers={"x-token": "k"}).status_code == 404
    statuses = [server.post("/generate", {"x-token": key}, inputs="a").status_code for key in ("k", "wrong")]
    assert statuses == [200, 401]


def test_a_video_is_found_whatever_the_length_of_its_id(server):
    for length in range(1, 7):
        video = server.post("/videos", model="m" * length, prompt="a").json()
        assert server.http.get(f"/videos/{video['id']}").json() == video
