"""What an agent has answered, as the content of a tool's result."""

import base64
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from gateway.core.errors import not_to_be_retried
from gateway.core.files import UNKNOWN_TYPE
from gateway.core.items import Citation, Item, Message, Picture, Text, ToolCall
from gateway.core.outcome import Outcome
from gateway.core.questions import question_in
from gateway.models import mcp as wire
from gateway.protocols.mcp.requests import CURRENT_VERSION
from gateway.protocols.wire import data_frame
from gateway.version import __version__

SERVER_INFO = {"name": "gateway", "version": __version__}
CAPABILITIES: dict[str, Any] = {"tools": {}}

_VERSION_WITHOUT_LINKS = "2025-03-26"
_TEXT_TYPES = ("application/json", "application/xml")


def result_fields(version: str, meta: dict[str, Any] | None = None, kind: str = "complete") -> dict[str, Any]:
    """What every result of this revision has."""
    if version != CURRENT_VERSION:
        return {"meta": meta}
    return {"resultType": kind, "meta": {"io.modelcontextprotocol/serverInfo": SERVER_INFO, **(meta or {})}}


def cache_hints(version: str) -> dict[str, Any]:
    """Each caller may have other agents, and a deploy may change them at any time."""
    return {"ttlMs": 0, "cacheScope": "private"} if version == CURRENT_VERSION else {}


def progress_frame(token: str | int, number: int, message: str) -> bytes:
    params = wire.ProgressParams(progressToken=token, progress=number, message=message)
    return data_frame(wire.ProgressNotification(params=params))


def failure_of(outcome: Outcome) -> str | None:
    """Why this is not the agent's whole answer."""
    [answer] = outcome.answers
    if error := outcome.error:
        return (not_to_be_retried(error) if outcome.has_run_tools else error).message
    if outcome.status == "cancelled":
        return "The turn was cancelled."
    if answer.finish.reason != "stop":
        return f"The answer was cut short ({answer.finish.reason})."
    if calls := [item.name for item in answer.items if type(item) is ToolCall and not question_in(item)]:
        return f"The agent asked its client to run '{calls[0]}', which is not possible over MCP."
    return None


def citations_in(output: list[Item]) -> Iterator[Citation]:
    for item in output:
        for part in item.content if type(item) is Message else ():
            yield from part.citations or () if type(part) is Text else ()


def content_of(
    output: list[Item], version: str, file_url: Callable[[str], str], files: Mapping[str, bytes]
) -> list[wire.Content]:
    """`files` are those to embed, by id. Any other file is a link, as each source is."""
    content: list[wire.Content] = []
    cited = set()
    for item in output:
        if type(item) is Picture:
            content.append(wire.ImageContent(data=item.data, mimeType=f"image/{item.format}"))
        elif type(item) is Message and item.text:
            content.append(wire.TextContent(text=item.text))
        for citation in citations_in([item]):
            uri = file_url(citation.file_id) if citation.file_id else citation.url
            if not uri or uri in cited:
                continue
            cited.add(uri)
            if citation.file_id and citation.file_id in files:
                content.append(_embedded(uri, citation.media_type, files[citation.file_id]))
            elif version == _VERSION_WITHOUT_LINKS:
                content.append(wire.TextContent(text=f"{citation.title} <{uri}>".strip()))
            else:
                content.append(
                    wire.ResourceLink(uri=uri, name=citation.title or uri, mimeType=citation.media_type)
                )
    return content


def _embedded(uri: str, media_type: str | None, data: bytes) -> wire.Content:
    media_type = media_type or UNKNOWN_TYPE
    if media_type.startswith("text/") or media_type in _TEXT_TYPES:
        with suppress(UnicodeDecodeError):
            contents = wire.ResourceContents(uri=uri, mimeType=media_type, text=data.decode())
            return wire.EmbeddedResource(resource=contents)
    encoded = base64.b64encode(data).decode()
    if media_type.startswith("image/"):
        return wire.ImageContent(data=encoded, mimeType=media_type)
    if media_type.startswith("audio/"):
        return wire.AudioContent(data=encoded, mimeType=media_type)
    return wire.EmbeddedResource(resource=wire.ResourceContents(uri=uri, mimeType=media_type, blob=encoded))
