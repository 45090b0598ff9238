"""Items and their parts, between the wire and the core."""

from collections.abc import Sequence
from typing import Any

import msgspec

from gateway.core.errors import GatewayError
from gateway.core.events import Usage
from gateway.core.files import FILE_ID
from gateway.core.items import (
    Citation,
    Compaction,
    File,
    Image,
    Item,
    ItemReference,
    Logprob,
    Message,
    Opaque,
    OpaquePart,
    Part,
    Picture,
    Reasoning,
    Refusal,
    Text,
    ToolCall,
    ToolOffer,
    ToolResult,
    ToolRun,
    user_message,
)
from gateway.models import responses as wire
from gateway.protocols.responses.tools import PROTOCOL, SEARCH_TOOL, tools_from_wire, tools_to_wire
from gateway.protocols.wire import carried, file_url, json_or_text, with_native

# What a server put on an item, and a client merely sends back.
_ECHOED = frozenset({"id", "status", "created_by", "response_id", "agent_reference"})
_MESSAGE = _ECHOED | {"role", "content"}
_CALL = _ECHOED | {"call_id", "name", "namespace", "arguments", "input", "execution"}
_RESULT = _ECHOED | {"call_id", "output", "tools", "execution"}
_RUN = _ECHOED | {"server_label", "name", "arguments", "output"}


def items_from_wire(items: str | Sequence[str | wire.Item] | None) -> list[Item]:
    listed = [items] if isinstance(items, str) else items or ()
    return [user_message(item) if isinstance(item, str) else item_from_wire(item) for item in listed]


def item_from_wire(item: wire.Item | dict[str, Any]) -> Item:
    core: Item
    translated = _CALL
    match item:
        case wire.Message():
            core, translated = Message(item.role, _parts_from_wire(item.content)), _MESSAGE
        case wire.FunctionCall():
            core = ToolCall(item.name, item.arguments or "{}", item.call_id, namespace=item.namespace)
        case wire.CustomToolCall():
            core = ToolCall(item.name, item.input, item.call_id, "custom", item.namespace)
        case wire.ToolSearchCall(execution="client"):
            core = ToolCall(SEARCH_TOOL, item.arguments, item.call_id or "", "search")
        case wire.FunctionCallOutput():
            core, translated = ToolResult(item.call_id, _parts_from_wire(item.output)), _RESULT
        case wire.CustomToolCallOutput():
            core, translated = ToolResult(item.call_id, _parts_from_wire(item.output), kind="custom"), _RESULT
        case wire.ToolSearchOutput(execution="client"):
            core = ToolResult(item.call_id or "", kind="search", tools=tools_from_wire(item.tools))
            translated = _RESULT
        case wire.AdditionalTools():
            core, translated = ToolOffer(tools_from_wire(item.tools)), _ECHOED | {"role", "tools"}
        case wire.Reasoning():
            parts: Sequence[wire.ReasoningText | wire.SummaryText] = item.content or item.summary
            texts = [part.text for part in parts if isinstance(part, (wire.ReasoningText, wire.SummaryText))]
            core = Reasoning("\n\n".join(texts), item.encrypted_content)
            is_plain = len(item.summary) <= 1 and not item.content
            translated = _ECHOED | {"encrypted_content", *(("summary", "content") if is_plain else ())}
        case wire.McpCall():
            failed = item.error is not None
            output = item.output or (_error_text(item.error) if failed else "")
            core = ToolRun(item.name, item.arguments, item.id or "", output=output, server=item.server_label)
            core.is_error, translated = failed, _RUN
        case wire.Compaction():
            core, translated = Compaction(item.encrypted_content), _ECHOED | {"encrypted_content"}
        case wire.CompactionTrigger():
            raise GatewayError(
                "A compaction_trigger must be the last item of a response's input.", param="input"
            )
        case wire.ItemReference():
            return ItemReference(id=item.id)
        case dict():
            return Opaque(id=item["id"] if isinstance(item.get("id"), str) else None, native={PROTOCOL: item})
        case _:
            return Opaque(id=item.id, native={PROTOCOL: msgspec.to_builtins(item)})
    core.id, core.native = item.id, carried(PROTOCOL, item, translated)
    if item.status == "incomplete":
        core.status = "incomplete"
    return core


def _error_text(error: Any) -> str:
    return str(error.get("content") or error.get("message") or error if isinstance(error, dict) else error)


def _parts_from_wire(content: str | Sequence[wire.Content]) -> list[Part]:
    return [Text(content)] if isinstance(content, str) else [part_from_wire(part) for part in content]


def part_from_wire(part: wire.Content | dict[str, Any]) -> Part:
    match part:
        case wire.OutputText():
            citations = [citation_from_wire(annotation) for annotation in part.annotations]
            return Text(part.text, logprobs_from_wire(part.logprobs), citations or None)
        case wire.Refusal():
            return Refusal(part.refusal)
        case wire.InputImage():
            if not (part.image_url or part.file_id):
                raise GatewayError("An input_image needs 'image_url' or 'file_id'.", param="input")
            native = carried(PROTOCOL, part, ("image_url", "file_id", "detail"))
            return Image(part.image_url, part.file_id, part.detail, native=native)
        case wire.InputFile():
            url = file_url(part.file_data, part.filename) if part.file_data else part.file_url
            if not (url or part.file_id):
                raise GatewayError("An input_file needs 'file_data', 'file_url' or 'file_id'.", param="input")
            native = carried(PROTOCOL, part, ("file_data", "file_url", "file_id", "filename"))
            return File(url, part.file_id, part.filename, native=native)
        case wire.InputVideo() | dict():
            return OpaquePart(native={PROTOCOL: msgspec.to_builtins(part)})
        case _:
            return Text(part.text, native=carried(PROTOCOL, part, ("text",)))


def citation_from_wire(annotation: wire.Annotation) -> Citation:
    if isinstance(annotation, wire.UrlCitation):
        return Citation(annotation.url, annotation.title, annotation.start_index, annotation.end_index)
    if isinstance(annotation, wire.FileCitation) and FILE_ID.fullmatch(annotation.file_id):
        place = annotation.index
        return Citation(title=annotation.filename, start=place, end=place, file_id=annotation.file_id)
    return Citation(native={PROTOCOL: msgspec.to_builtins(annotation)})


def logprobs_from_wire(logprobs: Sequence[wire.Logprob]) -> list[Logprob] | None:
    return [
        Logprob(p.token, p.logprob, p.bytes, [Logprob(t.token, t.logprob, t.bytes) for t in p.top_logprobs])
        for p in logprobs
    ] or None


def item_to_wire(item: Item) -> Any:
    """A wire struct, or plain JSON where the item carries fields of its own."""
    struct: wire.Item
    status: str | None = item.status
    match item:
        case Message():
            said = item.role == "assistant"
            struct = wire.Message(role=item.role, content=[part_to_wire(part, said) for part in item.content])
        case Reasoning():
            summary = [wire.SummaryText(text=item.text)] if item.text else []
            struct = wire.Reasoning(summary=summary, encrypted_content=item.signature)
        case ToolCall(kind="search"):
            struct = wire.ToolSearchCall(
                call_id=item.call_id, execution="client", arguments=json_or_text(item.arguments or "{}")
            )
        case ToolCall(kind="custom"):
            struct = wire.CustomToolCall(
                call_id=item.call_id, name=item.name, namespace=item.namespace, input=item.arguments
            )
        case ToolCall():
            struct = wire.FunctionCall(
                call_id=item.call_id, name=item.name, namespace=item.namespace, arguments=item.arguments
            )
        case ToolResult(kind="search"):
            struct = wire.ToolSearchOutput(
                call_id=item.call_id, execution="client", tools=tools_to_wire(item.tools)
            )
        case ToolResult():
            result = wire.CustomToolCallOutput if item.kind == "custom" else wire.FunctionCallOutput
            is_text = len(item.content) <= 1 and all(type(p) is Text and not p.native for p in item.content)
            output = item.text if is_text else [part_to_wire(part, False) for part in item.content]
            struct = result(call_id=item.call_id, output=output)
        case ToolRun():
            struct = wire.McpCall(server_label=item.server, name=item.name, arguments=item.arguments or "{}")
            if item.is_error:
                struct.error = {"type": "mcp_tool_execution_error", "content": item.output}
                status = "failed" if status == "completed" else status
            else:
                struct.output = item.output
        case ToolOffer():
            struct, status = wire.AdditionalTools(role="developer", tools=tools_to_wire(item.tools)), None
        case Picture():
            struct = wire.ImageGenerationCall(result=item.data if status == "completed" else None)
            struct.output_format = item.format
        case Compaction():
            struct, status = wire.Compaction(encrypted_content=item.sealed), None
        case ItemReference():
            return wire.ItemReference(id=item.id or "")
        case Opaque():
            return item.native_to(PROTOCOL) | ({"id": item.id} if item.id else {})
    struct.id, struct.status = item.id, status
    return with_native(PROTOCOL, struct, item)


def is_representable(item: Item) -> bool:
    """False for an item that only another protocol knows."""
    return type(item) is not Opaque or bool(item.native_to(PROTOCOL))


def part_to_wire(part: Part, said_by_assistant: bool = True) -> Any:
    struct: wire.Content
    match part:
        case Text() if said_by_assistant:
            annotations = [a for citation in part.citations or () if (a := citation_to_wire(citation))]
            struct = wire.OutputText(
                text=part.text, annotations=annotations, logprobs=logprobs_to_wire(part.logprobs)
            )
        case Refusal():
            struct = wire.Refusal(refusal=part.text)
        case Image():
            detail: Any = part.detail or "auto"
            struct = wire.InputImage(image_url=part.url, file_id=part.file_id, detail=detail)
        case File():
            struct = wire.InputFile(file_id=part.file_id, filename=part.name)
            if part.url and part.url.startswith("data:"):
                struct.file_data = part.url
            else:
                struct.file_url = part.url
        case Text():
            struct = wire.InputText(text=part.text)
        case OpaquePart() if whole := part.native_to(PROTOCOL):
            return whole
        case OpaquePart() if part.text:
            return part_to_wire(Text(part.text), said_by_assistant)
        case _:
            raise GatewayError(
                f"The Responses protocol cannot carry {type(part).__name__} content.", param="input"
            )
    return with_native(PROTOCOL, struct, part)


def citation_to_wire(citation: Citation) -> Any:
    """Empty for one that only another protocol knows."""
    if citation.file_id:
        return wire.FileCitation(file_id=citation.file_id, filename=citation.title, index=citation.end or 0)
    if citation.url is None:
        return citation.native_to(PROTOCOL)
    start, end = citation.start or 0, citation.end or 0
    return wire.UrlCitation(url=citation.url, title=citation.title, start_index=start, end_index=end)


def logprobs_to_wire(logprobs: list[Logprob] | None) -> list[wire.Logprob]:
    def fields(p: Logprob) -> dict[str, Any]:
        return {"token": p.token, "logprob": p.logprob, "bytes": p.bytes or list(p.token.encode())}

    return [
        wire.Logprob(**fields(p), top_logprobs=[wire.TopLogprob(**fields(t)) for t in p.top])
        for p in logprobs or ()
    ]


def usage_to_wire(usage: Usage) -> Any:
    struct = wire.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        total_tokens=usage.total_tokens,
        input_tokens_details=wire.InputTokensDetails(
            cached_tokens=usage.cached_tokens, cache_write_tokens=usage.cache_write_tokens
        ),
        output_tokens_details=wire.OutputTokensDetails(reasoning_tokens=usage.reasoning_tokens),
    )
    return with_native(PROTOCOL, struct, usage)
