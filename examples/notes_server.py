"""The MCP server that tools.py starts."""

from mcp.server.mcpserver import MCPServer

server = MCPServer("notes")
notes: list[str] = []


@server.tool()
def add_note(text: str) -> str:
    """Keep a note."""
    notes.append(text)
    return f"Kept as note {len(notes)}."


@server.tool()
def read_notes() -> str:
    """All the notes so far."""
    return "\n".join(notes)


if __name__ == "__main__":
    server.run()
