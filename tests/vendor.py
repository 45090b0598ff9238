"""Checks a value against a vendor's OpenAPI document, with every `required` kept.

The vendors' documents are not part of this project. Where they are absent, our own stands in.
"""

import json
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

import jsonschema_rs
import msgspec
import pytest

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"

# A vendor's name for a schema, and ours. Anthropic's beta schemas are the same ones here.
OUR_NAMES = {
    "openai": {
        "CreateResponse": "responses.CreateResponse",
        "Response": "responses.Response",
        "ResponseStreamEvent": "responses.StreamEvent",
        "ResponseItemList": "responses.ItemList",
        "ConversationItemList": "responses.ItemList",
        "TokenCountsResource": "responses.InputTokens",
        "CompactResource": "responses.CompactedResponse",
        "ConversationResource": "responses.Conversation",
        "DeletedConversationResource": "responses.DeletedConversation",
        "ErrorResponse": "responses.ErrorResponse",
        "CreateChatCompletionRequest": "chat.CreateChatCompletion",
        "CreateChatCompletionResponse": "chat.ChatCompletion",
        "CreateChatCompletionStreamResponse": "chat.ChatCompletionChunk",
        "CreateCompletionResponse": "completions.Completion",
        "CreateEmbeddingResponse": "embeddings.EmbeddingList",
        "ImagesResponse": "images.ImagesResponse",
        "ImageGenStreamEvent": "images.StreamEvent",
        "Model": "listing.Model",
        "ListModelsResponse": "listing.ModelList",
    },
    "anthropic": {
        "CreateMessageParams": "messages.CreateMessage",
        "Message": "messages.Message",
        "MessageStreamEvent": "messages.StreamEvent",
        "CountMessageTokensResponse": "messages.TokenCount",
        "ErrorResponse": "messages.ErrorResponse",
        "ModelInfo": "listing.AnthropicModel",
        "ListResponse_ModelInfo_": "listing.AnthropicModelList",
    },
    "openresponses": {"ResponseResource": "responses.Response", "*StreamingEvent": "responses.StreamEvent"},
}

# Beyond the vendor's lists: clients react to the codes, and steering ends a turn with the reason.
ERROR_CODES = ["context_length_exceeded", "insufficient_quota"]
INCOMPLETE_REASONS = ["steered"]

NULL = {"type": "null"}


def shared(path):
    """A file or folder of reference material. Skips the test if it is absent."""
    if not (SHARED / path).exists():
        pytest.skip(f"needs ../shared/{path}")
    return SHARED / path


def validate(spec, schema_name, value):
    """`spec` is "openai", "anthropic", "openresponses" or "gateway"; `value` is parsed JSON or a struct."""
    spec, schema_name = _available(spec, schema_name)
    if isinstance(value, msgspec.Struct):
        value = msgspec.json.decode(msgspec.json.encode(value))
    faults = [line for error in _validator(spec, schema_name).iter_errors(value) for line in _explain(error)]
    if faults:
        raise AssertionError(
            "\n".join([f"not a valid {spec} {schema_name}:", *faults, json.dumps(value)[:2000]])
        )


def validate_event(spec, union_name, event):
    """Picks the member by `type`. Open Responses has no union, so give `*StreamingEvent` for it."""
    spec, union_name = _available(spec, union_name)
    if isinstance(event, msgspec.Struct):
        event = msgspec.json.decode(msgspec.json.encode(event))
    members = _members(spec, union_name)
    if event.get("type") not in members:
        raise AssertionError(f"{spec} {union_name} has no event of type {event.get('type')!r}")
    validate(spec, members[event["type"]], event)


def _available(spec, name):
    """The vendor's document and this name, or else our document and our name."""
    if spec == "gateway" or (SHARED / f"specs/{spec}.json").exists():
        return spec, name
    if ours := OUR_NAMES[spec].get(name.removeprefix("Beta")):
        return "gateway", ours
    pytest.skip(f"needs ../shared/specs/{spec}.json, or an entry for {name} in OUR_NAMES")


@cache
def _validator(spec, name):
    schemas = _schemas(spec)
    if name not in schemas:
        raise LookupError(f"{spec} has no schema {name}")
    if spec == "gateway" and ".Create" in name:
        schemas = {key: _defaults_optional(schema) for key, schema in schemas.items()}
    return jsonschema_rs.Draft202012Validator(_ref(name) | {"components": {"schemas": schemas}})


def _defaults_optional(schema):
    """Our requests and answers share schemas. An answer has every field; a request may rely on a default."""
    fields = schema.get("properties", {})
    return schema | {
        "required": [name for name in schema.get("required", []) if "default" not in fields[name]]
    }


@cache
def _members(spec, union_name):
    schemas = _schemas(spec)
    if union_name in schemas:
        names = [each["$ref"].rpartition("/")[2] for each in schemas[union_name]["anyOf"]]
    else:
        names = [name for name in schemas if fnmatchcase(name, union_name)]
    tags = {name: schemas[name]["properties"]["type"] for name in names}
    return {word: name for name, tag in tags.items() for word in tag.get("enum") or [tag["const"]]}


def _explain(error):
    """The faults of the union member that the value was meant to be, rather than of all members."""
    depth = len(error.instance_path)

    def another_member(fault):
        below = fault.instance_path[depth:]
        return below in (["type"], ["role"]) or (not below and fault.schema_path[-1] == "type")

    branches = getattr(error.kind, "context", [])
    if meant := [branch for branch in branches if not any(map(another_member, branch))]:
        return min(([line for fault in branch for line in _explain(fault)] for branch in meant), key=len)
    return [f"  /{'/'.join(map(str, error.instance_path))}: {error.message[:300]}"]


@cache
def _schemas(spec):
    if spec == "gateway":
        return json.loads((ROOT / "gateway/models/openapi.json").read_bytes())["components"]["schemas"]
    schemas = json.loads(shared(f"specs/{spec}.json").read_bytes())["components"]["schemas"]
    {"openai": _loosen_openai, "anthropic": _loosen_anthropic, "openresponses": _loosen_openresponses}[spec](
        schemas
    )
    return {name: _json_schema(schema, name) for name, schema in schemas.items()}


def _json_schema(value, name):
    if isinstance(value, list):
        return [_json_schema(each, name) for each in value]
    if not isinstance(value, dict):
        return value
    if "$recursiveRef" in value:
        return _ref(name)
    # The members of a oneOf overlap.
    schema = {"anyOf" if key == "oneOf" else key: _json_schema(each, name) for key, each in value.items()}
    return {"anyOf": [schema, NULL]} if schema.get("nullable") is True else schema


def _ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def _fields(schema):
    """An object's own fields, looking through a list, a nullable wrapper or an allOf."""
    if "properties" in schema:
        return schema["properties"]
    members = schema.get("allOf") or schema.get("anyOf") or [schema["items"]]
    return _fields(next(each for each in members if "$ref" not in each and each != NULL))


def _allow(fields, *names, also=NULL):
    for name in names:
        fields[name] = {"anyOf": [fields[name], also]}


def _loosen_openai(schemas):
    _allow(_fields(schemas["Response"]), "usage")
    _allow(_fields(schemas["ModelResponseProperties"]), "user")
    for name in ("CreateChatCompletionResponse", "CreateChatCompletionStreamResponse"):
        _allow(_fields(schemas[name]), "system_fingerprint")
    for name in ("ResponseItemList", "ConversationItemList"):
        _allow(_fields(schemas[name]), "first_id", "last_id")
    completion = _fields(schemas["CreateCompletionResponse"])
    choice = _fields(completion["choices"])
    logprobs = _fields(choice["logprobs"])
    _allow(completion, "usage")
    _allow(choice, "finish_reason")
    _allow(logprobs["token_logprobs"], "items")
    _allow(logprobs["top_logprobs"], "items")
    _allow(logprobs, "top_logprobs")
    _allow(_fields(schemas["Embedding"]), "embedding", also={"type": "string"})
    schemas["ResponseErrorCode"]["enum"] += ERROR_CODES
    _fields(_fields(schemas["Response"])["incomplete_details"])["reason"]["enum"] += INCOMPLETE_REASONS
    # Required, but never defined.
    for name, field in (
        ("MCPApprovalResponse", "request_id"),
        ("MCPApprovalResponseResource", "request_id"),
        ("LocalShellToolCallOutput", "call_id"),
    ):
        schemas[name]["required"].remove(field)


def _loosen_anthropic(schemas):
    # The real API leaves it out where there are none, and the AI SDK refuses a null.
    for name in ("ResponseTextBlock", "BetaResponseTextBlock"):
        schemas[name]["required"].remove("citations")
    schemas["Ping"] = {"properties": {"type": {"const": "ping"}}, "required": ["type"]}
    schemas["ErrorEvent"] = schemas["ErrorResponse"] | {"required": ["type", "error"]}
    for name in ("MessageStreamEvent", "BetaMessageStreamEvent"):
        schemas[name]["oneOf"] += [_ref("Ping"), _ref("ErrorEvent")]


def _loosen_openresponses(schemas):
    _allow(_fields(schemas["JsonSchemaResponseFormat"]), "schema", also={"type": "object"})
