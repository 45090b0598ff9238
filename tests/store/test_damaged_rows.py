"""Nothing is stored that cannot be read back, and a row that is damaged later spoils nothing else."""

import asyncio

import pytest

from gateway import GatewayError
from gateway.store import Store
from tests.agents import make_app
from tests.background import ended


def changed(**fields):
    error = GatewayError("No such order.")
    vars(error).update(fields)
    return error


def listed(server):
    answer = server.http.get("/ui/api/responses")
    assert answer.status_code == 200
    return {each["id"]: each["status"] for each in answer.json()["data"]}


@pytest.mark.parametrize(
    "make_error",
    [
        lambda: GatewayError("No such order.", status="404"),
        lambda: GatewayError({"order": 1}, status=404.0, code=7),
        lambda: GatewayError("No such order.\0\ud800"),
        lambda: GatewayError("No such order.", status="missing"),
        lambda: changed(status="gone"),
        lambda: changed(status=None, message=b"\xff", code=object()),
    ],
)
def test_any_error_of_an_agent_can_be_read_listed_and_deleted(serve, make_error):
    app = make_app()

    @app.agent("failing")
    async def failing(ctx):
        raise make_error()

    server = serve(app)
    id = server.post("/responses", model="failing", input="x", background=True).json()["id"]
    assert ended(server, id)["error"]["message"]
    assert listed(server) == {id: "failed"}
    assert server.http.delete(f"/responses/{id}").status_code == 200


def test_damaged_row_spoils_no_list_and_can_be_deleted(serve, store_url):
    async def damage(id, column, text):
        database = Store(store_url).database
        sql = f"UPDATE gw_responses SET {column} = $1 WHERE id = $2"
        await database.write(lambda tx: tx.run(sql, text, id))
        await database.close()

    server = serve(make_app(store=store_url))
    sound = server.post("/responses", model="echo", input="x").json()["id"]
    for column, text in [
        ("result", '{"failure":{"message":"m","status":"gone"}}'),
        ("result", '{"failure":{"message":"m","status":200}}'),
        ("output", '[{"type":"unheard of"}]'),
        ("output", "[{"),
        ("shell", "[]"),
    ]:
        response = server.events("/responses", model="echo", input="x", background=True)[-1]["response"]
        id, path = response["id"], f"/responses/{response['id']}"
        asyncio.run(damage(id, column, text))
        assert "damaged" in server.http.get(path).json()["error"]["message"]
        assert listed(server).items() >= {sound: "completed", id: "failed"}.items()
        if column == "output":
            reference = {"type": "item_reference", "id": response["output"][0]["id"]}
            for body in ({"input": "x", "previous_response_id": id}, {"input": [reference]}):
                assert "damaged" in server.post("/responses", model="echo", **body).json()["error"]["message"]
        assert server.http.delete(path).status_code == 200
