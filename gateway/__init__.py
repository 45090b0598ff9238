"""Python agents, model servers and a simulator behind the protocols that AI clients speak."""

from gateway.app import Gateway
from gateway.backends.adapters import relay
from gateway.backends.simulator import Delay
from gateway.core.context import Context
from gateway.core.errors import GatewayError
from gateway.core.events import Events, Finish, Progress, Usage
from gateway.core.items import (
    Audio,
    Citation,
    File,
    Image,
    Item,
    Logprob,
    Message,
    Opaque,
    Picture,
    Reasoning,
    Refusal,
    Text,
    Tool,
    ToolCall,
    ToolResult,
    ToolRun,
)
from gateway.core.run_request import User
from gateway.core.turn import Format, ToolChoice, Turn
from gateway.observe.logs import add_response_id
from gateway.pipeline.hooks import Proceed
from gateway.pipeline.tools.functions import tool
from gateway.pipeline.tools.server import MCPServer
from gateway.version import __version__

__all__ = [
    "Audio",
    "Citation",
    "Context",
    "Delay",
    "Events",
    "File",
    "Finish",
    "Format",
    "Gateway",
    "GatewayError",
    "Image",
    "Item",
    "Logprob",
    "MCPServer",
    "Message",
    "Opaque",
    "Picture",
    "Proceed",
    "Progress",
    "Reasoning",
    "Refusal",
    "Text",
    "Tool",
    "ToolCall",
    "ToolChoice",
    "ToolResult",
    "ToolRun",
    "Turn",
    "Usage",
    "User",
    "__version__",
    "add_response_id",
    "relay",
    "tool",
]  # fmt: skip
