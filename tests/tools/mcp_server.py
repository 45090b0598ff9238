"""A real MCP server, for stdio as a program and for HTTP through `build`."""

import asyncio
import os

from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError


def build(done):
    server = MCPServer("test", log_level="CRITICAL")

    @server.tool()
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    @server.tool()
    def pay(amount: int) -> str:
        done.append(amount)
        return f"paid {amount}"

    @server.tool()
    def whoami(ctx: Context) -> str:
        return ctx.request_context.request.headers.get("authorization", "nobody")

    @server.tool()
    def process() -> str:
        return f"{os.getpid()} {os.environ.get('GIVEN')} {os.environ.get('SECRET')}"

    @server.tool()
    def refuse() -> str:
        raise ToolError("not today")

    @server.tool()
    def crash() -> str:
        os._exit(1)

    @server.tool(name="files.draw")
    def draw() -> Image:
        return Image(data=b"png", format="png")

    @server.tool()
    async def hang() -> str:
        await asyncio.sleep(60)

    return server


if __name__ == "__main__":
    build([]).run()
