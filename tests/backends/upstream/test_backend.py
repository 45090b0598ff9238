"""What is sent upstream, what is kept from it, and what its errors become."""

import asyncio
import subprocess
import sys

import httpx
import pytest

from gateway import Gateway
from gateway.config.settings import SettingsError
from tests.backends.upstream.clients import Client, body_for
from tests.backends.upstream.scripted import (
    Reply,
    anthropic_saying,
    failing,
    frame,
    plain,
    responses_saying,
    saying,
    stream,
)

KEY = "sk-upstream-secret"
URL = "http://127.0.0.1:1/v1"  # never called


@pytest.mark.parametrize(
    ("model", "reply", "path"),
    [
        ("generic", saying, "/v1/chat/completions"),
        ("responses", responses_saying, "/v1/responses"),
        ("anthropic", anthropic_saying, "/v1/messages"),
    ],
)
def test_any_client_protocol_reaches_any_upstream(client, upstream, model, reply, path):
    upstream.will(reply("Hello"))
    seen = client.ask(model)
    assert (seen.text, seen.tokens, upstream.requests[0].path) == ("Hello", (5, 2), path)
    assert bool(upstream.sent.get("stream")) == client.streams
    assert upstream.sent.get("store") is (False if model == "responses" else None)


def test_a_profile_decides_what_is_forwarded(gateway, upstream):
    client = Client(gateway, "chat", False)
    extras = {"top_k": 3, "min_tokens": 4, "ignore_eos": True, "chat_template_kwargs": {"a": 1}}
    assert "x-gateway-ignored" not in client.post("vllm", **extras).headers
    assert extras.items() <= upstream.sent.items()
    assert client.post("llama.cpp", min_tokens=4).headers["x-gateway-forwarded"] == "min_tokens"
    assert client.post("sglang", seed=1).headers["x-gateway-ignored"] == "seed"
    assert "seed" not in upstream.sent
    client.ask("openai", max_tokens=9)
    assert (upstream.sent["max_completion_tokens"], upstream.sent.get("max_tokens")) == (9, None)


def test_prefill_and_thinking_are_spelled_as_the_server_needs(gateway, upstream):
    client = Client(gateway, "messages", False)
    history = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "Hel"}]
    client.ask("vllm", history, thinking={"type": "disabled"})
    assert upstream.sent["continue_final_message"] and not upstream.sent["add_generation_prompt"]
    assert upstream.sent["chat_template_kwargs"] == {"enable_thinking": False}
    assert client.post("generic", history).status_code == 400


def test_llama_cpp_is_not_asked_to_stream_logprobs_with_tools(gateway, upstream):
    Client(gateway, "chat", True).post("llama.cpp", tools="f", logprobs=True)
    assert not upstream.sent.get("stream")


def test_a_client_cannot_name_the_upstreams_resources(app, serve, scripted):
    upstream = scripted(responses_saying())
    app.upstream("shared", upstream.url, profile="openai", protocol="responses")
    app.upstream("own", upstream.url, profile="openai", protocol="responses", named_resources=True)
    client = Client(serve(app), "responses", False)
    search = {"type": "file_search", "vector_store_ids": ["vs_1"]}
    assert (client.post("shared", tools=[search]).status_code, upstream.requests) == (400, [])
    client.ask("own", tools=[search])
    assert upstream.sent["tools"] == [search]


def test_any_name_is_forwarded_and_the_models_are_listed(serve, scripted):
    listing = plain({"data": [{"id": "a"}, {"id": "b"}]})
    upstream = scripted(listing, saying(), failing(404, "The model `c` does not exist."))
    server = serve(Gateway(store="memory", upstream=upstream.url.removesuffix("/v1")))
    assert [model.id for model in server.openai.models.list()] == ["a", "b"]
    client = Client(server, "chat", False)
    client.ask("b")
    assert (upstream.requests[0].path, upstream.sent["model"]) == ("/v1/models", "b")
    assert client.post("c").json()["error"]["code"] == "model_not_found"


def test_an_alias_is_sent_under_the_upstreams_name(app, serve, scripted):
    upstream = scripted()
    app.upstream("ours", upstream.url + "?api-version=1", model="theirs")
    app.alias("other", "ours")
    assert Client(serve(app), "chat", False).ask("other").raw.model == "other"
    assert (upstream.sent["model"], upstream.requests[0].path) == (
        "theirs",
        "/v1/chat/completions?api-version=1",
    )


def test_tokens_are_counted_upstream_or_else_estimated(gateway, upstream):
    def count(model):
        response = gateway.post("/v1/responses/input_tokens", model=model, input="hi")
        return response.json()["input_tokens"], "x-gateway-estimated" in response.headers

    upstream.will(plain({"input_tokens": 77}))
    assert [count(model) for model in ("vllm", "responses", "ollama")] == [
        (77, False),
        (77, False),
        (1, True),
    ]
    assert [r.path for r in upstream.requests] == ["/v1/messages/count_tokens", "/v1/responses/input_tokens"]
    upstream.will(failing(404))
    assert count("vllm") == (1, True)


def test_embeddings_and_images(gateway, upstream):
    upstream.will(plain({"data": [{"index": 0, "embedding": [0.5, 1.0]}], "usage": {"prompt_tokens": 1}}))
    assert gateway.openai.embeddings.create(model="generic", input="hi").data[0].embedding == [0.5, 1.0]
    assert gateway.post("/v1/embeddings", model="generic", input="hi", dimensions=1).status_code == 400
    assert gateway.post("/v1/embeddings", model="generic", input=["a", "b"]).status_code == 502
    upstream.will(plain({"data": [{"b64_json": "iVBORw0KGgo="}]}))
    assert gateway.openai.images.generate(model="openai", prompt="hi").data[0].b64_json == "iVBORw0KGgo="


@pytest.mark.parametrize(
    ("profile", "reply", "header", "value"),
    [
        ("generic", saying(), "authorization", f"Bearer {KEY}"),
        ("anthropic", anthropic_saying(), "x-api-key", KEY),
    ],
)
def test_only_our_key_and_the_trace_go_upstream(serve, scripted, monkeypatch, profile, reply, header, value):
    monkeypatch.setenv("UPSTREAM_KEY", KEY + "\n")
    upstream = scripted(Reply(reply.steps, headers={"set-cookie": "tenant=1"}))
    app = Gateway(store="memory", api_key="client-key")
    app.upstream("m", upstream.url, profile=profile, api_key_env="UPSTREAM_KEY")
    client = Client(serve(app, "client-key"), "messages", False)
    trace = f"00-{'a' * 32}-{'b' * 16}-01"
    given = {"traceparent": trace, "x-api-key": "client-key", "x-own": "1", "anthropic-beta": "one,two"}
    for _ in range(2):
        assert "set-cookie" not in client.post("m", headers=given).headers
    sent = upstream.requests[1].headers
    assert (sent[header], sent["traceparent"]) == (value, trace)
    assert sent.get("anthropic-beta") == ("one,two" if profile == "anthropic" else None)
    assert "client-key" not in str(sent) and not {"x-own", "cookie"} & set(sent)


def test_a_vendors_key_is_not_sent_to_another_address(app, serve, scripted, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    upstream = scripted()
    app.upstream("m", upstream.url, profile="openai")
    Client(serve(app), "chat", False).ask("m")
    assert KEY not in str(upstream.requests[0].headers)


def test_keys_and_addresses_reach_no_client_and_no_log(app, serve, scripted, monkeypatch, caplog):
    monkeypatch.setenv("UPSTREAM_KEY", KEY)
    upstream, elsewhere = scripted(), scripted()
    app.upstream("m", upstream.url, api_key_env="UPSTREAM_KEY", retries=0)
    client = Client(serve(app), "chat", False)
    words = f"key {KEY} failed at {upstream.url}/x on 127.0.0.1:{upstream.port}"
    replies = [failing(status, words) for status in (400, 401, 403, 404, 429, 500)]
    replies += [stream(frame({"error": {"message": words}})), failing(307, location=elsewhere.url)]
    upstream.will(*replies)
    responses = [client.post("m") for _ in replies]
    upstream.close()
    responses.append(client.post("m"))
    assert [response.status_code for response in responses] == [400, 502, 502, 502, 429, 502, 502, 502, 502]
    said = "".join(response.text for response in responses)
    logged = "".join(record.getMessage() for record in caplog.records if record.name == "gateway")
    assert "failed at" in said and "m/1" in logged and not elsewhere.requests
    assert not any(secret in said + logged for secret in (KEY, "127.0.0.1", f":{upstream.port}"))


OVERFLOWS = [
    {"error": {"code": 400, "type": "exceed_context_size_error", "n_prompt_tokens": 1521, "n_ctx": 1024}},
    {"error": {"message": "This model's maximum context length is 1024 tokens. However, your request has "
               "1521 input tokens."}},
    {"error": {"code": "context_length_exceeded", "message": "This model's maximum context length is 1024 "
               "tokens. However, your messages resulted in 1521 tokens."}},
    {"object": "error", "code": 400, "message": "The input (1521 tokens) is longer than the model's context "
     "length (1024 tokens)."},
    {"type": "error", "error": {"message": "prompt is too long: 1521 tokens > 1024 maximum"}},
]  # fmt: skip


def test_an_overflow_is_told_in_the_words_that_make_clients_compact(client, upstream):
    for reply in [*(plain(body, 400) for body in OVERFLOWS), stream(frame(OVERFLOWS[1]))]:
        upstream.will(reply)
        response = client.post()
        error = response.json()["error"]
        assert response.status_code == 400
        if client.protocol == "messages":
            assert error["message"] == "prompt is too long: 1521 tokens > 1024 maximum"
        else:
            assert error["code"] == "context_length_exceeded" and "maximum context length" in error["message"]


def test_errors_keep_their_meaning(client, upstream):
    overloaded = 529 if client.protocol == "messages" else 503
    page = Reply([b"<html>Bad gateway</html>"], 502, {"content-type": "text/html"})
    for reply, status, words in [
        (failing(429, "slow down"), 429, "rate_limit"),
        (failing(503), overloaded, "overloaded"),
        (failing(529), overloaded, "overloaded"),
        (failing(400, "bad role"), 400, "bad role"),
        (plain({"detail": "bad shape"}, 422), 400, "bad shape"),
        (plain({"error": "in a string"}, 400), 400, "in a string"),
        (failing(500, "image input is not supported"), 400, "not supported"),
        (plain({"error": {"message": "engine died"}}), 502, "engine died"),
        (page, 502, "HTTP 502"),
        (Reply(page.steps), 502, "ended before"),
        (Reply([]), 502, "empty"),
        (plain({"choices": 7}), 502, "not valid Chat"),
        (stream(b'data: {"choices":[{"delta":{"content":"\xff"}}]}\n\n'), 502, "not valid Chat"),
    ]:
        upstream.will(reply)
        response = client.post()
        assert response.status_code == status and words in response.text


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"retrys": 1}, "did you mean 'retries'"),
        ({"profile": "llamacpp"}, "did you mean 'llama.cpp'"),
        ({"profile": {"honors": []}}, "did you mean 'honours'"),
        ({"profile": {"honours": ["temprature"]}}, "did you mean 'temperature'"),
        ({"profile": {"cap_field": "max"}}, "cap_field: .*max_completion_tokens"),
        ({"profile": "absent.toml"}, "absent.toml: cannot be read"),
        ({"profile": 7}, "profile: "),
        ({"protocol": "openai"}, "protocol: .*chat, responses, messages"),
        ({"idle_timeout": 0}, "idle_timeout: "),
        ({"fallbacks": [{"uri": URL}]}, "fallback 1: .*did you mean 'url'"),
        ({"api_key_env": KEY}, "not the key itself"),
        ({"url": None}, "url is missing"),
        ({"url": "localhost:8080"}, "must look like"),
        ({"url": f"http://me:{KEY}@127.0.0.1/v1"}, "cannot hold a user"),
        ({"url": URL + "/chat/completions"}, "without /chat/completions"),
    ],
)
def test_a_mistake_is_named(app, options, words):
    with pytest.raises(SettingsError, match=words) as caught:
        app.upstream("m", **{"url": URL} | options)
    assert KEY not in str(caught.value)


async def test_a_missing_key_stops_the_start(app):
    app.upstream("m", URL, api_key_env="ABSENT_KEY")
    with pytest.raises(ValueError, match="set ABSENT_KEY"):
        async with app.lifespan():
            pass


def test_aiohttp_is_imported_at_the_start_and_not_before():
    code = f"""if True:
        import asyncio, sys, gateway
        app = gateway.Gateway(store="memory")
        app.upstream("m", "{URL}")
        assert "aiohttp" not in sys.modules
        asyncio.run(app.start())
        assert "aiohttp" in sys.modules"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_an_embedded_app_may_be_called_on_a_new_loop(app, scripted):
    app.upstream("m", scripted().url)

    async def ask():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as http:
            return (await http.post("/v1/chat/completions", json=body_for("chat", "m"))).status_code

    assert [asyncio.run(ask()) for _ in range(2)] == [200, 200]


def test_calls_go_on_after_an_outer_app_has_cancelled_every_task(app, scripted):
    app.upstream("m", scripted().url)

    async def ask():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as http:
            answer = await http.post("/v1/chat/completions", json=body_for("chat", "m"))
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()
        await asyncio.sleep(0.01)
        return answer.status_code

    with asyncio.Runner() as runner:
        assert [runner.run(ask()) for _ in range(2)] == [200, 200]
