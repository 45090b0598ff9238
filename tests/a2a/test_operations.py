"""What the specification requires of each operation, in both bindings."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.a2a.support import OPERATIONS, Agent, folded, message, release, state, text_of


def test_a_send_waits_for_the_end_and_get_gives_the_same_task(agent):
    echo, sent = agent("echo"), message("hi", metadata={"a": 1})
    task = echo.call("SendMessage", message=sent)["task"]
    assert (state(task), text_of(task), echo.ignored) == ("COMPLETED", "1: hi", set())
    assert task["history"] == [sent | {"taskId": task["id"], "contextId": task["contextId"]}]
    assert task["status"]["timestamp"].endswith("Z")
    assert echo.get(task) == task


def test_a_context_is_a_conversation_and_keeps_the_id_that_its_client_chose(agent, server):
    echo = agent("echo")
    context = f"my-context.{echo.binding}"
    first, second = echo.send("one", contextId=context), echo.send("two", contextId=context)
    assert (first["contextId"], text_of(second)) == (context, "2: two") and first["id"] != second["id"]
    assert text_of(echo.send("three")) == "1: three"
    assert len(server.http.get(f"/conversations/{context}/items").json()["data"]) == 4


def test_a_running_task_shows_its_output_and_progress_and_takes_no_message(agent, server):
    waiter = agent("waiter")
    task = waiter.start("go")
    assert state(task) == "WORKING"
    now = waiter.once(task, lambda now: "message" in now["status"])
    assert (state(now), text_of(now), text_of(now["status"]["message"])) == (
        "WORKING",
        "Before. ",
        "Waiting.",
    )
    for link in ({"taskId": task["id"]}, {"contextId": task["contextId"]}):
        assert waiter.refusal("SendMessage", message=message("more", **link))[0] == "UNSUPPORTED_OPERATION"
    release(server, task)
    assert text_of(waiter.once(task, lambda now: state(now) == "COMPLETED")) == "Before. After."


def test_a_stream_has_the_task_then_its_updates_in_order_then_its_end(agent):
    events = agent("performer").stream("one progress two")
    assert (state(events[0]["task"]), events[0]["task"]["artifacts"]) == ("WORKING", [])
    _, first, progress, *texts, last = [next(iter(event.values())) for event in events]
    assert (text_of(first["artifact"]), first["append"]) == ("one ", False)
    assert (state(progress), text_of(progress["status"]["message"])) == ("WORKING", "Looking.")
    assert all(each["append"] for each in texts) and texts[-1]["lastChunk"]
    assert (state(last), text_of(folded(events))) == ("COMPLETED", "one two ")


def test_any_stream_adds_up_to_the_stored_task(server):
    performer, chance = Agent(server, "performer"), random.Random(1)
    words = ["a", "é\u2028x", "progress", "thought", "picture", "file", "source", "call", "refusal"]
    for _ in range(15):
        script = [*chance.choices(words, k=chance.randrange(9)), chance.choice(["", "fail", "length"])]
        streamed = folded(performer.stream(" ".join(script)))
        stored = performer.get(streamed)
        for task in (streamed, stored):
            task["artifacts"].sort(key=lambda artifact: artifact["artifactId"])
        assert streamed == stored, script


def test_pictures_sources_and_calls_are_artifacts_and_reasoning_is_not_shown(server):
    task = Agent(server, "performer").send("thought a source picture b call")
    assert [(each["name"], *each["parts"]) for each in task["artifacts"]] == [
        ("answer", {"text": "a b "}),
        ("source", {"data": {"url": "https://example.com/a", "title": "A page"}}),
        ("image", {"raw": "UE5H", "mediaType": "image/png"}),
        ("tool_call", {"data": {"name": "lookup", "arguments": '{"q":1}'}}),
    ]


@pytest.mark.parametrize(
    ("script", "ending", "cause"),
    [
        ("a fail", "FAILED", "No such order."),
        ("a crash", "FAILED", "Its log has the cause"),
        ("a length", "COMPLETED", "cut short: length"),
    ],
)
def test_a_task_that_ends_early_says_why(server, script, ending, cause):
    task = Agent(server, "performer").send(script)
    assert (state(task), text_of(task)) == (ending, "a ")
    assert cause in text_of(task["status"]["message"]) and "secret" not in json.dumps(task)


def test_a_refusal_rejects_the_task(server):
    task = Agent(server, "performer").send("refusal")
    assert (state(task), text_of(task)) == ("REJECTED", "I will not.")


def test_a_task_outlives_its_stream_and_each_subscriber_gets_it_as_it_stands(agent, server):
    waiter = agent("waiter")
    with waiter.open("SendStreamingMessage", message=message("go")) as events:
        task = next(events)["task"]
        next(event for event in events if "statusUpdate" in event)
    with (
        waiter.open("SubscribeToTask", id=task["id"]) as one,
        waiter.open("SubscribeToTask", id=task["id"]) as two,
    ):
        heard = [[next(one)], [next(two)]]
        assert [text_of(events[0]["task"]) for events in heard] == ["Before. "] * 2
        release(server, task)
        for events, rest in zip(heard, (one, two), strict=True):
            assert folded([*events, *rest]) == waiter.get(task)
    assert text_of(waiter.get(task)) == "Before. After."


def test_cancel_ends_a_task_and_its_streams_and_can_be_repeated(agent):
    waiter = agent("waiter")
    with waiter.open("SendStreamingMessage", message=message("go")) as events:
        first = next(events)
        cancelled = waiter.call("CancelTask", id=first["task"]["id"], metadata={"why": "late"})
        assert (state(cancelled), waiter.ignored) == ("CANCELED", {"metadata"})
        assert folded([first, *events]) == cancelled
    assert waiter.call("CancelTask", id=cancelled["id"]) == cancelled


def test_a_task_that_has_ended_takes_no_message_subscription_or_cancel(agent):
    echo = agent("echo")
    id = echo.send("hi")["id"]
    assert echo.refusal("CancelTask", id=id)[0] == "TASK_NOT_CANCELABLE"
    assert echo.refusal("SubscribeToTask", id=id)[0] == "UNSUPPORTED_OPERATION"
    for operation in ("SendMessage", "SendStreamingMessage"):
        assert echo.refusal(operation, message=message("more", taskId=id))[0] == "UNSUPPORTED_OPERATION"


def test_history_length_keeps_the_latest_messages(agent):
    asker = agent("asker")
    task = asker.send("true", taskId=asker.send({"data": {"sure": {"type": "boolean"}}})["id"])
    assert [each["role"] for each in task["history"]] == ["ROLE_USER", "ROLE_AGENT", "ROLE_USER"]
    assert asker.call("GetTask", id=task["id"], historyLength=2)["history"] == task["history"][1:]
    assert asker.call("GetTask", id=task["id"], historyLength=9) == task
    assert "history" not in asker.call("GetTask", id=task["id"], historyLength=0)
    asked = {"message": message("hi"), "configuration": {"historyLength": 0}}
    assert "history" not in agent("echo").call("SendMessage", **asked)["task"]


def test_push_and_the_extended_card_are_refused(agent):
    echo = agent("echo")
    for operation in [name for name in OPERATIONS if "Push" in name]:
        assert echo.refusal(operation, taskId="t", id="c")[0] == "PUSH_NOTIFICATION_NOT_SUPPORTED"
    push = {"taskPushNotificationConfig": {"url": "https://example.com/hook"}}
    reason, _ = echo.refusal("SendMessage", message=message("hi"), configuration=push)
    assert reason == "PUSH_NOTIFICATION_NOT_SUPPORTED"
    assert echo.refusal("GetExtendedAgentCard")[0] == "UNSUPPORTED_OPERATION"


def test_a_repeated_message_gets_its_task_and_runs_nothing(agent):
    echo, sent = agent("echo"), message("hi")
    with ThreadPoolExecutor() as pool:
        first, *others = pool.map(lambda _: echo.call("SendMessage", message=sent)["task"], range(4))
    assert others == [first] * 3
    with echo.open("SendStreamingMessage", message=sent) as events:
        assert list(events) == [{"task": first}]
    # Its id alone does not make a message a repeat.
    assert (
        text_of(echo.send("other", messageId=sent["messageId"], contextId=first["contextId"])) == "2: other"
    )
