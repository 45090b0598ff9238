"""Requests that go to an upstream untranslated."""

import hashlib
import io
import json
import random
import tracemalloc
import wave

import pytest
from starlette.applications import Starlette
from starlette.datastructures import UploadFile
from starlette.responses import JSONResponse
from starlette.routing import Route

from gateway import Gateway, GatewayError
from gateway.protocols.model_server.client import RelayReader
from gateway.testing import running
from tests.accounts.support import new_key, usage
from tests.backends.upstream.scripted import DROP, HANG, Reply, Scripted, failing, frame, plain, stream
from tests.support import Server, eventually

RERANK = {"model": "ours", "query": "q", "documents": ["a", {"text": "b"}], "top_n": 1}
SPEECH = {"model": "ours", "input": "hi", "voice": "alloy"}
MP3 = {"content-type": "audio/mpeg"}


async def describe_form(request):
    """Reads a form as FastAPI's servers do."""
    found = []
    async with request.form() as form:
        for name, value in form.multi_items():
            if isinstance(value, UploadFile):
                digest = hashlib.file_digest(value.file, "sha256").hexdigest()
                value = [value.filename, value.content_type, digest]
            found.append([name, value])
    if request.path_params["health"] == "broken":
        return JSONResponse({"error": {"message": "Busy."}}, 503)
    return JSONResponse({"text": "read", "form": found})


@pytest.fixture(scope="module")
def shared():
    forms = Starlette(routes=[Route("/{health}/v1/{path:path}", describe_form, methods=["POST"])])
    upstream = Scripted()
    with running(forms) as forms_url:
        app = Gateway(store="memory", drain=0, max_upload_bytes=40 * 2**20)
        app.upstream("ours", upstream.url, model="theirs", retries=0, api_key=lambda: "upstream-secret")
        app.upstream("trusted", upstream.url, named_resources=True)
        app.upstream("hidden", upstream.url, private=True)
        app.upstream("forms", f"{forms_url}/well/v1")
        app.upstream("flaky", f"{forms_url}/broken/v1", fallbacks=[f"{forms_url}/well/v1"], retries=0)
        app.upstream("backed", upstream.url, fallbacks=["fake"], retries=0)
        app.simulator("fake", fast=True)
        with running(app) as url:
            yield upstream, Server(url), Server(f"{forms_url}/well")
    upstream.close()


@pytest.fixture
def upstream(shared):
    return shared[0].will(plain({"results": []}))


@pytest.fixture
def gateway(shared):
    return shared[1]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/rerank", RERANK),
        ("/v1/rerank", RERANK),
        ("/v2/rerank", RERANK),
        ("/v1/ranking", {"query": {"text": "q"}, "passages": [{"text": "a", "image": "data:,"}]}),
        ("/v1/moderations", {"input": ["a"]}),
        ("/v1/audio/speech", SPEECH),
        ("/v1/images/edits", {"prompt": "a", "images": [{"image_url": "data:,"}]}),
        ("/tokenize", {"messages": [], "tools": [{"parameters": {"properties": {"model": {}}}}]}),
        ("/detokenize", {"tokens": [1, 2]}),
    ],
)
def test_a_request_goes_as_sent_under_the_servers_name_for_the_model(upstream, gateway, path, body):
    upstream.will(plain({"model": "theirs", "new": [1.5]}))
    answer = gateway.post(path, **body | {"model": "ours", "novelty": {"a": 1}})
    assert answer.json() == {"model": "ours", "new": [1.5]}
    assert answer.headers["x-gateway-forwarded"] == "novelty"
    [sent] = upstream.requests
    assert (sent.path, sent.body) == (path, body | {"model": "theirs", "novelty": {"a": 1}})
    assert sent.headers["authorization"] == "Bearer upstream-secret"


def test_a_conversation_to_embed_goes_as_sent(upstream, gateway):
    upstream.will(plain({"data": [{"embedding": [0.5]}]}))
    messages = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]
    assert gateway.post("/embeddings", model="ours", messages=messages, stream=False).is_success
    assert upstream.sent == {"model": "theirs", "messages": messages}


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/rerank", RERANK | {"Model": "other"}),
        ("/rerank", RERANK | {"lora_path": "other"}),
        ("/rerank", RERANK | {"documents": [{"content": [{"type": "image_url", "uuid": "1"}]}]}),
        ("/tokenize", {"messages": [], "chat_template": "{{ 1 }}"}),
        ("/images/edits", {"prompt": "a", "images": [{"file_id": "file-1"}]}),
        ("/audio/speech", SPEECH | {"voice": {"id": "voice_1"}}),
        ("/embeddings", {"messages": [{"role": "user", "content": "a", "uuid": "1"}]}),
    ],
)
def test_what_reaches_past_the_tenant_needs_named_resources(upstream, gateway, path, body):
    upstream.will(plain({"data": [{"embedding": [0.5]}]}))
    refused = gateway.post(path, **body | {"model": "ours"})
    assert (refused.status_code, upstream.requests) == (400, [])
    assert "named_resources" in refused.text
    assert gateway.post(path, **body | {"model": "trusted"}).is_success


@pytest.mark.parametrize(
    "part",
    [
        ("model", (None, "other")),
        ("model[]", (None, "other")),
        ("model", ("name.txt", b"other")),
        ("MODEL", (None, "other")),
        ("model ", (None, "other")),
        ("mask[file_id]", (None, "file-1")),
        ("mask", (None, '{"file_id": "file-1", "x": NaN}')),
        ("extra_body", (None, '{"lora_path": "other"}')),
        ("mask", (None, "[" * 200 + "]" * 200)),
        ("mask", (None, "[" * 20_000)),
        ("extra_body[lora_path]", (None, "other")),
    ],
)
def test_a_form_cannot_name_a_second_model_or_a_stored_file(gateway, part):
    form = [("model", (None, "forms")), ("prompt", (None, "a")), ("image", b"picture")]
    assert gateway.http.post("/v1/images/edits", files=form).is_success
    assert gateway.http.post("/v1/images/edits", files=[*form, part]).status_code == 400


def test_the_server_reads_only_the_model_that_was_checked(upstream, gateway):
    body = b'{"model": "hidden", "query": "q", "documents": [], "model": "ours"}'
    assert gateway.http.post("/rerank", content=body).is_success
    assert upstream.sent["model"] == "theirs"
    assert gateway.post("/rerank", **RERANK | {"model": "hidden"}).status_code == 404
    assert gateway.post("/tokenize?model=hidden", prompt="a").status_code == 404
    assert "Only a simulator" in gateway.post("/videos", model="ours", prompt="a").text
    assert len(upstream.requests) == 1


def test_a_form_arrives_as_it_does_directly_also_after_a_failure(shared):
    _, gateway, direct = shared
    pictures = [("a é.png", random.Random(1).randbytes(1_300_000), "image/png"), ("b.png", b"", "image/png")]

    def edit(server, model):
        fields = {
            "prompt": '{"a": "é"}\r\n--',
            "n": 2,
            "extra_body": {"steps": 4},
            "mask": ("m.png", b"\r\n"),
        }
        form = server.openai.images.edit(model=model, image=pictures, **fields).to_dict()["form"]
        return sorted(form, key=lambda field: field[0])

    for model in ("forms", "flaky"):
        assert edit(gateway, model) == edit(direct, model)


def test_an_azure_deployment_names_the_model(gateway):
    answer = gateway.http.post("/openai/deployments/forms/audio/translations", files={"file": b"sound"})
    assert answer.json()["form"][0] == ["model", "forms"]


def test_an_upload_is_never_whole_in_memory_and_has_a_limit(gateway, tmp_path):
    def upload(size):
        with (tmp_path / "a.wav").open("w+b") as file:
            file.truncate(size)
            return gateway.http.post(
                "/v1/audio/transcriptions", data={"model": "forms"}, files={"file": file}
            )

    upload(1)
    tracemalloc.start()
    try:
        answer = upload(36 * 2**20)  # over the limit on a JSON body
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert answer.json()["form"][1][1][2] == hashlib.sha256(bytes(36 * 2**20)).hexdigest()
    assert peak < 12 * 2**20
    assert upload(40 * 2**20).status_code == 413


def test_audio_is_passed_on_as_it_comes_and_a_client_that_leaves_ends_the_call(upstream, gateway):
    upstream.will(Reply([b"{ID3\r\n\r\n", HANG], headers=MP3))
    with gateway.http.stream("POST", "/audio/speech", json=SPEECH) as answer:
        assert answer.headers["content-type"] == "audio/mpeg"
        assert next(answer.iter_bytes()) == b"{ID3\r\n\r\n"
    eventually(lambda: upstream.requests[0].closed_at)


def test_audio_that_is_cut_does_not_look_whole(upstream, gateway):
    upstream.will(Reply([b"ID3", 0.02, DROP], headers=MP3))
    with pytest.raises(Exception, match=r"incomplete|reset"):
        gateway.post("/audio/speech", **SPEECH)


def test_an_empty_answer_is_an_answer(upstream, gateway):
    upstream.will(Reply([], headers={"content-type": "text/plain"}))
    answer = gateway.post("/audio/speech", **SPEECH)
    assert (answer.status_code, answer.content) == (200, b"")


def test_errors_lose_the_upstreams_key_and_address(upstream, gateway):
    told = f"upstream-secret is wrong at {upstream.url}"
    delta = frame({"type": "speech.audio.delta", "audio": "AA=="})
    upstream.will(
        failing(400, told), plain({"error": told}), stream(delta, frame({"error": {"message": told}}))
    )
    answers = [gateway.post("/audio/speech", **SPEECH) for _ in range(3)]
    assert [each.status_code for each in answers] == [400, 502, 200]
    assert answers[2].content.startswith(delta + b"event: error\n")
    assert all("[hidden] is wrong at [hidden]" in each.text for each in answers)


@pytest.mark.parametrize("seed", range(20))
def test_events_do_not_depend_on_how_their_bytes_are_split(seed):
    chance = random.Random(seed)
    sent = frame({"type": "delta", "delta": 'a "usage" é'}) * 3 + frame({"usage": {"input_tokens": 3}})
    error = frame({"type": "error", "error": {"message": "No."}})
    if seed % 2:
        sent, error = sent.replace(b"\n", b"\r\n"), error.replace(b"\n", b"\r\n")
    reader, rest = RelayReader(None), sent + error
    reader.content_type = "text/event-stream"
    with pytest.raises(GatewayError, match=r"No\."):
        while rest:
            size = chance.choice([1, 2, 30, 300])
            piece, rest = rest[:size], rest[size:]
            reader.feed(piece)
    assert b"".join(each.data for each in reader.events) == sent
    assert all(each.data.endswith((b"\n\n", b"\r\n\r\n")) for each in reader.events)
    assert reader.usage.input_tokens == 3


def test_a_fallback_ranks_but_does_not_tokenize(upstream, gateway):
    upstream.will(failing(500))
    answer = gateway.post("/rerank", **RERANK | {"model": "backed"}).json()
    assert (answer["model"], len(answer["results"])) == ("backed", 1)
    assert gateway.post("/tokenize", model="backed", prompt="a").status_code == 502


def test_a_value_that_breaks_the_server_does_not_put_it_out_of_use(upstream, gateway):
    upstream.will(failing(500, "vector::_M_range_check"))
    for _ in range(4):
        assert gateway.post("/detokenize", model="backed", tokens=[10**9]).status_code == 502
    upstream.will(plain({"results": "its own"}))
    assert gateway.post("/rerank", **RERANK | {"model": "backed"}).json() == {"results": "its own"}


def test_keys_limits_and_the_ledger_hold(upstream, serve, tmp_path):
    store = f"sqlite:///{tmp_path}/store.db"
    key = new_key(store, "acme", "--models", "m", "--rpm", 3)["key"]
    app = Gateway(store=store, drain=0, upstream=upstream.url)
    app.upstream("m", upstream.url, price={"input": 1e6, "output": 0})
    server = serve(app, key)
    upstream.will(plain({"results": [], "usage": {"total_tokens": 7}}), plain({"tokens": [1]}), plain([]))
    assert server.with_key("wrong").post("/tokenize", model="m", prompt="a").status_code == 401
    assert server.post("/tokenize", model="other", prompt="a").status_code == 403
    assert server.post("/tokenize", prompt="a").status_code == 403  # the upstream's default model
    assert server.post("/rerank", **RERANK | {"model": "m"}).is_success
    assert server.post("/tokenize", model="m", prompt="It costs nothing.").is_success
    assert server.post("/rerank", model="m", query="a", texts=["a"]).json() == []  # 2 tokens, estimated
    assert server.post("/tokenize", model="m", prompt="a").status_code == 429
    [row] = usage(store, 3)
    assert (row["model"], row["requests"], row["input_tokens"], row["cost"]) == ("m", 3, 9, 9)


def silence(seconds):
    with wave.open(buffer := io.BytesIO(), "wb") as file:
        file.setparams((2, 2, 22050, 0, "NONE", ""))
        file.writeframes(bytes(4 * 22050 * seconds))
    return buffer.getvalue()


def test_audio_characters_and_searches_are_charged_as_reported_or_else_estimated(serve, tmp_path):
    transcriptions = {
        "reported": (b"x", {"usage": {"type": "duration", "seconds": 90}, "duration": 89.5}, 90),
        "verbose": (b"x", {"duration": "7.5"}, 7.5),
        "wav": (silence(2), {}, 2),
        "compressed": (bytes(48_000), {"duration": -1, "usage": {"seconds": "NaN"}}, 3),
        "broken": (silence(0)[:30].ljust(16_000, b"\xff"), {"usage": []}, 1),
    }
    others = {
        "speech": ("/audio/speech", SPEECH, {}, 2),
        "searches": ("/v2/rerank", RERANK, {"meta": {"billed_units": {"search_units": 3}}}, 3),
        "search": ("/rerank", RERANK, {}, 1),
        "images": ("/images/generations", {"prompt": "a", "n": 2}, {"data": [{"b64_json": "YQ=="}] * 2}, 10),
        "edits": ("/images/edits", {"prompt": "a", "url": "data:image/png;base64,YQ==", "n": 3}, {}, 15),
    }
    cases = transcriptions | others

    async def answer(request):
        await request.body()
        return JSONResponse(cases[request.path_params["name"]][-2])

    url = serve(Starlette(routes=[Route("/{name}/{path:path}", answer, methods=["POST"])])).url
    app = Gateway(store=(store := f"sqlite:///{tmp_path}/store.db"), drain=0)
    price = {"input": 0, "output": 0, "audio_minute": 60, "characters": 1e6, "search": 1, "image": 5}
    for name in cases:
        app.upstream(name, f"{url}/{name}/v1", price=price)
    server = serve(app)
    for name, (audio, *_) in transcriptions.items():
        server.http.post("/audio/transcriptions", data={"model": name}, files={"file": audio})
    for name, (path, body, *_) in others.items():
        server.post(path, **body | {"model": name})
    expected = {name: case[-1] for name, case in cases.items()}
    costs = {row["model"]: row["cost"] for row in usage(store, len(expected))}
    assert costs == pytest.approx(expected, abs=0.001)


def test_a_request_that_names_no_model_is_relayed_without_one(upstream, serve):
    server = serve(Gateway(store="memory", drain=0, upstream=upstream.url))
    upstream.will(plain({"model": "only"}))
    assert json.loads(server.post("/tokenize", content="a").content) == {"model": "only"}
    assert upstream.sent == {"content": "a"}
