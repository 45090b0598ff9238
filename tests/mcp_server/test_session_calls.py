"""The revisions with a handshake: a stream, its answers and its cancellation may each reach any replica."""

from concurrent.futures import ThreadPoolExecutor
from copy import copy

import pytest

from gateway import Gateway
from tests.durable.support import Replicas, rows
from tests.mcp_server.support import OLDER, Client, accept, declare, texts


def at(server, client):
    """The same session, at another replica or with another key."""
    moved = copy(client)
    moved.server = server
    return moved


def cancel(client):
    assert (
        client.post(method="notifications/cancelled", params={"requestId": client.last_id}).status_code == 202
    )


@pytest.mark.parametrize(("asked", "agreed"), [("2025-06-18", "2025-06-18"), ("2024-11-05", OLDER)])
def test_the_handshake_agrees_on_a_revision(server, asked, agreed):
    params = {"protocolVersion": asked, "capabilities": {}}
    response = server.post("/mcp", jsonrpc="2.0", id=1, method="initialize", params=params)
    assert response.json()["result"]["protocolVersion"] == agreed
    call = {"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": "echo"}}
    stream = server.post("/mcp", {"mcp-session-id": response.headers["mcp-session-id"]}, **call).text
    assert ("\ndata:\n\n" in stream) == (agreed == OLDER)  # earlier clients fail on an event with no data


def test_an_answer_and_a_cancellation_reach_another_replica(store_url, done):
    replicas = Replicas(store_url, lambda app: declare(app, done))
    with replicas.one() as first, replicas.one() as second:
        client = Client(first, OLDER)
        with client.open_call("refund") as stream, ThreadPoolExecutor() as pool:
            id, other = stream.question()["id"], at(second, client)
            sent = pool.map(lambda to: to.post(id=id, result=accept(value=80)), [other, client, other])
            assert sorted(response.status_code for response in sent) == [202, 400, 400]
            progress, reply = stream
        assert progress["params"] == {"progressToken": "p", "progress": 2, "message": "Paying."}
        assert texts(reply["result"]) == ["The order is A1.", "Paid 80."]
        assert done == ["looked", "paid 80"]

        with client.open_call("slow") as stream:
            next(stream)
            cancel(at(second, client))
            assert list(stream) == []
        assert done[-1] == "cancelled"
        with client.resume(stream.last_event_id) as resumed:
            assert resumed.response.status_code == 204


def test_a_disconnect_cancels_nothing_and_the_stream_resumes_where_it_broke(server, done):
    client = Client(server, OLDER)
    with client.open_call("slow") as stream:
        assert next(stream)["params"]["message"] == "Begun."
    with client.resume(stream.last_event_id) as resumed:
        done.append("go on")
        progress, reply = resumed
    assert (progress["params"]["progress"], progress["params"]["message"]) == (2, "Nearly.")
    assert (reply["id"], texts(reply["result"]), done) == (client.last_id, ["Finished."], ["go on"])
    with client.resume(resumed.last_event_id) as ended:
        assert ended.response.status_code == 204


def test_a_question_is_sent_again_only_if_the_client_has_not_heard_it(server):
    client = Client(server, OLDER)
    with client.open_call("refund") as stream:
        next(stream)
        before, question = stream.last_event_id, stream.question()
    with client.resume(before) as resumed:
        assert next(resumed) == question
    with client.resume(stream.last_event_id) as resumed:
        client.post(id=question["id"], result=accept(value=80))
        assert [message.get("method") for message in resumed] == ["notifications/progress", None]


def test_a_replica_that_stops_closes_a_waiting_stream_and_another_goes_on(tmp_path, done):
    replicas = Replicas(f"sqlite:///{tmp_path}/store.db", lambda app: declare(app, done), drain=30)
    with replicas.one() as first, replicas.one() as second:
        client = Client(first, OLDER)
        with client.open_call("refund") as stream:
            question = stream.question()
            first.app.loop.call_soon_threadsafe(first.app.runtime.begin_drain)
            assert list(stream) == []
        client = at(second, client)
        assert client.post(id=question["id"], result=accept(value=80)).status_code == 202
        with client.resume(stream.last_event_id) as resumed:
            assert texts(resumed.result())[-1] == "Paid 80."


def test_a_cancelled_question_cannot_be_answered(server, done):
    client = Client(server, OLDER)
    with client.open_call("admin") as stream:
        question = stream.question()
        cancel(client)
        assert list(stream) == []
    assert (client.post(id=question["id"], result=accept(approve=True)).status_code, done) == (400, [])


@pytest.mark.parametrize(
    ("message", "status", "expected"),
    [
        ({"result": accept(value="lots")}, 400, "does not fit its schema"),
        ({"result": {"action": "maybe"}}, 400, "action"),
        ({"error": {"code": -32603, "message": "No screen."}}, 202, "No screen."),
    ],
)
def test_an_answer_that_cannot_count_ends_the_call(server, done, message, status, expected):
    client = Client(server, OLDER)
    with client.open_call("refund") as stream:
        assert client.post(id=stream.question()["id"], **message).status_code == status
        result = stream.result()
    assert result["isError"] and expected in texts(result)[-1] and done == ["looked"]


def test_another_session_or_tenant_cannot_reach_a_call(serve, done):
    declare(app := Gateway(store="memory", drain=0, tenant=["a=key-a", "b=key-b"]), done)
    server = serve(app, "key-a")
    client, stranger = Client(server, OLDER), server.with_key("key-b")
    with client.open_call("admin") as stream:
        id = stream.question()["id"]
        for other in (Client(server, OLDER), Client(stranger, OLDER)):
            real, unknown = (other.post(id=each, result=accept(approve=True)) for each in (id, "resp_0/a"))
            assert (real.status_code, real.json()) == (400, unknown.json())
            with other.resume(stream.last_event_id) as refused:
                assert refused.response.status_code == 400
            other.last_id = client.last_id
            cancel(other)
        assert at(stranger, client).post(id=id, result=accept(approve=True)).status_code == 404
        assert client.post(id=id + "0", result=accept(approve=True)).status_code == 400
        assert done == []
        client.post(id=id, result=accept(approve=True))
        assert (texts(stream.result()), done) == (["That is all."], ["wiped"])


def test_a_call_is_deleted_with_its_response(done):
    with Replicas("memory", lambda app: declare(app, done)).one() as server:
        client = Client(server, OLDER)
        with client.open_call("refund") as stream:
            response_id = stream.question()["id"].partition("/")[0]
            assert rows(server, "SELECT response_id FROM gw_mcp_calls") == [(response_id,)]
            assert server.http.delete(f"/responses/{response_id}").status_code == 200
            assert "has been deleted" in list(stream)[-1]["error"]["message"]
        assert rows(server, "SELECT response_id FROM gw_mcp_calls") == []


@pytest.mark.slow
def test_a_stream_follows_a_resumable_agent_to_the_replica_that_takes_it_over(tmp_path, done):
    replicas = Replicas(f"sqlite:///{tmp_path}/store.db", lambda app: declare(app, done), drain=30)
    with replicas.one() as first, replicas.one() as second:
        client = Client(first, OLDER)
        with client.open_call("slow") as stream:
            next(stream)
            first.app.loop.call_soon_threadsafe(first.app.runtime.begin_drain)
            assert all("result" not in message for message in stream)
        done.append("go on")
        with at(second, client).resume(stream.last_event_id) as resumed:
            assert texts(resumed.result()) == ["Finished."]
