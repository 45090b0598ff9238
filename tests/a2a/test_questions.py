"""Tasks that wait for input."""

import json

import pytest

from gateway import ToolCall, tool
from tests.a2a.support import Agent, folded, message, questions, state, text_of

STRING, BOOLEAN = {"type": "string"}, {"type": "boolean"}


def ask(asker, **schemas):
    task = asker.send({"data": schemas})
    assert state(task) == "INPUT_REQUIRED"
    return task


def answers_in(task):
    assert state(task) == "COMPLETED"
    return json.loads(text_of(task).removeprefix("Asking. "))


def test_a_question_pauses_a_stream_and_its_answer_goes_on_with_the_same_task(agent):
    asker = agent("asker")
    paused = folded(asker.stream({"data": {"city": STRING}}))
    assert (state(paused), text_of(paused["status"]["message"])) == ("INPUT_REQUIRED", "city?")
    assert questions(paused)["city"]["schema"] == STRING
    with asker.open("SubscribeToTask", id=paused["id"]) as events:
        assert list(events) == [{"task": paused}]
    ended = folded(asker.stream("Oslo", taskId=paused["id"]))
    assert (ended["id"], ended["contextId"]) == (paused["id"], paused["contextId"])
    assert (text_of(ended), ended["history"][1]) == ('Asking. ["Oslo"]', paused["status"]["message"])
    assert asker.get(ended) == ended


@pytest.mark.parametrize(
    ("schema", "part", "value"),
    [
        (STRING, '"quoted"', '"quoted"'),
        (STRING, {"data": "42"}, "42"),
        (BOOLEAN, " Yes! ", True),
        (BOOLEAN, {"data": False}, False),
        (BOOLEAN, {"data": {"approved": True}}, True),
        ({"type": "integer"}, {"data": 2.0}, 2),
        ({"type": "object"}, '{"a": 1}', {"a": 1}),
        ({"type": ["string", "null"]}, {"data": None}, None),
    ],
)
def test_an_answer_is_text_or_data(server, schema, part, value):
    asker = Agent(server, "asker")
    assert repr(answers_in(asker.send(part, taskId=ask(asker, it=schema)["id"]))) == repr([value])


def test_an_answer_that_cannot_count_leaves_the_question_open(agent):
    asker = agent("asker")
    sure, count = ask(asker, sure=BOOLEAN), ask(asker, count={"type": "integer"})
    for task, sent, cause in [
        (sure, message("yes, but only half"), "yes or no"),
        (sure, message({"data": {"approved": "no"}}), "yes or no"),
        (sure, message({"data": True}, {"data": False}), "one data part"),
        (sure, message({"raw": "AA=="}), "one data part"),
        (sure, message({"text": "yes", "metadata": {"questionId": ["x"]}}), "open questions"),
        (sure, message("yes", contextId=count["contextId"]), "belongs to the context"),
        (count, message("many"), "does not fit its schema"),
    ]:
        reason, text = asker.refusal("SendMessage", message=sent | {"taskId": task["id"]})
        assert reason == "INVALID_PARAMS" and cause in text
        assert asker.get(task) == task


def test_what_an_answer_cannot_use_is_named(server):
    asker = Agent(server, "asker")
    task = asker.send("Here it is.", {"data": "x"}, taskId=ask(asker, it=STRING)["id"], metadata={"a": 1})
    assert (answers_in(task), asker.ignored) == (["x"], {"message.parts[0]", "message.metadata"})


def test_several_questions_are_answered_by_id_together_or_one_by_one(server):
    asker = Agent(server, "asker")
    task = ask(asker, a=STRING, b=STRING, c=STRING)
    assert "questionId" in asker.refusal("SendMessage", message=message("x", taskId=task["id"]))[1]
    named = [
        {"text": name * 2, "metadata": {"questionId": questions(task)[name]["questionId"]}} for name in "ca"
    ]
    task = asker.send(*named, taskId=task["id"])
    assert list(questions(task)) == ["b"]
    assert answers_in(asker.send("bb", taskId=task["id"])) == ["aa", "bb", "cc"]


def test_a_question_that_is_asked_again_keeps_its_first_id(server):
    asker = Agent(server, "asker")
    task = ask(asker, a=STRING, b=STRING, c=STRING)
    a, b, c = (
        {"text": name * 2, "metadata": {"questionId": questions(task)[name]["questionId"]}} for name in "abc"
    )
    asker.send(a, taskId=task["id"])
    assert "open questions" in asker.refusal("SendMessage", message=message(a, b, taskId=task["id"]))[1]
    assert list(questions(asker.send(c, taskId=task["id"]))) == ["b"]
    assert answers_in(asker.send(b, taskId=task["id"])) == ["aa", "bb", "cc"]


def test_an_answer_whose_turn_fails_is_asked_for_again_and_its_output_is_taken_back(server):
    asker = Agent(server, "asker")
    task = folded(asker.stream("fail", taskId=ask(asker, it=STRING)["id"]))
    assert (state(task), text_of(task), list(questions(task))) == ("INPUT_REQUIRED", "Asking. ", ["it"])
    assert "No such thing." in text_of(task["status"]["message"]) and asker.get(task) == task
    assert answers_in(asker.send("tea", taskId=task["id"])) == ["tea"]


def test_a_new_task_in_its_context_cancels_one_that_waits(server):
    asker = Agent(server, "asker")
    first = ask(asker, it=STRING)
    second = asker.send({"data": {"other": STRING}}, contextId=first["contextId"])
    passed_over = asker.get(first)
    assert state(passed_over) == "CANCELED" and "no longer open" in text_of(passed_over["status"]["message"])
    assert passed_over["status"]["timestamp"] > first["status"]["timestamp"]
    assert answers_in(asker.send("x", taskId=second["id"])) == ["x"]


def test_a_question_that_expires_cancels_its_task(app, serve):
    app.settings = app.settings_with({"pause_days": 1e-9})

    @app.agent("asker")
    async def asker(ctx):
        return await ctx.ask("it", "Which?")

    client = Agent(serve(app), "asker")
    task = client.once(client.send("hi"), lambda now: state(now) == "CANCELED")
    assert (
        client.refusal("SendMessage", message=message("x", taskId=task["id"]))[0] == "UNSUPPORTED_OPERATION"
    )


def test_a_tool_runs_once_if_approved_and_its_model_hears_why_not(app, serve):
    paid, model = [], app.simulator("model", fast=True)

    @tool(approval=True)
    def pay(amount: int) -> str:
        paid.append(amount)
        return "paid"

    @app.agent("payer")
    async def payer(ctx):
        async for part in ctx.generate("model", tools=[pay]):
            yield part

    client = Agent(serve(app), "payer")
    model.say(ToolCall("pay", {"amount": 9}), "Not paid.", ToolCall("pay", {"amount": 5}), "Paid.")
    task = client.send("Pay 9.")
    assert questions(task)["pay"]["tool"] == {"name": "pay", "arguments": {"amount": 9}}
    denial = {"data": {"approved": False, "reason": "Too much."}}
    assert text_of(client.send(denial, taskId=task["id"])) == "Not paid."
    assert "Too much." in str(model.asked[-1].input)

    approval = message("yes", taskId=client.send("Pay 5.", contextId=task["contextId"])["id"])
    first, again = [client.call("SendMessage", message=approval)["task"] for _ in range(2)]
    assert (text_of(first), again, paid) == ("Paid.", first, [5])
