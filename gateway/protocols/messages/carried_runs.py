"""Tool runs for a client that has not asked for MCP blocks, in a form that it sends back with its history.

A client that has turned thinking on gets each run as a `redacted_thinking` block, which such clients keep.
Any other may expect only text and calls, as in `content[0].text`, so the next block gets the runs in a field.
"""

from typing import Any, TypeGuard

import msgspec

from gateway.core.errors import GatewayError
from gateway.core.items import ToolRun
from gateway.models import messages as wire
from gateway.models.decode import InvalidRequest, convert, decode
from gateway.protocols.messages.blocks import run_from_blocks, run_to_blocks

FIELD = "x_gateway_tool_runs"
PREFIX = f"{FIELD}:"

_RunBlocks = list[wire.McpToolUseBlock | wire.McpToolResultBlock]


class RunCarrier:
    """Is given a message's runs and its other blocks, in order."""

    def __init__(self, in_thinking: bool) -> None:
        self._in_thinking = in_thinking
        self._held: list[dict[str, Any]] = []

    def take(self, run: ToolRun) -> list[Any]:
        """The blocks to send for it now."""
        if self._in_thinking:
            return [
                wire.RedactedThinkingBlock(data=PREFIX + msgspec.json.encode(run_to_blocks(run)).decode())
            ]
        self._held += run_to_blocks(run)
        return []

    def with_held_runs(self, block: Any) -> Any:
        if not self._held:
            return block
        held, self._held = self._held, []
        return msgspec.to_builtins(block) | {FIELD: held}

    def last_blocks(self) -> list[Any]:
        """An empty text, for the runs that nothing follows."""
        return [self.with_held_runs(wire.TextBlock(text=""))] if self._held else []


def runs_in(block: wire.Block, path: str, unknown_fields: dict[str, Any]) -> list[ToolRun]:
    """Those that this block of a request carries. Their field is taken out of `unknown_fields`."""
    try:
        if _is_run_in_thinking(block):
            blocks, _ = decode(block.data.removeprefix(PREFIX).encode(), _RunBlocks)
        elif field := unknown_fields.pop(f"{path}.{FIELD}", None):
            blocks, _ = convert(field, _RunBlocks)
        else:
            return []
    except InvalidRequest:
        raise _changed(path) from None
    runs = list(filter(None, map(run_from_blocks, blocks[::2], blocks[1::2])))
    if not runs or 2 * len(runs) != len(blocks):
        raise _changed(path)
    return runs


def has_only_runs(block: wire.Block) -> bool:
    """Of a block that carries some."""
    return _is_run_in_thinking(block) or (type(block) is wire.TextBlock and not block.text)


def _is_run_in_thinking(block: wire.Block) -> TypeGuard[wire.RedactedThinkingBlock]:
    return type(block) is wire.RedactedThinkingBlock and block.data.startswith(PREFIX)


def _changed(path: str) -> GatewayError:
    return GatewayError(f"{path}: send this block's tool runs back as they came, or not at all.", param=path)
