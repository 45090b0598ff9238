"""A model with tools that the gateway runs: a function, and an MCP server with one that needs approval.

pip install ".[mcp]"
gateway serve examples/tools.py
"""

import sys
from pathlib import Path
from typing import Literal

from gateway import Gateway, MCPServer


def convert(degrees: float, to: Literal["celsius", "fahrenheit"]) -> float:
    """Convert a temperature from the other scale."""
    return (degrees - 32) / 1.8 if to == "celsius" else degrees * 1.8 + 32


notes = MCPServer(
    "notes",
    command=[sys.executable, Path(__file__).with_name("notes_server.py")],
    require_approval=["add_note"],
)

app = Gateway()
app.simulator("assistant", tools=[convert, notes])  # app.upstream() takes `tools` too
