import pytest

from tests.vendor import validate

ANTHROPIC = {"anthropic-version": "2023-06-01"}
NAMES = ["a", "org/b", "c", "d", "e"]


@pytest.fixture
def server(app, serve):
    for name in NAMES:
        app.simulator(name)
    return serve(app)


def test_each_vendor_gets_its_own_shapes(server):
    assert [model.id for model in server.openai.models.list()] == NAMES
    assert server.openai.models.retrieve("org/b").id == "org/b"
    assert server.anthropic.models.retrieve("org/b").created_at.year == 1970
    validate("openai", "ListModelsResponse", server.http.get("/models").json())
    validate("openai", "Model", server.http.get("/v1/models/org/b").json())
    validate("anthropic", "ListResponse_ModelInfo_", server.http.get("/v1/models", headers=ANTHROPIC).json())
    validate("anthropic", "ModelInfo", server.http.get("/v1/models/a", headers=ANTHROPIC).json())


def test_paging(server):
    models = server.anthropic.models
    assert [[m.id for m in page.data] for page in models.list(limit=2).iter_pages()] == [
        ["a", "org/b"],
        ["c", "d"],
        ["e"],
    ]
    assert [model.id for model in models.list(limit=3, before_id="e")] == ["org/b", "c", "d", "a"]
    last = models.list(after_id="e")
    assert (last.data, last.has_more, last.first_id) == ([], False, None)
    for query, status in [("limit=0", 400), ("limit=x", 400), ("limit=1001", 400), ("after_id=z", 404)]:
        response = server.http.get(f"/v1/models?{query}", headers=ANTHROPIC)
        assert (response.status_code, response.json()["type"]) == (status, "error")
    assert server.http.get("/v1/models?limit=1").headers["x-gateway-ignored"] == "limit"


def test_an_unknown_model_is_not_found_in_each_envelope(server):
    assert server.http.get("/v1/models/z").json()["error"]["code"] == "model_not_found"
    response = server.http.get("/v1/models/z", headers=ANTHROPIC)
    assert (response.status_code, response.json()["error"]["type"]) == (404, "not_found_error")


def test_a_simulator_has_any_model_but_an_upstream_only_its_own(server, serve):
    from gateway import Gateway

    simulated, front = Gateway(store="memory", drain=0), Gateway(store="memory", drain=0)
    simulated.simulator("*")
    front.upstream("*", f"{server.url}/v1")
    assert serve(simulated).http.get("/models/z").json()["id"] == "z"
    http = serve(front).http
    assert [http.get(f"/models/{name}").status_code for name in ("c", "z")] == [200, 404]
