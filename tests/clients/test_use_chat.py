"""The chat client of the AI SDK, in versions 6 and 7."""

from pathlib import Path

import pytest

from gateway import ToolCall
from tests.browser_agents import make_app
from tests.isolation import isolated
from tests.support import eventually

HERE = Path(__file__).parent
each_version = pytest.mark.parametrize("version", ["ai", "ai7"])


def open_chat(js, version, server, model, id="chat-1"):
    js(f"openChat('{version}', '{server.url}/ai-sdk/{model}', '{id}')")


def answer(js):
    """The last message's text."""
    return "".join(part.get("text", "") for part in js("chat.lastMessage.parts"))


def shown(js):
    """What a page can draw of each message."""
    keys = ("type", "text", "url", "title", "toolCallId", "input", "output", "errorText")
    return [
        [message["id"], message["role"]]
        + [
            [*map(part.get, keys), part["state"] if "toolCallId" in part else None]
            for part in message["parts"]
            if part["type"] != "step-start"
        ]
        for message in js("chat.messages")
    ]


def wait_for_text(js, ending):
    eventually(lambda: answer(js).endswith(ending) and js("chat.status") == "ready", 30)


@isolated(HERE)
@each_version
def test_the_support_example_is_approved_after_a_crash(js, version, start_support, gateway_simulator):
    open_chat(js, version, first := start_support(), "support")
    gateway_simulator.say(ToolCall("add_to_cart", {"product": "tea"}), "Added.")
    js("chat.sendMessage({text: 'Tea, please.'})")
    gateway_simulator.say(ToolCall("refund", {"order": "A1", "amount": 80}))
    js("chat.sendMessage({text: 'Refund my kettle.'})")
    request = js("chat.lastMessage.parts.at(-1)")
    assert (request["type"], request["state"]) == ("tool-refund", "approval-requested")
    first.kill()

    js(f"chat.moveTo('{(second := start_support()).url}/ai-sdk/support')")
    gateway_simulator.say("Refunded.")
    js(f"chat.addToolApprovalResponse({{id: '{request['approval']['id']}', approved: true}})")
    wait_for_text(js, "Refunded.")
    assert [part["output"] for part in js("chat.lastMessage.parts") if "toolCallId" in part] == [
        "Refunded 80."
    ]

    gateway_simulator.say(ToolCall("refund", {"order": "A2", "amount": 90}), "As you wish.")
    js("chat.sendMessage({text: 'And the other.'})")
    before = shown(js)
    open_chat(js, version, second, "support")
    assert shown(js) == before
    js("chat.addToolApprovalResponse({id: chat.lastMessage.parts.at(-1).approval.id, approved: false})")
    wait_for_text(js, "As you wish.")
    assert [part["state"] for part in js("chat.lastMessage.parts") if "toolCallId" in part] == [
        "output-denied"
    ]
    assert (first.log.count("Refunding"), second.log.count("Refunding"), js("chat.heard.calls")) == (0, 1, [])
    before = shown(js)
    open_chat(js, version, second, "support")
    assert shown(js) == before


@isolated(HERE)
@each_version
def test_every_kind_of_output_arrives_and_a_reload_shows_the_same(js, version, serve):
    open_chat(js, version, server := serve(make_app(store="memory")), "everything")
    picture = {"type": "file", "mediaType": "image/png", "url": "data:image/png;base64,AA=="}
    js(f"chat.sendMessage({{text: 'Hi', files: [{picture}]}})")
    for output, calls in ((2, ["request_input"]), ("'Paris'", ["request_input", "locate"])):
        eventually(lambda: js("chat.heard.calls") == calls and js("chat.status") == "ready")  # noqa: B023
        js(f"chat.addToolOutput({{toolCallId: chat.lastMessage.parts.at(-1).toolCallId, output: {output}}})")
    wait_for_text(js, "The page said Paris.")
    _, [_, _, *parts] = before = shown(js)
    assert [part[0] for part in parts] == [
        *("reasoning", "tool-search", "tool-search", "text", "source-url", "file"),
        *("tool-request_input", "tool-locate", "text"),
    ]
    assert (parts[1][6], parts[2][7]) == ({"hits": 2}, "It failed.")
    assert js("chat.heard.data") == [{"text": "thinking"}]
    assert js("chat.lastMessage.metadata.usage.outputTokens") > 0
    open_chat(js, version, server, "everything")
    assert shown(js) == before

    open_chat(js, version, server, "echo", "chat-2")
    js("chat.sendMessage({text: 'a'}).then(() => chat.sendMessage({text: 'b'}))")
    js("chat.regenerate()")
    assert answer(js) == "2: a * b"
    js("chat.sendMessage({text: 'c', messageId: chat.messages[0].id})")
    assert (answer(js), js("chat.messages.length")) == ("1: c", 2)
    js("chat.sendMessage({text: 'fail'})")
    assert js("chat.error.message") == "It went wrong."


@isolated(HERE)
@each_version
@pytest.mark.parametrize("words", ["same", "vary"])
def test_text_that_a_crash_abandoned_is_not_shown_twice(js, version, words, start_replica, tmp_path):
    open_chat(js, version, first := start_replica(), "slow")
    js(f"void chat.sendMessage({{text: '{words}'}})")
    eventually(lambda: "Half" in answer(js))
    js("chat.stop()")
    open_chat(js, version, second := start_replica(), "slow")
    js("void chat.resumeStream()")
    eventually(lambda: "Half" in answer(js))
    first.kill()
    if words == "vary":
        eventually(lambda: js("chat.status") == "error", 30)
        assert "Resume the stream" in js("chat.error.message")
        js("void chat.resumeStream()")
        eventually(lambda: str(second.process.pid) in answer(js))
    (tmp_path / "go").touch()
    wait_for_text(js, "whole.")
    assert answer(js) == f"First. Half{f' {second.process.pid}' if words == 'vary' else ''} and whole."
    assert js("chat.messages.length") == 2
