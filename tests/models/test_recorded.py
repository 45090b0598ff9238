"""What real clients and a real model server sent."""

import json
import re

import msgspec
import pytest

from gateway.models import chat, completions, listing, messages, responses
from gateway.models.decode import decode
from tests.vendor import shared

REQUESTS = {
    "/responses": responses.CreateResponse,
    "/responses/compact": responses.Compact,
    "/responses/input_tokens": responses.CountInputTokens,
    "/conversations": responses.CreateConversation,
    "/conversations/ID": responses.UpdateConversation,
    "/conversations/ID/items": responses.CreateConversationItems,
    "/chat/completions": chat.CreateChatCompletion,
    "/completions": completions.CreateCompletion,
    "/messages": messages.CreateMessage,
    "/messages/count_tokens": messages.CountTokens,
}
ECHOED = {"parsed", "parsed_arguments", "index", "annotations"}


def lost(sent, kept):
    """The keys whose values in `sent` did not reach `kept`."""
    if isinstance(sent, dict) and isinstance(kept, dict):
        for key, value in sent.items():
            if value is not None:
                yield from lost(value, kept[key]) if key in kept else [key]
    elif isinstance(sent, list) and isinstance(kept, list):
        for pair in zip(sent, kept, strict=True):
            yield from lost(*pair)
    elif sent != kept:
        yield f"{sent!r} became {kept!r}"


def test_every_recorded_request_decodes_whole():
    recorded = {path.name: json.loads(path.read_bytes()) for path in sorted(shared("clients").glob("*.json"))}
    with_body = {name: each for name, each in recorded.items() if each.get("body")}
    assert with_body
    for name, each in with_body.items():
        route = re.sub(r"conv_\w+", "ID", each["path"].partition("?")[0].removeprefix("/v1"))
        type = responses.ClientFrame if each["method"] == "WS" else REQUESTS[route]
        request, unknown = decode(json.dumps(each["body"]).encode(), type)
        assert unknown == {}, name
        assert set(lost(each["body"], msgspec.to_builtins(request))) <= ECHOED, name


@pytest.mark.parametrize(
    ("name", "type"),
    [
        ("llama-chat.json", chat.ChatCompletion),
        ("llama-tool.json", chat.ChatCompletion),
        ("llama-logprobs.json", chat.ChatCompletion),
        ("llama-chat-stream.sse", chat.ChatCompletionChunk),
        ("llama-tool-stream.sse", chat.ChatCompletionChunk),
        ("llama-completions-batch-stream.sse", completions.Completion),
        ("llama-models.json", listing.ModelList),
    ],
)
def test_model_server_answers_decode(name, type):
    content = shared(f"upstream-samples/{name}").read_bytes()
    bodies = re.findall(rb"^data: (\{.*)$", content, re.MULTILINE) if name.endswith(".sse") else [content]
    assert bodies
    for body in bodies:
        assert isinstance(decode(body, type)[0], type)
