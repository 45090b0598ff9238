"""Timelines, threads and usage, and who may see what of them."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from gateway import ToolCall, User
from gateway.core.timeline import MAX_EXCEPTIONS, MAX_SPANS
from gateway.http.inspector.threads import PAGE_TURNS
from tests.inspector.agents import make_app, say
from tests.support import eventually, free_port


def read(server, path, headers=None, **query):
    answer = server.http.get(f"/ui/api/{path}", params=query, headers=headers)
    assert answer.status_code == 200, answer.text
    return answer.json()


def spans(timeline):
    return [
        (s["kind"], s["name"], s.get("status"))
        for each in timeline["attempts"]
        for s in each.get("spans", [])
    ]


def test_files_are_public_and_data_is_the_tenants(serve):
    server = serve(make_app(tenant=["a=key-a", "b=key-b"]))
    a, b = server.with_key("key-a"), server.with_key("key-b")
    conversation = a.post("/conversations").json()["id"]
    id = say(a, "hi", conversation=conversation)
    assert "default-src 'none'" in server.http.get("/ui/").headers["content-security-policy"]
    assert "Copyright" in server.http.get("/ui/vendor/LICENSES.txt").text
    for path in ("/ui/%2e%2e/settings.py", "/ui/nothing.js", "/ui/api/", "/ui/vendor/"):
        assert server.http.get(path).status_code == 404
    threads = [f"threads/{each}{end}" for each in (id, conversation) for end in ("", "/state")]
    for path in (f"responses/{id}", f"responses/{id}/timeline", *threads):
        assert [who.http.get(f"/ui/api/{path}").status_code for who in (server, a, b)] == [401, 200, 404]
    own = say(b, "hi")
    assert b.http.get(f"/ui/api/threads/{own}", params={"before": id}).status_code == 404
    for path in ("responses/%00", "threads/%00", f"threads/{'x' * 300}/state"):
        assert a.http.get(f"/ui/api/{path}").status_code == 404
    assert a.http.get("/ui/api/responses").headers["cache-control"] == "no-store"


def test_the_operator_sees_steps_and_the_traceback_until_the_response_is_deleted(serve, store_url):
    app = make_app(store=store_url)
    server = serve(app)
    id = say(server, "hi", "billing")
    timeline = read(server, f"responses/{id}/timeline")
    assert spans(timeline) == [
        ("step", "load", "completed"),
        ("model", "brain", "completed"),
        ("step", "convert", "failed"),
    ]
    load, model, _ = timeline["attempts"][0]["spans"]
    assert load["ended_at"] - load["started_at"] > 0.04 and model["usage"]["output_tokens"] > 0
    [raised] = timeline["exceptions"]
    assert (raised["step"], raised["summary"]) == ("convert", "KeyError: 'usd-secret'")
    assert "in billing" in raised["traceback"] and "in convert" in raised["traceback"]
    assert "runtime/run.py" not in raised["traceback"]
    server.http.delete(f"/responses/{id}")
    rows = app.runtime.store.database.rows("SELECT 1 FROM gw_timelines")
    assert not asyncio.run_coroutine_threadsafe(rows, app.loop).result()


@pytest.mark.parametrize(
    ("settings", "key", "headers", "role"),
    [
        ({"api_key": "k"}, "k", {}, "operator"),
        ({"api_key": "other", "tenant": ["default=k"]}, "k", {}, "tenant"),
        ({"no_auth": True}, None, {}, "tenant"),
        ({"api_key": "k", "user_header": "x-user"}, "k", {"x-user": "ann"}, "end user"),
        ({"tenant_of": lambda connection: "default"}, None, {}, "end user"),
        ({"tenant_of": lambda connection: User("staff", is_operator=True)}, None, {}, "operator"),
    ],
)
def test_only_the_operator_sees_exceptions_private_names_and_upstreams(serve, settings, key, headers, role):
    server = serve(make_app(**settings), key)
    server.http.headers.update(headers)
    id = say(server, "hi", "billing")
    eventually(lambda: len(read(server, "usage")["series"]) == 2)
    paths = ["responses", f"responses/{id}", f"responses/{id}/timeline", f"threads/{id}", "usage"]
    seen = str([read(server, path) for path in paths])
    assert {word in seen for word in ("convert", "cost")} == {role != "end user"}
    assert {word in seen for word in ("usd-secret", "KeyError", "agents.py", "brain")} == {role == "operator"}
    assert read(server, "responses", q="KeyError")["data"] == []
    assert server.http.get("/ui/api/upstreams").status_code == (200 if role == "operator" else 403)
    assert server.http.get(f"/ui/api/threads/{id}/state").status_code == (403 if role == "end user" else 200)


def test_the_operator_sees_by_its_id_how_another_tenants_response_ran_and_no_more(serve, store_url):
    operator = serve(make_app(store=store_url, api_key="op", tenant=["a=key-a", "default=key-d"]), "op")
    id = say(operator.with_key("key-a"), "confidential", "billing", instructions="confidential")
    paths = [f"responses?q={id}", f"responses/{id}", f"responses/{id}/timeline"]
    found, record, timeline = [operator.http.get(f"/ui/api/{path}").json() for path in paths]
    assert (found["data"], record["tenant"]) == ([record], "a")
    assert timeline["exceptions"][0]["summary"] == "KeyError: 'usd-secret'"
    assert "confidential" not in str([record, timeline])
    assert read(operator, "responses")["data"] == read(operator, "responses", q="confidential")["data"] == []
    for path in (f"/ui/api/threads/{id}", f"/ui/api/threads/{id}/state", f"/responses/{id}"):
        assert operator.http.get(path).status_code == 404
    assert read(operator.with_key("key-a"), paths[2])["exceptions"] == []
    found, *others = [operator.with_key("key-d").http.get(f"/ui/api/{path}") for path in paths]
    assert (found.json()["data"], [each.status_code for each in others]) == ([], [404, 404])


def test_a_tool_that_raises_is_a_failed_span_between_model_calls(serve, caplog):
    caplog.set_level("CRITICAL", "gateway")  # pytest-xdist cannot send a log that holds a lone surrogate

    async def look() -> str:
        raise OSError("the disk is gone \ud800\0")

    app = make_app()
    app.simulator("looker", fast=True, script=[ToolCall("look", {}), "Sorry."], tools=[look])
    server = serve(app)
    timeline = read(server, f"responses/{say(server, 'hi', 'looker')}/timeline")
    model = ("model", "looker", "completed")
    assert spans(timeline) == [model, ("tool", "look", "failed"), model]
    assert timeline["exceptions"][0]["summary"].startswith("OSError: the disk is gone")


@pytest.mark.slow
def test_a_timeline_is_bounded_and_a_plain_turn_has_none(serve, tmp_path):
    app = make_app(store=f"sqlite:///{tmp_path}/store.db")

    async def fail(number):
        raise ValueError(f"{number} " * 10_000)

    @app.agent("busy")
    async def busy(ctx):
        for number in range(MAX_SPANS + 20):
            await ctx.step(f"s{number}", asyncio.sleep, 0)
        await asyncio.gather(*(ctx.step(f"f{n}", fail, n) for n in range(15)), return_exceptions=True)

    server = serve(app)
    say(server, "hi")
    timeline = read(server, f"responses/{say(server, 'hi', 'busy')}/timeline")
    names = [name for _, name, _ in spans(timeline)]
    assert (len(names), names[0], names[-1]) == (MAX_SPANS, "s0", "f14")
    assert (timeline["attempts"][0]["omitted_spans"], len(timeline["exceptions"])) == (35, MAX_EXCEPTIONS)
    with closing(sqlite3.connect(tmp_path / "store.db")) as database:
        [(size,)] = database.execute("SELECT length(attempt) + length(exceptions) FROM gw_timelines")
    assert size < 300_000


def test_a_long_wait_and_its_resume_are_on_the_timeline(serve):
    app = make_app()
    server = serve(app)
    id = say(server, "hi", "waiter", background=True)

    def endings():
        return [each.get("ending") for each in read(server, f"responses/{id}/timeline")["attempts"]]

    eventually(lambda: endings() == ["waiting"])
    asyncio.run_coroutine_threadsafe(app.send(id, "word", "done"), app.loop).result()
    eventually(lambda: endings() == ["waiting", "ended"])
    assert [status for *_, status in spans(read(server, f"responses/{id}/timeline"))] == [
        "interrupted",
        "completed",
    ]


def texts(items):
    return [item["content"][0]["text"] for item in items]


@pytest.mark.slow
def test_a_thread_has_a_conversations_turns_its_other_items_and_a_fork_of_it(serve, store_url):
    server = serve(make_app(store=store_url))

    def add(text):
        server.post(f"/conversations/{conversation}/items", items=[{"role": "user", "content": text}])

    conversation = server.post("/conversations", items=[{"role": "system", "content": "start"}]).json()["id"]
    ids = []
    for number in range(PAGE_TURNS + 2):
        if number == 2:
            add("between")
        ids.append(say(server, f"t{number}", conversation=conversation, instructions="Be brief."))
    add("end")
    last = read(server, f"threads/{conversation}")
    first = read(server, f"threads/{conversation}", before=last["turns"][0]["id"])
    assert (last["has_earlier"], first["has_earlier"], last["settings"]) == (
        True,
        False,
        {"instructions": "Be brief."},
    )
    said = [
        text
        for page in (first, last)
        for items in (*(turn["added_before"] + turn["input"] for turn in page["turns"]), page["added_after"])
        for text in texts(items)
    ]
    assert said == ["start", "t0", "t1", "between", *(f"t{n}" for n in range(2, PAGE_TURNS + 2)), "end"]

    fork = say(server, "other", previous_response_id=ids[1])
    tip = say(server, "way", previous_response_id=fork)
    thread = read(server, f"threads/{fork}")
    assert [turn["id"] for turn in thread["turns"]] == [*ids[:2], fork]
    assert (thread["latest"], thread["previous_response_id"], thread["added_after"]) == (tip, fork, [])
    assert read(server, f"responses/{fork}")["thread"] == tip
    assert read(server, f"threads/{tip}/state")["state"] == {"heard": ["t0", "t1", "other", "way"]}
    assert len(read(server, f"threads/{conversation}/state")["state"]["heard"]) == PAGE_TURNS + 2


def test_a_question_is_open_until_an_answer_counts(serve):
    server = serve(make_app())

    def answer(thread_id, **answers):
        thread = read(server, f"threads/{thread_id}")
        calls = [each["item"] for each in thread["open"]]
        assert len(calls) == answers.pop("open")
        [(name, value)] = answers.items()
        [id] = [call["call_id"] for call in calls if f'"name":"{name}"' in call["arguments"]]
        result = {"type": "function_call_output", "call_id": id, "output": value}
        return say(server, [result], "asker", previous_response_id=thread["previous_response_id"])

    first = say(server, "hi", "asker")
    second = answer(first, open=2, name="Ann")
    assert read(server, f"threads/{first}")["open"] == []
    done = answer(answer(second, open=1, size="13"), open=1, size="2")
    thread = read(server, f"threads/{done}")
    assert ([turn["id"] for turn in thread["turns"]], thread["open"]) == ([first, second, done], [])
    assert read(server, f"responses/{done}/timeline")["asked"]["id"] == second


def test_usage_is_everybodys_for_the_operator_and_ones_own_for_a_tenant(serve, store_url):
    app = make_app(store=store_url, api_key="op", tenant=["a=key-a"])
    app.upstream("gone", f"http://127.0.0.1:{free_port()}/v1", retries=0)
    operator = serve(app, "op")
    tenant = operator.with_key("key-a")
    say(operator, "hi", "billing")
    say(tenant, "hi")

    def totals(server, field, **query):
        return {each["name"]: sum(each[field]) for each in read(server, "usage", **query)["series"]}

    eventually(lambda: totals(operator, "requests", by="tenant", days=30) == {"a": 1, "default": 2})
    assert totals(operator, "cost")["brain"] > 0
    assert totals(tenant, "input_tokens") == {"echo": 1234}
    assert len(read(tenant, "usage")["series"][0]["cost"]) == 24
    for query in ({"by": "tenant"}, {"days": 0}, {"days": "x"}):
        assert tenant.http.get("/ui/api/usage", params=query).status_code == 400
    operator.post("/responses", model="gone", input="hi")
    assert [(each["model"], each["is_healthy"]) for each in read(operator, "upstreams")["data"]] == [
        ("gone", False)
    ]
