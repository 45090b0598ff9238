"""What depends on the store: replicas, lists, tenants, erasure and crashes."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from gateway.http.a2a import operations
from tests.a2a.agents import declare
from tests.a2a.support import Agent, folded, message, questions, release, state, text_of
from tests.durable.support import Replicas, rows
from tests.support import ROOT, eventually

QUESTION = {"data": {"it": {"type": "string"}}}


def stored_rows(server):
    return [rows(server, f"SELECT count(*) FROM gw_a2a_{table}")[0][0] for table in ("tasks", "turns")]


def test_any_replica_answers_follows_and_cancels_a_task(store_url):
    replicas = Replicas(store_url, declare)
    with replicas.one() as one, replicas.one() as two:
        here, there = Agent(one, "asker"), Agent(two, "asker", "rest")
        answer = message("x", taskId=here.send(QUESTION)["id"])
        with ThreadPoolExecutor() as pool:
            tasks = list(pool.map(lambda each: each.call("SendMessage", message=answer), (here, there) * 2))
        assert tasks == tasks[:1] * 4 and text_of(tasks[0]["task"]) == 'Asking. ["x"]'

        paused, answered = here.send(QUESTION), here.start("wait", taskId=here.send(QUESTION)["id"])
        for task in (paused, answered):
            assert state(there.call("CancelTask", id=task["id"])) == state(here.get(task)) == "CANCELED"
            assert (
                here.refusal("SendMessage", message=message("x", taskId=task["id"]))[0]
                == "UNSUPPORTED_OPERATION"
            )
        assert rows(one, "SELECT id FROM gw_pauses") == []

        task = Agent(one, "waiter").start("go")
        with Agent(two, "waiter").open("SubscribeToTask", id=task["id"]) as events:
            first = next(events)
            release(two, task)
            assert text_of(folded([first, *events])) == "Before. After."


def test_a_task_goes_on_with_an_answer_that_came_through_responses(store_url):
    def answer(task, text):
        call = {
            "type": "function_call_output",
            "call_id": questions(task)["it"]["questionId"],
            "output": text,
        }
        server.post("/responses", model="asker", conversation=task["contextId"], input=[call])
        return asker.get(task)

    with Replicas(store_url, declare).one() as server:
        asker = Agent(server, "asker")
        task = asker.send(QUESTION)
        assert answer(task, "fail") == task
        ended = answer(task, "x")
        assert (state(ended), text_of(ended)) == ("COMPLETED", 'Asking. ["x"]')
        assert ended["history"] == [*task["history"], task["status"]["message"]]


def test_with_steering_a_new_task_takes_the_place_of_the_running_one():
    with Replicas("memory", declare, steering=True).one() as server:
        waiter = Agent(server, "waiter")
        first = waiter.start("go")
        assert state(Agent(server, "echo").send("Stop.", contextId=first["contextId"])) == "COMPLETED"
        assert state(waiter.get(first)) == "CANCELED"


def test_a_list_is_filtered_and_paged_with_the_latest_change_first(store_url, monkeypatch):
    def listed(**params):
        page = asker.call("ListTasks", **params)
        return [names[task["id"]] for task in page["tasks"]], page["totalSize"], page["nextPageToken"]

    with Replicas(store_url, declare).one() as server:
        asker = Agent(server, "asker", "rest")
        assert asker.call("ListTasks") == {"tasks": [], "nextPageToken": "", "pageSize": 50, "totalSize": 0}
        a, b, c = [asker.send(QUESTION) for _ in range(3)]
        a = asker.send("x", taskId=a["id"])
        d = asker.send("not JSON", contextId=a["contextId"])
        Agent(server, "echo").send("another agent's")
        names = {task["id"]: name for name, task in zip("abcd", (a, b, c, d), strict=True)}

        assert listed() == listed(pageSize=4) == (list("dacb"), 4, "")
        first, total, token = listed(pageSize=3)
        assert (first, total, listed(pageSize=3, pageToken=token)) == (list("dac"), 4, (["b"], 4, ""))
        assert listed(contextId=a["contextId"]) == (list("da"), 2, "")
        assert listed(status="TASK_STATE_INPUT_REQUIRED") == (list("cb"), 2, "")
        assert listed(status="TASK_STATE_FAILED", contextId=a["contextId"]) == (["d"], 1, "")
        assert listed(statusTimestampAfter=c["status"]["timestamp"]) == (list("dac"), 3, "")

        assert asker.call("ListTasks", includeArtifacts=True)["tasks"] == [d, a, c, b]
        for task in asker.call("ListTasks", historyLength=0)["tasks"]:
            assert not task.keys() & {"artifacts", "history"}
        monkeypatch.setattr(operations, "PAGE_BYTES", 1)
        first, _, token = listed()
        assert (first, listed(pageToken=token)[0]) == (["d"], ["a"])


def test_a_task_of_another_tenant_or_agent_answers_as_an_unknown_one(store_url):
    with Replicas(
        store_url, declare, tenant_of=lambda request: request.headers["authorization"]
    ).one() as server:
        owner, sent = Agent(server.with_key("a"), "asker"), message(QUESTION, contextId="shared")
        task = owner.call("SendMessage", message=sent)["task"]
        stranger = Agent(server.with_key("b"), "asker", "rest")
        for client, id in [(stranger, task["id"]), (Agent(owner.server, "echo"), task["id"]), (owner, "\0")]:
            unknown = ("TASK_NOT_FOUND", f"Task with id '{id}' not found.")
            for operation in ("GetTask", "CancelTask", "SubscribeToTask"):
                assert client.refusal(operation, id=id) == unknown
            assert client.refusal("SendMessage", message=message("x", taskId=id)) == unknown
        assert stranger.call("ListTasks", contextId="shared")["totalSize"] == 0
        assert stranger.call("SendMessage", message=sent)["task"]["id"] != task["id"]
        assert owner.get(task) == task


def test_a_task_is_erased_with_its_conversation_or_its_response_and_by_retention(store_url):
    with Replicas(store_url, declare).one() as server:
        asker = Agent(server, "asker")
        tasks = [asker.send("x", taskId=asker.send(QUESTION)["id"]) for _ in range(3)]
        assert stored_rows(server) == [3, 6]
        server.http.delete(f"/conversations/{tasks[0]['contextId']}").raise_for_status()
        assert stored_rows(server) == [2, 4]
        server.http.delete(f"/responses/{tasks[1]['metadata']['responseId']}").raise_for_status()
        assert stored_rows(server) == [1, 2]
        asyncio.run_coroutine_threadsafe(server.app.runtime.store.janitor.retain(0), server.app.loop).result(
            10
        )
        assert stored_rows(server) == [0, 0]
        assert {asker.refusal("GetTask", id=task["id"])[0] for task in tasks} == {"TASK_NOT_FOUND"}


@pytest.mark.slow
def test_output_that_a_crash_abandoned_is_shown_once(spawn, store_url):
    arguments = (ROOT / "tests/a2a/agents.py", "--store", store_url, "--lease", 1)
    first = spawn(*arguments)
    task = Agent(first, "drafter").start("go")
    second = Agent(spawn(*arguments), "drafter")
    second.once(task, lambda now: len(now["artifacts"]) == 2)
    with second.open("SubscribeToTask", id=task["id"]) as events:
        before = next(events)
        assert text_of(before["task"]) == "Kept. Draft. "
        first.kill()
        followed = folded([before, *events])
    assert (state(followed), text_of(followed)) == ("COMPLETED", "Kept. Draft. End.")
    assert [each["name"] for each in followed["artifacts"]] == ["answer", "image"]
    assert second.get(task) == followed


@pytest.mark.slow
def test_a_crash_fails_the_task_of_an_agent_that_cannot_resume(spawn):
    arguments = (ROOT / "tests/a2a/agents.py", "--lease", 1)
    before = Agent(spawn(*arguments), "fragile")
    task = before.start("go")
    before.server.kill()
    failed = Agent(spawn(*arguments), "fragile").once(task, lambda now: state(now) != "WORKING")
    assert state(failed) == "FAILED" and "stopped" in text_of(failed["status"]["message"])


@pytest.mark.slow
def test_a_stream_that_its_server_must_close_ends_with_an_error(spawn):
    server = spawn(ROOT / "tests/a2a/agents.py", "--drain", 1)
    task = Agent(server, "waiter").start("go")
    path = f"/a2a/waiter/tasks/{task['id']}:subscribe?A2A-Version=1.0"
    with server.http.stream("GET", path) as stream:
        lines = stream.iter_lines()
        next(lines)
        server.process.terminate()
        *_, name, data = filter(None, lines)
    assert name == "event: error" and "UNAVAILABLE" in data
    eventually(lambda: server.process.poll() is not None)
