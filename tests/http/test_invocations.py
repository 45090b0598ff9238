import asyncio
import gzip
import json
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from starlette.background import BackgroundTask
from starlette.exceptions import HTTPException
from starlette.responses import FileResponse, JSONResponse, Response, StreamingResponse
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from gateway import Gateway
from gateway.core.observer import Observer
from tests.support import eventually

INVOCATION, SESSION = "x-agent-invocation-id", "x-agent-session-id"


async def echo(request):
    state = request.state
    headers = {"x-seen": f"{state.invocation_id} {state.session_id} {state.tenant}", INVOCATION: "its own"}
    return Response(await request.body(), 201, headers, "application/x-echo")


def is_uuid(text):
    return uuid.UUID(text).version == 4


def open_socket(server):
    return connect(server.url.replace("http", "ws") + "/invocations_ws", proxy=None)


def test_the_handler_owns_body_status_and_type(app, serve):
    app.invocation(echo)
    body = gzip.compress(b"\xff\x00")
    response = serve(app).http.post("/invocations", content=body, headers={"content-encoding": "gzip"})
    assert (response.status_code, response.content) == (201, body)
    headers = response.headers
    assert headers["content-type"] == "application/x-echo"
    assert is_uuid(headers[INVOCATION]) and is_uuid(headers[SESSION])
    assert headers["x-seen"] == f"{headers[INVOCATION]} {headers[SESSION]} default"
    assert headers["x-request-id"] and headers["x-platform-server"].startswith("gateway/")


def test_ids_come_from_the_request_then_the_environment(app, serve, monkeypatch):
    app.invocation(echo)
    http = serve(app).http
    monkeypatch.setenv("FOUNDRY_AGENT_SESSION_ID", "from-env")

    def ids(invocation, session):
        headers = {INVOCATION: invocation, SESSION: "never read"}
        answer = http.post("/invocations", headers=headers, params={"agent_session_id": session}).headers
        return answer[INVOCATION], answer[SESSION]

    assert ids("a.b:c-1", "s_1") == ("a.b:c-1", "s_1")
    assert ids("x" * 256, "") == ("x" * 256, "from-env")
    assert all(map(is_uuid, ids("x" * 257, "two\nlines") + ids("a b", "s\n")))


def test_no_id_is_made_for_a_request_that_brings_its_own(app, serve, monkeypatch):
    app.invocation(echo)
    monkeypatch.setattr("gateway.http.invocations.uuid4", lambda: 1 / 0)
    response = serve(app).http.post("/invocations?agent_session_id=s", headers={INVOCATION: "i"})
    assert response.headers["x-seen"] == "i s default"


def test_without_handlers(app, serve):
    server = serve(app)
    for method, path, status, code in [
        ("POST", "/invocations", 501, "not_implemented"),
        ("GET", "/invocations/i", 404, "not_found"),
        ("POST", "/invocations/i/cancel", 404, "not_found"),
        ("GET", "/invocations/docs/openapi.json", 404, "not_found"),
    ]:
        response = server.http.request(method, path)
        assert (response.status_code, response.json()["error"]["code"]) == (status, code)
        assert response.headers["x-platform-error-source"] == "upstream"
        assert (SESSION in response.headers) == (status == 501)
    with pytest.raises(InvalidStatus, match="404"):
        open_socket(server)


def test_get_and_cancel_take_any_id(app, serve):
    app.get_invocation(echo)
    app.cancel_invocation(echo)
    http = serve(app).http
    got = http.get("/invocations/i-1")
    assert (got.headers[INVOCATION], got.headers["x-seen"]) == ("i-1", "i-1  default")
    assert SESSION not in got.headers
    assert http.post("/invocations/i/cancel?agent_session_id=s").headers["x-seen"] == "i s default"

    @app.get_invocation
    async def show(request):
        return JSONResponse(request.path_params["invocation_id"])

    odd = http.get("/invocations/a%0D%0Ax-forged:%20%E6%BC%A2")
    assert odd.json() == "a\r\nx-forged: 漢" and "x-forged" not in odd.headers


def test_documents_are_served_as_given(app, serve):
    app.invocation_document("openapi.json", {"openapi": "3.1.0"})
    app.invocation_document("asyncapi.yaml", "asyncapi: 3.0.0 # é\n")
    http = serve(app).http
    assert http.get("/invocations/docs/openapi.json").json() == {"openapi": "3.1.0"}
    yaml = http.get("/invocations/docs/asyncapi.yaml")
    assert (yaml.text, yaml.headers["content-type"]) == ("asyncapi: 3.0.0 # é\n", "application/yaml")


def test_failures(serve, caplog):
    app = Gateway(store="memory", drain=0, max_body_bytes=100)

    @app.invocation
    async def invoke(request):
        match await request.json():
            case "crash":
                raise TimeoutError("a secret")
            case "missing":
                raise HTTPException(404, "No such ticket.")
        return {"not": "a response"}

    http = serve(app).http
    for body, status, code in [
        (b'"crash"', 500, "internal_error"),
        (b'"dict"', 500, "internal_error"),
        (b'"missing"', 404, "not_found"),
        (b"{", 400, "invalid_request"),
        (b"\xff", 400, "invalid_request"),
        (iter([b"x" * 60] * 2), 413, "request_too_large"),
    ]:
        response = http.post("/invocations", content=body)
        assert (response.status_code, response.json()["error"]["code"]) == (status, code)
        assert response.headers["x-platform-error-source"] == ("user" if status in (400, 413) else "upstream")
        assert "secret" not in response.text and is_uuid(response.headers[INVOCATION])
    assert "a secret" in caplog.text and "returns a Starlette Response, not dict" in caplog.text


def test_a_failure_in_mid_stream_aborts_the_body(app, serve):
    @app.invocation
    async def invoke(request):
        async def chunks():
            yield "half"
            raise RuntimeError

        return StreamingResponse(chunks())

    with pytest.raises(httpx.RemoteProtocolError):
        serve(app).http.post("/invocations")


def test_keep_alives_stand_only_between_events(serve, monkeypatch):
    app = Gateway(store="memory", drain=0, keep_alive=0.02)

    @app.invocation
    async def invoke(request):
        async def chunks():
            for chunk in ("data: o", "ne\n", "\n", f"data: {(await request.body()).decode()}\n\n"):
                yield chunk
                for _ in range(7):  # one long sleep would end before a keep-alive if the process stalled
                    await asyncio.sleep(0.01)

        return StreamingResponse(chunks(), media_type="text/event-stream")

    http = serve(app).http
    events = http.post("/invocations", content="two").text.split("\n\n")
    assert [event for event in events if event != ": keep-alive"] == ["data: one", "data: two", ""]
    assert events[1] == ": keep-alive"
    monkeypatch.setenv("SSE_KEEPALIVE_INTERVAL", "0")
    assert http.post("/invocations", content="two").text == "data: one\n\ndata: two\n\n"


@pytest.mark.parametrize("kind", ["plain", "waiting stream", "busy stream"])
def test_a_disconnect_stops_the_handler_and_awaits_its_cleanup(app, serve, kind):
    started, cleaned = threading.Event(), threading.Event()

    async def work():
        started.set()
        try:
            while True:
                if kind != "busy stream":
                    await asyncio.sleep(30)
                yield "x"
        finally:
            await asyncio.sleep(0.01)
            cleaned.set()

    @app.invocation
    async def invoke(request):
        return Response(await anext(work())) if kind == "plain" else StreamingResponse(work())

    with serve(app).open_request("POST /invocations", {}):
        assert started.wait(5)
    assert cleaned.wait(5)
    eventually(lambda: app.runtime.run_slots.used == 0)


def test_a_file_and_a_background_task(app, serve, tmp_path):
    (tmp_path / "big").write_bytes(b"x" * 200_000)
    go_on, done = threading.Event(), threading.Event()

    @app.invocation
    async def invoke(request):
        return FileResponse(tmp_path / "big", background=BackgroundTask(lambda: go_on.wait(5) and done.set()))

    assert len(serve(app).http.post("/invocations").content) == 200_000
    eventually(lambda: app.runtime.run_slots.used == 1)
    go_on.set()
    assert done.wait(5)


def test_telemetry_is_flushed_after_the_last_chunk_and_before_the_end(app, serve):
    order, heard = [], threading.Event()

    class Flusher(Observer):
        async def flush(self):
            await asyncio.to_thread(heard.wait, 5)
            await asyncio.sleep(0.05)
            order.append("flush")

    app.observers.append(Flusher())

    @app.invocation
    async def invoke(request):
        return StreamingResponse(iter(["all"]))

    with serve(app).http.stream("POST", "/invocations") as response:
        for chunk in response.iter_text():
            order.append(chunk)
            heard.set()
    assert order == ["all", "flush"]


def test_a_drain_waits_for_running_invocations_and_then_refuses_new_ones(serve):
    app = Gateway(store="memory", drain=5)
    release = threading.Event()
    app.get_invocation(echo)
    app.invocation_websocket(echo)

    @app.invocation
    async def invoke(request):
        return JSONResponse(await asyncio.to_thread(release.wait, 5))

    server = serve(app)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(server.post, "/invocations")
        eventually(lambda: app.runtime.run_slots.used)
        drained = asyncio.run_coroutine_threadsafe(app.drain(), app.loop)
        eventually(lambda: server.http.get("/readiness").status_code == 503)
        assert server.http.get("/invocations/i").status_code == 201
        assert not drained.done()
        release.set()
        assert running.result().json() is True
        drained.result(5)
    refused = server.post("/invocations")
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    with pytest.raises(InvalidStatus, match="503"):
        open_socket(server)


@pytest.mark.parametrize(("frame", "code"), [(b"\x00", 1000), (b"crash", 1011), (b"close", 4000)])
def test_websocket(app, serve, frame, code):
    @app.invocation_websocket
    async def talk(websocket):
        await websocket.send_json([websocket.state.session_id, websocket.state.tenant])
        await websocket.send_bytes(heard := await websocket.receive_bytes())
        await websocket.receive_text()  # the client drops what it has not read when a close arrives
        if heard == b"crash":
            raise RuntimeError
        if heard == b"close":
            await websocket.close(4000)

    with open_socket(serve(app)) as client:
        session, tenant = json.loads(client.recv())
        assert is_uuid(session) and tenant == "default"
        client.send(frame)
        assert client.recv() == frame
        client.send("heard")
        with pytest.raises(ConnectionClosed) as closed:
            client.recv()
    assert closed.value.rcvd.code == code
    eventually(lambda: app.runtime.run_slots.used == 0)


@pytest.mark.parametrize(
    ("read", "content_type", "body", "cause"),
    [
        ("json", "application/json", b"[" * 100_000, "not valid JSON"),
        ("form", "multipart/form-data", b"x", "boundary"),
    ],
    ids=["json", "form"],
)
def test_a_body_that_cannot_be_parsed_is_the_callers_mistake(app, serve, read, content_type, body, cause):
    if read == "form":
        pytest.importorskip("python_multipart")

    @app.invocation
    async def invoke(request):
        await getattr(request, read)()

    response = serve(app).http.post("/invocations", content=body, headers={"content-type": content_type})
    assert (response.status_code, response.headers["x-platform-error-source"]) == (400, "user")
    assert cause in response.json()["error"]["message"]


def test_an_http_exception_keeps_its_headers(app, serve):
    @app.invocation
    async def invoke(request):
        raise HTTPException(503, "Later.", {"Retry-After": "7", INVOCATION: "its own"})

    response = serve(app).http.post("/invocations")
    assert (response.status_code, response.headers["retry-after"]) == (503, "7")
    assert response.json()["error"] == {"code": "internal_error", "message": "Later."}
    assert is_uuid(response.headers[INVOCATION])
