"""What the loop needs from a tool of either kind."""

from collections.abc import Awaitable, Callable

from msgspec import Struct

from gateway.core.context import Context
from gateway.core.items import Tool
from gateway.pipeline.tools.server import MCPServer

FUNCTIONS = "gateway"  # the server label of Python functions


class Runnable(Struct, frozen=True):
    definition: Tool
    # Takes the arguments as JSON text. The words of a `GatewayError` are the only ones that get out.
    call: Callable[[str, Context], Awaitable[str]]
    server: MCPServer | None = None
    # True, or a function that says so from the arguments as JSON text.
    needs_approval: bool | Callable[[str], Awaitable[bool]] = False

    @property
    def label(self) -> str:
        return self.server.name if self.server else FUNCTIONS
