"""The gateway inside somebody else's app."""

import asyncio
from contextvars import ContextVar

import pytest
from fastapi import FastAPI, HTTPException
from starlette.testclient import TestClient

from gateway import Gateway
from tests.agents import make_app, said, texts
from tests.background import AGENTS, STEPS, ended, in_third_step
from tests.http.websocket import Socket, open_socket
from tests.support import Server, eventually, iter_events


def mounted(gateway, **options):
    outer = FastAPI(**options)
    outer.mount("/ai/v1x", gateway)
    return outer


def test_building_does_no_io(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Gateway(record_requests="rows.jsonl").simulator("fake")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("with_lifespan", [True, False])
def test_mounted_under_a_prefix_with_recovery(serve, spawn, tmp_path, with_lifespan):
    dead = spawn(AGENTS, "--lease", "0.4")
    id, _ = in_third_step(dead)
    dead.kill()
    gateway = make_app(store=f"sqlite:///{tmp_path}/gateway.db", no_auth=True)
    server = Server(
        serve(mounted(gateway, lifespan=gateway.lifespan if with_lifespan else None)).url + "/ai/v1x"
    )
    assert (gateway.loop is not None) == with_lifespan
    assert texts(ended(server, id)) == STEPS
    assert server.openai.responses.create(model="echo", input="hi").output_text == '[[], "hi"]'
    assert server.http.get("/", follow_redirects=True).url.path == "/ai/v1x/ui/"
    assert server.http.get("/openapi.json").json()["servers"] == [{"url": "."}]
    outsider = {"host": "my.example", "origin": "https://other.example"}
    assert server.post("/responses", outsider, model="echo", input="hi").status_code == 200
    with open_socket(server) as connection:
        assert said(Socket(connection).turn(input="hi")) == [[], "hi"]


def test_recovered_run_does_not_see_the_first_requests_variables(serve, spawn, tmp_path):
    dead = spawn(AGENTS, "--lease", "0.4")
    id, _ = in_third_step(dead)
    dead.kill()
    gateway, user = Gateway(store=f"sqlite:///{tmp_path}/gateway.db"), ContextVar("user", default="nobody")

    @gateway.agent("steps", resumable=True)
    async def steps(ctx):
        return user.get()

    outer = mounted(gateway)

    @outer.middleware("http")
    async def sign_in(request, call_next):
        user.set("ann")
        return await call_next(request)

    assert texts(ended(Server(serve(outer).url + "/ai/v1x"), id))[-1] == "nobody"


def test_outer_app_names_the_tenant(serve):
    async def tenant_of(connection):
        if connection.cookies.get("user") == "banned":
            raise HTTPException(403, "Suspended.")
        return connection.cookies.get("user")

    gateway = make_app(tenant_of=tenant_of)
    server = Server(serve(mounted(gateway, lifespan=gateway.lifespan)).url + "/ai/v1x")
    id = server.post("/responses", {"cookie": "user=ann"}, model="echo", input="x").json()["id"]
    readers = [{"cookie": "user=ann"}, {"cookie": "user=bo"}, {}, {"cookie": "user=banned"}]
    assert [server.http.get(f"/responses/{id}", headers=h).status_code for h in readers] == [
        200,
        404,
        401,
        403,
    ]


def test_disconnect_behind_http_middleware_awaits_the_cleanup(serve):
    gateway, cleaned = make_app(), []

    @gateway.agent("a")
    async def agent(ctx):
        try:
            yield "hello"
            await asyncio.sleep(30)
        finally:
            await asyncio.sleep(0.05)
            cleaned.append(ctx.id)

    outer = mounted(gateway, lifespan=gateway.lifespan)

    @outer.middleware("http")
    async def passing(request, call_next):
        return await call_next(request)

    server = Server(serve(outer).url + "/ai/v1x")
    with server.http.stream(
        "POST", "/responses", json={"model": "a", "input": "x", "stream": True}
    ) as response:
        next(iter_events(response))
    assert ended(server, eventually(lambda: cleaned)[0])["status"] == "cancelled"


def test_test_client_with_a_loop_for_each_request():
    client = TestClient(make_app())
    first = client.post("/v1/responses", json={"model": "echo", "input": "1"}).json()
    second = client.post(
        "/v1/responses", json={"model": "echo", "input": "2", "previous_response_id": first["id"]}
    )
    assert said(second.json())[0][0] == "1"
    for _ in range(2):
        with client.websocket_connect("/v1/responses") as socket:
            socket.send_json({"type": "response.create", "model": "echo", "input": "3"})
            assert socket.receive_json()["type"] == "response.created"


def test_store_that_cannot_open_is_a_503_and_a_log_line(caplog, tmp_path):
    answer = TestClient(make_app(store=f"sqlite:///{tmp_path}/missing/store.db")).get("/readiness")
    assert answer.status_code == 503 and "cannot open the store" in caplog.text


@pytest.mark.parametrize(
    "outsider",
    [{"host": "my.example"}, {"origin": "https://other.example"}, {"x-forwarded-for": "203.0.113.9"}],
)
def test_a_keyless_mount_serves_only_this_machine_until_told_otherwise(serve, outsider):
    for settings, status in (({}, 403), ({"no_auth": True}, 200)):
        http = serve(mounted(make_app(**settings))).http
        assert http.get("/ai/v1x/ui/api/responses").status_code == 200
        assert http.get("/ai/v1x/ui/api/responses", headers=outsider).status_code == status


@pytest.mark.parametrize(
    ("client", "server", "host", "status"),
    [
        (("203.0.113.9", 1), ("127.0.0.1", 80), "localhost", 403),
        (None, ("/run/app.sock", None), "my.example", 403),
        (None, ("/run/app.sock", None), "localhost", 200),
        (("testclient", 1), ("testserver", 80), "testserver", 200),
        (("127.0.0.1", 1), ("test", None), "test", 200),
    ],
)
def test_a_keyless_mount_judges_the_peer(client, server, host, status):
    outer = mounted(make_app())

    async def connected(scope, receive, send):
        await outer({**scope, "client": client, "server": server}, receive, send)

    assert TestClient(connected).get("/ai/v1x/models", headers={"host": host}).status_code == status
