"""What `Gateway` offers beside models: a lifespan, routes, typed keywords and stand-ins for tests."""

import subprocess
import sys
from contextlib import asynccontextmanager

import pytest
from starlette.responses import JSONResponse

from gateway import Gateway, GatewayError
from gateway.testing import running
from tests.durable.support import text_of
from tests.support import ROOT, Server


def test_what_the_lifespan_yields_is_open_while_turns_run():
    history = []

    @asynccontextmanager
    async def open_pool(app):
        history.append("opened")
        yield {"pool": "the pool"}
        history.append("closed")

    app = Gateway(store="memory", drain=0, lifespan=open_pool)

    @app.agent("a")
    async def agent(ctx):
        history.append(ctx.resources["pool"])

    with running(app) as url, (server := Server(url)).http:
        server.post("/responses", model="a", input="hi")
    assert history == ["opened", "the pool", "closed"]


def test_a_route_is_behind_the_access_check_and_its_errors_are_the_gateways(serve):
    app = Gateway(store="memory", drain=0, api_key="sk-1")
    app.simulator("m")

    @app.route("/orders/{id}")
    def order(request):
        if request.path_params["id"] != "1":
            raise GatewayError("No such order.", status=404)
        return JSONResponse({"tenant": request.state.tenant})

    server = serve(app, "sk-1")
    assert server.http.get("/orders/1").json() == {"tenant": "default"}
    assert server.http.get("/orders/2").json()["error"]["message"] == "No such order."
    assert server.http.get("/orders/1", headers={"authorization": "Bearer no"}).status_code == 401


@pytest.mark.parametrize(
    ("method", "path", "cause"),
    [
        ("POST", "/responses", "a route /responses of its own"),
        ("GET", "/files/{name}", "a route /files/{id} of its own"),
        ("GET", "/models/a/b", "a route /models/{id:path} of its own"),
        ("GET", "/v1/orders", "also served under /v1"),
        ("GET", "/openai/orders", "also served under /v1"),
    ],
)
def test_a_route_that_no_request_would_reach_is_refused(app, method, path, cause):
    with pytest.raises(ValueError, match=cause):
        app.route(path, methods=[method])(lambda request: JSONResponse({}))


def test_a_route_may_take_the_paths_and_methods_that_the_gateway_leaves(app, serve):
    app.route("/files/{name}", methods=["PUT"])(lambda request: JSONResponse("put"))
    app.route("/{page}")(lambda request: JSONResponse(request.path_params["page"]))
    http = serve(app).http
    assert (http.put("/files/a").json(), http.get("/about").json()) == ("put", "about")


def test_a_test_replaces_a_model_for_a_block(app, serve):
    app.simulator("m", fast=True, script=["Real."])
    app.alias("other", "m")
    server = serve(app)
    with app.replace_model("m", ["Replaced."]) as simulator:
        assert text_of(server.post("/responses", model="other", input="hi").json()) == "Replaced."
        assert simulator.asked[0].input[0].text == "hi"
    assert text_of(server.post("/responses", model="m", input="hi").json()) == "Real."


def test_a_simulator_that_replaces_an_agent_takes_no_functions_either(app, serve, caplog):
    def book() -> None: ...

    @app.agent("inner")
    async def inner(ctx):
        return "Real."

    @app.agent("outer")
    async def outer(ctx):
        return [part async for part in ctx.generate("inner", tools=[book])]

    with app.replace_model("inner", ["Replaced."]):
        assert serve(app).post("/responses", model="outer", input="hi").json()["status"] == "failed"
    assert "'inner' is an agent" in caplog.text


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_type_checker_catches_a_wrong_keyword(tmp_path):
    program = (
        "from gateway import Gateway\nGateway(store='memory')\nGateway(stor='memory')\nGateway(port='x')"
    )
    (file := tmp_path / "program.py").write_text(program)
    found = subprocess.run(
        [sys.executable, "-m", "mypy", str(file)], cwd=ROOT, capture_output=True, text=True
    )
    assert [line.split(":")[1] for line in found.stdout.splitlines() if ": error:" in line] == ["3", "4"]
