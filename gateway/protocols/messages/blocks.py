"""Content blocks, between the wire and the core."""

from base64 import b64decode, b64encode
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote_to_bytes

import msgspec

from gateway.core.errors import GatewayError
from gateway.core.items import (
    REDACTED,
    Citation,
    File,
    Image,
    Item,
    Native,
    Opaque,
    OpaquePart,
    Part,
    Reasoning,
    Refusal,
    Text,
    ToolCall,
    ToolResult,
    ToolRun,
)
from gateway.models import messages as wire
from gateway.protocols.wire import carried, with_native

PROTOCOL = "messages"
# The keys of `native` for the unknown fields of an upstream's Message, and of its `message_delta` event.
MESSAGE_FIELDS, EVENT_FIELDS = "messages.message", "messages.event"

# Several clients replay only thinking that has a signature, so thinking without one gets this.
UNSIGNED = "unsigned"

_DIRECT = {"type": "direct"}
_WEB_CITATION = "web_search_result_location"


def whole(block: msgspec.Struct) -> Native:
    return {PROTOCOL: msgspec.to_builtins(block)}


def item_from_block(block: wire.Block) -> Item | None:
    """None for a block that is a part of a message."""
    match block:
        case wire.ToolUseBlock():
            translated = ("id", "name", "input", *(("caller",) if block.caller == _DIRECT else ()))
            return ToolCall(block.name, block.input, block.id, native=carried(PROTOCOL, block, translated))
        case wire.ToolResultBlock():
            native = carried(PROTOCOL, block, ("tool_use_id", "content", "is_error"))
            return ToolResult(block.tool_use_id, _parts(block.content), bool(block.is_error), native=native)
        case wire.ThinkingBlock():
            signature = None if block.signature in ("", UNSIGNED) else block.signature
            native = carried(PROTOCOL, block, ("thinking", "signature"))
            return Reasoning(block.thinking, signature, native=native)
        case wire.RedactedThinkingBlock():
            return Reasoning(signature=REDACTED + block.data, native=carried(PROTOCOL, block, ("data",)))
    if isinstance(block, wire.ServerToolUseBlock | wire.McpToolUseBlock) or hasattr(block, "tool_use_id"):
        return Opaque(native=whole(block))
    return None


def _parts(content: str | Sequence[wire.ResultBlock] | None) -> list[Part]:
    return [Text(content)] if isinstance(content, str) else [part_from_block(b) for b in content or ()]


def part_from_block(block: wire.Block | wire.ResultBlock) -> Part:
    match block:
        case wire.TextBlock():
            text = Text(block.text)
            if block.cache_control:
                text.native = carried(PROTOCOL, block, ("text", "citations"))
            if block.citations:
                text.citations = [citation_from_wire(citation) for citation in block.citations]
            return text
        case wire.ImageBlock():
            return Image(*_location(block.source), native=carried(PROTOCOL, block, ("source",)))
        case wire.DocumentBlock(source=wire.ContentSource(content=content)):
            parts = _parts(content)
            texts = [part.text for part in parts if isinstance(part, Text)]
            reading = _lines(block.title, block.context, *texts) if len(texts) == len(parts) else None
            return OpaquePart(reading, native=whole(block))
        case wire.DocumentBlock():
            native = carried(PROTOCOL, block, ("source", "title"))
            return File(*_location(block.source), block.title, native=native)
        case wire.SearchResultBlock():
            texts = [each.text for each in block.content if isinstance(each, wire.TextBlock)]
            reading = _lines(block.title, block.source, *texts)
            return OpaquePart(reading, native=whole(block))
        case wire.ToolReferenceBlock():
            return OpaquePart(f"The tool '{block.tool_name}' can now be called.", native=whole(block))
        case wire.CompactionBlock():
            return OpaquePart(block.content, native=whole(block))
    return OpaquePart(native=whole(block))


def _lines(*texts: str | None) -> str:
    return "\n".join(filter(None, texts))


def _location(source: wire.Source) -> tuple[str | None, str | None]:
    """A URL, or a file's id."""
    match source:
        case wire.Base64Source():
            return f"data:{source.media_type};base64,{source.data}", None
        case wire.TextSource():
            return f"data:text/plain;base64,{b64encode(source.data.encode()).decode()}", None
        case wire.UrlSource():
            return source.url, None
    assert isinstance(source, wire.FileSource)
    return None, source.file_id


def part_to_block(part: Part) -> Any:
    """A part of a prompt."""
    block: wire.Block
    match part:
        case Text():
            # Anthropic checks a citation's `encrypted_index`, which those that we made up lack.
            cited = [c.native_to(PROTOCOL) for c in part.citations or ()]
            checked = [c for c in cited if c and c.get("encrypted_index") != ""]
            fields = {"type": "text", "text": part.text, **part.native_to(PROTOCOL)}
            return fields | {"citations": checked} if checked else fields
        case Refusal():
            return part_to_block(Text(part.text))
        case Image():
            block = wire.ImageBlock(source=_source(part))
        case File():
            block = wire.DocumentBlock(source=_source(part), title=part.name)
        case OpaquePart() if native := part.native_to(PROTOCOL):
            return native
        case OpaquePart() if part.text:
            return part_to_block(Text(part.text))
        case _:
            raise GatewayError(f"This model's protocol cannot carry {type(part).__name__} content.")
    return with_native(PROTOCOL, block, part)


def _source(part: Image | File) -> Any:
    if part.url is None:
        return wire.FileSource(file_id=part.file_id or "")
    if part.url[:5].lower() != "data:":
        return wire.UrlSource(url=part.url)
    header, _, data = part.url[5:].partition(",")
    media_type, is_base64 = header.partition(";")[0].lower(), header.lower().endswith(";base64")
    if isinstance(part, File) and media_type.startswith("text/"):
        try:
            text = (b64decode(data) if is_base64 else unquote_to_bytes(data)).decode()
        except ValueError:
            raise GatewayError("A text file must be UTF-8, in valid base64.") from None
        return wire.TextSource(data=text)
    data = data if is_base64 else b64encode(unquote_to_bytes(data)).decode()
    return wire.Base64Source(media_type=media_type, data=data)


def citation_from_wire(citation: dict[str, Any]) -> Citation:
    url, title = citation.get("url"), citation.get("title")
    if citation.get("type") == _WEB_CITATION and isinstance(url, str):
        return Citation(url, str(title or ""), native={PROTOCOL: citation})
    return Citation(native={PROTOCOL: citation})


def citation_to_wire(citation: Citation) -> dict[str, Any]:
    """Empty for one that only another protocol knows."""
    if (native := citation.native_to(PROTOCOL)) or citation.url is None:
        return native
    source = {"url": citation.url, "title": citation.title[:512] or None}
    return {"type": _WEB_CITATION, **source, "cited_text": "", "encrypted_index": ""}


def thinking_block(reasoning: Reasoning) -> wire.ThinkingBlock | wire.RedactedThinkingBlock:
    signature = reasoning.signature or UNSIGNED
    if signature.startswith(REDACTED) and not reasoning.text:
        return wire.RedactedThinkingBlock(data=signature.removeprefix(REDACTED))
    return wire.ThinkingBlock(thinking=reasoning.text, signature=signature)


def json_object(arguments: str) -> dict[str, Any] | None:
    """A call's `input`, if its arguments are a JSON object."""
    try:
        value = msgspec.json.decode(arguments.strip() or "{}")
    except (msgspec.DecodeError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def run_to_blocks(run: ToolRun) -> list[dict[str, Any]]:
    """A tool that an agent ran, in the blocks of Anthropic's MCP connector, which no client runs."""
    id = f"mcp_{(run.id or '').removeprefix('mcp_')}"
    arguments = json_object(run.arguments)
    use = {"id": id, "name": run.name, "server_name": run.server}
    content = [{"type": "text", "text": run.output, "citations": None}]
    return [
        {
            "type": "mcp_tool_use",
            **use,
            "input": {"input": run.arguments} if arguments is None else arguments,
        },
        {"type": "mcp_tool_result", "tool_use_id": id, "is_error": run.is_error, "content": content},
    ]


def run_from_blocks(use: wire.Block | None, result: wire.Block) -> ToolRun | None:
    """The reverse of `run_to_blocks`. Anthropic's own ids start otherwise, and its blocks stay whole."""
    if not (isinstance(use, wire.McpToolUseBlock) and isinstance(result, wire.McpToolResultBlock)):
        return None
    if not (use.id.startswith("mcp_") and use.id == result.tool_use_id):
        return None
    match result.content:
        case str(output) | [{"text": str(output)}]:
            failed = bool(result.is_error)
            return ToolRun(
                use.name, use.input, use.id, output=output, is_error=failed, server=use.server_name
            )
    return None
