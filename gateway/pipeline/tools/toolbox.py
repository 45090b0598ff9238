"""The tools that one model is given."""

from collections.abc import Callable, Iterable
from typing import Any

from gateway.pipeline.tools.functions import function_tool
from gateway.pipeline.tools.runnable import FUNCTIONS, Runnable
from gateway.pipeline.tools.server import MCPServer

MAX_CALLS = 32


class Toolbox:
    def __init__(
        self,
        tools: Iterable[Callable[..., Any] | MCPServer],
        max_calls: int | None = None,
        base: "Toolbox | None" = None,
        for_one_call: bool = False,
    ) -> None:
        """`base` holds the tools that the model has already."""
        if max_calls is not None and max_calls < 1:
            raise ValueError("max_calls must be at least 1")
        if callable(tools) or isinstance(tools, (MCPServer, str)):
            raise TypeError("tools come in a list, as in [get_weather]")
        self.max_calls: int = max_calls or (base.max_calls if base else MAX_CALLS)
        self.functions: dict[str, Runnable] = dict(base.functions) if base else {}
        self.servers: dict[str, MCPServer] = dict(base.servers) if base else {}
        for tool in tools:
            if not isinstance(tool, MCPServer):
                function = function_tool(tool)
                if self.functions.setdefault(function.definition.name, function) is not function:
                    raise ValueError(f"two tools are named '{function.definition.name}'")
            elif tool.name == FUNCTIONS or self.servers.setdefault(tool.name, tool) is not tool:
                raise ValueError(f"the name '{tool.name}' is taken: give the MCP server another")
        # The servers that belong to the model, whose connections stay open however long they are idle.
        self.attached: set[str] = (base.attached if base else set()) if for_one_call else set(self.servers)

    @property
    def labels(self) -> set[str]:
        return {*self.servers, *([FUNCTIONS] if self.functions else [])}
