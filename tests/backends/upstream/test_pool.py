"""Several servers for one model, retries and timeouts."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from types import SimpleNamespace

import aiohttp
import pytest

from gateway.backends.upstream import pool
from gateway.backends.upstream.connections import HTTPConnections
from tests.backends.upstream.clients import Client, body_for
from tests.backends.upstream.scripted import (
    DONE,
    DROP,
    HANG,
    Reply,
    anthropic_saying,
    chunk,
    failing,
    frame,
    saying,
    stream,
)
from tests.support import eventually, free_port


@pytest.fixture
def pooled(app, serve):
    def pooled(url, **options):
        app.upstream("m", url, **options)
        return Client(serve(app), "chat", False)

    return pooled


def health(app):
    return app.models.find("m").backend.health()


def turns(*texts):
    return [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]


def test_the_least_busy_server_is_chosen(app, pooled, scripted):
    a, b = scripted(), scripted(saying("b"))
    gate, release = a.gate()
    a.will(stream(gate, *saying("a").steps))
    client = pooled([b.url, a.url])
    with ThreadPoolExecutor(1) as threads:
        slow = threads.submit(client.ask, "m")
        eventually(lambda: a.requests)
        assert health(app) == [("m/1", True, 0), ("m/2", True, 1)]
        assert [client.ask("m").text for _ in range(4)] == ["b"] * 4
        release()
        assert slow.result().text == "a"
    assert health(app) == [("m/1", True, 0), ("m/2", True, 0)]


def test_a_conversation_stays_on_its_server_while_that_is_healthy(pooled, scripted):
    servers = {name: scripted(saying(name)) for name in "abc"}
    client = pooled([server.url for server in servers.values()])
    homes = {f"topic {n}": client.ask("m", f"topic {n}").text for n in range(6)}
    assert set(homes.values()) == set("abc")
    for topic in [*homes, *reversed(homes)]:
        assert client.ask("m", turns(topic, "ok", "more")).text == homes[topic]
    servers[homes["topic 0"]].close()
    moved = {client.ask("m", turns("topic 0", "ok", "more")).text for _ in range(4)}
    assert len(moved) == 1 and moved != {homes["topic 0"]}


def test_a_failed_server_cools_down_and_comes_back(app, pooled, scripted, monkeypatch):
    bad, good = scripted(failing(503)), scripted(saying("good"))
    client = pooled([bad.url, good.url], cooldown=600)
    assert {client.ask("m").text for _ in range(5)} == {"good"}
    assert len(bad.requests) == 1 and [up for _, up, _ in health(app)] == [False, True]
    bad.will(saying("back"))
    monkeypatch.setattr(pool, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 600))
    assert eventually(lambda: client.ask("m").text == "back")
    assert all(up for _, up, _ in health(app))


def test_one_request_that_breaks_a_server_does_not_put_it_out_of_use(pooled, scripted):
    first = scripted(failing(500), saying("first"))
    client = pooled(first.url, fallbacks=[scripted(saying("second")).url])
    assert [client.ask("m").text for _ in range(2)] == ["second", "first"]


def test_fallbacks_are_tried_in_order_each_in_its_own_protocol(pooled, scripted):
    dead, limited = f"http://127.0.0.1:{free_port()}/v1", scripted(failing(429, retry_after="30"))
    other, unused = scripted(anthropic_saying("third")), scripted()
    fallbacks = [limited.url, {"url": other.url, "profile": "anthropic", "model": "claude"}, unused.url]
    client = pooled(dead, fallbacks=fallbacks, retries=0)
    assert [client.ask("m").text for _ in range(2)] == ["third", "third"]
    assert (len(limited.requests), other.sent["model"], unused.requests) == (1, "claude", [])
    # The verdicts are those of the server that answers.
    assert client.post("m", seed=1).headers["x-gateway-ignored"] == "seed"


def test_a_bad_request_is_not_tried_elsewhere(pooled, scripted):
    first, second = scripted(failing(400, "bad")), scripted()
    assert pooled(first.url, fallbacks=[second.url]).post("m").status_code == 400
    assert (len(first.requests), second.requests) == (1, [])


def test_retries_are_bounded_and_the_only_server_is_never_shunned(pooled, scripted):
    upstream = scripted(failing(503))
    client = pooled(upstream.url, retries=1)
    assert (client.post("m").status_code, len(upstream.requests)) == (503, 2)
    upstream.will(saying())
    assert client.ask("m").text == "ok"


def test_an_error_in_a_stream_before_any_output_is_retried(pooled, scripted):
    overloaded = frame({"error": {"type": "overloaded_error", "message": "busy"}})
    upstream = scripted(stream(chunk(role="assistant", content=""), 0.01, overloaded), saying())
    assert Client(pooled(upstream.url).server, "chat", True).ask("m").text == "ok"


def test_retry_after_in_its_other_forms(pooled, scripted):
    date = formatdate(time.time() + 100, usegmt=True)
    forms = [{"retry_after": date}, {"retry_after_ms": "7000"}, {"retry_after": "nan"}]
    client = pooled(scripted(*(failing(429, **form) for form in forms)).url, retries=0)
    by_date, by_milliseconds, unreadable = (client.post("m").headers.get("retry-after") for _ in forms)
    assert 90 < int(by_date) <= 100 and (by_milliseconds, unreadable) == ("7", None)


def test_a_connection_is_reused_and_a_stale_one_costs_no_retry(pooled, scripted, monkeypatch):
    responses, release = [], HTTPConnections.release

    def noting(connections, server, response, patience):
        responses.append(response)
        release(connections, server, response, patience)

    monkeypatch.setattr(HTTPConnections, "release", noting)
    upstream = scripted(stream(*saying().steps, 0.02), saying(), Reply([DROP], None), saying())
    client = pooled(upstream.url, retries=0)
    client.ask("m")
    eventually(lambda: responses and responses[0].closed)  # the body ends after [DONE]
    client.ask("m")
    assert upstream.connections == 1
    assert (client.ask("m").text, upstream.connections) == ("ok", 2)


@pytest.mark.parametrize(
    ("reply", "timeout", "words"),
    [
        (Reply([HANG], None), {"first_token_timeout": 0.6}, "no answer in 0.6"),
        (stream(*[b": ping\n\n", 0.02] * 500), {"first_token_timeout": 0.6}, "no answer in 0.6"),
        (stream(chunk(content="a"), *[b": ping\n\n", 0.02] * 500), {}, "silent for 0.1"),
    ],
    ids=["headers", "first token", "idle"],
)
def test_timeouts(pooled, scripted, reply, timeout, words):
    upstream = scripted(reply)
    response = pooled(upstream.url, idle_timeout=0.1, **timeout).post("m")
    assert (response.status_code, len(upstream.requests)) == (504, 1) and words in response.text
    assert eventually(lambda: upstream.requests[0].closed_at)


@pytest.mark.slow
def test_an_answer_may_outlast_both_timeouts(pooled, scripted):
    upstream = scripted(stream(*[chunk(content="a"), 0.1] * 12, chunk("stop"), DONE))
    assert pooled(upstream.url, first_token_timeout=1, idle_timeout=1).ask("m").text == "a" * 12


@pytest.mark.parametrize("opening", [b"data: ", b'{"a":"'])
def test_an_endless_line_or_body_is_given_up(pooled, scripted, monkeypatch, opening):
    monkeypatch.setattr("gateway.backends.upstream.call.MAX_HELD_BYTES", 2**20)
    response = pooled(scripted(stream(opening, *[b"x" * 2**16] * 64, HANG)).url).post("m")
    assert (response.status_code, response.json()["error"]["code"]) == (502, "output_too_large")


@pytest.mark.parametrize("count", [150, pytest.param(1000, marks=pytest.mark.slow)])
async def test_streams_reach_the_upstream_all_at_once(pooled, scripted, count):
    upstream = scripted()
    gate, release = upstream.gate()
    upstream.will(stream(chunk(content="a"), gate, chunk("stop", content="b"), DONE))
    url = pooled(upstream.url).server.url + "/v1/chat/completions"
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        body = body_for("chat", "m", stream=True)
        responses = await asyncio.gather(*(session.post(url, json=body) for _ in range(count)))
        assert len(upstream.requests) == count
        release()
        assert all(['"content":"b"' in await response.text() for response in responses])


def test_a_new_connection_that_breaks_is_a_failure(pooled, scripted):
    upstream = scripted(Reply([DROP], None))
    assert (pooled(upstream.url, retries=0).post("m").status_code, len(upstream.requests)) == (502, 1)


def test_no_retry_goes_to_a_server_that_asked_for_a_rest(pooled, scripted):
    limited, spare = scripted(failing(429, retry_after="30")), scripted(saying(), failing(500))
    client = pooled(limited.url, fallbacks=[spare.url], retries=0)
    assert [client.post("m").status_code for _ in range(2)] == [200, 502]
    assert len(limited.requests) == 1


def test_a_proxy_and_headers_of_the_operators(pooled, scripted):
    proxy, behind = scripted(), scripted()
    pooled(behind.url, proxy=proxy.url.removesuffix("/v1"), headers={"X-Team": "a"}).ask("m")
    [request] = proxy.requests
    assert (request.path, request.headers["x-team"]) == (f"{behind.url}/chat/completions", "a")
