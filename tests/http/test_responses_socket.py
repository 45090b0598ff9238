import json

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests.agents import make_app, said, texts
from tests.http.websocket import ENDS, Socket, open_socket
from tests.support import ROOT, SERVERS, eventually


@pytest.fixture(params=SERVERS)
def server(serve, request):
    return serve(make_app(steering=True, server=request.param))


@pytest.fixture
def socket(server):
    with open_socket(server) as connection:
        yield Socket(connection)


def test_official_sdk(server):
    with server.openai.responses.connect() as connection:
        connection.response.create(model="echo", input="hi")
        last = next(event for event in connection if event.type in ENDS)
    assert json.loads(last.response.output_text) == [[], "hi"]


def test_unstored_turns_chain_in_memory_only(server, socket):
    stored = socket.turn(input="0")
    warm = socket.turn(input="1", store=False, generate=False, previous_response_id=stored["id"])
    assert (warm["status"], warm["output"]) == ("completed", [])
    second = socket.turn(input="2", store=False, previous_response_id=warm["id"])
    assert said(second) == [["0", '[[], "0"]', "1"], "2"]
    assert server.http.get(f"/responses/{second['id']}").status_code == 404

    kept = socket.turn(input="3", previous_response_id=second["id"])
    later = socket.turn(input="4", previous_response_id=kept["id"])
    assert said(later)[0][:4] == ["0", '[[], "0"]', "1", "2"]
    elsewhere = server.post("/responses", model="echo", input="4", previous_response_id=kept["id"])
    assert elsewhere.json()["error"]["code"] == "previous_response_not_found"
    assert (
        socket.turn(input="x", previous_response_id=warm["id"])["error"]["code"]
        == "previous_response_not_found"
    )


def test_failed_continuation_evicts(socket):
    first = socket.turn(input="1", store=False)
    assert socket.turn(input="2", previous_response_id=first["id"], model="nobody")["status"] == 404
    assert (
        socket.turn(input="2", previous_response_id=first["id"])["error"]["code"]
        == "previous_response_not_found"
    )


def test_lanes_are_ordered_inside_and_parallel_across(socket):
    socket.send(model="slow", input="15", stream_id="a")
    socket.send(model="echo", input="second", stream_id="a")
    socket.send(model="echo", input="other", stream_id="b")
    ends = [socket.until()[-1] for _ in range(3)]
    assert [(end["stream_id"], end["response"]["model"]) for end in ends] == [
        ("b", "echo"),
        ("a", "slow"),
        ("a", "echo"),
    ]


def test_errors_leave_the_socket_open(socket):
    socket.connection.send("{")
    assert socket.until()[-1]["status"] == 400
    assert socket.turn(input=7, stream_id="a")["stream_id"] == "a"
    assert socket.turn(input="x", stream_id="a b")["error"]["code"] == "invalid_stream_id"
    assert socket.turn(input="x", background=True)["error"]["param"] == "background"
    answers = [socket.turn(input="x", stream_id=f"s{n}") for n in range(33)]
    assert answers[31]["status"] == "completed"
    assert answers[32]["error"]["code"] == "websocket_stream_limit_reached"
    socket.send(model="echo", input="x", temperature=0.3)
    assert socket.until()[0]["x_gateway_ignored"] == ["temperature"]


def test_closing_cancels(server):
    with open_socket(server) as connection:
        socket = Socket(connection)
        socket.send(model="slow", input="1000")
        id = socket.until("response.output_text.delta")[0]["response"]["id"]
    eventually(lambda: server.http.get(f"/responses/{id}").json().get("status") == "cancelled")


@pytest.mark.parametrize("store", [True, False])
def test_steering_starts_a_successor(socket, store):
    socket.send(model="slow", input="1000", store=store, instructions="same")
    id = socket.until("response.output_text.delta")[0]["response"]["id"]
    socket.send("response.steer", previous_response_id=id, input="2")
    events = socket.until()
    assert "response.steer.accepted" in [event["type"] for event in events]
    assert events[-1]["response"]["incomplete_details"] == {"reason": "steered"}
    successor = socket.until()[-1]["response"]
    assert (texts(successor), successor["previous_response_id"], successor["instructions"]) == (
        ["0 1 "],
        id,
        "same",
    )


def test_steering_waits_for_owed_tool_output(socket):
    socket.send(model="caller", input="go")
    events = socket.until("response.output_item.done")
    id, call_id = events[0]["response"]["id"], events[-1]["item"]["call_id"]
    socket.send("response.steer", previous_response_id=id, input="hurry")
    assert socket.until("response.steer.pending")[-1]["required_input"][0]["call_id"] == call_id
    result = {"type": "function_call_output", "call_id": call_id, "output": "7"}
    assert texts(socket.turn(model="caller", input=[result], previous_response_id=id)) == ["7 hurry"]


def test_steering_is_opt_in_and_keys_hold(serve):
    server = serve(make_app(api_key="k"))
    with pytest.raises(InvalidStatus, match="401"):
        open_socket(server)
    with open_socket(server, additional_headers={"x-api-key": "k"}) as connection:
        socket = Socket(connection)
        socket.send("response.steer", previous_response_id=socket.turn(input="1")["id"], input="more")
        failed = socket.until("response.steer.failed")[-1]
    assert (failed["error"]["code"], failed["steer"]["input"]) == ("steering_not_supported", "more")


def test_steering_input_that_no_turn_takes_is_given_back(socket):
    socket.send(model="caller", input="go")
    id = socket.until("response.output_item.done")[0]["response"]["id"]
    socket.send("response.steer", previous_response_id=id, input="hurry")
    socket.until("response.steer.pending")
    socket.send(model="nobody", input="x", previous_response_id=id)
    assert socket.until("response.steer.failed", "error")[-1]["steer"]["input"] == "hurry"


def test_each_steer_of_an_ended_turn_is_taken_once_or_given_back(socket):
    id = socket.turn(input="first")["id"]
    for text in "ab":
        socket.send("response.steer", previous_response_id=id, input=text)
    heard = []
    while len(heard) < 2:
        last = socket.until("response.completed", "response.steer.failed")[-1]
        heard += said(last["response"])[1].split() if "response" in last else [last["steer"]["input"]]
    assert sorted(heard) == ["a", "b"]
    assert said(socket.turn(input="next"))[1] == "next"


@pytest.mark.parametrize("kind", SERVERS)
def test_a_drain_ends_the_turn_then_sends_the_client_elsewhere(spawn, kind):
    server = spawn(ROOT / "tests/agents.py", "--server", kind, "--drain", "30")
    server.post("/responses", model="slow", input="1000", background=True)  # keeps it draining
    with open_socket(server) as connection:
        socket = Socket(connection)
        socket.send(model="slow", input="10")
        socket.until("response.created")
        server.process.terminate()
        assert socket.until()[-1]["type"] == "response.completed"
        with pytest.raises(ConnectionClosed) as closed:
            socket.until()
    assert closed.value.rcvd.code == 1012 and "Traceback" not in server.log


def test_an_unstored_turn_never_reaches_the_stores_files(serve, tmp_path):
    server = serve(make_app(store=f"sqlite:///{tmp_path}/store.db"))
    with open_socket(server) as connection:
        socket = Socket(connection)
        unstored = socket.turn(input="private-words", store=False)
        stored = socket.turn(model="slow", input="2", previous_response_id=unstored["id"])
        third = socket.turn(model="slow", input="3", previous_response_id=stored["id"])
        last = socket.turn(input="kept-words", store=False, previous_response_id=third["id"])
        assert said(last)[0][0] == "private-words"
    assert texts(server.http.get(f"/responses/{stored['id']}").json()) == ["0 1 "]
    written = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert stored["id"].encode() in written and b"private-words" not in written
    # Without its first turn the chain is refused, and not answered from a part of it.
    refused = server.post("/responses", model="echo", input="x", previous_response_id=third["id"])
    assert refused.json()["error"]["code"] == "previous_response_not_found"


@pytest.mark.parametrize("store", [False, True])
def test_a_turn_cannot_take_the_id_of_the_turn_that_it_follows(server, socket, store):
    id = socket.turn(input="1", store=store)["id"]
    assert socket.turn(input="2", response_id=id, previous_response_id=id)["type"] == "error"
    assert server.http.get(f"/responses/{id}").status_code == (200 if store else 404)
