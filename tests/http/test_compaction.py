"""A summary replaces the conversation, so only a whole one is accepted."""

import pytest

from gateway import Finish, Refusal, Usage

TRIGGER = [{"role": "user", "content": "pears"}, {"type": "compaction_trigger"}]


@pytest.mark.parametrize(
    "answer",
    [["The user", Finish("length")], ["The", Finish("content_filter")], [Refusal("No.")], [" ", Usage(1, 1)]],
)
def test_a_summary_that_is_not_whole_fails_and_replaces_nothing(app, serve, answer):
    app.simulator("m", fast=True, script=[answer, answer])
    server = serve(app)
    conversation = server.post("/conversations").json()["id"]
    for failed in (
        server.post("/responses/compact", model="m", input="pears"),
        server.post("/responses", model="m", input=TRIGGER, conversation=conversation),
    ):
        assert (failed.status_code, failed.json()["error"]["code"]) == (502, "compaction_failed")
    assert server.http.get(f"/conversations/{conversation}/items").json()["data"] == []


def test_an_agents_ordinary_reply_is_not_taken_for_a_summary(app, serve):
    @app.agent("a")
    async def agent(ctx):
        raise AssertionError("it must not run")

    server = serve(app)
    for refused in (
        server.post("/responses/compact", model="a", input="pears"),
        server.post("/responses", model="a", input=TRIGGER),
    ):
        assert refused.status_code == 400 and "writes no summaries" in refused.text
