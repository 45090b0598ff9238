"""Unlike servers behind one model: who is asked, with what, and what the client is told of it."""

import logging
from collections import Counter

import pytest

from gateway import Gateway
from gateway.config.settings import SettingsError
from tests.backends.upstream.clients import Client
from tests.backends.upstream.scripted import (
    Reply,
    anthropic_saying,
    call,
    chunk,
    failing,
    frame,
    plain,
    responses_saying,
    saying,
    stream,
    usage,
)
from tests.support import eventually

URL = "http://127.0.0.1:1/v1"  # never called
TOO_LONG = failing(400, "prompt is too long: 5000 tokens > 4096 maximum")
IMAGE = [
    {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}]}
]


@pytest.fixture
def model(app, serve):
    def model(url=None, protocol="chat", **options):
        app.upstream("m", url, **{"retries": 0, "cooldown": 0} | options)
        return Client(serve(app), protocol, False)

    return model


def answered_by(response):
    return response.status_code, response.headers.get("x-gateway-upstream")


def test_a_fallback_does_not_narrow_the_primary(model, scripted):
    vllm, spare = scripted(), scripted()
    client = model(vllm.url, profile="vllm", fallbacks=[{"url": spare.url, "profile": "openai"}])
    response = client.post("m", top_k=3, user="u")
    assert (answered_by(response), vllm.sent["top_k"]) == ((200, "m/1"), 3)
    assert response.headers["x-gateway-ignored"] == "user"

    vllm.will(failing(503, "busy"))
    response = client.post("m", user="u")
    assert (answered_by(response), spare.sent["user"]) == ((200, "m/fallback1/1"), "u")
    assert "x-gateway-ignored" not in response.headers


def test_a_server_that_cannot_serve_the_request_is_passed_over(model, scripted):
    first, blind, last = scripted(failing(503, "busy")), scripted(), scripted()
    client = model(first.url, fallbacks=[{"url": blind.url, "profile": {"lacks": ["images"]}}, last.url])
    assert answered_by(client.post("m", IMAGE)) == (200, "m/fallback2/1")
    last.will(failing(500, "broken"))
    assert answered_by(client.post("m", IMAGE)) == (502, "m/fallback2/1")
    assert not blind.requests


def test_so_is_the_primary_and_if_all_refuse_its_reason_is_given(model, scripted):
    blind, spare = scripted(), scripted()
    client = model(blind.url, profile={"lacks": ["images"]}, fallbacks=[spare.url])
    assert (answered_by(client.post("m", IMAGE)), blind.requests) == ((200, "m/fallback1/1"), [])
    refused = client.post("m", tempreature=1)
    assert (answered_by(refused), refused.json()["error"]["param"]) == ((400, None), "tempreature")


def test_a_raw_prompt_never_becomes_a_message_for_a_fallback(model, scripted):
    base = scripted(plain({"choices": [{"text": " two", "finish_reason": "stop"}]}), failing(503, "busy"))
    claude = scripted(anthropic_saying())
    server = model(base.url, profile="vllm", fallbacks=[{"url": claude.url, "profile": "anthropic"}]).server
    assert server.openai.completions.create(model="m", prompt="one").choices[0].text == " two"
    assert (base.requests[0].path, base.sent["prompt"]) == ("/v1/completions", "one")
    assert answered_by(server.post("/v1/completions", model="m", prompt="one")) == (503, "m/1")
    assert not claude.requests


def test_an_overload_after_anthropics_first_event_goes_to_the_fallback(model, scripted):
    overloaded = frame({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}})
    claude, spare = scripted(stream(anthropic_saying().steps[0], 0.02, overloaded)), scripted(saying("spare"))
    server = model(claude.url, profile="anthropic", fallbacks=[spare.url]).server
    assert Client(server, "messages", True).ask("m").text == "spare"


def test_answers_that_were_rejected_are_not_held_against_the_server(app, model, scripted):
    upstream, spare = scripted(saying("prose")), scripted()
    client = model(upstream.url, retries=2, fallbacks=[spare.url])
    assert client.post("m", tools="f", tool_choice="required").status_code == 502
    assert (len(upstream.requests), spare.requests) == (3, [])
    assert app.models.find("m").backend.health()[0][1]


def test_each_server_has_its_own_key_name_and_share(model, scripted, monkeypatch):
    monkeypatch.setenv("SHARED_KEY", "key-a")
    a, b = scripted(), scripted()
    servers = [{"url": a.url, "weight": 3}, {"url": b.url, "model": "theirs", "api_key": lambda: "key-b"}]
    client = model(servers=servers, api_key_env="SHARED_KEY")
    labels = Counter(answered_by(client.post("m", f"topic {n}"))[1] for n in range(20))
    assert labels == {"m/1": 15, "m/2": 5}
    sent = [(each.sent["model"], each.requests[0].headers["authorization"]) for each in (a, b)]
    assert sent == [("m", "Bearer key-a"), ("theirs", "Bearer key-b")]


def test_conversations_begun_on_another_replica_are_shared_by_weight_too(model, scripted):
    upstream = scripted()
    client = model(upstream.url, servers=[{"weight": 4}, {}])
    later = [{"role": "assistant", "content": "ok"}, {"role": "user", "content": "more"}]
    asked = [client.post("m", [{"role": "user", "content": f"topic {n}"}, *later]) for n in range(60)]
    assert 40 <= Counter(map(answered_by, asked))[200, "m/1"] <= 56


def test_servers_that_share_a_load_may_be_unlike(model, scripted):
    chat, claude = scripted(), scripted(anthropic_saying())
    client = model(servers=[{"url": chat.url}, {"url": claude.url, "profile": "anthropic"}])
    responses = [client.post("m", seed=1) for _ in range(2)]
    ignored = {answered_by(each)[1]: each.headers.get("x-gateway-ignored") for each in responses}
    assert (ignored, chat.sent["seed"]) == ({"m/1": None, "m/2": "seed"}, 1)


def test_a_fallback_may_name_another_model(app, model, scripted):
    first, other = scripted(failing(503)), scripted(responses_saying("other"), failing(500))
    app.upstream("other", other.url, protocol="responses", model="theirs", retries=0)
    app.simulator("fake", script=["simulated"])
    client = model(first.url, fallbacks=["other", {"model": "fake"}], defaults={"temperature": 0.5})
    response = client.post("m")
    assert (answered_by(response), response.json()["model"]) == ((200, "other/1"), "m")
    assert (other.sent["model"], other.sent["temperature"]) == ("theirs", 0.5)
    response = client.post("m")
    assert answered_by(response) == (200, "fake") and "simulated" in response.text


def test_models_that_fall_back_on_each_other_are_each_tried_once(app, serve, scripted):
    upstream, names = scripted(failing(500)), "abcde"
    for name in names:
        app.upstream(name, upstream.url, retries=0, fallbacks=[each for each in names if each != name])
    assert Client(serve(app), "chat", False).post("c").status_code == 502
    assert sorted(request.body["model"] for request in upstream.requests) == list(names)


@pytest.mark.parametrize(("name", "words"), [("absent", "no model 'absent'"), ("helper", "is an agent")])
async def test_a_fallback_that_is_no_model_stops_the_start(name, words):
    app = Gateway(store="memory")
    app.upstream("m", URL, fallbacks=[name])

    @app.agent("helper")
    async def helper(ctx):
        return "hi"

    with pytest.raises(ValueError, match=words):
        async with app.lifespan():
            pass


def test_an_overflow_goes_only_to_a_fallback_that_is_meant_for_it(model, scripted):
    small, spare, large = scripted(TOO_LONG, failing(503)), scripted(failing(503)), scripted()
    client = model(small.url, fallbacks=[spare.url, {"url": large.url, "on": "overflow"}])
    assert (answered_by(client.post("m")), spare.requests) == ((200, "m/fallback2/1"), [])
    assert (answered_by(client.post("m")), len(large.requests)) == ((503, "m/fallback1/1"), 1)


def test_so_does_a_plain_request_whose_prompt_was_cut_silently(model, scripted):
    ollama, large = scripted(stream(chunk("stop", content="cut"), usage(2048))), scripted(saying("whole"))
    client = model(ollama.url, profile="ollama", fallbacks=[{"url": large.url, "on": "overflow"}])
    answer = client.ask("m", "word " * 9000)
    assert (answer.text, answer.tokens) == ("whole", (2053, 4))


def test_a_prompt_over_a_declared_window_goes_to_a_larger_server(model, scripted):
    small, large = scripted(), scripted()
    client = model(
        servers=[{"url": small.url, "context_window": 10}, {"url": large.url, "context_window": 500}]
    )
    assert {answered_by(client.post("m", "word " * 50)) for _ in range(2)} == {(200, "m/2")}
    assert client.post("m", "word " * 900).json()["error"]["code"] == "context_length_exceeded"
    assert (len(small.requests), len(large.requests)) == (0, 2)


def test_a_fallbacks_smaller_window_is_not_told_as_the_models(model, scripted):
    first = scripted(failing(429, "slow down", x_request_id="first"))
    response = model(first.url, "messages", fallbacks=[scripted(TOO_LONG).url]).post("m")
    assert (answered_by(response), response.headers["x-gateway-upstream-request-id"]) == (
        (429, "m/1"),
        "first",
    )


def test_embeddings_fall_back_too(model, scripted):
    spare = scripted(plain({"data": [{"embedding": [1.0]}]}))
    server = model(scripted(failing(503)).url, fallbacks=[{"url": spare.url, "model": "small"}]).server
    response = server.post("/v1/embeddings", model="m", input="hi")
    assert (answered_by(response), spare.sent["model"]) == ((200, "m/fallback1/1"), "small")


def test_defaults_fill_in_what_the_client_leaves_out(model, scripted):
    vllm, spare = scripted(), scripted()
    defaults = {"temperature": 0.6, "max_tokens": 50, "top_k": 20, "chat_template_kwargs": {"a": 1, "b": 1}}
    fallback = {"url": spare.url, "profile": "openai", "defaults": {"temperature": 1}}
    client = model(vllm.url, profile="vllm", defaults=defaults, fallbacks=[fallback])
    Client(client.server, "responses", False).ask("m")
    assert defaults.items() <= vllm.sent.items()
    own = {"temperature": 0, "max_tokens": 7, "top_k": 1}
    client.post("m", **own, chat_template_kwargs={"b": 2})
    assert (own | {"chat_template_kwargs": {"a": 1, "b": 2}}).items() <= vllm.sent.items()

    vllm.will(failing(503))
    assert "x-gateway-ignored" not in client.post("m").headers
    assert (spare.sent["temperature"], spare.sent["max_completion_tokens"]) == (1, 50)
    assert not {"top_k", "chat_template_kwargs"} & set(spare.sent)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"defaults": {"tempreature": 1}}, "defaults: .*did you mean 'temperature'"),
        ({"defaults": {"top_p": 7}}, "defaults: top_p: "),
        ({"defaults": {"stream": True}}, "'stream' cannot have a default"),
        ({"defaults": {"n": 2}}, "'n' cannot have a default"),
        ({"defaults": {"top_k": 2}, "profile": "openai"}, "does not honour 'top_k'"),
        ({"servers": [{"wieght": 2}]}, "server 1: .*did you mean 'weight'"),
        ({"servers": [{"weight": 0}]}, "server 1: weight: "),
        ({"fallbacks": ["m"]}, "its own fallback"),
        ({"fallbacks": [{"url": URL, "on": "always"}]}, "fallback 1: on: .*failure, overflow"),
    ],
)
def test_a_mistake_is_named(app, options, words):
    with pytest.raises(SettingsError, match=words):
        app.upstream("m", URL, **options)


LIMITS = {"x-ratelimit-remaining-tokens": "9", "anthropic-ratelimit-requests-limit": "50"}


def test_rate_limits_and_the_request_id_come_back(client, upstream):
    private = {"openai-organization": "org-1", "x-ratelimit-docs": f"{upstream.url}/limits"}
    headers = {**LIMITS, **private, "Request-Id": "req_1"}
    for reply in (saying(), failing(429)):
        upstream.will(Reply(reply.steps, reply.status, reply.headers | headers))
        response = client.post()
        assert answered_by(response) == (reply.status, "generic/1")
        assert (LIMITS | {"x-gateway-upstream-request-id": "req_1"}).items() <= response.headers.items()
        assert not set(private) & set(response.headers)


def test_only_the_headers_of_the_last_call_come_back(model, scripted):
    def lookup() -> str:
        return "found"

    calling = stream(chunk("tool_calls", tool_calls=[call("{}", "lookup", id="c", index=0)]))
    calling.headers |= LIMITS
    first = scripted(calling, Reply(failing(429).steps, 429, LIMITS))
    spare = scripted(Reply(saying().steps, headers={"x-request-id": "spare"}))
    headers = model(first.url, fallbacks=[spare.url], tools=[lookup]).post("m").headers
    assert (headers["x-gateway-upstream"], headers["x-gateway-upstream-request-id"]) == (
        "m/fallback1/1",
        "spare",
    )
    assert not set(LIMITS) & set(headers)


def test_a_models_name_stays_text_in_the_header(app, serve, scripted):
    app.upstream("blå\r\nx: y", scripted().url)
    response = Client(serve(app), "chat", False).post("blå\r\nx: y")
    assert answered_by(response) == (200, "bl%C3%A5%0D%0Ax:%20y/1")


def test_the_log_line_says_who_answered(serve, scripted, caplog):
    caplog.set_level(logging.INFO)
    app = Gateway(store="memory")
    app.upstream("m", scripted(failing(503)).url, fallbacks=[scripted().url])
    Client(serve(app), "chat", True).ask("m")
    assert eventually(lambda: "upstream=m/fallback1/1" in caplog.text)
