"""What one protocol says and another has no place for is retold, named or refused. It is never just lost."""

import json

import pytest

from tests.backends.upstream.clients import OBJECT, Client, tool_for
from tests.backends.upstream.scripted import anthropic_saying, responses_saying, saying

REPLIES = {"anthropic": anthropic_saying, "responses": responses_saying}
HI = {"role": "user", "content": "hi"}
PNG = "data:image/png;base64,aGk="


@pytest.fixture
def post(gateway, upstream):
    def post(protocol, model, history="hi", **more):
        upstream.will(REPLIES.get(model, saying)("{}"))
        return Client(gateway, protocol, False).post(model, history, **more)

    return post


@pytest.mark.parametrize("protocol", ["chat", "responses"])
@pytest.mark.parametrize(
    ("model", "last"),
    [
        ("generic", "user"),
        ("llama.cpp", "user"),
        ("anthropic", "user"),
        ("vllm", "assistant"),
        ("openai", "assistant"),
    ],
)
def test_a_final_assistant_message_is_not_taken_for_a_prefill(post, upstream, protocol, model, last):
    post(protocol, model, [HI, {"role": "assistant", "content": "Hello."}])
    assert upstream.sent["messages"][-1]["role"] == last
    assert upstream.sent["messages"][-1]["content"]


@pytest.mark.parametrize("model", ["anthropic", "openai", "responses"])
def test_a_vendor_is_not_sent_reasoning_that_it_did_not_sign(post, upstream, model):
    said = {"role": "assistant", "content": "Hello.", "reasoning_content": "hmm"}
    assert post("chat", model, [HI, said, HI]).status_code == 200
    assert "hmm" not in json.dumps(upstream.sent)


@pytest.mark.parametrize("model", ["anthropic", "openai", "responses", "ollama"])
def test_a_formats_description_reaches_the_model(post, upstream, model):
    format = {"name": "n", "description": "a sonnet", "schema": OBJECT | {"description": "a poem"}}
    post("chat", model, response_format={"type": "json_schema", "json_schema": format})
    assert "a sonnet" in json.dumps(upstream.sent) and "a poem" in json.dumps(upstream.sent)


@pytest.mark.parametrize(
    ("model", "detail", "ignored"),
    [
        ("anthropic", "low", "detail"),
        ("anthropic", "auto", None),
        ("openai", "low", None),
        ("responses", "low", None),
    ],
)
def test_an_images_detail(post, model, detail, ignored):
    image = {"type": "image_url", "image_url": {"url": PNG, "detail": detail}}
    answer = post("chat", model, [{"role": "user", "content": [image]}])
    assert (answer.status_code, answer.headers.get("x-gateway-ignored")) == (200, ignored)


def test_joined_system_messages_keep_their_names_and_markers(post, upstream):
    named = {"role": "system", "name": "example_user", "content": "B"}
    post("chat", "generic", [{"role": "system", "content": "A"}, named, HI])
    assert upstream.sent["messages"][0] == {"role": "system", "content": "A\n\nexample_user: B"}

    marked = {"type": "text", "text": "A", "prompt_cache_breakpoint": {"mode": "explicit"}}
    post("chat", "generic", [{"role": "system", "content": [marked]}, {"role": "system", "content": "B"}, HI])
    assert upstream.sent["messages"][0]["content"] == [marked, {"type": "text", "text": "\n\nB"}]


def test_a_tool_messages_name(post, upstream):
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    said = {"role": "assistant", "tool_calls": [call]}
    result = {"role": "tool", "tool_call_id": "c", "name": "f", "content": "7"}
    post("chat", "generic", [HI, said, result])
    assert upstream.sent["messages"][-1] == result
    assert post("chat", "anthropic", [HI, said, result]).headers["x-gateway-ignored"] == "name"


def test_a_recording_in_the_upstreams_account_cannot_be_named(post, upstream):
    answer = post("chat", "openai", [HI, {"role": "assistant", "audio": {"id": "audio_1"}}, HI])
    assert (answer.status_code, upstream.requests) == (400, [])


@pytest.mark.parametrize("model", ["generic", "anthropic"])
def test_settings_on_a_message_that_only_holds_results_are_refused(post, model):
    use = {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "f", "input": {}}]}
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c"}]}
    answer = post("messages", model, [HI, use, result | {"output_config": {"effort": "low"}}])
    assert answer.status_code == 400 and "messages.2.output_config" in answer.text


def test_the_effort_of_a_raw_prompt_is_not_called_honoured(gateway, upstream):
    answer = gateway.post("/v1/completions", model="vllm", prompt="hi", reasoning_effort="low")
    assert answer.headers["x-gateway-forwarded"] == "reasoning_effort"


def test_no_tool_goes_to_a_responses_upstream_with_a_null(post, upstream):
    def space(name):
        return {
            "type": "namespace",
            "name": name,
            "description": "d",
            "tools": [{"type": "function", "name": "f"}],
        }

    optional = {"type": "object", "properties": {"x": {"default": None}}}
    offer = {"type": "additional_tools", "role": "developer", "tools": [space("later")]}
    tools = [tool_for("responses", "f", optional), space("now")]
    post("responses", "responses", [offer, HI], tools=tools)
    assert upstream.sent["tools"] == tools
    assert upstream.sent["input"][0] == offer
