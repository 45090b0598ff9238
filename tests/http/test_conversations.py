import asyncio

import agents
import openai
import pytest

from gateway import ToolCall, ToolResult
from gateway.store import Store
from tests.agents import make_app, said
from tests.support import eventually
from tests.vendor import validate


def user(text):
    return {"role": "user", "content": text}


@pytest.fixture
def server(serve, store_url):
    return serve(make_app(store=store_url))


def test_all_eight_operations(server):
    conversations = server.openai.conversations
    made = conversations.create(items=[user("1")], metadata={"a": "b"})
    assert conversations.retrieve(made.id) == made
    assert conversations.update(made.id, metadata={"c": "d"}).metadata == {"c": "d"}
    added = conversations.items.create(made.id, items=[user(str(n)) for n in range(2, 22)]).data
    listed = list(conversations.items.list(made.id, order="asc", limit=6))
    assert [item.content[0].text for item in listed] == [str(n) for n in range(1, 22)]
    assert list(conversations.items.list(made.id)) == listed[::-1]
    assert conversations.items.retrieve(added[0].id, conversation_id=made.id) == added[0]
    assert conversations.items.delete(added[0].id, conversation_id=made.id).id == made.id
    with pytest.raises(openai.NotFoundError):
        conversations.items.retrieve(added[0].id, conversation_id=made.id)
    with pytest.raises(openai.BadRequestError):
        conversations.items.create(made.id, items=[user("x")] * 21)
    with pytest.raises(openai.BadRequestError, match="colour"):
        conversations.create(extra_body={"colour": "red"})
    assert conversations.delete(made.id).deleted
    with pytest.raises(openai.NotFoundError):
        conversations.retrieve(made.id)


def test_answers_fit_the_vendors_spec(serve):
    server = serve(make_app())
    made = server.post("/conversations", items=[user("1")]).json()
    server.post("/responses", model="echo", input="2", conversation=made["id"])
    validate("openai", "ConversationResource", made)
    validate("openai", "ConversationItemList", server.http.get(f"/conversations/{made['id']}/items").json())
    validate(
        "openai", "DeletedConversationResource", server.http.delete(f"/conversations/{made['id']}").json()
    )


def test_what_enters_a_conversation(server):
    id = server.post("/conversations", items=[user("0")]).json()["id"]

    def turn(text, **body):
        return server.post("/responses", **{"model": "echo", "input": text, "conversation": id} | body).json()

    first = turn("1", conversation={"id": id})
    assert (said(first), first["conversation"]) == ([["0"], "1"], {"id": id})
    history = ["0", "1", '[["0"], "1"]']
    assert turn("failed", model="broken")["status"] == "failed"
    assert said(turn("unstored", store=False))[0] == history
    second = turn("2")
    assert said(second)[0] == history

    chained = turn("fork", conversation=None, previous_response_id=first["id"])
    assert said(chained)[0] == history
    inputs = server.http.get(f"/responses/{second['id']}/input_items?order=asc").json()["data"]
    assert [item["content"][0]["text"] for item in inputs] == [*history, "2"]

    server.http.delete(f"/responses/{first['id']}")
    assert said(turn("3", store=False))[0][:3] == history
    server.http.delete(f"/conversations/{id}")
    assert server.http.get(f"/responses/{second['id']}").json() == second
    orphan = turn("4", conversation=None, previous_response_id=second["id"])
    assert orphan["error"]["code"] == "previous_response_not_found"


async def test_agents_sdk_holds_a_conversation_with_a_tool(serve):
    app = make_app()

    @app.agent("helper")
    async def helper(ctx):
        results = [
            item.text
            for item in await ctx.history() + await ctx.input_items()
            if isinstance(item, ToolResult)
        ]
        yield f"It is {results[0]}." if results else ToolCall("get_weather", {"city": "Oslo"})

    @agents.function_tool
    def get_weather(city: str) -> str:
        return f"cold in {city}"

    async with openai.AsyncOpenAI(base_url=serve(app).url + "/v1", api_key="none") as client:
        agent = agents.Agent("a", model=agents.OpenAIResponsesModel("helper", client), tools=[get_weather])
        config = agents.RunConfig(tracing_disabled=True)
        session = agents.OpenAIConversationsSession(openai_client=client)
        first = await agents.Runner.run(agent, "Weather?", run_config=config, session=session)
        second = await agents.Runner.run(agent, "Again?", run_config=config, session=session)
        third = agents.Runner.run_streamed(
            agent, "Sure?", run_config=config, previous_response_id=second.last_response_id
        )
        async for _ in third.stream_events():
            pass
    assert first.final_output == second.final_output == third.final_output == "It is cold in Oslo."
    assert len(second.new_items) == len(third.new_items) == 1


def in_store(url, work):
    async def run():
        store = Store(url)
        try:
            return await work(store)
        finally:
            await store.database.close()

    return asyncio.run(run())


def listed_ids(server, **query):
    ids, page = [], {"has_more": True}
    while page["has_more"]:
        page = server.http.get("/conversations", params=query | ({"after": ids[-1]} if ids else {})).json()
        ids += [each["id"] for each in page["data"]]
        assert page["last_id"] == ids[-1]
    return ids


def test_the_list_has_the_callers_conversations_by_time_whatever_their_ids(server, store_url):
    chosen = ["m", "z", "a", "tie-1", "tie-2", "tie-3"]

    async def fill(store):
        for id in chosen:
            await store.conversations.create_if_missing("default", id, {"title": id})
        await store.conversations.create_if_missing("other", "theirs", {})
        tie = (await store.conversations.get("default", "tie-1")).created_at
        sql = "UPDATE gw_conversations SET created_at = $1 WHERE id LIKE 'tie%'"
        await store.database.write(lambda tx: tx.run(sql, tie))

    assert server.http.get("/conversations").json()["data"] == []
    in_store(store_url, fill)
    ids = [*chosen, server.openai.conversations.create().id]
    assert listed_ids(server, limit=2) == ids[::-1]
    assert listed_ids(server, limit=2, order="asc") == ids
    [oldest] = server.http.get("/conversations?order=asc&limit=1").json()["data"]
    assert oldest == server.http.get("/conversations/m").json() | {"active_response_id": None}
    assert oldest["metadata"] == {"title": "m"}
    for query, status in [("after=theirs", 404), ("after=%00", 404), ("limit=0", 400), ("order=up", 400)]:
        refusal = server.http.get(f"/conversations?{query}")
        assert (refusal.status_code, refusal.json()["error"]["param"]) == (status, query.partition("=")[0])


def test_the_list_names_the_running_response(server):
    client = server.openai
    conversation = client.conversations.create().id
    response = client.responses.create(model="slow", input="999", conversation=conversation, background=True)

    def active():
        return server.http.get("/conversations").json()["data"][0]["active_response_id"]

    assert active() == response.id
    client.responses.cancel(response.id)
    eventually(lambda: active() is None)


def test_a_damaged_item_spoils_no_list_and_can_be_deleted(server, store_url):
    conversations = server.openai.conversations
    id = conversations.create(items=[user("1"), user("2")]).id

    async def damage(tx):
        await tx.run("UPDATE gw_conversation_items SET item = '{\"type\": 1' WHERE position = 0")
        await tx.run("UPDATE gw_conversations SET metadata = '['")

    in_store(store_url, lambda store: store.database.write(damage))
    whole, damaged = conversations.items.list(id)
    assert (whole.content[0].text, damaged.status) == ("2", "incomplete")
    assert "damaged" in conversations.items.retrieve(damaged.id, conversation_id=id).content[0].text
    assert listed_ids(server) == [id]
    assert "damaged" in server.post("/responses", model="echo", input="3", conversation=id).text
    conversations.items.delete(damaged.id, conversation_id=id)
    assert server.openai.responses.create(model="echo", input="3", conversation=id).status == "completed"
