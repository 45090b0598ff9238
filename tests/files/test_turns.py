import json
import time
from base64 import b64encode

import pytest
from starlette.requests import Request

from gateway import Citation, File, Gateway, Image, Message, Text
from tests.files.test_routes import upload
from tests.support import eventually
from tests.vendor import validate, validate_event

PNG = b"\x89PNG\r\n\x1a\n" + bytes(9)
PDF = b"%PDF-1.4 small"
HI = [{"role": "user", "content": "hi"}]


def user(*parts):
    return [{"role": "user", "content": list(parts)}]


def by_id(id):
    return user({"type": "input_file", "file_id": id})


def in_each_protocol(id):
    return {
        "/responses": {"input": by_id(id)},
        "/chat/completions": {"messages": user({"type": "file", "file": {"file_id": id}})},
        "/messages": {
            "max_tokens": 99,
            "messages": user({"type": "document", "source": {"type": "file", "file_id": id}}),
        },
    }


def shown(items):
    parts = [
        part for item in items if isinstance(item, Message) and item.role == "user" for part in item.content
    ]
    return "|".join(
        f"{part.name}={part.read().decode()}" if isinstance(part, File) else getattr(part, "text", "image")
        for part in parts
    )


@pytest.fixture
def app():
    app = Gateway(store="memory", drain=0, tenant={"acme": "a", "other": "b"}, max_history_bytes=10_000)

    @app.agent("reader")
    async def reader(ctx):
        return shown(await ctx.history() + await ctx.input_items())

    @app.agent("maker")
    async def maker(ctx):
        yield "Here:"
        yield File.from_bytes(b"a,b", "[sales].csv")
        yield "Done."
        yield Citation("https://example.com", "source")

    @app.agent("silent")
    async def silent(ctx):
        return File.from_bytes(PDF, "report.pdf")

    return app


@pytest.fixture
def upstream(serve):
    """Another gateway, which has files of its own. `bodies` has the requests that it got."""
    inner, bodies = Gateway(store="memory", drain=0), []
    inner.simulator("*", fast=True, script=["ok"] * 20)

    async def recording(scope, receive, send):
        if scope["type"] != "http" or "files" in scope["path"]:
            return await inner(scope, receive, send)
        bodies.append((await Request(scope, receive).body()).decode())
        pending = [{"type": "http.request", "body": bodies[-1].encode()}]

        async def again():
            return pending.pop() if pending else await receive()

        await inner(scope, again, send)

    server = serve(recording)
    server.bodies = bodies
    return server


def add_upstream(app, upstream, protocol, **options):
    profile = {"base": "generic", "honours": ["files", "images", "file_ids", "max_output_tokens"]}
    app.upstream("model", f"{upstream.url}/v1", protocol=protocol, **{"profile": profile} | options)


def test_an_agent_reads_a_file_in_every_protocol_and_only_its_tenants(app, serve):
    server = serve(app, "a")
    id = upload(server).id
    for path, body in in_each_protocol(id).items():
        assert "a.txt=hello" in server.post(path, model="reader", **body).text
        theirs = server.with_key("b").post(path, model="reader", **body)
        unknown = server.post(path, model="reader", **in_each_protocol("file-x")[path])
        assert theirs.status_code == unknown.status_code == 404
        assert theirs.json()["error"]["message"].replace(id, "file-x") == unknown.json()["error"]["message"]


def test_later_turns_have_the_file_until_it_is_deleted_and_the_store_has_only_its_id(app, serve):
    server = serve(app, "a")
    client, id = server.openai, upload(server).id
    first = client.responses.create(model="reader", input=by_id(id))
    [stored] = client.responses.input_items.list(first.id)
    assert (stored.content[0].file_id, stored.content[0].file_data) == (id, None)
    later = {"model": "reader", "input": "more", "previous_response_id": first.id}
    assert client.responses.create(**later).output_text == "a.txt=hello|more"
    client.files.delete(id)
    assert "has been deleted" in client.responses.create(**later).output_text
    sent_again = [*by_id(id), {"role": "assistant", "content": "ok"}, *HI]
    answer = server.post("/responses", model="reader", input=sent_again)
    assert ("has been deleted" in answer.text, answer.headers["x-gateway-ignored"]) == (True, "file_ids")
    assert server.post("/responses", model="reader", input=by_id(id)).status_code == 404


def test_files_past_the_limit_are_refused_also_if_one_is_named_many_times(app, serve):
    server = serve(app, "a")
    large, small = upload(server, bytes(10_001)).id, upload(server, bytes(3000)).id
    for input in (by_id(large), by_id(small) * 4):
        assert server.post("/responses", model="reader", input=input).status_code == 413
    wrong = user({"type": "input_image", "file_id": small})
    assert "no image" in server.post("/responses", model="reader", input=wrong).text


@pytest.mark.parametrize("protocol", ["chat", "responses", "messages"])
def test_an_upstream_gets_the_content_and_never_our_ids(app, serve, upstream, protocol):
    add_upstream(app, upstream, protocol)
    server = serve(app, "a")
    client = server.openai
    pdf, png = upload(server, PDF, "a.pdf").id, upload(server, PNG, "upload").id
    for path, body in in_each_protocol(pdf).items():
        assert server.post(path, model="model", **body).is_success
        assert b64encode(PDF).decode() in upstream.bodies[-1]
    picture = client.responses.create(model="model", input=user({"type": "input_image", "file_id": png}))
    made = client.responses.create(model="silent", input="make one", previous_response_id=picture.id)
    client.responses.create(model="model", input="and now?", previous_response_id=made.id)
    assert b64encode(PNG).decode() in upstream.bodies[-1]
    client.responses.create(model="model", input=[*HI, *made.output, *HI])
    assert all("The file 'report.pdf' was sent" in body for body in upstream.bodies[-2:])
    assert not any("file-" in body for body in upstream.bodies)


def test_a_model_without_files_gets_text_and_json_inline(app, serve, upstream):
    add_upstream(app, upstream, "chat", profile="generic")
    server = serve(app, "a")
    for name in ("notes.unknown", "data.json"):
        server.openai.responses.create(model="model", input=by_id(upload(server, b"[1]", name).id))
        assert json.loads(upstream.bodies[-1])["messages"][0]["content"] == f"{name}:\n[1]"


@pytest.mark.parametrize("named_resources", [True, False])
def test_an_upstreams_own_ids_need_named_resources(app, serve, upstream, named_resources):
    add_upstream(app, upstream, "responses", named_resources=named_resources)

    @app.agent("relay")
    async def relay(ctx):
        async for part in ctx.generate("model"):
            yield part

    server, id = serve(app, "a"), upload(upstream).id
    for model in ("model", "relay"):
        first = server.post("/responses", model=model, input=by_id(id))
        assert first.status_code == (200 if named_resources else 404)
        if named_resources:
            server.openai.responses.create(model=model, input="x", previous_response_id=first.json()["id"])
    assert [id in body for body in upstream.bodies] == [True] * 4 * named_resources


def test_an_agent_can_name_a_file_to_a_model_or_to_its_client(app, serve):
    simulator = app.simulator("sim", fast=True, script=["seen"])

    @app.agent("forwarder")
    async def forwarder(ctx):
        id = await ctx.input_text()
        async for part in ctx.generate("sim", [Message("user", [Image(file_id=id)])]):
            yield part
        yield File(file_id=id)

    server = serve(app, "a")
    id = upload(server, PNG, "a.png").id
    answer = server.openai.responses.create(model="forwarder", input=id)
    assert simulator.asked[0].input[0].content[0].url.startswith("data:image/png;base64,")
    assert answer.output[0].content[0].annotations[0].file_id == id


def test_responses_cites_a_file_that_an_agent_yields(app, serve):
    server = serve(app, "a")
    events = server.events("/responses", model="maker", input="x")
    for event in events:
        validate_event("openai", "ResponseStreamEvent", event)
    [part] = events[-1]["response"]["output"][0]["content"]
    [file] = server.openai.files.list()
    assert part["annotations"][0] == {
        "type": "file_citation",
        "file_id": file.id,
        "filename": "[sales].csv",
        "index": 5,
    }
    assert [event["annotation"] for event in events if "annotation" in event] == part["annotations"]
    assert (file.purpose, server.openai.files.content(file.id).text) == ("assistants_output", "a,b")
    assert server.with_key("b").http.get(f"/files/{file.id}").status_code == 404


@pytest.mark.filterwarnings("ignore:deprecated")
@pytest.mark.parametrize("stream", [False, True])
def test_chat_messages_and_completions_link_to_the_file(app, serve, stream):
    server = serve(app, "a")
    openai, anthropic = server.openai, server.anthropic

    def newest():
        url = f"{server.url}/v1/files/{openai.files.list().data[0].id}/content"
        assert server.http.get(url).text == "a,b"
        return url, f"Here:\n\n[\\[sales\\].csv]({url})\n\nDone."

    if stream:
        with openai.chat.completions.stream(model="maker", messages=HI) as chunks:
            message = chunks.get_final_completion().choices[0].message
    else:
        message = openai.chat.completions.create(model="maker", messages=HI).choices[0].message
    url, text = newest()
    file, source = (each.url_citation for each in message.annotations)
    assert (message.content, file.url, source.end_index) == (text, url, len(text))
    assert text[file.start_index : file.end_index] == text[5:-5]

    if stream:
        with anthropic.messages.stream(model="maker", max_tokens=99, messages=HI) as events:
            answer = events.get_final_message()
    else:
        answer = anthropic.messages.create(model="maker", max_tokens=99, messages=HI)
        validate("anthropic", "Message", answer.to_dict())
    assert (answer.content[0].citations[0].url, answer.content[0].text) == newest()

    completion = openai.completions.create(model="maker", prompt="x", max_tokens=99, stream=stream)
    assert "".join(chunk.choices[0].text for chunk in (completion if stream else [completion])) == newest()[1]


def test_a_json_answer_stays_json_and_keeps_its_file(app, serve):
    @app.agent("fenced")
    async def fenced(ctx):
        yield '```json\n{"a": 1}\n```'
        yield File.from_bytes(b"x", "a.txt")

    answer = serve(app, "a").openai.chat.completions.create(
        model="fenced", messages=HI, response_format={"type": "json_object"}
    )
    message = answer.choices[0].message
    assert (message.content, message.annotations[0].url_citation.title) == ('{"a": 1}', "a.txt")


def test_a_hook_and_a_whole_message_can_have_a_file(app, serve):
    @app.agent("whole")
    async def whole(ctx):
        return Message("assistant", [Text("See"), File("data:text/plain,one", name="1.txt")])

    @app.hook(models="whole")
    async def attach(ctx, proceed):
        async for part in proceed():
            yield part
        yield File.from_bytes(b"two", "2.txt")

    client = serve(app, "a").openai
    [part] = client.responses.create(model="whole", input="x").output[0].content
    assert [client.files.content(each.file_id).text for each in part.annotations] == ["one", "two"]


def files_in(response):
    parts = [part for item in response.output if item.type == "message" for part in item.content]
    return [each.filename for part in parts for each in part.annotations]


def test_a_file_from_before_a_question_is_not_sent_or_stored_again(app, serve):
    @app.agent("asker")
    async def asker(ctx):
        yield File.from_bytes(str(time.time()).encode(), "draft.txt")
        async for part in ctx.generate("silent", "x"):
            yield part
        await ctx.ask("ok", "Good?", schema=bool)
        yield File.from_bytes(b"better", "draft.txt")

    client = serve(app, "a").openai
    first = client.responses.create(model="asker", input="x")
    answer = {"type": "function_call_output", "call_id": first.output[-1].call_id, "output": "true"}
    second = client.responses.create(model="asker", input=[answer], previous_response_id=first.id)
    assert (files_in(first), files_in(second)) == (["draft.txt", "report.pdf"], ["draft.txt"])
    assert [file.filename for file in client.files.list()] == ["draft.txt", "report.pdf", "draft.txt"]


CRASHING = """
import os, signal, time
from gateway import File, Gateway

app = Gateway(lease=0.3)

@app.agent("maker", resumable=True)
async def maker(ctx):
    yield File.from_bytes(str(time.time()).encode(), "committed.txt")
    await ctx.sleep("heard", 0.3)
    yield File.from_bytes(b"same", "uncommitted.txt")
    if not ctx.resumed:
        os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.slow
def test_a_replay_after_kill_9_stores_each_file_once(spawn, tmp_path, store_url):
    (tmp_path / "agent.py").write_text(CRASHING)
    first = spawn("agent.py", "--store", store_url)
    id = first.openai.responses.create(input="x", background=True).id
    first.process.wait(20)
    client = spawn("agent.py", "--store", store_url).openai
    eventually(lambda: client.responses.retrieve(id).status == "completed", 20)
    names = ["committed.txt", "uncommitted.txt"]
    assert files_in(client.responses.retrieve(id)) == names
    assert [file.filename for file in client.files.list(order="asc")] == names
