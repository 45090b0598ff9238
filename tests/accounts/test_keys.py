import json
import time
from datetime import timedelta

import pytest
from starlette.responses import JSONResponse
from websockets.sync.client import connect

from gateway import Gateway
from gateway.accounts import open_accounts
from gateway.cli import main
from gateway.store.accounts import records
from tests.accounts.support import HI, chat, command, new_key, simulated
from tests.store.proxy import Proxy
from tests.support import eventually


def test_a_key_works_at_once_on_every_replica_and_until_it_is_revoked(store_url, serve):
    replicas = [serve(simulated(store_url)) for _ in range(2)]
    assert chat(replicas[0]).status_code == 200
    made = new_key(store_url)
    keyed = [replica.with_key(made["key"]) for replica in replicas]
    stored = keyed[0].post("/responses", model="m", input="x").json()
    assert keyed[1].http.get(f"/responses/{stored['id']}").status_code == 200
    stranger = replicas[1].with_key(new_key(store_url, "other")["key"])
    assert stranger.http.get(f"/responses/{stored['id']}").status_code == 404

    assert command(store_url, "keys", "revoke", made["id"])["status"] == "revoked"
    for replica in keyed:
        eventually(lambda replica=replica: chat(replica).status_code == 401)
        assert chat(replica).json()["error"]["message"] == "This API key is revoked."


@pytest.mark.parametrize("settings", [{}, {"no_auth": True}])
def test_a_store_that_has_had_a_key_never_serves_without_one(store, serve, settings):
    command(store, "keys", "revoke", new_key(store)["id"])
    server = serve(simulated(store, **settings))
    assert chat(server).status_code == chat(server.with_key("gw-wrong")).status_code == 401
    assert server.http.get("/metrics").status_code == 401


def test_deleting_the_last_key_lets_the_users_of_tenant_of_in_again(store, serve, capsys):
    server = serve(simulated(store, tenant_of=lambda connection: "ann"))
    first = new_key(store)
    assert "first key" in capsys.readouterr().err
    second = new_key(store)
    assert "first key" not in capsys.readouterr().err
    eventually(lambda: "store has keys" in chat(server).text)
    assert main(["keys", "delete", first["id"], "--store", store]) == 2
    assert "revoke it first" in capsys.readouterr().err

    for action in ("revoke", "delete"):
        command(store, "keys", action, first["id"])
    assert [key["id"] for key in command(store, "keys", "list")] == [second["id"]]
    eventually(lambda: "missing or wrong" in chat(server.with_key(first["key"])).text)
    assert chat(server).status_code == 401

    for action in ("revoke", "delete"):
        command(store, "keys", action, second["id"])
    assert "no key left" in capsys.readouterr().err
    eventually(lambda: chat(server).status_code == 200)
    assert main(["keys", "revoke", second["id"], "--store", store]) == 2


def test_nobody_gets_in_without_a_configured_key_until_the_stored_ones_are_known(postgres, serve):
    url = postgres.new_database()
    secret = new_key(url)["key"]
    with Proxy(url) as proxy:
        proxy.refuses = True
        keyless, configured = serve(simulated(proxy.url)), serve(simulated(proxy.url, api_key="own"), "own")
        assert chat(keyless).status_code == chat(keyless.with_key(secret)).status_code == 503
        assert chat(configured).status_code == 200
        proxy.refuses = False
        eventually(lambda: chat(keyless.with_key(secret)).status_code == 200)
        assert chat(keyless).status_code == 401


def test_the_secret_is_not_in_the_store_or_the_list(store, tmp_path):
    secret = new_key(store)["key"]
    assert secret not in json.dumps(command(store, "keys", "list"))
    assert not any(secret[3:].encode() in file.read_bytes() for file in tmp_path.glob("store.db*"))


def test_requests_do_not_query_the_keys(store, serve, monkeypatch):
    server = serve(simulated(store), new_key(store)["key"])
    queries, query = [], records.changed_since
    monkeypatch.setattr(
        records, "changed_since", lambda tx, revision: queries.append(1) or query(tx, revision)
    )
    started = time.monotonic()
    assert {chat(server).status_code for _ in range(30)} == {200}
    assert len(queries) <= 1 + (time.monotonic() - started) / 0.4


async def test_a_key_from_python_expires(store, serve):
    server = serve(simulated(store))
    async with open_accounts(store) as accounts:
        _, lasting = await accounts.create_key("acme", expires=timedelta(days=1))
        _, brief = await accounts.create_key("acme", expires=timedelta(seconds=0.2))
        eventually(lambda: "expired" in chat(server.with_key(brief)).text)
        assert [key.status for key in await accounts.keys()] == ["active", "expired"]
    assert chat(server.with_key(lasting)).status_code == 200


def test_an_open_websocket_ends_with_its_key(store, serve):
    made = new_key(store)
    server = serve(simulated(store), made["key"])
    url = server.url.replace("http", "ws") + "/responses"
    with connect(url, additional_headers={"authorization": f"Bearer {made['key']}"}) as socket:
        command(store, "keys", "revoke", made["id"])
        eventually(lambda: chat(server).status_code == 401)
        socket.send(json.dumps({"type": "response.create", "model": "m", "input": "x"}))
        assert "revoked" in json.loads(socket.recv(10))["error"]["message"]


def test_a_key_reaches_only_its_models_but_its_agents_reach_any(store, serve):
    app = simulated(store)

    @app.agent("team-helper")
    async def helper(ctx):
        async for part in ctx.generate("other"):
            yield part

    @app.invocation
    async def invoke(request):
        return JSONResponse({})

    server = serve(app, new_key(store, "acme", "--models", "m, team-*")["key"])
    assert [model.id for model in server.openai.models.list()] == ["m", "team-helper"]
    assert server.http.get("/models/other").status_code == 404
    assert chat(server).status_code == chat(server, "team-helper").status_code == 200
    for path, body in {
        "/responses": {"input": "x"},
        "/responses/input_tokens": {"input": "x"},
        "/responses/compact": {"input": "x"},
        "/chat/completions": {"messages": HI},
        "/completions": {"prompt": "x"},
        "/messages": {"messages": HI, "max_tokens": 5},
        "/messages/count_tokens": {"messages": HI},
        "/embeddings": {"input": "x"},
        "/images/generations": {"prompt": "x"},
        "/invocations": {},
    }.items():
        assert server.post(path, model="other", **body).status_code == 403, path
        for model in ({"model": "unknown"}, {}):
            assert "other" not in server.post(path, **model, **body).text, path


def test_stored_keys_make_tenants_share_the_runs(store, serve):
    app = Gateway(store=store, drain=0, max_runs=2)
    app.simulator("m", ttft_ms=60_000)
    server = serve(app)
    first, second = (server.with_key(new_key(store, name)["key"]) for name in ("a", "b"))
    body = {"model": "m", "input": "x", "background": True}
    assert [each.post("/responses", **body).status_code for each in (first, first, second)] == [200, 429, 200]


@pytest.mark.slow
def test_stored_keys_let_a_server_listen_on_any_address(store, spawn):
    secret = new_key(store)["key"]
    server = spawn("--host", "0.0.0.0", "--store", store, "--fast", key=secret)
    assert chat(server).status_code == 200
    eventually(lambda: " tenant=acme key_id=key_" in server.log)
    assert secret not in server.log


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("keys create --tenant a/b", "a tenant's name"),
        ("keys create --tenant a --rpm 0", "rpm: Expected `int` >= 1"),
        ("keys create --tenant a --budget nan", "budget: "),
        ("keys create --tenant a --budget -1", "budget: "),
        ("keys create --tenant a --models ,", "name at least one"),
        ("keys create --tenant a --expires 2001-01-01", "in the future"),
        ("keys revoke gw-secret", "no key has this id"),
        ("usage --by tennant", "did you mean 'tenant'?"),
        ("usage --store memory", "only its own server"),
        ("usage --store sqlite:///absent.db", "there is no store absent.db"),
        ("usage --store absent.toml", "cannot be read"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(store, capsys, monkeypatch, tmp_path, words, cause):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GATEWAY_STORE", store)
    made = new_key(store)
    assert main(words.split()) == 2
    assert cause in capsys.readouterr().err
    assert [(key["id"], key["status"]) for key in command(store, "keys", "list")] == [(made["id"], "active")]


def test_the_store_can_come_from_the_servers_file(store, tmp_path, capsys):
    (tmp_path / "gateway.toml").write_text(f'store = "{store}"\n[models.m]\nsimulator = true\n')
    assert main(["keys", "create", "--tenant", "a", "--store", str(tmp_path / "gateway.toml")]) == 0
    secret, note = capsys.readouterr()
    assert secret.startswith("gw-") and len(secret.split()) == 1
    assert command(store, "keys", "list")[0]["id"] in note


def test_a_key_does_not_go_to_the_default_store_beside_a_file_that_names_another(
    capsys, monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "gateway.toml").write_text('store = "sqlite:///front.db"')
    assert main(["keys", "create", "--tenant", "acme"]) == 2
    assert "pass --store gateway.toml" in capsys.readouterr().err
    assert main(["keys", "create", "--tenant", "acme", "--store", "gateway.toml"]) == 0
    assert "making the new store front.db" in capsys.readouterr().err
    assert not (tmp_path / "gateway.db").exists()
