"""The connection breaks during a COMMIT. Whatever became of it, the client and the store must agree."""

import httpx
import pytest

from tests.agents import make_app, said
from tests.background import ended, follow
from tests.store.proxy import CommitFault, Proxy
from tests.support import iter_events

ADMISSION, RESULT = b"in_progress", b'"ended_at"'

# A late commit is the harder case: it is still on its way when the gateway tries again.
each_fate = pytest.mark.parametrize("arrives", ["late", "never"])


@pytest.fixture(scope="module")
def url(postgres):
    return postgres.new_database()


@pytest.fixture
def proxy(url):
    with Proxy(url) as proxy:
        yield proxy
        assert proxy.fault is None, "no commit was lost"


@pytest.fixture
def server(proxy, serve):
    return serve(make_app(store=proxy.url))


def stored(server, response):
    return server.http.get(f"/responses/{response['id']}").json()


@each_fate
def test_plain_answer_is_the_stored_one(server, proxy, arrives):
    proxy.fault = CommitFault(RESULT, arrives)
    response = server.post("/responses", model="echo", input="x").json()
    assert response["status"] == "completed" and stored(server, response) == response


@each_fate
@pytest.mark.parametrize("marker", [ADMISSION, RESULT])
def test_foreground_stream_ends_as_it_is_stored(server, proxy, marker, arrives):
    proxy.fault = CommitFault(marker, arrives)
    response = server.events("/responses", model="slow", input="3")[-1]["response"]
    assert response["status"] == "completed" and stored(server, response) == response


@each_fate
@pytest.mark.parametrize("marker", [ADMISSION, RESULT])
def test_conversation_gets_the_turn_once(server, proxy, marker, arrives):
    conversation = server.post("/conversations").json()["id"]
    proxy.fault = CommitFault(marker, arrives)
    first = server.post("/responses", model="echo", input="1", conversation=conversation).json()
    assert first["status"] == "completed" and stored(server, first) == first
    second = server.post("/responses", model="echo", input="2", conversation=conversation).json()
    assert said(second) == [["1", '[[], "1"]'], "2"]


@each_fate
def test_request_is_not_taken_for_a_repeat_of_itself(server, proxy, arrives):
    proxy.fault = CommitFault(ADMISSION, arrives)
    answer = server.post("/responses", {"idempotency-key": arrives}, model="echo", input="x")
    assert answer.json()["status"] == "completed" and "idempotent-replayed" not in answer.headers


@pytest.mark.parametrize("marker", [ADMISSION, b'"1 "', RESULT], ids=["admission", "log", "result"])
@each_fate
def test_background_stream_is_logged_once(server, proxy, marker, arrives):
    proxy.fault = CommitFault(marker, arrives)
    events = server.events("/responses", model="slow", input="3", background=True)
    response = events[-1]["response"]
    assert "".join(event.get("delta", "") for event in events) == "0 1 2 "
    assert response["status"] == "completed" and follow(server, response["id"]) == events


@pytest.mark.parametrize("arrives, status", [("at once", "completed"), ("never", "failed")])
def test_stream_breaks_with_no_terminal_event_if_its_result_cannot_be_learned(proxy, serve, arrives, status):
    server, events = serve(make_app(store=proxy.url, lease=1)), []
    proxy.fault = CommitFault(RESULT, arrives, then_refuse=True)
    body = {"model": "slow", "input": "3", "stream": True}
    with (
        pytest.raises(httpx.RemoteProtocolError),
        server.http.stream("POST", "/responses", json=body) as answer,
    ):
        for event in iter_events(answer):
            events.append(event)
    assert [event["response"]["status"] for event in events if "response" in event] == ["in_progress"] * 2
    proxy.refuses = False
    assert ended(server, events[0]["response"]["id"])["status"] == status


def test_plain_answer_says_so_if_its_result_cannot_be_learned(proxy, serve):
    server = serve(make_app(store=proxy.url, lease=1))
    proxy.fault = CommitFault(RESULT, then_refuse=True)
    answer = server.post("/responses", model="echo", input="x")
    assert answer.status_code == 503 and "may have been stored" in answer.json()["error"]["message"]
