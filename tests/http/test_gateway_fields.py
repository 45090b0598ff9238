"""What the verdict table claims for each field that the gateway itself acts on."""

import base64
import json
import struct

import pytest

from gateway import Gateway
from gateway.fields.table import GATEWAY
from tests.agents import make_app, said, texts
from tests.background import ended
from tests.http.websocket import Socket, open_socket

USER = [{"role": "user", "content": "hi"}]
TEXT = {
    "/responses": {"input": "hi"},
    "/chat/completions": {"messages": USER},
    "/completions": {"prompt": "hi"},
    "/messages": {"messages": USER, "max_tokens": 99},
}
CLAIMS = {}


def claim(check):
    CLAIMS[check.__name__] = check
    return check


def add_teller(app, name):
    @app.agent(name)
    async def teller(ctx):
        return f"<{name}:{ctx.request.instructions}:{await ctx.input_text()}>"


@pytest.fixture
def server(serve):
    app = make_app()
    app.simulator("fake", fast=True)
    for name in "ab":
        add_teller(app, name)
    return serve(app)


def respond(server, model="echo", input="hi", **body):
    return server.post("/responses", model=model, input=input, **body).json()


@pytest.mark.parametrize("name", [row.name for row in GATEWAY])
def test_the_tables_claim_is_true(server, name):
    CLAIMS[name.rpartition(".")[2]](server)


def ask_tgi(server, **parameters):
    return server.post("/generate", model="a", inputs="hi", parameters=parameters).json()


@claim
def return_full_text(server):
    assert ask_tgi(server, return_full_text=True)["generated_text"] == "hi<a:None:hi>"


@claim
def details(server):
    assert "details" not in ask_tgi(server)
    assert ask_tgi(server, details=True)["details"]["generated_tokens"] > 0


@claim
def model(server):
    for path, body in TEXT.items():
        for name in "ab":
            assert f"<{name}:" in server.post(path, model=name, **body).text
    for path, body in {"/embeddings": {"input": "hi"}, "/images/generations": {"prompt": "hi"}}.items():
        statuses = [server.post(path, model=name, **body).status_code for name in ("fake", "a", "none")]
        assert statuses == [200, 400, 404]


@claim
def input(server):
    for path, body in TEXT.items():
        assert ":hi>" in server.post(path, model="a", **body).text
    vectors = server.post("/embeddings", model="fake", input=["x", "y", "x"]).json()["data"]
    assert vectors[0]["embedding"] == vectors[2]["embedding"] != vectors[1]["embedding"]


@claim
def instructions(server):
    assert texts(respond(server, "a", instructions="Be brief")) == ["<a:Be brief:hi>"]
    assert (
        "<a:Be brief:hi>" in server.post("/messages", model="a", system="Be brief", **TEXT["/messages"]).text
    )


@claim
def stream(server):
    requests = [(path, {"model": name, **body}) for path, body in TEXT.items() for name in ("a", "fake")]
    for path, body in [*requests, ("/images/generations", {"model": "fake", "prompt": "hi"})]:
        assert server.post(path, **body).headers["content-type"] == "application/json"
        assert server.events(path, **body)


@claim
def include_usage(server):
    for path in ("/responses", "/chat/completions", "/completions"):
        last = server.events(path, model="a", stream_options={"include_usage": True}, **TEXT[path])[-1]
        assert last.get("response", last)["usage"]["total_tokens"] > 0


@claim
def store(server):
    for more, status in (({}, 200), ({"store": True}, 200), ({"store": False}, 404)):
        assert server.http.get(f"/responses/{respond(server, **more)['id']}").status_code == status


@claim
def background(server):
    queued = respond(server, "slow", "3", background=True)
    assert (queued["status"], queued["output"]) == ("queued", [])
    assert texts(ended(server, queued["id"])) == ["0 1 2 "]


@claim
def metadata(server):
    response = respond(server, metadata={"k": "v"})
    assert response["metadata"] == ended(server, response["id"])["metadata"] == {"k": "v"}


@claim
def previous_response_id(server):
    first = respond(server, "a")
    assert said(respond(server, previous_response_id=first["id"]))[0] == ["hi", *texts(first)]
    assert respond(server, previous_response_id="resp_none")["error"]["param"] == "previous_response_id"


@claim
def conversation(server):
    id = server.post("/conversations", items=USER).json()["id"]
    assert said(respond(server, conversation=id))[0] == ["hi"]
    assert len(server.http.get(f"/conversations/{id}/items").json()["data"]) == 3
    assert respond(server, conversation="conv_none")["error"]["param"] == "conversation"


@claim
def response_id(server):
    assert respond(server, response_id="chosen")["id"] == ended(server, "chosen")["id"] == "chosen"


@claim
def agent_reference(server):
    b, unknown = ({"type": "agent_reference", "name": name} for name in ("b", "none"))
    answer = server.post("/responses", model="a", input="hi", agent_reference=b)
    assert texts(answer.json()) == ["<b:None:hi>"] and answer.headers["x-gateway-ignored"] == "model"
    assert (answer.json()["model"], answer.json()["agent_reference"]["name"]) == ("b", "b")
    assert respond(server, "a", agent_reference=unknown)["error"]["param"] == "agent_reference"


@claim
def agent_session_id(server):
    answer = server.post("/responses", model="a", input="hi", agent_session_id="s1")
    assert answer.json()["agent_session_id"] == answer.headers["x-agent-session-id"] == "s1"


@claim
def generate(server):
    with open_socket(server) as connection:
        warm = Socket(connection).turn(input="1", generate=False)
        assert warm["output"] == []
        assert said(Socket(connection).turn(input="2", previous_response_id=warm["id"])) == [["1"], "2"]


@claim
def stream_id(server):
    with open_socket(server) as connection:
        socket = Socket(connection)
        socket.send(model="slow", input="1000", stream_id="long")
        socket.send(model="echo", input="x", stream_id="short")
        assert socket.until()[-1]["stream_id"] == "short"


@claim
def encoding_format(server):
    floats, packed = (
        server.post("/embeddings", model="fake", input="x", encoding_format=name).json()["data"][0][
            "embedding"
        ]
        for name in ("float", "base64")
    )
    assert struct.unpack(f"<{len(floats)}f", base64.b64decode(packed)) == pytest.approx(floats, abs=1e-6)


@pytest.mark.parametrize(("names", "settings"), [("a", {}), ("ab", {"foundry": True})])
def test_an_agent_reference_that_is_not_served_leaves_the_choice_to_model(serve, names, settings):
    app = Gateway(store="memory", drain=0, **settings)
    for name in names:
        add_teller(app, name)
    response = respond(serve(app), "a", agent_reference={"type": "agent_reference", "name": "platforms-name"})
    assert texts(response) == ["<a:None:hi>"]


def test_an_upstream_is_told_not_to_store(app, serve):
    behind, bodies = make_app(), []

    async def recording(scope, receive, send):
        async def heard():
            message = await receive()
            bodies.append(message.get("body", b""))
            return message

        await behind(scope, heard, send)

    app.upstream("echo", serve(recording).url + "/v1", protocol="responses")
    assert said(respond(serve(app), store=True)) == [[], "hi"]
    assert json.loads(b"".join(bodies))["store"] is False
