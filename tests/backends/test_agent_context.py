"""What an agent is given, and what becomes of what it saves, edits and asks for."""

import asyncio
import json
import subprocess
import sys
from decimal import Decimal

import pytest

from gateway import Format, Gateway, Message, Text, Tool, ToolCall
from gateway.testing import running
from tests.agents import make_app, said, texts
from tests.background import ended
from tests.support import ROOT, Server, eventually

JSON_OBJECT = {"format": {"type": "json_object"}}


def message(role, text):
    return {"role": role, "content": text}


def test_an_agent_that_reports_no_usage_gets_an_estimate_that_is_marked(app, serve):
    @app.agent("quiet")
    async def quiet(ctx):
        return "The tide is high at noon, and low at six."

    server, asked = serve(app), [message("user", "When is the tide high today?")]
    usages = [
        server.post("/responses", model="quiet", input=asked).json()["usage"],
        server.events("/responses", model="quiet", input=asked)[-1]["response"]["usage"],
        server.post("/messages", model="quiet", messages=asked, max_tokens=99).json()["usage"],
    ]
    chat = server.post("/chat/completions", model="quiet", messages=asked).json()["usage"]
    usages.append(chat | {"input_tokens": chat["prompt_tokens"], "output_tokens": chat["completion_tokens"]})
    for usage in usages:
        assert usage["estimated"] is True
        assert 5 <= usage["input_tokens"] <= 20 and 8 <= usage["output_tokens"] <= 16


@pytest.fixture
def split(serve):
    """split(input) gives the texts of the agent's history and of its new items."""
    app = make_app()

    @app.agent("split", honours=["compaction"])
    async def agent(ctx):
        return json.dumps([[item.text for item in await part()] for part in (ctx.history, ctx.input_items)])

    def split(input, **body):
        return said(split.server.post("/responses", model="split", input=input, **body).json())

    app.simulator("fake", script=["the summary"], fast=True)
    split.server = serve(app)
    return split


@pytest.mark.parametrize(
    ("roles", "old"),
    [
        ("user assistant user", 2),
        ("system user assistant user user", 3),
        ("user assistant user assistant user", 4),
        ("user assistant developer user", 2),
        ("system user user", 0),
    ],
)
def test_history_in_a_responses_input_ends_with_the_last_assistant_item(split, roles, old):
    sent = [f"{role} {n}" for n, role in enumerate(roles.split())]
    assert split([message(text.split()[0], text) for text in sent]) == [sent[:old], sent[old:]]


def test_a_referenced_answer_is_history_and_follows_the_stored_history(split):
    first = split.server.post("/responses", model="slow", input="1").json()
    sent = [message("user", "a"), {"type": "item_reference", "id": first["output"][0]["id"]}]
    assert split([*sent, message("user", "b")]) == [["a", "0 "], ["b"]]
    chained = split([*sent, message("user", "b")], previous_response_id=first["id"])
    assert chained == [["1", "0 ", "a", "0 "], ["b"]]


def test_a_summary_in_the_input_is_history(split):
    compacted = split.server.post("/responses/compact", model="fake", input="long ago").json()["output"]
    history, new = split([*compacted, message("user", "now")])
    assert history[-1].endswith("the summary") and new == ["now"]


@pytest.mark.parametrize("mode", [{}, {"stream": True}, {"background": True}])
@pytest.mark.parametrize("in_conversation", [False, True])
def test_what_was_sent_is_stored_whatever_the_agent_does_to_it(serve, mode, in_conversation):
    app, ids = make_app(), []

    @app.agent("editor")
    async def editor(ctx):
        ids.append(ctx.id)
        items = await ctx.input_items()
        for item in (*await ctx.history(), *items):
            item.content[0].text = "edited"
        items.append(Message("assistant", [Text("added")]))
        return "done"

    server = serve(app)
    where = {"conversation": server.post("/conversations").json()["id"]} if in_conversation else {}
    sent = [message("user", "a"), message("assistant", "b"), message("user", "c")]
    assert server.post("/responses", model="editor", input=sent, **mode, **where).status_code == 200
    assert ended(server, eventually(lambda: ids)[0])["status"] == "completed"
    stored = server.http.get(f"/responses/{ids[0]}/input_items?order=asc").json()["data"]
    assert [item["content"][0]["text"] for item in stored] == ["a", "b", "c"]
    later = server.post("/responses", model="echo", input="d", **where or {"previous_response_id": ids[0]})
    assert said(later.json())[0] == ["a", "b", "c", "done"]


@pytest.fixture
def generate(app, serve):
    """generate(model, **settings) gives the `str` parts of `ctx.generate`, or the error that it raised."""
    calls = []

    @app.agent("outer")
    async def outer(ctx):
        model, settings = calls.pop()
        try:
            parts = [part async for part in ctx.generate(model, "x", **settings)]
        except Exception as error:
            return f"{type(error).__name__}: {error}"
        return "".join(part for part in parts if isinstance(part, str))

    @app.agent("whole")
    async def whole(ctx):
        return Message("assistant", [Text("Near the END"), Text(" of it")])

    @app.agent("fencer")
    async def fencer(ctx):
        yield '```json\n{"a":'
        yield " 1}\n```"

    server = serve(app)

    def generate(model, **settings):
        calls.append((model, settings))
        return "".join(texts(server.post("/responses", model="outer", input="x").json()))

    return generate


def test_generate_takes_one_stop_sequence_as_a_string(generate):
    assert generate("whole", stop="END") == generate("whole", stop=["END"]) == "Near the "


def test_generate_takes_a_tool_choice_as_a_string(app, serve):
    @app.agent("outer")
    async def outer(ctx):
        parts = ctx.generate("fake", "x", tools=[Tool(name="lookup")], tool_choice="required")
        return " ".join([part.name async for part in parts if isinstance(part, ToolCall)])

    app.simulator("fake", fast=True)
    assert texts(serve(app).post("/responses", model="outer", input="x").json()) == ["lookup"]


@pytest.mark.parametrize(
    ("name", "value"),
    [("temperature", "hot"), ("tempreature", 1), ("stop", [1]), ("tool_choice", "any"), ("format", "json")],
)
def test_generate_names_a_wrong_setting(generate, name, value):
    error = generate("whole", **{name: value})
    assert error.startswith("TypeError: generate()") and name in error


@pytest.mark.slow
def test_a_type_checker_sees_a_wrong_setting_of_generate(tmp_path):
    calls = ["stop='END', tool_choice='required'", "temperature='hot'", "tempreature=1", "tool_choice='any'"]
    lines = ["from gateway import Context", "def agent(ctx: Context) -> None:"]
    (tmp_path / "typed.py").write_text("\n".join(lines + [f"    ctx.generate('m', {c})" for c in calls]))
    command = [sys.executable, "-m", "mypy", tmp_path / "typed.py"]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    errors = [line for line in report.splitlines() if "typed.py:" in line and ": error:" in line]
    assert [int(line.split(":")[1]) for line in errors] == [4, 5, 6], report


def test_a_nested_agents_message_and_fenced_json_arrive_as_str(generate):
    assert generate("whole") == "Near the END of it"
    assert json.loads(generate("fencer", format=Format())) == {"a": 1}


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize(
    "value", [{1: "x"}, Decimal("1"), b"x", {1}, (1,), float("nan"), [{"deep": [b"x"]}], "\ud800"], ids=ascii
)
def test_a_checkpoint_refuses_what_would_come_back_changed(app, serve, value, background):
    @app.agent("saver", resumable=True)
    async def saver(ctx):
        with pytest.raises(TypeError, match="the checkpoint's odd"):
            await ctx.checkpoint(odd=value)
        return json.dumps(ctx.state)

    server = serve(app)
    id = server.post("/responses", model="saver", input="x", background=background).json()["id"]
    assert texts(ended(server, id)) == ["{}"]


def handed_over(tmp_path, agent, **body):
    """The end of a run whose first server stops once the agent has set the event that it is given."""
    waiting = []

    def replica():
        app = Gateway(store=f"sqlite:///{tmp_path}/store.db", lease=0.5, drain=0)

        async def pause(ctx):
            if not ctx.resumed:
                waiting.append(True)
                await asyncio.sleep(60)

        @app.agent("it", resumable=True)
        async def it(ctx):
            async for part in agent(ctx, pause):
                yield part

        return running(app)

    with replica() as url:
        id = Server(url).post("/responses", model="it", input="x", background=True, **body).json()["id"]
        eventually(lambda: waiting)
    with replica() as url:
        return ended(Server(url), id)


def test_a_checkpoints_values_come_back_as_they_were(tmp_path):
    saved = {"n": 2**70, "x": 1.0, "text": "é\0", "nested": [{"1": None, "b": True}]}

    async def agent(ctx, pause):
        if not ctx.resumed:
            await ctx.checkpoint(**saved)
        await pause(ctx)
        yield repr(sorted(ctx.state.items()))

    assert texts(handed_over(tmp_path, agent)) == [repr(sorted(saved.items()))]


@pytest.mark.parametrize("text", ['```json\n{"a": 1}\n```', '{"a": 1}'])
def test_json_from_before_a_checkpoint_survives_a_resume(tmp_path, text):
    async def agent(ctx, pause):
        if not ctx.resumed:
            yield text
            await ctx.checkpoint()
        await pause(ctx)

    response = handed_over(tmp_path, agent, text=JSON_OBJECT)
    assert response["status"] == "completed", response["error"]
    assert [json.loads(each) for each in texts(response)] == [{"a": 1}]


def test_structured_inputs_reach_the_agent_also_after_a_resume(tmp_path):
    async def agent(ctx, pause):
        await pause(ctx)
        yield json.dumps(ctx.request.other["structured_inputs"])

    assert said(handed_over(tmp_path, agent, structured_inputs={"city": "Oslo"})) == {"city": "Oslo"}


@pytest.mark.parametrize("background", [False, True])
def test_a_nested_agents_checkpoint_raises_where_it_would_promise_a_resume(app, serve, caplog, background):
    @app.agent("inner")
    async def inner(ctx):
        yield "a"
        await ctx.checkpoint(n=1)
        yield f"b{ctx.state['n']}"

    @app.agent("outer", resumable=True)
    async def outer(ctx):
        async for part in ctx.generate("inner"):
            yield part

    server = serve(app)
    id = server.post("/responses", model="outer", input="x", background=background).json()["id"]
    response = ended(server, id)
    if background:
        assert response["status"] == "failed" and "only the agent that the client asked" in caplog.text
    else:
        assert texts(response) == ["a", "b1"]
