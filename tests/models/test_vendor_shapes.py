"""Structs built from their required arguments alone satisfy the vendors' documents."""

import msgspec
import pytest

from gateway.models import chat, completions, embeddings, images, listing, messages
from gateway.models import responses as r
from tests.vendor import validate, validate_event

DONE = {"id": "x", "status": "completed"}
TEXT = r.OutputText(text="hi")
OUTPUT = [
    r.Reasoning(id="rs", summary=[r.SummaryText(text="hm")]),
    r.Message(role="assistant", content=[TEXT, r.Refusal(refusal="no")], **DONE),
    r.FunctionCall(call_id="c", name="f", arguments="{}", **DONE),
    r.FunctionCallOutput(call_id="c", output=[r.InputImage(file_id="f")], **DONE),
    r.Compaction(id="cmp", encrypted_content="e"),
]
USAGE = r.Usage(
    input_tokens=1,
    output_tokens=1,
    total_tokens=2,
    input_tokens_details=r.InputTokensDetails(),
    output_tokens_details=r.OutputTokensDetails(),
)
BARE = r.Response(id="r", created_at=1, status="queued", model="m", text=r.TextConfig(format=r.TextFormat()))
FULL = msgspec.structs.replace(
    BARE,
    status="incomplete",
    output=OUTPUT,
    usage=USAGE,
    tools=[r.FunctionTool(name="f")],
    tool_choice=r.AllowedToolsChoice(tools=[{"type": "function", "name": "f"}]),
    text=r.TextConfig(format=r.JsonSchemaFormat(name="n", schema={}, description="", strict=True)),
    reasoning=r.ReasoningConfig(effort="low"),
    incomplete_details=r.IncompleteDetails(reason="steered"),
    error=r.ResponseError(code="context_length_exceeded", message="m"),
)
MESSAGE = messages.Message(
    id="m",
    model="m",
    usage=messages.Usage(),
    content=[
        messages.ThinkingBlock(thinking="hm"),
        messages.TextBlock(text="hi"),
        messages.ToolUseBlock(id="t", name="f", input={}),
    ],
)
IMAGE_USAGE = images.Usage(
    input_tokens=1, output_tokens=1, total_tokens=2, input_tokens_details=images.TokensDetails()
)
ECHOED = completions.Logprobs(tokens=["a"], token_logprobs=[None], top_logprobs=[None])

ANSWERS = [
    ("openai", "Response", BARE),
    ("openai", "Response", FULL),
    ("openresponses", "ResponseResource", BARE),
    ("openresponses", "ResponseResource", FULL),
    ("openai", "ResponseItemList", r.ItemList(data=OUTPUT, has_more=False)),
    ("openai", "ConversationItemList", r.ItemList(data=OUTPUT, has_more=False)),
    ("openai", "TokenCountsResource", r.InputTokens(input_tokens=1)),
    ("openai", "CompactResource", r.CompactedResponse(id="c", created_at=1, output=OUTPUT, usage=USAGE)),
    ("openai", "ConversationResource", r.Conversation(id="c", created_at=1)),
    ("openai", "DeletedConversationResource", r.DeletedConversation(id="c")),
    ("openai", "ErrorResponse", r.ErrorResponse(error=r.ErrorDetail(message="m", type="t"))),
    (
        "openai",
        "CreateChatCompletionResponse",
        chat.ChatCompletion(choices=[chat.Choice(message=chat.ResponseMessage(), finish_reason="stop")]),
    ),
    (
        "openai",
        "CreateChatCompletionStreamResponse",
        chat.ChatCompletionChunk(choices=[chat.ChunkChoice(delta=chat.Delta())]),
    ),
    (
        "openai",
        "CreateCompletionResponse",
        completions.Completion(choices=[completions.Choice(text="", logprobs=ECHOED)]),
    ),
    (
        "openai",
        "CreateEmbeddingResponse",
        embeddings.EmbeddingList(
            model="m", usage=embeddings.Usage(), data=[embeddings.Embedding(index=0, embedding="AAAA")]
        ),
    ),
    (
        "openai",
        "ImagesResponse",
        images.ImagesResponse(created=1, data=[images.Image(url="u")], usage=IMAGE_USAGE),
    ),
    ("openai", "ImageGenStreamEvent", images.ImageCompleted(b64_json="", created_at=1, usage=IMAGE_USAGE)),
    ("openai", "ImageGenStreamEvent", images.PartialImage(b64_json="", created_at=1, partial_image_index=0)),
    ("openai", "ListModelsResponse", listing.ModelList(data=[listing.Model(id="m")])),
    (
        "anthropic",
        "ListResponse_ModelInfo_",
        listing.AnthropicModelList(
            data=[listing.AnthropicModel(id="m", display_name="m", created_at="2025-01-01T00:00:00Z")]
        ),
    ),
    ("anthropic", "Message", MESSAGE),
    ("anthropic", "BetaMessage", MESSAGE),
    ("anthropic", "BetaCountMessageTokensResponse", messages.TokenCount(input_tokens=1)),
    (
        "anthropic",
        "ErrorResponse",
        messages.ErrorResponse(error=messages.ErrorDetail(type="api_error", message="m")),
    ),
]


@pytest.mark.parametrize(
    ("spec", "name", "answer"), ANSWERS, ids=[f"{spec}-{name}" for spec, name, _ in ANSWERS]
)
def test_answer(spec, name, answer):
    validate(spec, name, answer)


def minimal(event_type):
    samples = {
        str: "x",
        int: 0,
        r.Response: FULL,
        r.Item: OUTPUT[1],
        r.Content: TEXT,
        r.SummaryText: r.SummaryText(text=""),
    }
    samples[r.Annotation] = r.UrlCitation(url="u", title="t", start_index=0, end_index=1)
    return event_type(
        **{each.name: samples[each.type] for each in msgspec.structs.fields(event_type) if each.required}
    )


@pytest.mark.parametrize(
    "event_type", [each for each in r.StreamEvent.__args__ if "Steer" not in each.__name__]
)
def test_responses_event(event_type):
    validate_event("openai", "ResponseStreamEvent", minimal(event_type))


@pytest.mark.parametrize(
    "event_type", [r.ResponseCompleted, r.OutputItemDone, r.ContentPartAdded, r.OutputTextDelta]
)
def test_open_responses_event(event_type):
    validate_event("openresponses", "*StreamingEvent", minimal(event_type))


@pytest.mark.parametrize("union", ["MessageStreamEvent", "BetaMessageStreamEvent"])
def test_messages_events(union):
    for event in [
        messages.MessageStart(message=MESSAGE),
        messages.Ping(),
        messages.ContentBlockStart(index=0, content_block=messages.TextBlock(text="")),
        messages.ContentBlockDelta(index=0, delta=messages.InputJsonDelta(partial_json="{")),
        messages.ContentBlockStop(index=0),
        messages.MessageDelta(delta=messages.Stop(stop_reason="end_turn"), usage=messages.DeltaUsage()),
        messages.MessageStop(),
        messages.ErrorEvent(error=messages.ErrorDetail(type="api_error", message="m")),
    ]:
        validate_event("anthropic", union, event)


def test_the_validator_names_a_missing_field_inside_a_union():
    answer = msgspec.to_builtins(FULL)
    del answer["output"][1]["content"][0]["annotations"]
    with pytest.raises(AssertionError, match='/output/1/content/0: "annotations" is a required property'):
        validate("openai", "Response", answer)


def test_the_validator_refuses_an_unknown_event():
    with pytest.raises(AssertionError, match=r"no event of type 'response\.made_up'"):
        validate_event("openai", "ResponseStreamEvent", {"type": "response.made_up"})
