import pytest
from websockets.exceptions import InvalidStatus

from gateway import Gateway
from tests.agents import make_app, said
from tests.background import ended, start_stream
from tests.http.websocket import Socket, open_socket


def test_keys(serve):
    server = serve(make_app(api_key="k0", tenant={"acme": ["k1", "k2"]}))
    for headers in (
        {},
        {"authorization": "Bearer wrong"},
        {"authorization": "Basic k0"},
        {"x-api-key": b"k\xff"},
    ):
        assert server.post("/responses", headers, model="echo", input="x").status_code == 401
    assert server.http.post("/v1/messages").json()["error"]["type"] == "authentication_error"
    assert server.http.get("/health").status_code == 200
    id = server.post("/responses", {"x-api-key": "k1"}, model="echo", input="x").json()["id"]
    assert [server.with_key(key).http.get(f"/responses/{id}").status_code for key in ("k0", "k1", "k2")] == [
        404,
        200,
        200,
    ]


def test_keys_reach_neither_the_agent_nor_the_store(serve, tmp_path):
    app = Gateway(store=f"sqlite:///{tmp_path}/store.db", api_key="sesame", drain=0)

    @app.agent("a", resumable=True)
    async def agent(ctx):
        return str(dict(ctx.headers))

    server = serve(app, "sesame")
    id = server.post(
        "/responses", {"x-api-key": "sesame", "x-client-a": "seen"}, input="x", background=True
    ).json()["id"]
    assert "seen" in str(ended(server, id))
    assert not any(b"sesame" in file.read_bytes() for file in tmp_path.iterdir())


def test_another_tenants_id_answers_as_an_unknown_one(serve, store_url):
    server = serve(make_app(store=store_url, tenant=["a=ka", "b=kb"]))
    a, b = server.with_key("ka"), server.with_key("kb")
    conversation = a.post("/conversations").json()["id"]
    done = a.post(
        "/responses", {"idempotency-key": "k"}, model="echo", input="secret", conversation=conversation
    ).json()
    running, _ = start_stream(a, input="1000")
    blob = a.post("/responses/compact", model="echo", input="secret").json()["output"]

    def answers(response, conversation, item):
        asked = [
            b.http.request(
                method, path, json={"metadata": {}} if path.endswith(conversation) else {"items": []}
            )
            for method, path in [
                *[("GET", f"/responses/{response}{rest}") for rest in ("", "?stream=true", "/input_items")],
                ("GET", f"/ui/api/responses/{response}"),
                ("POST", f"/responses/{response}/cancel"),
                ("DELETE", f"/responses/{response}"),
                *[(method, f"/conversations/{conversation}") for method in ("GET", "POST", "DELETE")],
                *[(method, f"/conversations/{conversation}/items") for method in ("GET", "POST")],
                *[(method, f"/conversations/{conversation}/items/{item}") for method in ("GET", "DELETE")],
            ]
        ]
        for link in (
            {"previous_response_id": response},
            {"conversation": conversation},
            {"input": [{"id": item}]},
        ):
            for path in ("/responses", "/responses/input_tokens"):
                asked.append(b.post(path, **{"model": "echo", "input": "x"} | link))
        asked.append(b.post("/responses/compact", model="echo", previous_response_id=response))
        asked.append(b.post("/conversations", items=[{"id": item}]))
        assert all(400 <= answer.status_code < 500 for answer in asked)
        return [
            (r.status_code, r.text.replace(response, "R").replace(conversation, "C").replace(item, "I"))
            for r in asked
        ]

    unknown = answers("resp_none", "conv_none", "msg_none")
    assert answers(done["id"], conversation, done["output"][0]["id"]) == unknown
    assert answers(running, conversation, done["output"][0]["id"]) == unknown
    assert b.post("/responses", model="echo", input=blob).status_code == 400
    with open_socket(b, additional_headers={"x-api-key": "kb"}) as connection:
        assert Socket(connection).turn(input="x", previous_response_id=done["id"])["status"] == 400

    own = b.post(
        "/responses", {"idempotency-key": "k"}, model="echo", input="mine", response_id=done["id"]
    ).json()
    assert said(own) == [[], "mine"]
    assert a.http.get(f"/responses/{done['id']}").json() == done
    assert a.http.get(f"/responses/{running}").json()["status"] == "in_progress"


def test_user_header_is_trusted_only_when_named(serve):
    def readers(server):
        id = server.post("/responses", {"x-user": "ann"}, model="echo", input="x").json()["id"]
        return [
            server.http.get(f"/responses/{id}", headers=h).status_code
            for h in ({"x-user": "ann"}, {"x-user": "bo"}, {})
        ]

    assert readers(serve(make_app())) == [200, 200, 200]
    assert readers(serve(make_app(user_header="X-User"))) == [200, 404, 401]


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://page.example"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"sec-fetch-site": "cross-site"},
        {
            "host": "rebound.example:8088",
            "origin": "http://rebound.example:8088",
            "sec-fetch-site": "same-origin",
        },
        {"host": "127.0.0.1.rebound.example"},
    ],
)
def test_keyless_listener_refuses_other_origins(serve, headers):
    assert serve(make_app()).post("/responses", headers, model="echo", input="x").status_code == 403


def test_own_and_named_origins_get_in(serve):
    server = serve(make_app(cors_origin="https://Page.example/"))
    for origin in (server.url, "https://page.example"):
        answer = server.post("/responses", {"origin": origin}, model="echo", input="x")
        assert answer.status_code == 200
    assert answer.headers["access-control-allow-origin"] == "https://page.example"
    preflight = {"origin": "https://page.example", "access-control-request-method": "POST"}
    assert server.http.options("/v1/responses", headers=preflight).status_code == 200
    with pytest.raises(InvalidStatus, match="403"):
        open_socket(server, origin="https://other.example")


def test_rate_is_limited_for_each_key(serve):
    server = serve(make_app(api_key=["k1", "k2"], rate_limit=0.01), "k1")
    assert server.post("/responses", model="echo", input="x").status_code == 200
    refused = server.post("/responses", model="echo", input="x")
    assert refused.status_code == 429 and 90 < int(refused.headers["retry-after"]) <= 100
    assert server.with_key("k2").post("/responses", model="echo", input="x").status_code == 200


def test_only_the_operator_reads_metrics_and_a_metrics_key_reads_nothing_else(serve):
    server = serve(make_app(api_key="master", metrics_key="scraper", tenant={"a": "a-key", "default": "d"}))
    statuses = {
        key: server.with_key(key).http.get("/metrics").status_code
        for key in ("master", "scraper", "a-key", "d", "wrong")
    }
    assert statuses == {"master": 200, "scraper": 200, "a-key": 403, "d": 403, "wrong": 401}
    scraper = server.with_key("scraper")
    assert scraper.post("/responses", model="echo", input="x").status_code == 401
    assert scraper.http.get("/ui/api/responses").status_code == 401


def test_end_users_do_not_read_metrics(serve):
    signed_in = serve(make_app(tenant_of=lambda connection: "ann"))
    assert signed_in.http.get("/metrics").status_code == 401
    proxied = serve(make_app(api_key="master", user_header="x-user"), "master")
    assert proxied.http.get("/metrics", headers={"x-user": "ann"}).status_code == 403
    assert proxied.http.get("/metrics").status_code == 200
