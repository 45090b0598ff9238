"""Reads a client's message: its revision, its parameters, and the turn that a tool call asks for."""

import base64
import re
from collections.abc import Mapping
from typing import Any, TypeVar

from gateway.core.errors import GatewayError
from gateway.core.items import Item, user_message
from gateway.core.turn import Turn
from gateway.models import mcp as wire
from gateway.models.decode import InvalidRequest, convert, decode
from gateway.protocols.mcp.errors import (
    HEADER_MISMATCH,
    INVALID_PARAMS,
    INVALID_REQUEST,
    PARSE_ERROR,
    UNSUPPORTED_VERSION,
    McpError,
)
from gateway.protocols.wire import encode

T = TypeVar("T")

PROTOCOL = "mcp"
CURRENT_VERSION = "2026-07-28"
HANDSHAKE_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26")
VERSION_HEADER = "mcp-protocol-version"

VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
_PROTOCOL_KEYS = (VERSION_KEY, CAPABILITIES_KEY, "io.modelcontextprotocol/clientInfo", "progressToken")
_LOG_LEVEL_KEY = "io.modelcontextprotocol/logLevel"
_BASE64_HEADER = re.compile(r"=\?base64\?(.*)\?=")

INPUT_SCHEMA = {
    "type": "object",
    "properties": {
        "input": {"type": "string", "description": "Your message to the agent."},
        "conversation": {
            "type": "string",
            "description": "Calls with the same value continue one conversation. Make up a unique one from"
            " A-Z a-z 0-9 _ . : - or leave it out for a call that stands alone.",
        },
    },
    "required": ["input"],
    "additionalProperties": False,
}


def read_json(body: bytes) -> dict[str, Any]:
    try:
        fields, _ = decode(body, Any)
    except InvalidRequest as error:
        raise McpError(PARSE_ERROR, error.message, 400) from None
    if not isinstance(fields, dict):
        raise McpError(INVALID_REQUEST, "The body must be one JSON-RPC message. Batches are not served.", 400)
    return fields


def id_or_none(value: Any) -> str | int | None:
    return value if type(value) in (str, int) else None


def read_message(fields: dict[str, Any]) -> tuple[wire.ClientMessage, list[str]]:
    """With the names of its unknown fields."""
    try:
        message, unknown = convert(fields, wire.ClientMessage)
    except InvalidRequest as error:
        raise McpError(INVALID_REQUEST, error.message, 400) from None
    if [message.method, message.result, message.error].count(None) != 2:
        raise McpError(INVALID_REQUEST, "A message has exactly one of 'method', 'result' and 'error'.", 400)
    if message.id is None and ("id" in fields or message.result is not None) and message.error is None:
        raise McpError(INVALID_REQUEST, "'id' must be a string or an integer.", 400)
    return message, list(unknown)


def read_params(fields: dict[str, Any] | None, type: type[T], http_status: int) -> tuple[T, list[str]]:
    """With the names of the fields that have no effect."""
    try:
        params, unknown = convert(fields or {}, type)
    except InvalidRequest as error:
        raise McpError(INVALID_PARAMS, error.message, http_status) from None
    meta = (fields or {}).get("_meta") or {}
    passed_on = _metadata(meta) if type is wire.CallToolParams else ()
    return params, [*unknown, *(f"_meta.{k}" for k in meta if k not in _PROTOCOL_KEYS and k not in passed_on)]


def is_stateless(message: wire.ClientMessage, headers: Mapping[str, str]) -> bool:
    """Whether the message is of a revision with no handshake. Raises for one that is not served."""
    meta, version = (message.params or {}).get("_meta"), headers.get(VERSION_HEADER)
    meta = meta if isinstance(meta, dict) else {}
    if VERSION_KEY not in meta:
        if version is None or version in HANDSHAKE_VERSIONS:
            return False
        _check_version(version)
    if message.method and message.id is not None:
        _check_stateless_request(message, meta, headers)
    return True


def can_fill_forms(capabilities: dict[str, Any]) -> bool:
    """A client that names no mode of elicitation has that of forms."""
    modes = capabilities.get("elicitation")
    return isinstance(modes, dict) and ("form" in modes or "url" not in modes)


def progress_token(params: wire.CallToolParams) -> str | int | None:
    token = (params.meta or {}).get("progressToken")
    if token is not None and id_or_none(token) is None:
        raise McpError(INVALID_PARAMS, "'_meta.progressToken' must be a string or an integer.")
    return id_or_none(token)


def accepts_stream(headers: Mapping[str, str]) -> bool:
    accepted = headers.get("accept", "*/*").lower()
    return any(kind in accepted for kind in ("text/event-stream", "text/*", "*/*"))


def turn_of(params: wire.CallToolParams, input: list[Item]) -> Turn:
    return Turn(protocol=PROTOCOL, model=params.name, input=input, metadata=_metadata(params.meta or {}))


def read_arguments(arguments: dict[str, Any] | None) -> tuple[list[Item], str | None]:
    """The turn's input, and the conversation's name. Without `input`, the other arguments are the input."""
    others = dict(arguments or {})
    text, conversation = others.pop("input", None), others.pop("conversation", None)
    for name, value in (("input", text), ("conversation", conversation)):
        if not isinstance(value, str | None):
            raise GatewayError(f"'{name}' must be a string.", param=name)
    if text is not None and others:
        unknown = next(iter(others))[:200]
        raise GatewayError(f"There is no argument '{unknown}'. This tool takes 'input' and 'conversation'.")
    if others:
        text = encode(others).decode()
    return [] if text is None else [user_message(text)], conversation or None


def _metadata(meta: dict[str, Any]) -> dict[str, Any]:
    """The client's own keys, which an agent reads as `ctx.metadata`."""
    return {key: value for key, value in meta.items() if key not in _PROTOCOL_KEYS and key != _LOG_LEVEL_KEY}


def _check_stateless_request(
    message: wire.ClientMessage, meta: dict[str, Any], headers: Mapping[str, str]
) -> None:
    for key, kind, noun in ((VERSION_KEY, str, "a string"), (CAPABILITIES_KEY, dict, "an object")):
        if not isinstance(meta.get(key), kind):
            raise McpError(INVALID_PARAMS, f"'_meta' must have '{key}' as {noun}.", 400)
    _check_header("MCP-Protocol-Version", headers.get(VERSION_HEADER), meta[VERSION_KEY])
    _check_version(meta[VERSION_KEY])
    _check_header("Mcp-Method", headers.get("mcp-method"), message.method)
    if message.method == "tools/call" and isinstance(name := (message.params or {}).get("name"), str):
        _check_header("Mcp-Name", _unwrapped(headers.get("mcp-name")), name)


def _check_version(version: str) -> None:
    if version != CURRENT_VERSION:
        message = (
            f"The revision '{version[:40]}' is not served. Use {CURRENT_VERSION},"
            f" or begin with 'initialize' for {', '.join(HANDSHAKE_VERSIONS)}."
        )
        raise McpError(
            UNSUPPORTED_VERSION, message, 400, {"supported": [CURRENT_VERSION], "requested": version}
        )


def _check_header(name: str, value: str | None, in_body: str | None) -> None:
    """A proxy may have routed or allowed the request by its headers alone."""
    if value is None or value.strip(" \t") != in_body:
        raise McpError(HEADER_MISMATCH, f"The header {name} is missing, or differs from the body.", 400)


def _unwrapped(value: str | None) -> str | None:
    if not (value and (wrapped := _BASE64_HEADER.fullmatch(value))):
        return value
    try:
        return base64.b64decode(wrapped[1], validate=True).decode()
    except ValueError:
        return None
