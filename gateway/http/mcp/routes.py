"""This package's routes."""

from gateway.http.endpoint import Endpoint
from gateway.protocols.mcp.errors import mcp_error

MCP_ROUTES = [
    Endpoint("POST", "/mcp", "http.mcp.server:receive", mcp_error),
    Endpoint("GET", "/mcp", "http.mcp.server:resume", mcp_error),
    Endpoint("DELETE", "/mcp", "http.mcp.server:refuse_method", mcp_error),
]
