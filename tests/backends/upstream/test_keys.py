"""An upstream's key, from a file or a function."""

import threading

import pytest

from gateway.config.settings import SettingsError
from tests.backends.upstream.clients import Client
from tests.backends.upstream.scripted import failing, saying

URL = "http://127.0.0.1:1/v1"  # never called


def key_sent(client, upstream):
    client.ask("m")
    return upstream.requests[-1].headers["authorization"].removeprefix("Bearer ")


def test_a_file_is_read_again_when_it_changes(app, serve, scripted, tmp_path, caplog):
    upstream, path = scripted(), tmp_path / "key"
    path.write_text("key-one\r\n", "utf-8-sig")
    app.upstream("m", upstream.url, api_key_file=path)
    client = Client(serve(app), "chat", False)
    assert key_sent(client, upstream) == "key-one"
    path.write_text("key-two\n")
    assert key_sent(client, upstream) == "key-two"
    path.write_text("")
    assert key_sent(client, upstream) == "key-two"
    path.unlink()
    assert key_sent(client, upstream) == "key-two"
    assert caplog.text.count("its last key stays in use") == 1

    upstream.will(failing(400, "key-one and key-two"))
    assert client.post("m").json()["error"]["message"] == "[hidden] and [hidden]"


def test_a_token_in_a_configured_header_is_hidden_also_without_its_scheme(app, serve, upstream):
    app.upstream("m", upstream.url, headers={"authorization": "Bearer token-of-the-operator"})
    upstream.will(failing(400, "token-of-the-operator has no access to this model"))
    message = Client(serve(app), "chat", False).post("m").json()["error"]["message"]
    assert message == "[hidden] has no access to this model"


@pytest.mark.parametrize("content", [None, b"", b"one\ntwo", "key".encode("utf-16")])
async def test_a_file_without_a_key_stops_the_start(app, tmp_path, content):
    if content is not None:
        (tmp_path / "key").write_bytes(content)
    app.upstream("m", URL, api_key_file=tmp_path / "key")
    with pytest.raises(
        ValueError, match=r"api_key_file of the upstream m/1 (cannot be read|must hold one line)"
    ):
        async with app.lifespan():
            pass


@pytest.mark.parametrize("is_async", [False, True])
def test_a_function_is_asked_for_each_request(app, serve, scripted, is_async):
    upstream, keys = scripted(), ["key-two", "key-one"]

    async def next_key():
        return keys.pop()

    app.upstream("m", upstream.url, api_key=next_key if is_async else keys.pop)
    client = Client(serve(app), "chat", False)
    assert [key_sent(client, upstream) for _ in range(2)] == ["key-one", "key-two"]


@pytest.mark.slow
def test_a_function_that_fails_or_blocks_is_its_servers_failure(app, serve, scripted, caplog):
    def broken():
        raise RuntimeError("secret words")

    upstream, released = scripted(saying("spare")), threading.Event()
    servers = [{"api_key": function} for function in (broken, lambda: None, released.wait)]
    app.upstream("m", upstream.url, servers=servers, connect_timeout=1, fallbacks=[upstream.url])
    try:
        assert Client(serve(app), "chat", False).ask("m").text == "spare"
    finally:
        released.set()
    assert len(upstream.requests) == 1 and "secret words" not in caplog.text
    assert all(cause in caplog.text for cause in ("RuntimeError", "returned no key", "TimeoutError"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"api_key": "sk-real"}, "keep the key itself in api_key_env"),
        ({"api_key_env": "A", "api_key_file": "b"}, "not both"),
        ({"api_key_file": 7}, "give the path"),
    ],
)
def test_a_mistake_is_named(app, options, words):
    with pytest.raises(SettingsError, match=words) as caught:
        app.upstream("m", URL, **options)
    assert "sk-real" not in str(caught.value)
