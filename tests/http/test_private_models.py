import re

import httpx
import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from gateway import Gateway, GatewayError, User
from gateway.cli.config_file import load_config
from gateway.http.routes import ROUTES
from tests.http.websocket import open_socket
from tests.support import free_port

CHAT = {"messages": [{"role": "user", "content": "hi"}]}
REQUESTS = {
    "/v1/responses": {"input": "hi"},
    "/v1/responses/input_tokens": {"input": "hi"},
    "/v1/responses/compact": {"input": "hi"},
    "/v1/chat/completions": CHAT,
    "/v1/completions": {"prompt": "hi"},
    "/v1/messages": CHAT | {"max_tokens": 9},
    "/v1/messages/count_tokens": CHAT,
    "/v1/embeddings": {"input": "hi"},
    "/v1/images/generations": {"prompt": "hi"},
}


@pytest.fixture
def app(app):
    app.simulator("brain", fast=True, script=["thought"] * 20, private=True)
    app.alias("mind", "brain")

    @app.agent("inner", private=True)
    async def inner(ctx):
        yield "from inside"

    @app.agent("helper")
    async def helper(ctx):
        async for part in ctx.generate(await ctx.input_text()):
            yield part

    return app


def everything_in(response: httpx.Response):
    return f"{response.headers.multi_items()} {response.text}"


def test_a_private_model_answers_as_an_unknown_one_on_every_route(app, serve):
    server = serve(app)

    def answers(name):
        asked = [server.post(path, model=name, **body) for path, body in REQUESTS.items()]
        asked.append(server.post(f"/openai/deployments/{name}/chat/completions", **CHAT))
        asked.append(server.http.get(f"/v1/models/{name}"))
        return [(each.status_code, each.json()["error"]["message"].replace(name, "X")) for each in asked]

    unknown = answers("nothing")
    assert set(unknown) == {(404, "The model 'X' does not exist. This server has: helper.")}
    assert answers("brain") == answers("mind") == answers("inner") == unknown
    assert [model.id for model in server.openai.models.list()] == ["helper"]
    assert [model.id for model in server.anthropic.models.list()] == ["helper"]
    with open_socket(server) as socket:
        socket.send('{"type": "response.create", "model": "brain", "input": "hi"}')
        assert "does not exist. This server has: helper." in socket.recv()


def test_the_only_public_model_is_the_default_and_can_ask_private_ones(app, serve):
    client = serve(app).openai
    assert client.responses.create(input="mind").output_text == "thought"
    assert client.responses.create(input="inner").output_text == "from inside"
    assert [entry.name for entry in app.models.agents(User())] == ["helper"]


def test_a_private_model_is_not_the_default(serve):
    app = Gateway(store="memory", drain=0)
    app.simulator("brain", private=True)
    refusal = serve(app).post("/responses", input="hi")
    assert refusal.json()["error"]["message"] == "'model' is required. This server has: none."


def test_an_error_that_an_agent_passes_on_names_no_private_model(app, serve):
    heard = []

    @app.agent("careful")
    async def careful(ctx):
        try:
            await anext(ctx.generate("inner", logprobs=1))
        except GatewayError as error:
            heard.append(error.message)
            raise

    server = serve(app)
    refused = server.post("/responses", model="careful", input="x")
    assert "'inner'" in heard[0]
    assert refused.json()["error"]["message"] == heard[0].replace("inner", "careful")
    missing = server.post("/responses", model="helper", input="typo")
    assert missing.json()["error"]["message"].endswith("This server has: careful, helper.")


@pytest.fixture
def model_server(serve):
    """It answers under any name, and lists two."""
    inner = Gateway(store="memory", drain=0)
    inner.simulator("*", fast=True)

    async def models(request):
        return JSONResponse({"data": [{"id": "open-1"}, {"id": "secret-70b"}, {"id": "brain"}]})

    outer = Starlette(routes=[Route("/v1/models", models)], lifespan=inner.lifespan)
    outer.mount("/", inner)
    return serve(outer).url + "/v1"


def test_the_catch_all_is_not_asked_for_the_names_of_a_private_model(serve, model_server):
    app = Gateway(store="memory", drain=0, upstream=model_server)
    app.upstream("brain", f"http://127.0.0.1:{free_port()}/v1", model="secret-70b", private=True)
    server = serve(app)
    assert [model.id for model in server.openai.models.list()] == ["open-1"]
    statuses = [
        server.post("/responses", model=m, input="x").status_code for m in ("open-1", "brain", "secret-70b")
    ]
    assert statuses == [200, 404, 404]
    unknown = server.http.get("/models/other").text
    assert server.http.get("/models/brain").text == unknown.replace("other", "brain")


@pytest.mark.parametrize("place", ["servers", "fallback", "fallback's servers"])
def test_the_catch_all_is_not_asked_for_any_servers_name_for_a_private_model(serve, model_server, place):
    elsewhere = f"http://127.0.0.1:{free_port()}/v1"
    table = {"url": elsewhere, "model": "secret-70b"}
    options = {
        "servers": {"servers": [table]},
        "fallback": {"fallbacks": [table]},
        "fallback's servers": {"fallbacks": [{"servers": [table]}]},
    }
    app = Gateway(store="memory", drain=0, upstream=model_server)
    app.upstream("brain", elsewhere, private=True, **options[place])
    server = serve(app)
    assert [model.id for model in server.openai.models.list()] == ["open-1"]
    assert server.post("/responses", model="secret-70b", input="x").status_code == 404


@pytest.mark.parametrize("is_private_first", [False, True])
@pytest.mark.parametrize(
    ("catch_all", "private"),
    [
        ({"url": "http://127.0.0.1:8000/v1"}, {"url": "http://localhost:8000", "protocol": "messages"}),
        (
            {"url": "https://Models.test/v1"},
            {"url": "http://a.test", "fallbacks": ["https://models.test:443"]},
        ),
        ({"url": "http://a.test", "model": "open", "fallbacks": ["http://b.test"]}, {"url": "http://b.test"}),
    ],
)
def test_a_public_catch_all_cannot_share_a_server_with_a_private_model(catch_all, private, is_private_first):
    app, models = Gateway(), [("*", catch_all), ("brain", private | {"private": True})]
    (first, options), (second, more) = reversed(models) if is_private_first else models
    app.upstream(first, **options)
    with pytest.raises(ValueError, match="'brain' is on the server that gets every name"):
        app.upstream(second, **more)


def test_a_catch_all_that_names_its_servers_model_can_share_that_server(serve, model_server):
    app = Gateway(store="memory", drain=0)
    app.upstream("brain", model_server, model="secret-70b", private=True)
    app.upstream("*", model_server, model="open-1")
    assert serve(app).post("/responses", model="secret-70b:latest", input="x").status_code == 200


def test_a_private_catch_all_serves_only_agents(app, serve, model_server):
    app.upstream("*", model_server, private=True)
    server = serve(app)
    assert server.post("/responses", model="open-1", input="x").status_code == 404
    assert [model.id for model in server.openai.models.list()] == ["helper"]
    assert server.openai.responses.create(input="open-1").status == "completed"


def test_an_error_hides_the_name_that_a_private_catch_all_was_asked_for(app, serve):
    async def refuse(request):
        message = f"The model {(await request.json())['model']} takes no such request."
        return JSONResponse({"error": {"message": message}}, 400)

    url = serve(Starlette(routes=[Route("/{path:path}", refuse, methods=["POST"])])).url
    app.upstream("front", f"http://127.0.0.1:{free_port()}/v1", retries=0, fallbacks=["hidden-8b"])
    app.upstream("*", url, private=True)
    server = serve(app)
    for model in ("helper", "front"):
        message = server.post("/responses", model=model, input="secret-70b").json()["error"]["message"]
        assert f"The model {model} takes no such request." in message


@pytest.mark.parametrize("stream", [False, True])
def test_a_private_fallback_answers_without_being_named(serve, model_server, stream):
    app = Gateway(store="memory", drain=0)
    app.upstream("brain", model_server, model="secret-70b", private=True)
    app.upstream("broken-brain", f"{model_server}/nowhere", private=True)
    dead = f"http://127.0.0.1:{free_port()}/v1"
    app.upstream("front", dead, retries=0, fallbacks=["brain"])
    app.upstream("failing", dead, retries=0, fallbacks=["broken-brain"])
    server = serve(app)
    for path in ("/v1/responses", "/v1/chat/completions", "/v1/messages"):
        for model in ("front", "failing"):
            answer = server.post(path, model=model, stream=stream, **REQUESTS[path])
            assert answer.is_success == (model == "front")
            assert "brain" not in everything_in(answer)
            assert "secret-70b" not in everything_in(answer)


def test_a_config_file_can_make_each_kind_private(tmp_path, serve):
    (tmp_path / "private_agents.py").write_text("async def hello(ctx):\n    return 'hello'\n")
    (tmp_path / "gateway.toml").write_text("""
        store = "memory"
        [agents]
        shown = { target = "private_agents.py:hello", description = "Greets." }
        hidden = { target = "private_agents.py:hello", private = true }
        [models.simulated]
        simulator = true
        private = true
        [models.remote]
        url = "http://127.0.0.1:1/v1"
        private = true
        [aliases]
        other = "remote"
    """)
    app = load_config(tmp_path / "gateway.toml")
    assert app.models.entries["shown"].description == "Greets."
    assert [model.id for model in serve(app).openai.models.list()] == ["shown"]


def test_routes_with_a_model_in_their_path_answer_alike_for_private_and_unknown_ones(app, serve):
    server = serve(app)

    def answer(route, name):
        path = re.sub(r"{[^}]*}", name, route.path)
        response = server.http.request(
            route.method, path, json={"model": name}, headers={"a2a-version": "1.0"}
        )
        return route.path, response.status_code, response.text.replace(name, "X")

    for route in ROUTES:
        if route.method != "WEBSOCKET" and route.access == "tenant":
            unknown = answer(route, "nothing")
            assert not re.search("brain|mind|inner", unknown[2])
            if "{" in route.path:
                assert answer(route, "inner") == answer(route, "brain") == unknown
