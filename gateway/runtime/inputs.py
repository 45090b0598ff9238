"""From the items that a client sent to those that are stored, and those that a backend sees."""

from msgspec import json
from msgspec.structs import replace

from gateway.core.errors import GatewayError, not_found
from gateway.core.ids import IdMaker
from gateway.core.items import (
    Compaction,
    Item,
    ItemReference,
    Message,
    Reasoning,
    Tool,
    ToolOffer,
    ToolResult,
    has_any,
    id_prefix,
    user_message,
)
from gateway.runtime.seal import PREFIX, Sealer
from gateway.runtime.services import Services
from gateway.store.database import MAX_ID_LENGTH, storable

SUMMARY_INTRO = "This conversation began earlier. A summary of it so far:\n\n"

_REFERENCES = frozenset({ItemReference})
_SEALED = frozenset({Reasoning, Compaction})
_BRINGS_TOOLS = frozenset({ToolResult, ToolOffer})


async def resolved(items: list[Item], tenant: str, services: Services, param: str = "input") -> list[Item]:
    """With the stored item in place of each reference. One read, however many there are."""
    if not has_any(items, _REFERENCES):
        return items
    ids = [item.id or "" for item in items if type(item) is ItemReference]
    found = await services.store.responses.find_items(tenant, ids)
    for id in ids:
        if id not in found:
            raise not_found("Item", id, param)
    # A few bytes can name a large item many times, and each is stored as a copy.
    sizes, limit = {id: len(json.encode(item)) for id, item in found.items()}, services.limits.input_bytes
    if sum([sizes[id] for id in ids]) > limit:
        message = f"The referenced items are over this server's limit of {limit} bytes for a request."
        raise GatewayError(message, code="request_too_large", param=param)
    return [found[item.id or ""] if type(item) is ItemReference else item for item in items]


def give_ids(items: list[Item], make_id: IdMaker, param: str = "input") -> None:
    for item in items:
        if not item.id:
            item.id = make_id(id_prefix(item))
        elif not storable(item.id):
            raise GatewayError(f"An item's id has at most {MAX_ID_LENGTH} printable characters.", param=param)


async def unsealed(items: list[Item], tenant: str, sealer: Sealer) -> list[Item]:
    if not has_any(items, _SEALED):
        return items
    opened = list(items)
    for index, item in enumerate(items):
        plain: Item
        if type(item) is Reasoning and item.signature and item.signature.startswith(PREFIX):
            if (text := await sealer.open(tenant, item.signature)) is None:
                # In these words, Claude Code sends the turn again without its thinking.
                message = "Invalid `signature` in `thinking` block: this server did not seal that reasoning."
                raise GatewayError(message, code="invalid_encrypted_content", param="input")
            plain = replace(item, text=text, signature=None)
        elif type(item) is Compaction and item.sealed.startswith(PREFIX):
            if (text := await sealer.open(tenant, item.sealed)) is None:
                message = "This server did not seal that compaction item's encrypted_content."
                raise GatewayError(message, code="invalid_encrypted_content", param="input")
            plain = user_message(SUMMARY_INTRO + text)
        else:
            continue
        opened[index] = plain
    return opened


def all_tools(tools: list[Tool], items: list[Item]) -> list[Tool]:
    """The request's tools, and those that the conversation brought. The later definition wins."""
    if not has_any(items, _BRINGS_TOOLS):
        return tools
    brought = [
        tool for item in items if type(item) is ToolResult or type(item) is ToolOffer for tool in item.tools
    ]
    if not brought:
        return tools
    loaded = [replace(tool, deferred=False) for tool in brought]
    return list({(tool.namespace, tool.name): tool for tool in tools + loaded}.values())


def last_turn_start(items: list[Item]) -> int:
    """Where the last run of user messages and tool results begins."""
    start = len(items)
    for index in range(len(items) - 1, -1, -1):
        item = items[index]
        if type(item) is ToolResult or (type(item) is Message and item.role == "user"):
            start = index
        elif start < len(items) and not (type(item) is Message and item.role != "assistant"):
            break
    return start
